"""ECN, CNPs, DCQCN and pause frames on a live device."""

import dataclasses
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.contrib.mac_control import MACControlClassBasedFlowControl, MACControlPause
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from harness import wait_until
from harness.programs import free_port, pair_commands
from harness.wire import PYTHON, RcConnection, Tap, forged_write, inject, mac_of

ci = pytest.mark.ci
CNP = 0x81
ECT, CE = 2, 3
DSCP_OF_PRIORITY_3 = 26
QUANTUM_SECONDS = 512e-6  # On the slow cable.
BACKLOG_FRAMES = 4096


def roce_frames(tap, source):
    return [frame for frame in map(Ether, tap.frames())
            if BTH in frame and IP in frame and frame[IP].src == source]


def test_marks_slow_ib_write_bw_until_they_stop(lab):
    engine = lab.engine("--via-engine").up()
    port = free_port()
    server, client = pair_commands("ib_write_bw --run_infinitely -u 18", port, "127.0.0.1")
    engine.start(*server).wait_for_port(port)
    writer = engine.start(*client)
    seen = {}

    def await_sender(condition, what):
        """Returns its payload rate over the look that met the condition."""
        def look():
            qps = json.loads(engine.uroce("stats", "--json").stdout)["qps"]
            for qp in (qp for qp in qps if qp["per_second"]["tx_payload_bytes"] > 0):
                seen.update(qp["counters"], paced=qp["paced_bits_per_second"],
                            rate=8 * qp["per_second"]["tx_payload_bytes"])
            return writer.running() and seen and condition()
        wait_until(look, what)
        return seen["rate"]

    free = await_sender(lambda: seen["tx_payload_bytes"] > 50e6, "a steady flow")
    assert seen["paced"] is None and seen["cnps_handled"] == 0
    engine.uroce("fault", "ecn=100%")
    slow = await_sender(lambda: seen["paced"] and max(seen["paced"], seen["rate"]) < free / 4,
                        "the flow to be held to a quarter of its rate")
    engine.uroce("fault", "clear")
    await_sender(lambda: seen["paced"] is None and seen["rate"] > 3 * slow, "it to recover")
    counters = engine.counters()
    assert 0 < counters["cnps_handled"] == counters["cnps_sent"] <= counters["ecn_marked_packets"]
    assert counters["retransmitted_packets"] == 0


@pytest.mark.parametrize("program", ["ibv_rc_pingpong",
                                     pytest.param("ibv_ud_pingpong", marks=ci)])
def test_a_capture_with_marks_and_cnps_conforms(lab, program):
    capture = lab.folder / "marked.pcap"
    engine = lab.engine("--fault", "ecn=10%", "--seed", 1, "--pcap", capture).up()
    engine.pair(f"{program} -g 1 -n 40 -s 1024")
    assert engine.counters()["cnps_handled"] > 0
    engine.down()
    report = json.loads(lab.local.uroce("check", "--json", capture).stdout)
    assert {finding["rule"] for finding in report["findings"]} >= {"ecn", "cnp"}
    if program == "ibv_rc_pingpong":
        lab.local.uroce("replay", capture)


@pytest.mark.parametrize("port", ["udp", pytest.param("iface", marks=ci)])
def test_a_mark_from_the_wire_draws_a_cnp(lab, port):
    link = lab.link()
    engine = (link.a.engine() if port == "iface" else link.a.host.engine("--udp")).up()
    connection = RcConnection(lab)
    connection.start_target(engine, link.b.ipv4, "--gid", engine.gid_index(link.a.ipv4))
    target = connection.play_writer(qp=77)
    tap = Tap(lab, link.b)
    ethernet = Ether(src=mac_of(link.b), dst=mac_of(link.a))
    inject(lab, link.b, forged_write(ethernet, link, target, 8, ip={"tos": CE}, bth={"ackreq": 1}))
    wait_until(lambda: len(roce_frames(tap, link.a.ipv4)) == 2, "an ACK and a CNP")
    ack, cnp = sorted(roce_frames(tap, link.a.ipv4), key=lambda frame: frame[BTH].opcode)
    assert (ack[IP].tos, cnp[IP].tos) == (ECT, 48 << 2 | ECT)
    assert (cnp[BTH].opcode, cnp[BTH].becn, cnp[BTH].dqpn, cnp[BTH].psn) == (CNP, 1, 77, 0)
    sent = bytes(cnp)
    cnp[BTH].icrc = None
    assert bytes(cnp) == sent


def slow_link(lab):
    """A link whose end `a` reports 1 Mb/s, so that a pause lasts until the test ends it."""
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        pytest.skip("/dev/net/tun cannot be used")
    link = lab.link()
    host = link.a.host
    probe = lab.source("tests/integration/probes/slow_cable.py")
    host.start(PYTHON, probe, "slow0", link.a.iface).wait_for_output("joined")
    host.run("sh", "-c", f"echo 8 > /proc/sys/net/ipv4/conf/{link.a.iface}/arp_ignore")
    host.ip(f"address flush dev {link.a.iface}", f"address add {link.a.ipv4}/24 dev slow0",
            "link set slow0 txqueuelen 20000 up")
    return dataclasses.replace(link, a=dataclasses.replace(link.a, iface="slow0"))


def pause(lab, link, engine, quanta, priority=None):
    """Pauses a priority of end `a`, or all of them by 802.3x."""
    body = MACControlPause(pause_time=quanta) if priority is None else \
        MACControlClassBasedFlowControl(**{f"c{priority}_enabled": 1,
                                           f"c{priority}_pause_time": quanta})
    before = engine.counters()["pause_frames_received"]
    inject(lab, link.b, bytes(Ether(src=mac_of(link.b), dst="01:80:c2:00:00:01") / body))
    wait_until(lambda: engine.counters()["pause_frames_received"] > before, "the pause to arrive")


@ci
@pytest.mark.parametrize("port", ["iface", "dpdk"])
def test_a_pause_holds_its_priority_alone_for_its_quanta(lab, port):
    link = slow_link(lab)
    if port == "iface":
        sender = link.a.engine().up()
    else:
        link.a.host.ip("address flush dev slow0")
        sender = link.a.host.engine("--dpdk", "net_af_packet0,iface=slow0",
                                    "--ip", f"{link.a.ipv4}/24").up()
    receiver = link.b.engine().up()
    paused, free = RcConnection(lab), RcConnection(lab)
    for connection in paused, free:
        connection.start_target(receiver, link.a.ipv4)
    gid = "--gid", sender.gid_index(link.a.ipv4)
    tap = Tap(lab, link.b)

    pause(lab, link, sender, 0xFFFF, priority=3)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(paused.write, sender, link.b.ipv4, 16384, *gid,
                           "--traffic-class", DSCP_OF_PRIORITY_3 << 2)
        wait_until(lambda: sender.counters()["frames_paused"] >= 16, "the write to be held")
        assert free.write(sender, link.b.ipv4, 8, *gid).stdout == "SUCCESS\n"
        assert {frame[IP].tos for frame in roce_frames(tap, link.a.ipv4)} == {ECT}

        # It replaces the first, and lasts longer than all of the QP's retries would.
        started = time.monotonic()
        pause(lab, link, sender, 2000, priority=3)
        assert held.result().stdout == "SUCCESS\n"
        assert 2000 * QUANTUM_SECONDS <= time.monotonic() - started < 0xFFFF * QUANTUM_SECONDS / 2
    assert paused.stop_target().stdout == "16384\n"
    assert sender.counters()["drop_queue_full"] == 0


@ci
def test_a_paused_port_holds_up_no_other(lab):
    link = slow_link(lab)
    other = lab.link(a=link.a.host, b=link.b.host)
    sender = link.a.engine("--iface", other.a.iface).up()
    receiver = link.b.engine("--iface", other.b.iface).up()
    pause(lab, link, sender, 0xFFFF)
    with ThreadPoolExecutor() as pool:
        command = "ib_write_bw -d uroce0 -x 1 -q 40 -s 32768 -m 1024 -n 8 -u 20"
        run = pool.submit(receiver.pair, command, sender, other.b.ipv4)
        wait_until(lambda: sender.counters()["frames_paused"] >= BACKLOG_FRAMES, "a backlog")
        receiver.pair("ibv_rc_pingpong -d uroce1 -g 1 -n 10", sender, other.b.ipv4)
        assert receiver.counters()["rx_payload_bytes"] == 10 * 4096
        pause(lab, link, sender, 0)
        run.result()


@ci
def test_senders_wait_rather_than_overfill_a_paused_port(lab):
    link = slow_link(lab)
    control = lab.link(a=link.a.host, b=link.b.host)
    sender, receiver = link.a.engine().up(), link.b.engine().up()
    pause(lab, link, sender, 0xFFFF)
    with ThreadPoolExecutor() as pool:
        # 10,240 packets at once.
        command = "ib_write_bw -x 1 -q 40 -s 32768 -m 1024 -n 8 -u 20"
        run = pool.submit(receiver.pair, command, sender, control.b.ipv4)
        wait_until(lambda: sender.counters()["frames_paused"] >= BACKLOG_FRAMES, "a backlog")
        assert receiver.counters()["rx_packets"] == 0
        assert sender.counters()["frames_paused"] <= BACKLOG_FRAMES + 64
        pause(lab, link, sender, 0)
        run.result()
    assert receiver.counters()["rx_payload_bytes"] >= 40 * 8 * 32768
    assert sender.counters()["drop_queue_full"] == 0
