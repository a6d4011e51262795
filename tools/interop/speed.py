"""Measures both devices inside the guest, so that they pay for the same emulation."""

import re
import statistics
from dataclasses import dataclass

from harness import Lab, free_port, wait_until

from . import guest as rxe
from .guest import Guest
from .network import Network
from .report import Report

ROUNDS = 3


@dataclass(frozen=True)
class Measure:
    name: str
    command: str
    size: int
    column: int
    unit: str
    target: str  # For uroce's figure over Soft-RoCE's.

    def meets(self, ratio: float) -> bool:
        bound = float(self.target.split()[-1])
        return ratio >= bound if self.target.startswith("at least") else ratio <= bound


MEASURES = [Measure("write-bw", "ib_write_bw -N -n 1000", 65536, 3, "MiB/s", "at least 3"),
            Measure("send-lat", "ib_send_lat -e -n 1000", 2, 4, "µs", "at most 1")]


def run_speed(lab: Lab, _: Network, guest: Guest, report: Report) -> None:
    guest.set_mtu(4200)
    guest.run("uroce", "up")
    devices: dict[str, list[str]] = {"uroce0": ["uroce", "run", "--"], rxe.DEVICE: []}
    for measure in MEASURES:
        figures: dict[str, list[float]] = {device: [] for device in devices}
        log = ""
        for _round in range(ROUNDS):
            for device, prefix in devices.items():
                output = _run_pair(guest, [*prefix, *measure.command.split(), "-s",
                                           str(measure.size), "-F", "-x", "1", "-d", device])
                log += output
                row = re.search(rf"^ {measure.size} .*", output, re.MULTILINE)
                assert row, output
                figures[device].append(float(row[0].split()[measure.column]))
        ours, theirs = (statistics.median(values) for values in figures.values())
        text = "; ".join(f"{device} {statistics.median(values):.0f} {measure.unit} "
                         f"({min(values):.0f} to {max(values):.0f})"
                         for device, values in figures.items())
        text += f"; ratio {ours / theirs:.2f}, target {measure.target}"
        report.record(f"speed.{measure.name}", None if measure.meets(ours / theirs) else text, log,
                      text)


def _run_pair(guest: Guest, command: list[str]) -> str:
    """Returns the client's output. Both run as ordinary processes."""
    port = free_port()
    server = guest.start(*command, "-p", port, awaited=("tcp", port), meek=False)
    wait_until(lambda: server.listening or not server.running(), "the server")
    assert server.running(), server.so_far()
    client = guest.start(*command, "-p", port, "127.0.0.1", meek=False).wait()
    server.wait()
    return client.output
