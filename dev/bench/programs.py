"""Runs each program of `tools/dev bench` once, and reads its figure."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Engine, Host, Lab, Result, finish_pair, free_port, pair_commands
from harness.rdma_cm import run_pair

LARGE = 65536


def number(pattern: str, result: Result) -> float:
    found = re.search(pattern, result.stdout, re.MULTILINE)
    assert found, result
    return float(found[1])


class Tcp:
    """qperf, between two hosts or within one."""

    def __init__(self, server: Host, client: Host, address: str) -> None:
        self._client, self._address, self._port = client, address, free_port()
        server.start("qperf", "--listen_port", self._port).wait_for_port(self._port)

    def _measure(self, test: str, size: int, unit: str) -> float:
        result = self._client.run("qperf", "--listen_port", self._port, "--unify_units", "--time",
                                  1, "--msg_size", size, self._address, test)
        return number(rf"=\s+([\d.]+) {unit}", result)

    def bandwidth(self) -> float:
        return self._measure("tcp_bw", LARGE, "bytes/sec") / 1e9

    def latency(self) -> float:
        return self._measure("tcp_lat", 2, "ns") / 1e3


class Ucx:
    """ucx_perftest over shared memory."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def _row(self, test: str, size: int, count: int) -> list[float]:
        port = free_port()
        words = pair_commands(f"ucx_perftest -t {test} -s {size} -n {count} -f -v", port,
                              "127.0.0.1")
        server = self._host.start(*words[0], env={"UCX_TLS": "posix"})
        server.wait_for_port(port)
        _, client = finish_pair(server, self._host.start(*words[1], env={"UCX_TLS": "posix"}))
        return [float(column) for column in client.stdout.splitlines()[-1].split(",")]

    def _messages_per_second(self, size: int, count: int) -> float:
        return self._row("tag_bw", size, count)[-1]

    def bandwidth(self) -> float:
        return self._messages_per_second(LARGE, 40_000) * LARGE / 1e9

    def million_messages(self) -> float:
        return self._messages_per_second(8, 3_000_000) / 1e6

    def latency(self) -> float:
        median_column = 1
        return self._row("tag_lat", 2, 500_000)[median_column]


@dataclass
class Perftest:
    server: Engine
    client: Engine
    address: str = "127.0.0.1"

    def _row(self, command: str, size: int) -> list[float]:
        command += " -F" if command.startswith("ib_atomic") else f" -F -s {size}"
        if " -R" in command:
            _, result = run_pair(self.server, command, self.client, f"{command} ADDRESS",
                                 self.address)
        else:
            _, result = self.server.pair(command, self.client, self.address)
        return _row_of(result, size)

    def bandwidth(self, command: str) -> float:
        return _bandwidth_in(self._row(f"{command} -N --report_gbits", LARGE))

    def million_messages(self, command: str) -> float:
        return self._row(f"{command} -N", 8)[-1]

    def latency(self, command: str) -> tuple[float, float]:
        """The median and the 99th percentile. perftest halves those of sends and writes."""
        row = self._row(command, 8 if command.startswith("ib_atomic") else 2)
        return row[4], row[7]

    def percent_repeated(self, command: str, size: int = LARGE) -> float:
        """The payload that both ends sent, beyond what the program asked for."""
        def sent() -> int:
            return sum(end.counters()["tx_payload_bytes"] for end in (self.server, self.client))

        before = sent()
        messages = self._row(f"{command} -N", size)[1]
        return 100 * ((sent() - before) / (messages * size) - 1)

    def bandwidth_of_pairs(self, pairs: int) -> float:
        """The sum over pairs that run at once. Each counts the middle third of its time, in which
        all are running."""
        commands = []
        for port in [free_port() for _ in range(pairs)]:
            command = f"ib_write_bw -F -s {LARGE} --report_gbits -D 6 -f 2"
            server, client = pair_commands(command, port, self.address)
            commands.append((self.server.start(*server), client))
            commands[-1][0].wait_for_port(port)
        running = [(server, self.client.start(*client)) for server, client in commands]
        return sum(_bandwidth_in(_row_of(finish_pair(*pair)[1], LARGE)) for pair in running)


def _row_of(client: Result, size: int) -> list[float]:
    found = re.search(rf"^\s*{size}\s.*$", client.stdout, re.MULTILINE)
    assert found, client
    return [float(column) for column in found[0].split()]


def _bandwidth_in(row: list[float]) -> float:
    average_gigabits = row[3]
    return average_gigabits / 8


def bare_ring(lab: Lab, buffers: int = 1) -> tuple[float, float]:
    """The bandwidth, and the nanoseconds that a cache line takes between the cores."""
    result = lab.local.run(lab.built("tests/benchmarks/uroce_bare_ring"), buffers)
    return number(r"([\d.]+) GB/s", result), number(r"(\d+) ns", result)


def crowd(lab: Lab, idle_qps: int, idle_regions: int) -> tuple[float, float]:
    """The bandwidth, and the KiB that a QP takes in its process and in the engine."""
    engine = lab.engine().up()
    before = peak_megabytes(engine)
    result = engine.run(lab.built("tests/benchmarks/uroce_crowd"), idle_qps, idle_regions)
    in_engine = (peak_megabytes(engine) - before) * 1e6 / (2 * idle_qps + 2)
    engine.down()
    return number(r"([\d.]+) GB/s", result), (number(r"(\d+) bytes", result) + in_engine) / 1024


def threads(lab: Lab, engine: Engine, *words: str | int) -> tuple[float, float]:
    """The bandwidth, and the millions of messages a second."""
    result = engine.run(lab.built("tests/benchmarks/uroce_threads"), *words)
    return number(r"([\d.]+) GB/s", result), number(r"([\d.]+) M/s", result)


def peak_megabytes(engine: Engine) -> float:
    status = Path(f"/proc/{engine.status()['pid']}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def seconds_from_start_to_exit(lab: Lab) -> float:
    start = time.monotonic()
    lab.engine().run("ibv_devinfo")
    return time.monotonic() - start


def idle_percent(engine: Engine, seconds: float = 2) -> float:
    stat = Path(f"/proc/{engine.status()['pid']}/stat")

    def cpu_seconds() -> float:
        user, system = stat.read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    time.sleep(seconds)
    return 100 * (cpu_seconds() - before) / seconds
