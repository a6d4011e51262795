"""Measures the device beside its baselines. `tools/dev bench` starts this.

Within a group they take turns, so that a change in the machine's load meets all of them.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

import pytest

import programs
from programs import Perftest, Tcp, Ucx
from report import report, verdict
from harness import Lab, Link
from harness.rdma_cm import set_mtu
from harness.tree import Stage

LOOPBACK = "127.0.0.1"


@dataclass
class Series:
    name: str
    unit: str
    samples: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


class Group:
    """Figures that are measured in turns, and the bounds that they should keep."""

    def __init__(self, lab: Lab, rounds: int) -> None:
        self.lab = lab
        self._rounds = rounds
        self._measures: list[tuple[tuple[Series, ...], Callable[[], tuple[float, ...]]]] = []
        self._bounds: list[tuple[Series, Series | None, str, float]] = []

    def add(self, name: str, unit: str, measure: Callable[[], float]) -> Series:
        series = Series(name, unit)
        self._measures.append(((series,), lambda: (measure(),)))
        return series

    def add_two(self, first: Series, second: Series,
                measure: Callable[[], tuple[float, float]]) -> tuple[Series, Series]:
        self._measures.append(((first, second), measure))
        return first, second

    def at_least(self, series: Series, bound: float, of: Series | None = None) -> None:
        self._bounds.append((series, of, "at least", bound))

    def at_most(self, series: Series, bound: float, of: Series | None = None) -> None:
        self._bounds.append((series, of, "at most", bound))

    def run(self) -> list[dict[str, object]]:
        for _ in range(self._rounds):
            for targets, measure in self._measures:
                for series, sample in zip(targets, measure()):
                    series.samples.append(sample)
        return [self._report(series) for targets, _ in self._measures for series in targets]

    def _report(self, series: Series) -> dict[str, object]:
        report(series.name, series.samples, series.unit)
        targets = []
        for _, baseline, kind, bound in (row for row in self._bounds if row[0] is series):
            value = series.median / (baseline.median if baseline else 1)
            met = value >= bound if kind == "at least" else value <= bound
            against = f"{value:.3g} x {baseline.name}, " if baseline else ""
            print(f"    {against}{verdict(f'{kind} {bound:.3g}', met)}", flush=True)
            targets.append({"baseline": baseline and baseline.name, "value": value,
                            kind.replace(" ", "_"): bound, "met": met})
        return {"name": series.name, "unit": series.unit, "median": series.median,
                "samples": series.samples, "targets": targets}


def on_one_host(lab: Lab, *options: str) -> Perftest:
    engine = lab.engine(*options).up()
    return Perftest(engine, engine)


def across(link: Link, *options: str) -> Perftest:
    server, client = (end.host.engine(*options or ("--iface", end.iface)).up()
                      for end in (link.b, link.a))
    return Perftest(server, client, link.b.ipv4)


def bandwidth(group: Group) -> None:
    lab = group.lab
    ring, _ = group.add_two(Series("the bare ring", "GB/s"),
                            Series("a cache line between the cores", "ns"),
                            lambda: programs.bare_ring(lab))
    ucx = group.add("UCX tag_bw", "GB/s", Ucx(lab.local).bandwidth)
    tcp = group.add("TCP", "GB/s", Tcp(lab.local, lab.local, LOOPBACK).bandwidth)
    direct, via_engine = on_one_host(lab), on_one_host(lab, "--via-engine")

    def add(program: str) -> None:
        series = group.add(program, "GB/s", lambda: direct.bandwidth(f"{program} -n 60000"))
        for bound, baseline in ((0.7, ring), (1, ucx), (5, tcp)):
            group.at_least(series, bound, baseline)

    for program in ("ib_write_bw", "ib_send_bw", "ib_read_bw"):
        add(program)
    group.at_least(group.add("ib_write_bw, --via-engine", "GB/s",
                             lambda: via_engine.bandwidth("ib_write_bw -n 30000")), 1.5, tcp)


def latency(group: Group) -> None:
    lab = group.lab
    ucx = group.add("UCX tag_lat", "us", Ucx(lab.local).latency)
    tcp = group.add("TCP", "us", Tcp(lab.local, lab.local, LOOPBACK).latency)
    direct = on_one_host(lab)
    send, tail = group.add_two(Series("ib_send_lat", "us"), Series("its 99th percentile", "us"),
                               lambda: direct.latency("ib_send_lat -n 200000"))
    group.at_most(send, 4, ucx)
    group.at_most(send, 1 / 15, tcp)
    group.at_most(tail, 5, send)

    def add(program: str, legs: int, bound: float) -> None:
        series = group.add(f"{program}, one way", "us",
                           lambda: direct.latency(f"{program} -n 20000")[0] / legs)
        group.at_most(series, bound, tcp)

    add("ib_read_lat", 2, 1 / 3)
    add("ib_atomic_lat", 2, 1 / 3)
    add("ib_write_lat", 1, 1)
    group.add("ib_send_lat -e", "us", lambda: direct.latency("ib_send_lat -e -n 20000")[0])


def message_rate(group: Group) -> None:
    ucx = group.add("UCX tag_bw, 8 B", "M/s", Ucx(group.lab.local).million_messages)
    direct = on_one_host(group.lab)
    group.at_least(group.add("ib_write_bw -s 8", "M/s",
                             lambda: direct.million_messages("ib_write_bw -n 2000000")), 0.5, ucx)


def over_veth(group: Group, mtu: int) -> tuple[Tcp, dict[str, Perftest]]:
    """Each has a link of its own, with the offloads that the kernel turns on."""
    link, for_udp = group.lab.link(mtu), group.lab.link(mtu)
    return (Tcp(link.b.host, link.a.host, link.b.ipv4),
            {"--iface": across(link), "--udp": across(for_udp, "--udp")})


def veth(group: Group) -> None:
    for mtu, bound in ((9000, 0.7), (1500, 0.5)):
        tcp, ports = over_veth(group, mtu)
        baseline = group.add(f"TCP, MTU {mtu}", "GB/s", tcp.bandwidth)
        for (port, perftest), name in itertools.product(ports.items(), ("write", "send", "read")):
            measure = functools.partial(perftest.bandwidth, f"ib_{name}_bw -n 15000")
            group.at_least(group.add(f"ib_{name}_bw, {port}", "GB/s", measure), bound, baseline)


def veth_latency(group: Group) -> None:
    tcp, ports = over_veth(group, 1500)
    baseline = group.add("TCP", "us", tcp.latency)

    def add(port: str) -> None:
        group.at_most(group.add(f"ib_send_lat, {port}", "us",
                                lambda: ports[port].latency("ib_send_lat -n 20000")[0]),
                      1.5, baseline)

    for port in ports:
        add(port)


def veth_loss(group: Group) -> None:
    """Frames are lost as they reach either end. The ACK timeout is 4 ms."""
    lab = group.lab
    clean = across(lab.link(9000), "--udp")
    lossy = across(lab.link(9000), "--udp", "--fault", "loss=1%,dir=rx")

    def add(program: str) -> None:
        whole = group.add(program, "GB/s", lambda: clean.bandwidth(f"{program} -u 10 -n 15000"))
        group.at_least(group.add("the same with 1 % loss", "GB/s",
                                 lambda: lossy.bandwidth(f"{program} -u 10 -n 5000")), 0.25, whole)
        group.at_most(group.add("retransmitted by 3,000 QPs", "%",
                                lambda: clean.percent_repeated(f"{program} -q 3000 -t 4 -n 5")), 1)

    add("ib_write_bw")
    add("ib_read_bw")
    group.at_most(group.add("sent for reads of 64 MiB with 1 % loss", "times their size", lambda: (
        1 + lossy.percent_repeated("ib_read_bw -u 10 -n 5", 64 << 20) / 100)), 3)


def unequal_mtus(group: Group) -> None:
    """Ethernet MTUs of 9000 and 2200, where rdma_cm must settle on 2048."""
    link = group.lab.link(9000)
    from_large = across(link)
    from_small = Perftest(from_large.client, from_large.server, link.a.ipv4)
    set_mtu(link.b, from_large.server, 2200)
    command = "ib_write_bw -R -n 10000"
    down = group.add("ib_write_bw -R, MTU 9000 to 2200", "GB/s",
                     lambda: from_large.bandwidth(command))
    up = group.add("ib_write_bw -R, MTU 2200 to 9000", "GB/s",
                   lambda: from_small.bandwidth(command))
    group.at_least(down, 0.9, up)
    group.at_least(up, 0.9, down)


def scale(group: Group) -> None:
    lab = group.lab
    direct = on_one_host(lab)
    one = group.add("one QP", "GB/s", lambda: direct.bandwidth("ib_write_bw -n 60000"))
    group.at_least(group.add("1,024 active QPs", "GB/s",
                             lambda: direct.bandwidth("ib_write_bw -q 1024 -t 16 -n 64")), 0.7, one)
    group.add("the bare ring with 1,024 buffers", "GB/s", lambda: programs.bare_ring(lab, 1024)[0])
    group.at_least(group.add("8 pairs together", "GB/s", lambda: direct.bandwidth_of_pairs(8)),
                   0.5, one)
    alone = group.add("one QP alone", "GB/s", lambda: programs.crowd(lab, 0, 0)[0])
    crowded, memory = group.add_two(Series("beside 10,000 idle QPs and 100,000 MRs", "GB/s"),
                                    Series("memory for an idle QP", "KiB"),
                                    lambda: programs.crowd(lab, 10_000, 100_000))
    group.at_least(crowded, 0.95, alone)
    group.at_most(memory, 8)
    group.at_most(group.add("the engine's peak resident memory", "MB",
                            lambda: programs.peak_megabytes(direct.server)), 64)


def threads(group: Group) -> None:
    """Each thread has a QP and a CQ of its own."""
    engine = group.lab.engine("--devices", 4).up()

    def add(count: int, devices: int, size: int, waiting: str, target: str) -> Series:
        small = size < programs.LARGE
        name = f"{count} x {size} B, {waiting}, to {target}, {devices} dev"
        return group.add(name, "M/s" if small else "GB/s", lambda: programs.threads(
            group.lab, engine, count, devices, size, waiting, target)[small])

    for size, waiting in itertools.product((programs.LARGE, 8), ("poll", "events")):
        one = add(1, 1, size, waiting, "peer")
        for devices, count in itertools.product((1, 4), (2, 4, 16)):
            group.at_least(add(count, devices, size, waiting, "peer"), 0.7, one)
        one = add(1, 1, size, waiting, "self")
        group.at_least(add(2, 1, size, waiting, "self"), 1.5, one)
        group.at_least(add(16, 4, size, waiting, "self"), 0.7, one)


def loss(group: Group) -> None:
    def add(count: int, *words: str) -> Series:
        perftest = on_one_host(group.lab, *words)
        return group.add(" ".join(words), "GB/s",
                         lambda: perftest.bandwidth(f"ib_write_bw -u 8 -n {count}"))

    via_engine = add(15000, "--via-engine")
    group.at_least(add(4000, "--fault", "loss=1%"), 0.2, via_engine)


def strict(group: Group) -> None:
    plain, checked = on_one_host(group.lab), on_one_host(group.lab, "--strict")

    def add(name: str, unit: str, measure: Callable[[Perftest], float]) -> tuple[Series, Series]:
        return (group.add(name, unit, lambda: measure(plain)),
                group.add(f"{name}, --strict", unit, lambda: measure(checked)))

    for without, with_strict in (
            add("ib_write_bw", "GB/s", lambda run: run.bandwidth("ib_write_bw -n 20000")),
            add("ib_send_bw", "GB/s", lambda run: run.bandwidth("ib_send_bw -n 20000"))):
        group.at_least(with_strict, 1 / 3, without)
    without, with_strict = add("ib_send_lat", "us",
                               lambda run: run.latency("ib_send_lat -n 30000")[0])
    group.at_most(with_strict, 3, without)


def pinning(group: Group) -> None:
    direct = on_one_host(group.lab)
    program = group.lab.built("tests/benchmarks/uroce_pinning")

    def add(name: str, unit: str, *words: str | int) -> Series:
        return group.add(name, unit, lambda: float(direct.server.run(program, *words).stdout))

    for size in (64, 1 << 20):
        alone = add(f"malloc and free of {size} B", "ns", "malloc", 0, size)
        group.at_most(add("the same beside 100,000 MRs", "ns", "malloc", 100_000, size), 1.1, alone)
    touching = add("touching 8 GiB", "s", "touch", 8)
    group.at_most(add("registering 8 GiB", "s", "register", 8), 1, touching)


def footprint(group: Group) -> None:
    lab, engine = group.lab, group.lab.engine().up()
    group.at_most(group.add("uroce run -- ibv_devinfo", "s",
                            lambda: programs.seconds_from_start_to_exit(lab)), 0.5)
    group.at_most(group.add("an idle engine, of one core", "%",
                            lambda: programs.idle_percent(engine)), 1)


GROUPS = {group.__name__.replace("_", "-"): group for group in (
    bandwidth, latency, message_rate, veth, veth_latency, veth_loss, unequal_mtus,
    scale, threads, loss, strict, pinning, footprint)}


def stolen_and_all_ticks() -> tuple[int, int]:
    """A virtual machine's cores are stolen while its host runs something else on them."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[-1], sum(ticks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=GROUPS, help="run this group alone")
    parser.add_argument("--rounds", type=int, choices=range(1, 101), default=5, metavar="N")
    parser.add_argument("--json", type=argparse.FileType("w"), metavar="FILE")
    arguments = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    print(f"Medians of {arguments.rounds} rounds, on {cores} cores, "
          f"from a load of {os.getloadavg()[0]:.1f}")
    results = {}
    stolen_before, all_before = stolen_and_all_ticks()
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Path(folder))
        for name in arguments.only or GROUPS:
            print(f"\n{name}", flush=True)
            try:
                with Lab(stage) as lab:
                    GROUPS[name](group := Group(lab, arguments.rounds))
                    results[name] = group.run()
            except pytest.skip.Exception as reason:
                print(f"not measured: {reason}")
    stolen_after, all_after = stolen_and_all_ticks()
    stolen = 100 * (stolen_after - stolen_before) / max(all_after - all_before, 1)
    print(f"\nThe machine's host took {stolen:.1f} % of the CPU time")
    if arguments.json:
        json.dump({"cores": cores, "stolen_percent": stolen, "groups": results}, arguments.json,
                  indent=2)


if __name__ == "__main__":
    main()
