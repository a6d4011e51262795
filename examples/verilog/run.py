#!/usr/bin/env python3
"""Builds responder.v with Verilator, and tests it with the `uroce` that is on PATH."""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator

HERE = Path(__file__).resolve().parent
# Each bug of responder.v, in the order of their numbers, with the cases that must catch it.
BUGS = [
    ("ignores the ICRC", ["responder.drop-bad-icrc"]),
    ("repeats its sequence NAK", ["responder.gap-nak-once"]),
    ("forgets that PSNs wrap", ["responder.gap-across-wrap", "responder.duplicate-across-wrap"]),
    ("writes one byte past its region", ["responder.write-past-region"]),
    ("writes the padding", ["responder.write-placed"]),
]


@contextlib.contextmanager
def running(*command: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def build() -> None:
    subprocess.run(["verilator", "--cc", "--exe", "--build", "-Wno-lint", "-Wno-BLKANDNBLK",
                    "-CFLAGS", "-std=c++20", "-MAKEFLAGS", "OPT_GLOBAL=-O0", "--Mdir", "build",
                    "-o", "bench", HERE / "responder.v", HERE / "bench.cc"],
                   stdout=subprocess.DEVNULL, check=True)


def conform(device: str, *options: str, bug: int = 0) -> dict[str, list[str]]:
    """Returns the names of the cases for each result."""
    with running("build/bench", "nic.sock", str(bug)):
        runner = subprocess.run(["uroce", "conform", "--socket", "nic.sock", "--device",
                                 HERE / device, "--json", *options], stdout=subprocess.PIPE)
    if runner.returncode > 1:
        sys.exit(runner.returncode)
    results: dict[str, list[str]] = {"passed": [], "failed": [], "skipped": []}
    for case in json.loads(runner.stdout)["cases"]:
        results[case["result"]].append(case["name"])
    return results


def report(what: str, good: bool) -> bool:
    print("ok  " if good else "FAIL", what, flush=True)
    return good


def passes(device: str, *options: str) -> bool:
    results = conform(device, *options)
    counts = ", ".join(f"{len(names)} {result}" for result, names in results.items())
    return report(" ".join([f"conform with {device}: {counts}", *results["failed"]]),
                  not results["failed"])


def is_caught(number: int, bug: str, cases: list[str]) -> bool:
    failed = conform("device.toml", bug=number)["failed"]
    return report(f"bug {number}, which {bug}, fails {', '.join(failed) or 'nothing'}",
                  sorted(failed) == sorted(cases))


def ask(bench: "subprocess.Popen[str]", request: str) -> dict[str, str]:
    assert bench.stdin and bench.stdout
    print(request, file=bench.stdin, flush=True)
    return dict(field.split("=") for field in bench.stdout.readline().split()[1:])


def serve_perftest(client: socket.socket, bench: "subprocess.Popen[str]") -> None:
    """Plays perftest's server, which agrees with all that its client says, but has its own QP."""
    own: dict[str, str] = {}
    while message := client.recv(4096):
        fields = message.decode("latin-1").split(":")
        if len(fields) > 22:  # LID, reads, QP, PSN, rkey, address, and then the GID's bytes.
            own = own or ask(bench, f"open peer_qp={int(fields[2], 16)} mtu=1024 access=2 "
                                    f"rq_psn={int(fields[3], 16)}")
            fields[2] = f"{int(own['qp']):06x}"
            fields[4:6] = f"{int(own['rkey'], 16):08x}", f"{int(own['address'], 16):016x}"
            fields[18:22] = (f"{byte:02x}" for byte in socket.inet_aton("192.0.2.2"))
        client.sendall(":".join(fields).encode("latin-1"))


def takes_writes() -> bool:
    engine = ["--name", f"verilog-{os.getpid()}"]
    subprocess.run(["uroce", "up", *engine, "--socket", "nic.sock", "--ip", "192.0.2.1/24"],
                   stdout=subprocess.DEVNULL, check=True)
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: subprocess.run(["uroce", "down", *engine]))
        bench = stack.enter_context(running("build/bench", "nic.sock"))
        while bench.poll() is None and b"link up" not in subprocess.check_output(
                ["uroce", "status", *engine]):
            time.sleep(0.02)
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(60)
        program = stack.enter_context(running(
            "uroce", "run", *engine, "--", "ib_write_bw", "-F", "-s", "5000", "-n", "100", "-m",
            "1024", "-x", "1", "-p", str(server.getsockname()[1]), "127.0.0.1"))
        # perftest does not read the echo of its last word.
        with server.accept()[0] as client, contextlib.suppress(ConnectionError):
            serve_perftest(client, bench)
        program.communicate()
        # perftest writes random bytes.
        memory = bytes.fromhex(ask(bench, "read offset=0 length=6000")["data"])
    placed = len(set(memory[:5000])) > 100 and not any(memory[5000:])
    return report("ib_write_bw writes 100 messages of 5000 bytes",
                  program.returncode == 0 and placed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path,
                        help="where to build, and to leave the exported cases (a temporary one)")
    with tempfile.TemporaryDirectory() as temporary:
        folder = parser.parse_args().folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        build()
        results = [passes("device.toml", "--export", "cases"), passes("fixed.toml")]
        results += [is_caught(number, *bug) for number, bug in enumerate(BUGS, 1)]
        results.append(takes_writes())
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        sys.exit(f"run.py: {error.filename} is not on PATH")
    except subprocess.CalledProcessError as error:
        sys.exit(f"run.py: {error.cmd[0]} failed")
