"""Selects cases, prints their outcomes, and keeps what they printed."""

import fnmatch
import threading
from collections import Counter, defaultdict
from pathlib import Path

import tomli

DEPARTURES = Path(__file__).with_name("departures.toml")


class Report:
    def __init__(self, folder: Path, patterns: list[str], most_failures: int) -> None:
        self.folder = folder
        self._patterns = patterns
        self._most_failures = most_failures
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._departures = {name: entry for entry in tomli.loads(DEPARTURES.read_text())["known"]
                            for name in entry["cases"]}
        self._lock = threading.Lock()

    def wants(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
                   for pattern in self._patterns)

    def gave_up_on(self, name: str) -> bool:
        """Whether its group has failed too often. The case then counts as not run."""
        with self._lock:
            counts = self._counts[name.split(".")[0]]
            hopeless = counts["failed"] >= self._most_failures
            counts["not run"] += hopeless
            return hopeless

    def keep(self, name: str, text: str) -> None:
        (self.folder / f"{name.replace('/', '-')}.log").write_text(text)

    def record(self, name: str, fault: str | None, log: str = "", note: str = "") -> None:
        """`fault` says what went wrong, if anything."""
        if log:
            self.keep(name, log)
        known = self._departures.get(name)
        if fault is None:
            self._count(name, "passed", note)
        elif known and _holds_any(fault + log, known["cases"][name]):
            self._count(name, "explained", known["why"])
        else:
            self._count(name, "failed", fault)

    def explain(self, name: str, why: str) -> None:
        self._count(name, "explained", why)

    def skip(self, name: str, reason: str) -> None:
        self._count(name, "skipped", reason)

    def _count(self, name: str, outcome: str, remark: str) -> None:
        with self._lock:
            self._counts[name.split(".")[0]][outcome] += 1
            print(f"{outcome:9} {name}  {remark}".rstrip(), flush=True)

    def finish(self) -> bool:
        """Prints the counts, and returns whether all is well."""
        print()
        for group, counts in self._counts.items():
            print(f"{group}: " + ", ".join(f"{n} {outcome}" for outcome, n in (+counts).items()))
        print(f"Logs and captures are in {self.folder}")
        return not any(counts["failed"] for counts in self._counts.values())


def _holds_any(text: str, pieces: str | list[str]) -> bool:
    return any(piece in text for piece in ([pieces] if isinstance(pieces, str) else pieces))
