"""Measures both devices inside the guest, so that they pay for the same emulation."""

import contextlib
import re
import statistics
from dataclasses import dataclass

from harness import Lab, free_port, wait_until

from . import guest as rxe
from .guest import Guest
from .network import Network
from .report import Report

ROUNDS = 5
MOST_ATTEMPTS = 6
PATIENCE = 15.0


@dataclass(frozen=True)
class Measure:
    name: str
    command: str
    size: int
    column: int
    unit: str
    # For uroce's figure over Soft-RoCE's.
    least_ratio: float = 0
    most_ratio: float = float("inf")


@dataclass(frozen=True)
class Contender:
    name: str
    device: str
    prefix: tuple[str, ...] = ()
    meek: bool = False


MEASURES = [Measure("write-bw", "ib_write_bw -N -n 500", 65536, 3, "MiB/s", least_ratio=3),
            Measure("send-lat", "ib_send_lat -e -n 500", 2, 4, "µs", most_ratio=1)]
UROCE = Contender("uroce", "uroce0", ("uroce", "run", "--"))
SOFT_ROCE = Contender("Soft-RoCE", rxe.DEVICE)
# Shows how much of the difference is due to perftest's polling on the only CPU.
FAVOURED = Contender("Soft-RoCE under SCHED_IDLE", rxe.DEVICE, meek=True)


def run_speed(lab: Lab, _: Network, guest: Guest, report: Report) -> None:
    guest.set_mtu(4200)
    guest.run("uroce", "up")
    for measure in MEASURES:
        figures: dict[Contender, list[float]] = {UROCE: [], SOFT_ROCE: [], FAVOURED: []}
        for _round in range(ROUNDS):
            for contender, values in figures.items():
                values.append(_measure(guest, measure, contender))
        ratio = statistics.median(figures[UROCE]) / statistics.median(figures[SOFT_ROCE])
        text = f"ratio {ratio:.2f}: " + "; ".join(
            f"{contender.name} {statistics.median(values):.0f} {measure.unit} "
            f"({min(values):.0f} to {max(values):.0f})" for contender, values in figures.items())
        met = measure.least_ratio <= ratio <= measure.most_ratio
        report.record(f"speed.{measure.name}", None if met else text, f"{text}\n", text)


def _measure(guest: Guest, measure: Measure, contender: Contender) -> float:
    """ib_send_lat -e fails if its first reply overtakes the completion of its first send, since it
    takes any event for that completion's. On Soft-RoCE it may also overrun its CQ, and then waits
    for ever. So those failures are tried again."""
    for _attempt in range(MOST_ATTEMPTS):
        port = free_port()
        command = [*contender.prefix, *measure.command.split(), "-s", str(measure.size), "-F",
                   "-x", "1", "-d", contender.device, "-p", str(port)]
        server = guest.start(*command, awaited=("tcp", port), meek=contender.meek)
        wait_until(lambda: server.listening or not server.running(), "the server")
        client = guest.start(*command, "127.0.0.1", meek=contender.meek)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not (server.running() and client.running()), "an end", PATIENCE)
        hung = server.running() and client.running()
        result = client.wait(None, timeout=2)
        row = re.search(rf"^ {measure.size} .*", result.output, re.MULTILINE)
        outputs = f"{server.wait(None, timeout=2 if row else 0)}\n{result}"
        if row and result.status == 0:
            return float(row[0].split()[measure.column])
        raced = "Completion with error" in outputs or "Correlation coefficient" in outputs
        if not raced and not (hung and contender.device == rxe.DEVICE):
            break
        print(f"          speed.{measure.name}  again on {contender.name}", flush=True)
    raise AssertionError(outputs)
