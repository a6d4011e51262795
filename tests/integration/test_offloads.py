"""Batches on the wire, processes that send there themselves, and what is in flight to a peer."""

import json
import os
import re
import signal

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from harness import wait_until
from harness.packets import Packet, in_turn, pcap_of, read_packets
from harness.wire import RcConnection, Tap, turn_offloads_off

ci = pytest.mark.ci
PORTS = ["iface", "udp"]
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
always_batches = pytest.mark.skipif(KERNEL < (6, 11), reason="this kernel refuses some batches")


def engine_on(end, port, *options):
    return end.host.engine(*(["--udp"] if port == "udp" else ["--iface", end.iface]), *options).up()


def write_across(lab, link, writer, target, family="ipv4", size=20_000):
    """Returns the RoCE frames that a capture at the far end shows."""
    gid = ("--gid", writer.gid_index(getattr(link.a, family)))
    tap = Tap(lab, link.b)
    connection = RcConnection(lab)
    connection.start_target(target, getattr(link.a, family), *gid)
    assert connection.write(writer, getattr(link.b, family), size, *gid).stdout == "SUCCESS\n"
    assert connection.stop_target().stdout == f"{size}\n"

    def frames():
        return [frame for frame in tap.frames() if BTH in Ether(frame)]

    wait_until(lambda: Ether(frames()[-1])[BTH].opcode == 0x11, "the ACK")
    return in_turn(*(Packet(0, frame) for frame in frames()))


def check(lab, packets, snap=1 << 17):
    path = lab.folder / "tap.pcap"
    path.write_bytes(pcap_of(packets, snap))
    return lab.local.uroce("check", path, "--json").stdout


@always_batches
@pytest.mark.parametrize("port, family, options", [
    ("iface", "ipv4", []), ("udp", "ipv4", []),
    *(pytest.param(port, family, options, marks=ci) for port in PORTS
      for family, options in [("ipv6", []), ("ipv4", ["--via-engine"])])])
def test_each_frame_that_the_kernel_cuts_from_a_batch_is_right(lab, port, family, options):
    link = lab.link()
    turn_offloads_off(link)
    packets = write_across(lab, link, engine_on(link.a, port, *options), link.b.engine().up(),
                           family)
    data = [packet for packet in packets if packet["opcode"] != 0x11]
    assert [packet["psn"] for packet in data] == list(range(20))
    assert all(packet.set().data == packet.data for packet in packets)  # It seals them anew.
    for frame in (Ether(packet.data) for packet in data):
        sent = frame[UDP].chksum, frame[BTH].icrc
        del frame[UDP].chksum
        assert sent[0] in (0, Ether(bytes(frame))[UDP].chksum)
        if family == "ipv4":  # scapy has no ICRC for IPv6.
            del frame[BTH].icrc
            assert Ether(bytes(frame))[BTH].icrc == sent[1]
    if family == "ipv4":
        assert max(Ether(packet.data)[IP].id for packet in data) > 8
    (lab.folder / "tap.pcap").write_bytes(pcap_of(packets))
    decoded = lab.local.run("tshark", "-r", "tap.pcap", "-Y", "!_ws.malformed", "-T", "fields",
                            "-e", "infiniband.bth.psn")
    assert decoded.stdout.split() == [str(packet["psn"]) for packet in packets]


@always_batches
@pytest.mark.parametrize("port", ["udp", pytest.param("iface", marks=ci)])
def test_check_and_pcap_show_the_frames_of_a_batch_that_arrives_whole(lab, port):
    link = lab.link()
    target = engine_on(link.b, "iface", "--pcap", "target.pcap")
    packets = write_across(lab, link, engine_on(link.a, port), target)
    assert len(packets) < 6
    report = json.loads(check(lab, packets))
    assert report["verdict"] == "conforms" and not report["findings"]
    target.down()
    recorded = read_packets(lab.folder / "target.pcap")
    assert [packet["psn"] for packet in recorded if packet["opcode"] != 0x11] == list(range(20))
    assert all(packet.set().data == packet.data for packet in recorded)
    # Of a batch that is cut short, nothing can be said.
    assert "ethtool -K IF tx off" in check(lab, packets, snap=128)


@pytest.mark.parametrize("port", PORTS)
def test_a_process_sends_without_its_engine_until_a_fault_is_added(lab, port):
    link = lab.link()
    client, server = engine_on(link.a, port), engine_on(link.b, port)
    pid = int(client.status()["pid"])
    options = "ib_write_bw -F -x 1 -c UC -s 64 --rate_limit 1000 --rate_units p --burst_size 1 " \
        "--rate_limit_type SW -D 60"
    server.start(*options.split()).wait_for_port(18515)
    client.start(*options.split(), link.b.ipv4)

    def more_arrive():
        before = server.counters()["wire_rx_frames"]
        wait_until(lambda: server.counters()["wire_rx_frames"] > before + 20, "frames")

    more_arrive()
    os.kill(pid, signal.SIGSTOP)
    try:
        more_arrive()
    finally:
        os.kill(pid, signal.SIGCONT)
    client.uroce("fault", "loss")
    before = client.counters()
    wait_until(lambda: client.counters()["drop_fault"] > before["drop_fault"] + 20, "drops")
    assert client.counters()["wire_tx_frames"] == before["wire_tx_frames"] > 40


@ci
@pytest.mark.parametrize("port", PORTS)
def test_a_slow_interface_holds_datagrams_back_and_loses_none(lab, port):
    link = lab.link(9000)
    if link.a.host.run("tc", "qdisc", "add", "dev", link.a.iface, "root", "tbf", "rate", "800mbit",
                       "burst", "256kb", "limit", "200mb", status=None).status != 0:
        pytest.skip("this kernel has no tbf")
    client, server = engine_on(link.a, port), engine_on(link.b, port)
    server.pair("ib_write_bw -F -x 1 -c UC -n 1000", client, link.b.ipv4)
    wait_until(lambda: server.counters()["wire_rx_frames"] + server.counters()["drop_queue_full"]
               * 16 >= 16_000, "all the frames")
    assert client.counters()["drop_queue_full"] == 0


@ci
@pytest.mark.parametrize("program", ["ib_read_bw", "ib_write_bw"])
def test_many_qps_do_not_overrun_a_socket(lab, program):
    link = lab.link(9000)
    client, server = (lab.unprivileged(end.host).engine("--udp").up() for end in (link.a, link.b))
    server.pair(f"{program} -F -x 1 -q 500 -t 4 -n 5 -u 20", client, link.b.ipv4)
    for counters in (client.counters(), server.counters()):
        assert counters["drop_queue_full"] == counters["retransmitted_packets"] == 0


@ci
@pytest.mark.parametrize("fault", ["rate=4G,queue=256KB", "loss=1%"])
def test_a_long_read_repeats_little(lab, fault):
    engine = lab.engine("--fault", fault, "--seed", 1).up()
    size = 16 << 20
    engine.pair(f"ib_read_bw -F -u 10 -s {size} -n 5")
    assert 5 * size < engine.counters()["tx_payload_bytes"] < 3 * 5 * size


def test_a_capture_of_headers_is_judged(lab):
    link = lab.link()
    engine = engine_on(link.a, "iface", "--pcap", "short.pcap", "--pcap-snaplen", 128)
    engine.pair("ibv_rc_pingpong -g 1 -n 5 -s 1024", engine_on(link.b, "udp"), link.a.ipv4)
    engine.uroce("fault", "loss=0.001%")  # The file becomes pcapng.
    engine.down()
    lengths = link.a.host.run("tshark", "-r", "short.pcap", "-T", "fields", "-e", "frame.cap_len",
                              "-e", "frame.len").stdout
    assert set(lengths.splitlines()) == {"128\t1082", "62\t62"}
    report = json.loads(link.a.host.uroce("check", "short.pcap", "--json").stdout)
    assert report["verdict"] == "conforms"
    assert [finding["rule"] for finding in report["findings"]] == ["snap-length"]
    assert "add --pcap" in lab.engine("--pcap-snaplen", 128).run("true", status=125).stderr
