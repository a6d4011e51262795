"""Runs cases between uroce and the guest: one at a time on each port, and the ports at once."""

import contextlib
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Callable

from harness import Lab, Process, Result, free_port
from harness.ports import Listeners

from . import guest as rxe
from .captures import Recording, judge
from .cases import Case, Link
from .guest import Guest, GuestProcess
from .network import PORTS, Network
from .programs import Side
from .report import Report

Running = Process | GuestProcess
PATIENCE = 15.0
# Linux waits 4 s before it repeats a CM message.
PATIENCE_WITH_LOSS = 45.0
MOST_ATTEMPTS = 3
AFTER_A_FAILURE = 1.5
PATH_MTU = {1500: 1024, 9000: 4096}
GUEST_ADDRESSES = {"ipv4": rxe.IPV4, "ipv6": rxe.IPV6}


@dataclass
class Outcome:
    fault: str | None
    log: str
    guest_succeeded: bool
    seconds: float
    span: range  # Of bytes in the link's capture.


class Conversations:
    def __init__(self, lab: Lab, network: Network, guest: Guest, report: Report) -> None:
        self._lab, self._network, self._guest, self._report = lab, network, guest, report
        self._built = {"uroce-data-checker": lab.built("bin/uroce-data-checker"),
                       "rdma_cm_mishap": lab.built("tests/rdma_cm/rdma_cm_mishap")}
        self._recording = Recording(guest.capture)
        self._ports = threading.Lock()
        self._fixed_port = threading.Lock()

    def run(self, cases: list[Case]) -> None:
        for link in dict.fromkeys(case.link for case in cases):
            self._run_on(link, [case for case in cases if case.link == link])

    def _run_on(self, link: Link, cases: list[Case]) -> None:
        self._guest.set_mtu(link.guest_mtu)
        self._network.start_engines(link.mtu, link.guest_mtu)
        if link.loss_percent:
            self._network.lose(link.loss_percent)

        def run_port(port: str) -> None:
            for case in cases:
                if case.port == port and not self._report.gave_up_on(case.name):
                    self._run_case(case)

        with ThreadPoolExecutor(len(PORTS)) as pool:
            list(pool.map(run_port, PORTS))
        if link.loss_percent:
            lost = self._network.stop_losing()
            self._report.record("loss.frames-were-lost", None if all(lost) else f"lost {lost}",
                                note=f"{lost[0]} from the guest, {lost[1]} to it")

    def _run_case(self, case: Case) -> None:
        with contextlib.ExitStack() as held:
            if case.pair.fixed_port:
                held.enter_context(self._fixed_port)
            attempts = [self._converse(case)]
            while len(attempts) < MOST_ATTEMPTS and _was_unlucky(case, attempts[-1]):
                attempts.append(self._converse(case))
        outcome = attempts[-1]
        capture = self._report.folder / f"{case.name}.pcap"
        address = self._network.stations[case.port].addresses[case.family]
        capture.write_bytes(self._recording.cut(outcome.span, address))
        fault, verdicts = judge(self._lab.local.binary, capture, case.shows)
        note = f"{outcome.seconds:.1f} s" + f", attempt {len(attempts)}" * (len(attempts) > 1)
        self._report.record(case.name, outcome.fault or fault,
                            "".join(attempt.log for attempt in attempts) + verdicts, note)

    def _converse(self, case: Case) -> Outcome:
        with self._ports:
            port = case.pair.fixed_port or free_port()
        began, first_byte = time.monotonic(), self._recording.size()
        deadline = began + (PATIENCE_WITH_LOSS if case.link.loss_percent else PATIENCE)
        server, listens = self._start_server(case, port)
        ends = {"server": (case.pair.server, server)}
        while server.running() and not listens() and time.monotonic() < deadline:
            time.sleep(0.01)
        if server.running():
            ends["client"] = case.pair.client, self._start(case, "client", port)
            _await_ends(list(ends.values()), deadline)
        results = {role: process.close() for role, (_, process) in ends.items()}
        faults = [f"the {role} on {'uroce' if role == case.role else 'Soft-RoCE'} {fault}"
                  for role, (side, _) in ends.items() if (fault := side.fault_in(results[role]))]
        if "client" not in ends:
            faults.append("the server did not listen")
        return Outcome("; ".join(faults) or None, "".join(map(_transcript, results.values())),
                       any(result.status == 0 for role, result in results.items()
                           if role != case.role),
                       time.monotonic() - began, range(first_byte, self._recording.size()))

    def _start_server(self, case: Case, port: int) -> tuple[Running, Callable[[], bool]]:
        server = self._start(case, "server", port)
        if isinstance(server, GuestProcess):
            in_guest = server
            return server, lambda: in_guest.listening
        if case.pair.meets == "cm":
            engine = self._network.stations[case.port].engine
            return server, lambda: f":{port} pid" in engine.uroce("status").stdout
        listeners = Listeners(server.pid)
        return server, lambda: listeners.has(port)

    def _start(self, case: Case, role: str, port: int) -> Running:
        station = self._network.stations[case.port]
        ours, we_serve = role == case.role, case.role == "server"
        side = case.pair.server if role == "server" else case.pair.client
        program, *arguments = shlex.split(side.command.format(
            port=port, mtu=PATH_MTU[case.link.mtu],
            gid=(station.gid_index if ours else rxe.GID_INDEX)[case.family],
            address=(station.addresses if we_serve else GUEST_ADDRESSES)[case.family],
            contact=station.contact if we_serve else rxe.IPV4))
        command = [str(self._built.get(program, program)), *arguments]
        if ours:
            return station.engine.start(*command)
        return self._guest.start(*command,
                                 awaited=(case.pair.meets, port) if role == "server" else None)


def _was_unlucky(case: Case, outcome: Outcome) -> bool:
    """Whether the programs failed as they would on any NIC. perftest cannot measure the clock if it
    loses its core. A loss may hit the last ACK of a peer that then exits, or delay a server of
    perftest -R that has to listen a second time."""
    peer_left = outcome.guest_succeeded and "RETRY_EXC_ERR" in outcome.log
    server_was_late = "RDMA_CM_EVENT_REJECTED; error: 8" in outcome.log
    badly_timed_loss = case.link.loss_percent > 0 and (peer_left or server_was_late)
    return bool(outcome.fault) and (badly_timed_loss or "Correlation coefficient" in outcome.log)


def _await_ends(ends: list[tuple[Side, Running]], deadline: float) -> None:
    """Waits until both are done, or a little longer than the first failure."""
    def settled(side: Side, process: Running) -> bool:
        may_hang = side.succeeds is None
        return not process.running() or (may_hang and not side.fault_in(process.so_far()))

    while not all(settled(*end) for end in ends) and time.monotonic() < deadline:
        if any(not process.running() and side.fault_in(process.close()) for side, process in ends):
            deadline = min(deadline, time.monotonic() + AFTER_A_FAILURE)
        time.sleep(0.01)


def _transcript(result: Result) -> str:
    return f"$ {result.command}\n{result.output}[{result.status}]\n\n"
