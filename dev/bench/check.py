"""Measures `uroce check` beside tshark on a 1 GB capture. `tools/dev bench check` starts this."""

import tempfile
from pathlib import Path

from report import report, verdict
from harness import BUILD
from harness.long_capture import Cost, cost_of, write_long_capture

FRAMES = 1_020_000
MTU = 1024
BTH_FIELDS = ["opcode", "destqp", "psn"]


def check(capture: Path) -> Cost:
    """The median of three runs."""
    runs = [cost_of(BUILD / "bin/uroce", "check", capture) for _ in range(3)]
    return sorted(runs, key=lambda cost: cost.seconds)[1]


def measure(folder: Path) -> None:
    whole, tenth = folder / "whole.pcap", folder / "tenth.pcap"
    write_long_capture(whole, FRAMES, MTU)
    write_long_capture(tenth, FRAMES // 10, MTU)
    print(f"\n{FRAMES} frames in {whole.stat().st_size / 1e9:.2f} GB")
    ours, small = check(whole), check(tenth)
    tshark = cost_of("tshark", "-n", "-r", whole, "-T", "fields",
                     *(f"-einfiniband.bth.{field}" for field in BTH_FIELDS))
    speed, growth = tshark.seconds / ours.seconds, ours.seconds / small.seconds
    report("tshark -T fields", [tshark.seconds], "s")
    report("uroce check", [ours.seconds], "s",
           f"{speed:.0f} x as fast, {verdict('20 or more', speed >= 20)}")
    report("  on a tenth of the frames", [small.seconds], "s",
           f"the whole takes {growth:.1f} x, {verdict('12 or less', growth <= 12)}")
    report("its memory", [ours.megabytes], "MB", verdict("under 200", ours.megabytes < 200))
    report("  on a tenth of the frames", [small.megabytes], "MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
