"""Builds the fuzzers of tests/fuzz/ with clang, and runs each for a time: `tools/dev fuzz`."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("UROCE_BUILD_DIR", SOURCE / "build")).resolve() / "fuzz"
PROGRAM = BUILD / "tests/fuzz/uroce-fuzz"
MAX_SECONDS = 7 * 24 * 3600
SECONDS_FOR_ONE_INPUT = 25
# With so many edges, the entropic schedule would take most of the time.
LIBFUZZER_OPTIONS = ("-entropic=0", "-len_control=0", "-print_funcs=0", "-print_final_stats=1")


@dataclass(frozen=True)
class Fuzzer:
    longest_input: int
    # The words in the string literals of these sources make its dictionary, with `tokens`.
    sources: tuple[str, ...] = ()
    tokens: tuple[bytes, ...] = ()
    options: tuple[str, ...] = ()


UNITS = "roce/units.cc"
NUMBERS = (b"1e18", b"1e-9", b"4294967295", b"18446744073709551615", b"0x", b"..", b"nan", b"inf")
# File magics, EtherTypes, tunnels' ports and comments of captures.
MAGICS = tuple(bytes.fromhex(text) for text in (
    "d4c3b2a1 a1b2c3d4 4d3cb2a1 0a0d0d0a 1a2b3c4d 1f8b08 0800 86dd 8100 88a8 8808 8915 88be 22eb "
    "6558 12b7 12b5").split())
FUZZERS = {
    "frames": Fuzzer(256),
    "cm": Fuzzer(384),
    # Its engine outlives each input, so leaks are looked for only at the end.
    "control": Fuzzer(256, ("faults/language.cc", "pmd/ipc/settings/settings.cc"), (),
                      ("-detect_leaks=0",)),
    "rdma_cm": Fuzzer(256),
    "netlink": Fuzzer(256, (), (b"uverbs",)),
    "socket": Fuzzer(512),
    "captures": Fuzzer(4096, ("capture_file/marks.h",), MAGICS),
    "scripts": Fuzzer(1024, ("tools/conform/script.cc", "tools/conform/fields.cc",
                             "tools/conform/packets.cc"), NUMBERS),
    "journals": Fuzzer(1024, ("tools/explore/trace.cc", "tools/explore/json.cc"), NUMBERS),
    "faults": Fuzzer(256, ("faults/language.cc", UNITS), NUMBERS),
    "scenarios": Fuzzer(2048, ("tools/simulate/scenario_keys.cc", "tools/simulate/metrics.cc",
                               "tools/replay/setup.cc", UNITS), NUMBERS),
}


@dataclass(frozen=True)
class Outcome:
    executions: int
    edges: int
    corpus: int
    finding: str  # Empty if there is none.


def build() -> None:
    if not (BUILD / "build.ninja").exists():
        cache = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
        subprocess.run(
            ["cmake", "-S", SOURCE, "-B", BUILD, "-G", "Ninja", "--log-level=WARNING", *cache,
             "-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_BUILD_TYPE=Fuzz",
             "-DUROCE_SANITIZE=address,undefined,fuzzer-no-link",
             "-DCMAKE_CXX_FLAGS=-O1 -g1 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"],
            check=True)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    subprocess.run(["cmake", "--build", BUILD, "--parallel", jobs, "--target", PROGRAM.name],
                   check=True)


def dictionary_of(fuzzer: Fuzzer) -> str:
    tokens = set(fuzzer.tokens)
    for source in fuzzer.sources:
        for literal in re.findall(rb'(?<!#include )"([^"\n]*)"', (SOURCE / source).read_bytes()):
            tokens.update(re.findall(rb"[\w%/+-]{2,32}", literal))
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in token) + '"\n'
                   for token in sorted(tokens))


def last_number(pattern: str, log: str) -> int:
    return int((re.findall(pattern, log) or ["0"])[-1])


def run(name: str, seconds: int) -> Outcome:
    folder = BUILD / "runs" / name
    corpus, dictionary, log_file = folder / "corpus", folder / "dictionary", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    words = dictionary_of(FUZZERS[name])
    dictionary.write_text(words)
    with log_file.open("wb") as output:
        status = subprocess.run(
            [str(PROGRAM), f"--fuzzer={name}", f"--write-seeds={corpus}", str(corpus),
             f"-max_total_time={seconds}", f"-max_len={FUZZERS[name].longest_input}",
             f"-timeout={SECONDS_FOR_ONE_INPUT}", f"-artifact_prefix={folder}/",
             *LIBFUZZER_OPTIONS, *FUZZERS[name].options,
             *([f"-dict={dictionary}"] if words else [])],
            env={"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ},
            stdin=subprocess.DEVNULL, stdout=output, stderr=output).returncode
    log = log_file.read_text(errors="replace")
    causes = re.findall(r"^(?:broken: |SUMMARY: )(.*)", log, re.MULTILINE)
    inputs = re.findall(r"Test unit written to (.*)", log)
    finding = "\n  ".join([(causes or [f"status {status}"])[0], *inputs[-1:], str(log_file)])
    return Outcome(executions=last_number(r"number_of_executed_units: (\d+)", log),
                   edges=last_number(r" cov: (\d+)", log), corpus=last_number(r" corp: (\d+)", log),
                   finding=finding if status != 0 else "")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev fuzz", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, metavar="N",
                        help="for each fuzzer (default: 60); 0 only builds")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N",
                        help="fuzzers at once (default: one for each core)")
    parser.add_argument("names", nargs="*", metavar="NAME", help="of " + ", ".join(FUZZERS))
    arguments = parser.parse_args()
    if not 0 <= arguments.seconds <= MAX_SECONDS:
        parser.error(f"--seconds is from 0 to {MAX_SECONDS}")
    if arguments.jobs < 1:
        parser.error("--jobs is at least 1")
    for name in arguments.names:
        if name not in FUZZERS:
            parser.error(f"there is no fuzzer '{name}': use {', '.join(FUZZERS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        build()
    except subprocess.CalledProcessError:
        print("tools/dev: the fuzzers could not be built", file=sys.stderr)
        return 2
    if arguments.seconds == 0:
        return 0
    names = list(dict.fromkeys(arguments.names or FUZZERS))
    found = False
    print(f"{'fuzzer':10} {'executions':>11} {'edges':>7} {'corpus':>7}  finding", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name, outcome in zip(names, pool.map(lambda name: run(name, arguments.seconds), names)):
            print(f"{name:10} {outcome.executions:11,} {outcome.edges:7,} {outcome.corpus:7,}  "
                  f"{outcome.finding or 'none'}", flush=True)
            found |= bool(outcome.finding)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
