"""Runs seeded random sequences of calls on Soft-RoCE and on uroce, and compares what they print."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

import tomli

from harness import BUILD, Engine, Lab, Result, wait_until
from harness.process import Word

from . import guest as rxe
from .guest import Guest
from .network import Network
from .report import Report
from .suites import follow

# The programs in tests/differential, each with the options of its engine. One is started as
# `PROGRAM FIRST_SEED COUNT ADDRESS`. For each seed it prints and flushes "seed N", and then prints
# a line for each call.
PROGRAMS: dict[str, list[Word]] = {
    "verbs_sequences": ["--profile", "soft-roce"],
    "cm_sequences": [],
}
KNOWN = Path(__file__).with_name("differences.toml")
BATCH = 500
MOST_RESTARTS = 20
BROKE_OFF = "(the program crashed or hung)"
ENDED = "(the sequence has ended)"
MOST_SEEDS_SHOWN = 3

Transcript = dict[int, list[str]]


class Known:
    """An entry of differences.toml."""

    def __init__(self, why: str, uroce: str | None = None, soft_roce: str | None = None,
                 after: str = "", goes_on: bool = False) -> None:
        self.why, self.goes_on = why, goes_on
        # How many lines of each transcript it is about.
        self.lines = (int(uroce is not None), int(soft_roce is not None))
        self._pair = re.compile(f"(?:{uroce or '.*'})\n(?:{soft_roce or '.*'})")
        self._after = re.compile(after, re.MULTILINE)

    def explains(self, uroce: str, soft_roce: str, earlier: list[str]) -> bool:
        return bool(self._pair.fullmatch(f"{uroce}\n{soft_roce}")
                    and self._after.search("\n".join(earlier)))


def known_differences(program: str) -> list[Known]:
    return [Known(**entry) for entry in tomli.loads(KNOWN.read_text()).get(program, [])]


@dataclass
class Comparison:
    known: list[Known]
    sequences: int = 0
    whole_sequences: int = 0  # Compared to their end.
    calls: int = 0
    compared_calls: int = 0
    explained: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # For each kind of difference, its seeds and their two lines.
    unexplained: defaultdict[str, list[tuple[int, str, str]]] = field(
        default_factory=lambda: defaultdict(list))

    def add(self, seed: int, uroce: list[str], soft_roce: list[str]) -> None:
        """Compares up to the first difference that leaves the two devices in different states."""
        ours, theirs = 0, 0
        while ours < len(uroce) or theirs < len(soft_roce):
            pair = (uroce[ours] if ours < len(uroce) else ENDED,
                    soft_roce[theirs] if theirs < len(soft_roce) else ENDED)
            steps = (1, 1)
            if pair[0] != pair[1] or pair[0] == BROKE_OFF:
                entry = next((each for each in self.known if each.explains(*pair, uroce[:ours])),
                             None)
                if entry is None:
                    self.unexplained[" | ".join(map(_kind_of, pair))].append((seed, *pair))
                    break
                self.explained[entry.why].append(seed)
                if not entry.goes_on:
                    break
                steps = entry.lines
            ours, theirs = ours + steps[0], theirs + steps[1]
        else:
            self.whole_sequences += 1
        self.sequences += 1
        self.calls += len(uroce)
        self.compared_calls += ours


def _kind_of(line: str) -> str:
    """The call, and the first word of its result."""
    return re.sub(r"\(.*\) -> (\D\S*)?.*", r" \1", line)


def parse(output: str) -> Transcript:
    parts = re.split(r"^seed (\d+)\n", output, flags=re.MULTILINE)
    return {int(seed): text.splitlines() for seed, text in zip(parts[1::2], parts[2::2])}


def _transcribe(seeds: range, run: Callable[[int, int], Result]) -> str:
    """A sequence that crashes or hangs is marked, and the rest run in a new process."""
    texts, first, restarts = [], seeds.start, 0
    while first < seeds.stop:
        count = min(BATCH, seeds.stop - first)
        result = run(first, count)
        begun = parse(result.stdout)
        restarts += result.status != 0
        assert begun and restarts <= MOST_RESTARTS, f"it keeps failing:\n{result}"
        texts.append(result.stdout if result.status == 0 else
                     f"{result.stdout.rstrip()}\n{BROKE_OFF}\n")
        first = first + count if result.status == 0 else max(begun) + 1
    return "".join(texts)


def start_engine(lab: Lab, program: str) -> Engine:
    """In a namespace whose interface and addresses are like the guest's."""
    host = lab.namespace()
    host.ip("link add eth0 type veth peer name nobody", "link set nobody up")
    host.run("sysctl", "net.ipv6.conf.eth0.accept_dad=0")
    host.ip("link set eth0 up", f"address add {rxe.IPV4}/24 dev eth0",
            f"address add {rxe.IPV6}/64 dev eth0 nodad")
    wait_until(lambda: re.search(r"(?s)state UP.*fe80", host.ip("address show eth0")), "its link")
    return host.engine("--iface", "eth0", "--quiet", *PROGRAMS[program]).up()


class Differential:
    """One program's part. The guest's transcript is kept for as long as the program, the kernel
    and the seeds stay the same, so that a change to uroce alone needs no guest."""

    def __init__(self, program: str, seeds: range, kernel: Path, folder: Path) -> None:
        self._program, self._seeds = program, seeds
        self.name = f"differential.{program}"
        self._path = f"tests/differential/{program}"
        digest = hashlib.sha256((BUILD / self._path).read_bytes() + kernel.read_bytes())
        self.kept = folder / f"{program}.{seeds.start}+{len(seeds)}.{digest.hexdigest()[:12]}.txt"

    def run_in_guest(self, lab: Lab, _: Network, guest: Guest, report: Report) -> None:
        program = lab.built(self._path)
        # The kernel prints a line for many a refusal, and the console is slow.
        guest.run("sh", "-c", "echo 2 > /proc/sys/kernel/printk")

        def run(first: int, count: int) -> Result:
            process = guest.start(program, first, count, rxe.IPV4)
            follow(process, longest_silence=30)
            return process.so_far()

        text = _transcribe(self._seeds, run)
        self.kept.parent.mkdir(exist_ok=True)
        for outdated in self.kept.parent.glob(f"{self._program}.*"):
            outdated.unlink()
        self.kept.write_text(text)

    def compare(self, lab: Lab, report: Report) -> None:
        engine = start_engine(lab, self._program)
        program = lab.built(self._path)
        text = _transcribe(self._seeds, lambda first, count: engine.run(
            program, first, count, rxe.IPV4, status=None, timeout=600))
        report.keep(f"{self.name}.uroce", text)
        report.keep(f"{self.name}.soft-roce", self.kept.read_text())

        comparison = Comparison(known_differences(self._program))
        ours, theirs = parse(text), parse(self.kept.read_text())
        for seed in self._seeds:
            comparison.add(seed, ours[seed], theirs[seed])
        self._report(comparison, report)

    def _report(self, comparison: Comparison, report: Report) -> None:
        for why, seeds in sorted(comparison.explained.items(), key=lambda item: -len(item[1])):
            report.explain(self.name, f"{len(seeds)} times, first at seed {seeds[0]}: {why}")
        for cases in sorted(comparison.unexplained.values(), key=len, reverse=True):
            report.record(self.name, f"{len(cases)} times:" + "".join(
                f"\n  seed {seed}\n    uroce:     {uroce}\n    Soft-RoCE: {soft_roce}"
                for seed, uroce, soft_roce in cases[:MOST_SEEDS_SHOWN]))
        summary = (f"{comparison.whole_sequences} of {comparison.sequences} sequences were "
                   f"compared to their end, and {comparison.compared_calls} of {comparison.calls} "
                   "calls")
        if comparison.unexplained:
            print(f"{self.name}: {summary}")
        else:
            report.record(self.name, None, note=summary)
