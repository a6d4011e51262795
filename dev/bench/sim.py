"""Measures `uroce sim` beside ns-3, and on a large fabric. `tools/dev bench sim` starts this."""

import json
import resource
import statistics
import subprocess
from pathlib import Path
from typing import Any

from report import report, verdict
from harness import BUILD, SOURCE
from harness.long_capture import Cost, cost_of

ROUNDS = 3
MTU = 4096
DELAY_NS = 1000
BTH_AND_ICRC = 12 + 4
AETH = 4
PACKETS_PER_FLOW = 4000
NS3_LIBRARIES = ["internet", "point-to-point", "network", "core"]
NS3_SCHEDULERS = ["Map", "Heap", "PriorityQueue"]


def permutation(k: int, flow_bytes: int) -> list[str | Path]:
    """The command for a permutation on a fat-tree at 100G."""
    return [BUILD / "bin/uroce", "sim", SOURCE / "sim/scenarios/fat-tree.toml", "--no-expect",
            f"--set=topology.k={k}", f"--set=topology.delay={DELAY_NS}ns", f"--set=nic.mtu={MTU}",
            f"--set=workload.size={flow_bytes}"]


def results_of(command: list[str | Path]) -> Any:
    run = json.loads(subprocess.check_output([*command, "--json"]))["runs"][0]
    assert run["metrics"]["completed"] == run["metrics"]["flows"], run["metrics"]
    return run


def seconds_of(command: list[str | Path]) -> float:
    """Of the CPU, which other programs disturb less than the clock."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def build_ns3_program() -> Path:
    source, program = SOURCE / "dev/bench/sim_ns3.cc", BUILD / "bench_sim_ns3"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        # The headers of ns-3.37 are not valid C++20.
        subprocess.run(["g++", "-std=c++17", "-O2", source, "-o", program,
                        *(f"-lns3-{name}" for name in NS3_LIBRARIES)], check=True)
    return program


def ns3_input(run: Any) -> str:
    """The links and flows of one of our runs, with as many ACKs."""
    names = dict.fromkeys(link["from"] for link in run["links"])
    number = {name: i for i, name in enumerate(names)}
    data_packets = PACKETS_PER_FLOW * len(run["flows"])
    packets_per_ack = data_packets / (run["metrics"]["tx_packets"] - data_packets)
    links = [f"link {number[link['from']]} {number[link['to']]} {link['rate']:.0f} {DELAY_NS}"
             for link in run["links"][::2]]
    flows = [f"flow {number[flow['from']]} {number[flow['to']]} {PACKETS_PER_FLOW} "
             f"{MTU + BTH_AND_ICRC} {packets_per_ack} {BTH_AND_ICRC + AETH}"
             for flow in run["flows"]]
    return "\n".join(links + flows)


def compare_with_ns3() -> None:
    """They take turns. ns-3 gets its best scheduler, and only our time includes the setup."""
    program, command = build_ns3_program(), permutation(4, PACKETS_PER_FLOW * MTU)
    run = results_of(command)
    hops, network = run["metrics"]["packet_hops"], ns3_input(run)

    def ns3_rate(scheduler: str) -> float:
        option = f"--SchedulerType=ns3::{scheduler}Scheduler"
        its_hops, seconds = subprocess.check_output([program, option], input=network,
                                                    text=True).split()
        assert abs(int(its_hops) / hops - 1) < 0.01, f"ns-3 made {its_hops} hops, and we {hops}"
        return int(its_hops) / float(seconds) / 1e6

    print(f"\nA permutation among 16 hosts of a fat-tree: {hops} packet-hops, on one core")
    scheduler = max(NS3_SCHEDULERS, key=ns3_rate)
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(ns3_rate(scheduler))
        ours.append(hops / seconds_of(command) / 1e6)
    rate = statistics.median(ours)
    ratio = rate / statistics.median(theirs)
    report(f"ns-3, {scheduler} scheduler", [1000 * millions for millions in theirs], "k/s")
    report("uroce sim", ours, "M/s", verdict("5 or more", rate >= 5))
    report("  against ns-3", [ratio], "x", verdict("10 or more", ratio >= 10))
    larger = permutation(8, PACKETS_PER_FLOW * MTU // 4)
    larger_hops = results_of(larger)["metrics"]["packet_hops"]
    report("  among 128 hosts", [larger_hops / seconds_of(larger) / 1e6 for _ in range(ROUNDS)],
           "M/s")


def median_cost(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def measure_scale() -> None:
    commands = [permutation(16, 10**6), permutation(16, 10**7)]
    hops = results_of(commands[0])["metrics"]["packet_hops"]
    print(f"\nA permutation of 1 MB flows among 1,024 hosts: {hops} packet-hops")
    rounds = [[cost_of(*command) for command in commands] for _ in range(ROUNDS)]
    small, large = (median_cost(list(costs)) for costs in zip(*rounds))
    growth = large.seconds / small.seconds
    report("uroce sim", [small.seconds], "s", verdict("under 10", small.seconds < 10))
    report("  packet-hops", [hops / small.seconds / 1e6], "M/s")
    report("  with 10 MB flows", [large.seconds], "s",
           f"{growth:.1f} x, {verdict('12 or less', growth <= 12)}")
    report("its memory", [small.megabytes], "MB", verdict("under 1000", small.megabytes < 1000))
    report("  with 10 MB flows", [large.megabytes], "MB")


if __name__ == "__main__":
    compare_with_ns3()
    measure_scale()
