"""--fabric: stock programs meet a scenario's switches, and fare as `uroce sim` says."""

import json
import os
import re
import signal

import pytest

from harness.cluster import Cluster
from harness.process import wait_until

TWO_PATHS = """
[topology]
kind = "leaf-spine"
leaves = 2
spines = 2
hosts_per_leaf = 2
rate = "40G"
[switch]
pfc_threshold = "300KB"
"""


class Transfers:
    """ib_write_bw from the first host of each pair to the second."""

    def __init__(self, cluster, pairs, *options):
        perftest = ["ib_write_bw", "-x", 1, "-F", "-t", 32, "--report_gbits", *options]
        self._servers = [cluster.serve(to, 7000 + source, *perftest, "-p", 7000 + source)
                         for source, to in pairs]
        self._clients = [cluster.start(source, *perftest, "-p", 7000 + source, f"host{to}")
                         for source, to in pairs]

    def rates(self):
        """In bits a second."""
        reports = [client.wait(timeout=120).stdout for client in self._clients]
        for server in self._servers:
            server.wait()
        return [1e9 * float(re.search(r"^ \d+ +\d+ +\S+ +(\S+)", text, re.M)[1])
                for text in reports]


def transfer(cluster, pairs, *options):
    return Transfers(cluster, pairs, *options).rates()


def report_of(cluster):
    cluster.engine.down()
    return json.loads((cluster.user.folder / "report.json").read_text())["runs"][0]


def test_an_incast_is_paused_without_loss_and_the_report_and_the_page_tell(lab):
    (lab.folder / "star.toml").write_text('topology.hosts = 3\nswitch.pfc_threshold = "20KB"')
    cluster = Cluster(lab.local, "--fabric", "star.toml", "--fabric-slowdown", 1000,
                      "--fabric-report", "report.json", "--fabric-html", "page.html")
    assert "host3/uroce0 is h2, at 100 Mb/s" in cluster.engine.uroce("status").stdout
    # Two QPs' windows are several ACK timeouts long, and that must cost no retry.
    rates = transfer(cluster, [(1, 3), (2, 3)], "-n", 32, "-q", 2, "-u", 10, "-N")
    assert max(rates) <= 0.11e9
    report = report_of(cluster)
    assert {(flow["from"], flow["to"], flow["delivered"]) for flow in report["flows"]} == {
        ("h0", "h2", 4 << 20), ("h1", "h2", 4 << 20)}
    assert report["metrics"]["drops"] == report["metrics"]["retransmitted_packets"] == 0
    loads = [load for link in report["series"]["links"] for load in link["throughput"]]
    assert min(loads) >= 0 and max(loads) == pytest.approx(100e9)
    assert "s0 → h2" in (lab.folder / "page.html").read_text()


@pytest.mark.ci
def test_a_receiver_that_has_no_core_loses_nothing(lab):
    (lab.folder / "star.toml").write_text("topology.hosts = 2")
    cluster = Cluster(lab.local, "--fabric", "star.toml", "--fabric-slowdown", 1000,
                      "--fabric-set", 'topology.delay="100us"')
    # The links hold 2.5 MB, which is more than the receiver's ring does.
    perftest = ["ib_write_bw", "-x", 1, "-F", "-N", "-q", 8, "-n", 32, "-t", 32, "-p", 7000]
    server = cluster.serve(2, 7000, *perftest)
    client = cluster.start(1, *perftest, "host2")
    wait_until(lambda: cluster.sent()["host1", "uroce0"] > 0, "the first frames")
    os.kill(server.children()[0], signal.SIGSTOP)
    wait_until(lambda: sum(cluster.stats()["counters"][name] for name in
                           ("engine_forwarded", "drop_queue_full")) > 500, "2 MB to arrive")
    os.kill(server.children()[0], signal.SIGCONT)
    client.wait()
    counters = cluster.stats()["counters"]
    assert counters["drop_queue_full"] == counters["retransmitted_packets"] == 0


@pytest.mark.ci
def test_a_deadlock_is_announced_and_requests_run_out_of_retries(lab):
    cluster = Cluster(lab.local, "--fabric", "deadlock", "--fabric-case", "cycle")
    perftest = ["ib_write_bw", "-x", 1, "-F", "-N", "-q", 4, "-n", 100000, "-u", 12, "-p", 7000]
    for host in (1, 2, 3, 4):
        cluster.serve(host, 7000, *perftest)
    clients = [cluster.start(host, *perftest, f"host{to}")
               for host, to in [(1, 4), (2, 1), (3, 2), (4, 3)]]
    errors = [client.wait(1).stderr for client in clients]
    assert all("RETRY_EXC_ERR" in text for text in errors), errors
    assert any("PFC deadlock on priority 3: a → b → c → d → a" in text for text in errors), errors
    assert "PFC deadlock" in cluster.engine.uroce("status").stdout


def test_a_links_losses_are_repaired_and_the_run_prints_the_report(lab):
    Cluster(lab.local, "--hosts", 1).engine.down()
    (lab.folder / "lossy.toml").write_text('topology.fault = ["loss=3%", "corrupt=1%"]')
    script = """ssh host2 ibv_rc_pingpong -g 1 -n 30 -s 16384 & uroce wait --host 2 --port 18515
                ibv_rc_pingpong -g 1 -n 30 -s 16384 host2; wait"""
    result = lab.engine("--fabric", "lossy.toml").run("sh", "-ec", script)
    assert result.stdout.count("30 iters") == 2
    assert re.search(r"[1-9]\d* fault\), [1-9]\d* packets sent again", result.stderr), result


def test_an_idle_fabric_has_a_report_too(lab):
    cluster = Cluster(lab.local, "--fabric", "victim", "--fabric-case", "pfc",
                      "--fabric-set", "nic.mtu=1024",
                      "--fabric-report", "report.json", "--fabric-html", "page.html")
    assert "RoCE MTU 1024" in cluster.engine.uroce("status").stdout
    assert report_of(cluster)["flows"] == []


def test_a_fabric_that_is_too_fast_says_that_it_fell_behind(lab):
    (lab.folder / "fast.toml").write_text("topology.hosts = 2")
    cluster = Cluster(lab.local, "--fabric", "fast.toml", "--fabric-slowdown", 1)
    transfer(cluster, [(1, 2)], "-n", 200, "-N")
    assert "fell behind the clock" in cluster.engine.uroce("down").stderr


@pytest.mark.soak
@pytest.mark.parametrize("case", ["pfc", "dcqcn"])
def test_a_victim_of_an_incast_fares_as_in_the_simulator(lab, case):
    simulated = json.loads(lab.local.uroce("sim", "victim", "--case", case, "--json").stdout)
    *incast, victim = [flow["goodput"] for flow in simulated["runs"][0]["flows"]]
    slowdown = 400
    cluster = Cluster(lab.local, "--fabric", "victim", "--fabric-case", case, "--fabric-slowdown",
                      slowdown)
    # Both are measured from 15 to 35 ms of the scenario's time, and the victim starts at 10.
    senders = Transfers(cluster, [(n, 10) for n in range(1, 9)], "-D", 20, "-f", 6)
    wait_until(lambda: sum(cluster.sent().values()) > 40e9 / 8 * 0.010, "10 ms of the incast")
    real_victim = slowdown * transfer(cluster, [(9, 11)], "-D", 12, "-f", 2)[0]
    real_incast = [slowdown * rate for rate in senders.rates()]
    print(case, real_victim, victim, sum(real_incast), sum(incast), real_incast, incast)
    assert real_victim == pytest.approx(victim, rel=0.15)
    assert sum(real_incast) == pytest.approx(sum(incast), rel=0.15)


@pytest.mark.soak
def test_flows_that_hash_to_one_link_get_half_each(lab):
    (lab.folder / "paths.toml").write_text(TWO_PATHS)
    shares = {}
    for seed in range(1, 17):
        cluster = Cluster(lab.local, "--fabric", "paths.toml", "--seed", seed, "--fabric-slowdown",
                          100, "--fabric-report", "report.json")
        rates = transfer(cluster, [(1, 3), (2, 4)], "-D", 4, "-f", 1)
        uplinks = [link for link in report_of(cluster)["links"]
                   if link["from"] == "leaf0" and "spine" in link["to"] and link["bytes"] > 1e6]
        shares[len(uplinks)] = [rate / 400e6 for rate in rates]
        if len(shares) == 2:
            break
    print(shares)
    assert shares == {1: pytest.approx([0.49, 0.49], rel=0.15),
                      2: pytest.approx([0.98, 0.98], rel=0.15)}
