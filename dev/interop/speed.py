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
PATIENCE = 40.0
NO_CLOCK = "Correlation coefficient"


@dataclass(frozen=True)
class Contender:
    name: str
    device: str
    prefix: tuple[str, ...] = ()
    meek: bool = False


UROCE = Contender("uroce", "uroce0", ("uroce", "run", "--"))
SOFT_ROCE = Contender("Soft-RoCE", rxe.DEVICE)
# Its workers then never wait for perftest, on the only CPU.
FAVOURED = Contender("Soft-RoCE under SCHED_IDLE", rxe.DEVICE, meek=True)


@dataclass(frozen=True)
class Measure:
    name: str
    command: str
    size: int
    column: int
    unit: str
    rivals: tuple[Contender, ...]
    # For uroce's figure over its first rival's.
    least_ratio: float = 0
    most_ratio: float = float("inf")


MEASURES = [
    Measure("write-bw", "ib_write_bw -N -n 500", 65536, 3, "MiB/s", (SOFT_ROCE, FAVOURED),
            least_ratio=3),
    # Unless it yields to Soft-RoCE's workers, this program overruns its send CQ and hangs.
    Measure("send-lat", "ib_send_lat -e -n 3000", 2, 4, "µs", (FAVOURED,), most_ratio=1),
]


def run_speed(lab: Lab, _: Network, guest: Guest, report: Report) -> None:
    guest.set_mtu(4200)
    guest.run("uroce", "up")
    for measure in MEASURES:
        figures: dict[Contender, list[float]] = {each: [] for each in (UROCE, *measure.rivals)}
        for _round in range(ROUNDS):
            for contender, values in figures.items():
                values.append(_measure(guest, measure, contender))
        ratio = statistics.median(figures[UROCE]) / statistics.median(figures[measure.rivals[0]])
        text = f"ratio {ratio:.2f}: " + "; ".join(
            f"{contender.name} {statistics.median(values):.0f} {measure.unit} "
            f"({min(values):.0f} to {max(values):.0f})" for contender, values in figures.items())
        met = measure.least_ratio <= ratio <= measure.most_ratio
        report.record(f"speed.{measure.name}", None if met else text, f"{text}\n", text)


def _measure(guest: Guest, measure: Measure, contender: Contender) -> float:
    """ib_send_lat -e fails if its first reply overtakes the completion of its first send, since it
    takes any event for that completion's. So a failure is tried again, as is a rival's hang."""
    for _attempt in range(MOST_ATTEMPTS):
        port = free_port()
        command = [*contender.prefix, *measure.command.split(), "-s", str(measure.size), "-F",
                   "-x", "1", "-d", contender.device, "-p", str(port)]
        server = guest.start(*command, awaited=("tcp", port), meek=contender.meek)
        wait_until(lambda: server.listening or not server.running(), "the server")
        client = guest.start(*command, "127.0.0.1", meek=contender.meek)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not (server.running() and client.running()), "an end", PATIENCE)
        rival_hung = server.running() and client.running() and contender is not UROCE
        result = client.wait(None, timeout=2)
        row = re.search(rf"^ {measure.size} .*", result.output, re.MULTILINE)
        outputs = f"{server.wait(None, timeout=2 if row else 0)}\n{result}"
        # Without the clock's rate it prints zeros.
        if row and result.status == 0 and NO_CLOCK not in result.output:
            return float(row[0].split()[measure.column])
        if not (rival_hung or "Completion with error" in outputs or NO_CLOCK in outputs):
            break
        print(f"          speed.{measure.name}  again on {contender.name}", flush=True)
    raise AssertionError(outputs)
