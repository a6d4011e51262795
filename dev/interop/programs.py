"""The pairs of programs that talk across the link, and what each end must print."""

import re
from dataclasses import dataclass

from harness import Result


@dataclass(frozen=True)
class Side:
    # Its fields are {gid}, {mtu}, {port}, the server's RoCE {address} and its TCP {contact}.
    command: str
    prints: str = ""  # A regular expression.
    succeeds: bool | None = True  # None also lets it wait for ever.

    def fault_in(self, result: Result) -> str | None:
        if self.succeeds is not None and (result.status == 0) != self.succeeds:
            return f"ended with status {result.status}"
        if not re.search(self.prints, result.output):
            return f"did not print {self.prints!r}"
        if re.search("invalid data|data mismatch", result.output):
            return "received wrong data"
        return None


@dataclass(frozen=True)
class Pair:
    server: Side
    client: Side
    meets: str = "tcp"  # Or "cm".
    fixed_port: int | None = None
    ipv4_only: bool = False


def checker(workload: str) -> Pair:
    command = "uroce-data-checker --gid-index {gid} --port {port}"
    return Pair(Side(command, "every byte is right"),
                Side(f"{command} --mtu {{mtu}} {workload} {{contact}}", "every byte is right"))


def pingpong(transport: str, options: str) -> Pair:
    command = f"ibv_{transport}_pingpong -g {{gid}} -p {{port}} -c {options}"
    return Pair(Side(command, " iters in "), Side(f"{command} {{contact}}", " iters in "))


def perftest(test: str, count: int, options: str = "", size: int = 9001) -> Pair:
    size = 8 if test.startswith("atomic") else size
    command = f"ib_{test} -F -n {count} -p {{port}} {options}"
    if not test.startswith("atomic"):
        command += f" -s {size}"
    row = rf"\n {size} +{count} "
    if "-R" in options:
        # perftest 4.5 gives rdma_cm only IPv4 addresses.
        return Pair(Side(command), Side(f"{command} {{address}}", row), "cm", ipv4_only=True)
    command += " -x {gid}"
    return Pair(Side(command), Side(f"{command} {{contact}}", row))


def rping(count: int, size: int = 9001) -> Pair:
    command = f"rping -vV -C {count} -S {size} -a {{address}} -p {{port}}"
    last = f"ping data: rdma-ping-{count - 1}:"
    return Pair(Side(f"{command} -s", last), Side(f"{command} -c", last), "cm")


def ucmatose(count: int) -> Pair:
    command = f"ucmatose -c 2 -C {count} -S 5000 -p {{port}}"
    return Pair(Side(f"{command} -b {{address}}", "return status 0"),
                Side(f"{command} -s {{address}}", "return status 0"), "cm")


def udaddy() -> Pair:
    return Pair(Side("udaddy -c 2 -b {address}", "return status 0"),
                Side("udaddy -c 2 -s {address}", "return status 0"), "cm", fixed_port=7174)


def reliable(count: int) -> dict[str, Pair]:
    """The pairs that use RC, with about `count` messages each."""
    pairs = {"checker-rc": checker(f"--count {4 * count} --size 12000"),
             "pingpong-rc": pingpong("rc", f"-m {{mtu}} -s 9001 -r 16 -n {count}"),
             "pingpong-srq": pingpong("srq", f"-m {{mtu}} -s 9001 -q 3 -r 16 -n {count}"),
             "rping": rping(count // 2), "ucmatose": ucmatose(count // 2)}
    for operation in ("send", "write", "read", "atomic"):
        messages = count * (8 if operation == "atomic" else 1)
        pairs[f"{operation}-bw"] = perftest(f"{operation}_bw", messages)
        pairs[f"{operation}-bw-cm"] = perftest(f"{operation}_bw", messages, "-R")
    return pairs


EVERYWHERE = {
    **reliable(count=8),
    "checker-uc": checker("--transport uc --count 30 --size 12000"),
    "checker-ud": checker("--transport ud --count 30 --size {mtu}"),
    "pingpong-uc": pingpong("uc", "-m {mtu} -s 9001 -r 16 -n 8"),
    "pingpong-ud": pingpong("ud", "-s {mtu} -r 16 -n 8"),
    "udaddy": udaddy(),
}

# Soft-RoCE hangs if it has to repeat a fenced request while later reads are in flight, and refuses
# a repeated read after an empty read or write (read_reply looks at the last request's length).
UNDER_LOSS = "--no-fences --no-empty"
LOSSY = {**reliable(count=40), "checker-rc": checker(f"--count 400 --size 12000 {UNDER_LOSS}")}

# These depend on neither the port nor the addresses.
VARIANTS = {
    "checker-long": checker("--count 1000 --seed 2"),
    "checker-srq": checker("--count 100 --srq"),
    "checker-windows": checker("--count 100 --windows --no-invalidate-flag"),
    "checker-bulk-read": checker("--mode bulk --size 1000000 --count 2 --both-ways"),
    "checker-bulk-write": checker("--mode bulk --size 1000000 --count 2 --both-ways "
                                  "--operation write"),
    "checker-atomics": checker("--mode atomics --processes 2 --count 100"),
    "compare-swap-bw": perftest("atomic_bw", 20, "-A CMP_AND_SWAP"),
    "write-bw-uc": perftest("write_bw", 8, "-c UC"),
    "send-bw-ud": perftest("send_bw", 8, "-c UD", size=1000),
    **{f"{operation}-lat": perftest(f"{operation}_lat", 8, size=100)
       for operation in ("send", "write", "read", "atomic")},
}

# Small enough for pcaps/. The checker's last --mtu counts.
SAMPLES = {
    "rc": checker("--mtu 256 --count 24 --size 800"),
    "rc-windows": checker("--mtu 256 --count 6 --size 300 --windows --no-invalidate-flag"),
    "uc": checker("--mtu 256 --count 8 --size 800 --transport uc"),
    "ud": checker("--mtu 256 --count 4 --size 256 --transport ud"),
    "rping": rping(1, size=100),
}
LOSSY_SAMPLE = checker(f"--mtu 256 --count 80 --size 800 {UNDER_LOSS}")


def mishap(name: str, server_lines: list[str], client_lines: list[str]) -> Pair:
    def side(role: str, lines: list[str]) -> Side:
        # uroce's explanations go to stderr, which follows.
        return Side(f"rdma_cm_mishap {role} {{address}} {{port}} {name}",
                    r"\A" + "".join(re.escape(line) + r"\n" for line in lines) + r"(uroce: |\Z)")

    return Pair(side("listen", server_lines), side("connect", client_lines), "cm")


def mishaps(uroce_serves: bool) -> dict[str, Pair]:
    up, down = "RDMA_CM_EVENT_ESTABLISHED, status 0", "RDMA_CM_EVENT_DISCONNECTED, status 0"
    flushed = "receive: Work Request Flushed Error"
    sound, failed = [down, "QP failed: no"], [down, "QP failed: yes"]
    # Soft-RoCE raises no event, and takes a receive that is too short for a malformed one.
    refused = [down, *["event: local access violation work queue error"] * uroce_serves,
               "QP failed: yes", flushed]
    too_short, too_long = (("local length error", "remote invalid request error") if uroce_serves
                           else ("local QP operation error", "remote operation error"))

    def requester(status: str) -> list[str]:
        return [up, f"request: {status}", down, flushed]

    lines: dict[str, tuple[list[str], list[str]]] = {
        "no-receive": (sound, requester("RNR retry counter exceeded")),
        "late-receive": ([*sound, "receive: success"], requester("success")),
        "short-receive": ([*failed, f"receive: {too_short}"], requester(too_long)),
        "wrong-key": (refused, requester("remote access error")),
        "read-past-end": (refused, requester("remote access error")),
        "reject": ([], ["RDMA_CM_EVENT_REJECTED, status 28", "reason: 'busy'"]),
        "client-disconnects": ([*sound, flushed], [up, down, flushed]),
        "server-disconnects": ([*failed, flushed], [up, down, flushed]),
    }
    return {name: mishap(name, *both) for name, both in lines.items()}
