"""tools/dev interop: runs uroce against Linux Soft-RoCE in a QEMU guest."""

import argparse
import contextlib
import fcntl
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from harness import BUILD, Lab
from harness.tree import Stage

from . import frame_socket, image, speed, suites
from .cases import all_cases
from .conversations import Conversations
from .differential import PROGRAMS, Differential
from .guest import Guest, GuestLost
from .network import Network
from .pci import PciGuest, run_pci
from .report import Report

Session = Callable[[Lab, Network, Guest, Report], None]
SUITES: dict[str, Session] = {"conform": suites.run_conform, "verbs": suites.run_verbs_tests,
                              "python": suites.run_python_suite, "speed": speed.run_speed,
                              "pci": run_pci}
HOME = BUILD / "interop"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev interop", description=__doc__)
    parser.add_argument("--only", action="append", metavar="PATTERN",
                        help="a group, or cases such as 'matrix.rping.*.udp.*'; repeatable")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--kernel", default="linux-image-6.12-amd64", metavar="PACKAGE",
                        help="the guest's Debian kernel (%(default)s)")
    parser.add_argument("--time-limit", type=int, default=1800, metavar="SECONDS",
                        help="for each guest (%(default)s)")
    parser.add_argument("--most-failures", type=int, default=10, metavar="N",
                        help="leave out the rest of a group after so many (%(default)s)")
    parser.add_argument("--sequences", type=int, default=10000, metavar="N",
                        help="for each program of the differential group (%(default)s)")
    parser.add_argument("--first-seed", type=int, default=1, metavar="N",
                        help="of those sequences (%(default)s)")
    options = parser.parse_args()
    if min(options.time_limit, options.most_failures, options.sequences, options.first_seed) < 1:
        parser.error("--time-limit, --most-failures, --sequences and --first-seed must be at "
                     "least 1")
    return options


def run_session(name: str, session: Session, stage: Stage, kernel: image.Image, report: Report,
                seconds: int) -> None:
    """Each session has a new guest, since a test may damage the kernel."""
    began = time.monotonic()
    try:
        with Lab(stage) as lab:
            network = Network(lab)
            # DPDK needs more than the plain CPU has, but that one is emulated faster.
            cpu = "max" if name in ("speed", "pci") else "qemu64"
            guest = (PciGuest if name == "pci" else Guest)(
                lab, network.switch, kernel, cpu, report.folder / f"{name}.console", seconds)
            print(f"{name}: Linux {guest.kernel} is up after {time.monotonic() - began:.0f} s",
                  flush=True)
            session(lab, network, guest, report)
    except (GuestLost, AssertionError) as error:
        report.record(f"{name}.guest", str(error))
    print(f"{name}: {time.monotonic() - began:.0f} s", flush=True)


def run_socket(stage: Stage, kernel: image.Image, report: Report, seconds: int) -> None:
    try:
        with Lab(stage) as lab:
            frame_socket.run(lab, kernel, report, seconds)
    except (GuestLost, AssertionError) as error:
        report.record("socket.guest", str(error))


def run_differential(test: Differential, stage: Stage, kernel: image.Image, report: Report,
                     seconds: int) -> None:
    if not test.kept.exists():
        run_session(test.name, test.run_in_guest, stage, kernel, report, seconds)
    if test.kept.exists():
        began = time.monotonic()
        try:
            with Lab(stage) as lab:
                test.compare(lab, report)
        except AssertionError as error:
            report.record(f"{test.name}.uroce", str(error))
        print(f"{test.name}: {time.monotonic() - began:.0f} s on uroce", flush=True)


def main() -> int:
    options = parse_options()
    report = Report(HOME / "results", options.only or ["*"], options.most_failures)
    cases = [case for case in all_cases() if report.wants(case.name)]
    sessions = {name: suite for name, suite in SUITES.items() if report.wants(name)}
    programs = [name for name in PROGRAMS if report.wants(f"differential.{name}")]
    on_socket = ["socket"] if report.wants("socket") else []
    if not (cases or sessions or on_socket or programs):
        print("interop: --only matches nothing: --list gives the names", file=sys.stderr)
        return 2
    if options.list:
        print(*(case.name for case in cases), *sessions, *on_socket,
              *(f"differential.{name}" for name in programs), sep="\n")
        return 0
    if cases:
        sessions = {"link": lambda *parts: Conversations(*parts).run(cases), **sessions}

    HOME.mkdir(exist_ok=True)
    with (HOME / "lock").open("w") as lock, tempfile.TemporaryDirectory() as folder:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            kernel = image.prepare(options.kernel, HOME / "kernels")
        except BlockingIOError:
            print("interop: another run is using this build: wait for it", file=sys.stderr)
            return 2
        except image.NoKernel as error:
            print(f"interop: {error}", file=sys.stderr)
            return 2
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(report.folder)
        report.folder.mkdir()
        stage = Stage(Path(folder).resolve())
        for name, session in sessions.items():
            run_session(name, session, stage, kernel, report, options.time_limit)
        if on_socket:
            run_socket(stage, kernel, report, options.time_limit)
        seeds = range(options.first_seed, options.first_seed + options.sequences)
        for name in programs:
            run_differential(Differential(name, seeds, kernel.kernel, HOME / "transcripts"), stage,
                             kernel, report, options.time_limit)
    return 0 if report.finish() else 1


if __name__ == "__main__":
    # Unwinding ends the guest and the engines.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    sys.exit(main())
