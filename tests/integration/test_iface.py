"""--iface: two engines in network namespaces that veth joins."""

import re

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6DestUnreach, IPv6
from scapy.layers.l2 import Dot1Q, Ether

from harness import wait_until
from harness.wire import RC_WRITE_ONLY, RcConnection, Tap, forged_write, inject, mac_of

CHECKER = "bin/uroce-data-checker"
PERFTESTS = [f"ib_{verb}_{kind}" for verb in ("send", "write", "read") for kind in ("bw", "lat")]


class Pair:
    """A link with a running engine at each end."""

    def __init__(self, lab, mtu=1500):
        self.link = lab.link(mtu)
        self.a, self.b = self.link.a.engine().up(), self.link.b.engine().up()

    def run(self, command, family, port_option="-p"):
        """`command` has {gid} for the GID index, which is the same at both ends."""
        gid = 0 if family == "link-local" else self.a.gid_index(getattr(self.link.a, family))
        return self.a.pair(command.format(gid=gid), self.b, self.link.a.ipv4,
                           port_option=port_option, timeout=180)


@pytest.fixture(scope="module")
def pairs(module_lab):
    made = {}
    return lambda mtu: made.get(mtu) or made.setdefault(mtu, Pair(module_lab, mtu))


def ci(*values):
    return pytest.param(*values, marks=pytest.mark.ci)


def port_of(engine):
    """The state, active MTU and GIDs that ibv_devinfo shows."""
    text = engine.run("ibv_devinfo", "-v").stdout
    gids = {int(slot): gid for slot, gid in re.findall(r"GID\[ *(\d+)\]:\s+([^\s,]+)", text)}
    return (re.search(r"state:\s+(\w+)", text)[1],
            int(re.search(r"active_mtu:\s+(\d+)", text)[1]), gids)


@pytest.mark.parametrize("mtu, family", [(1500, "ipv4"), (9000, "ipv6"), ci(1500, "ipv6"),
                                         ci(9000, "ipv4"), ci(1500, "link-local")])
def test_checked_data_crosses_the_veth(pairs, module_lab, mtu, family):
    pair = pairs(mtu)
    path_mtu = 1024 if mtu == 1500 else 4096
    assert port_of(pair.a)[1] == path_mtu
    pair.run(f"{module_lab.built(CHECKER)} --gid-index {{gid}} --mtu {path_mtu} --count 200",
             family, port_option="--port")
    before = pair.a.counters()["wire_rx_frames"]
    pair.run(f"ibv_rc_pingpong -g {{gid}} -e -m {path_mtu} -s 1048576 -n 3", family)
    assert pair.a.counters()["wire_rx_frames"] - before >= 3 * 1048576 // path_mtu
    assert pair.a.counters()["drop_bad_icrc"] == pair.b.counters()["drop_bad_icrc"] == 0


def perftest(program, family, options):
    return f"{program} -F -x {{gid}} {options} {'--ipv6' if family == 'ipv6' else ''}"


@pytest.mark.parametrize("mtu, family", [ci(1500, "ipv4"), ci(9000, "ipv6")])
@pytest.mark.parametrize("program", PERFTESTS)
def test_perftest(pairs, program, mtu, family):
    pairs(mtu).run(perftest(program, family, "-n 20"), family)


@pytest.mark.soak
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("mtu", [1500, 9000])
class TestEveryVariant:
    @pytest.mark.parametrize("program", PERFTESTS)
    def test_perftest(self, pairs, program, mtu, family):
        for options in ["-n 100", "-a -n 20", *["-q 8 -b -n 100"] * program.endswith("bw")]:
            pairs(mtu).run(perftest(program, family, options), family)

    @pytest.mark.parametrize("options", ["", "-e", "-s 1048576 -n 20"])
    def test_ibv_rc_pingpong(self, pairs, options, mtu, family):
        pairs(mtu).run(f"ibv_rc_pingpong -g {{gid}} {options}", family)


def test_the_interface_is_unchanged_and_the_kernel_stays_silent(lab):
    link = lab.link(9000)
    link.a.host.ip(f"link set {link.a.iface} promisc on",
                   f"neigh add 10.77.1.9 lladdr 02:00:00:00:00:09 dev {link.a.iface}")

    def settings():
        return link.a.host.run("ip", "-details", "address", "show").stdout, \
            link.a.host.ip("neigh show 10.77.1.9")

    before = settings()
    tap = Tap(lab, link.b)
    a, b = link.a.engine("--mtu", 1500).up(), link.b.engine().up()
    assert port_of(a)[1] == 1024
    for gid in (0, 1):
        a.pair(f"ibv_rc_pingpong -g {gid} -n 2 -s 1", b, link.a.ipv4)
    assert settings() == before
    # The programs' TCP and the kernel's ARP never reached the engine.
    assert a.counters()["drop_foreign"] == 0
    a.down()
    assert settings() == before
    frames = [Ether(frame) for frame in tap.frames()]
    assert sum(UDP in frame and frame[UDP].dport == 4791 for frame in frames) >= 8
    assert not any(ICMP in frame or ICMPv6DestUnreach in frame for frame in frames)


def test_bad_frames_are_counted_and_touch_no_memory(lab):
    link = lab.link()
    engine = link.a.engine().up()
    connection = RcConnection(lab)
    connection.start_target(engine, link.b.ipv4)
    target = connection.play_writer(qp=77)
    ethernet = Ether(src=mac_of(link.b), dst=mac_of(link.a))

    def write(size=64, link_layer=ethernet, **fields):
        return forged_write(link_layer, link, target, size, **fields)

    bad = {
        "drop_malformed": [write()[:-8], write()[:50], write(ip={"chksum": 1}),
                           write(udp={"len": 20}), write(bth={"version": 1})],
        "drop_foreign": [write(ip={"dst": "10.77.1.99"}),
                         write(link_layer=ethernet / Dot1Q(vlan=9)),
                         write(link_layer=Ether(src=ethernet.src, dst="02:00:00:00:00:99"))],
        "drop_bad_icrc": [write(bth={"icrc": 1}), write().replace(b"\xff" * 64, b"\xfe" * 64)],
        "drop_unknown_qp": [write(bth={"dqpn": target["qp"] + 1000})],
    }
    # The sound frame at the end shows that the others would have been obeyed.
    inject(lab, link.b, *sum(bad.values(), []), write(size=4))
    wait_until(lambda: engine.counters()["wire_tx_frames"] or engine.counters()["rx_packets"],
               "the sound frame")
    assert connection.stop_target().stdout == "4\n"
    counters = engine.counters()
    assert {name: counters[name] for name in bad} == {name: len(bad[name]) for name in bad}


def test_changes_of_the_interface_reach_the_port_and_its_events(lab):
    end = lab.link().a
    engine = end.engine().up()
    watcher = engine.start("stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for_output("async event FD")

    def change(command, event):
        seen = watcher.so_far().stdout.count(event)
        end.host.ip(command)
        watcher.wait_until(lambda: watcher.so_far().stdout.count(event) > seen, event)
        return port_of(engine)

    _, _, gids = port_of(engine)
    assert gids[0].startswith("fe80:") and gids[1] == f"::ffff:{end.ipv4}"
    _, _, more = change(f"address add 10.77.9.1/24 dev {end.iface}", "IBV_EVENT_GID_CHANGE")
    assert more == {**gids, 3: "::ffff:10.77.9.1"}
    _, _, fewer = change(f"address del {end.ipv4}/24 dev {end.iface}", "IBV_EVENT_GID_CHANGE")
    assert fewer == {slot: gid for slot, gid in more.items() if slot != 1}
    # Verbs has no event for this one.
    end.host.ip(f"link set {end.iface} mtu 9000")
    wait_until(lambda: port_of(engine)[1] == 4096, "the new MTU")
    assert change(f"link set {end.iface} down", "IBV_EVENT_PORT_ERR")[0] == "PORT_DOWN"
    assert change(f"link set {end.iface} up", "IBV_EVENT_PORT_ACTIVE")[0] == "PORT_ACTIVE"


@pytest.mark.ci
def test_jumbo_frames_pass_after_the_link_was_down_and_its_mtu_raised(lab):
    pair = Pair(lab)
    for end in (pair.link.a, pair.link.b):
        end.host.ip(f"link set {end.iface} down", f"link set {end.iface} mtu 9000 up")
    for engine in (pair.a, pair.b):
        wait_until(lambda: port_of(engine)[:2] == ("PORT_ACTIVE", 4096), "the new MTU")
    pair.run("ibv_rc_pingpong -g {gid} -m 4096 -s 8192 -n 5", "ipv4")


def test_without_a_port_device_0_follows_the_hosts_addresses(lab):
    host = lab.namespace()
    host.ip("link set lo down")
    engine = host.engine().up()
    assert list(port_of(engine)[2].values())[1:] == ["::ffff:127.0.0.1", "::1"]
    host.ip("address add 10.77.9.1/24 dev lo")
    wait_until(lambda: port_of(engine)[2].get(3) == "::ffff:10.77.9.1", "the new GID")


@pytest.mark.parametrize("family", ["ipv4", ci("ipv6")])
@pytest.mark.parametrize("port", ["iface", ci("udp")])
def test_the_address_attributes_reach_the_wire(lab, port, family):
    link = lab.link()
    writer = link.a.engine() if port == "iface" else lab.unprivileged(link.a.host).engine("--udp")
    target = link.b.engine().up()
    gid = ("--gid", writer.up().gid_index(getattr(link.a, family)))
    tap = Tap(lab, link.b)
    connection = RcConnection(lab)
    connection.start_target(target, getattr(link.a, family), *gid)
    connection.write(writer, getattr(link.b, family), 100, *gid, "--hop-limit", 9,
                     "--traffic-class", 26 << 2 | 2, "--flow-label", 0x12345)
    assert connection.stop_target().stdout == "100\n"

    def roce_from(end):
        frames = (Ether(frame) for frame in tap.frames())
        return [f for f in frames if BTH in f and f.payload.src == getattr(end, family)]

    wait_until(lambda: roce_from(link.b), "the ACK")
    request = roce_from(link.a)[0]
    if family == "ipv4":
        assert (request[IP].ttl, request[IP].tos, request[IP].id) == (9, 26 << 2 | 2, 0)
        assert request[IP].flags == "DF"
    else:
        assert (request[IPv6].hlim, request[IPv6].tc) == (9, 26 << 2 | 2)
        assert port == "udp" or request[IPv6].fl == 0x12345
    assert request[UDP].sport == 0xC000 | 0x2345 ^ 0x4  # The label, folded as Linux does.


@pytest.mark.ci
def test_each_qp_has_a_source_port_of_its_own(pairs, module_lab):
    pair = pairs(1500)
    tap = Tap(module_lab, pair.link.a)
    pair.run("ib_write_bw -F -x {gid} -q 8 -n 5 -s 8", "ipv4")
    frames = [Ether(frame) for frame in tap.frames()]
    flows = {(frame[BTH].dqpn, frame[UDP].sport) for frame in frames
             if BTH in frame and frame[BTH].opcode == RC_WRITE_ONLY}
    assert len(flows) == 8 and len({port for _, port in flows}) > 4
    assert all(port >= 0xC000 for _, port in flows)


class TestMtuDiagnosis:
    """A small write passes and a large one fails, as on hardware, and uroce says why once."""

    def fail(self, lab, link, writer_mtu, target_mtu):
        writer, target = link.a.engine().up(), link.b.engine().up()
        connection = RcConnection(lab)
        connection.start_target(target, link.a.ipv4, "--mtu", target_mtu)
        result = connection.write(writer, link.b.ipv4, 512, 8192, "--mtu", writer_mtu,
                                  "--timeout", 14)
        small, large = result.stdout.splitlines()
        assert small == "SUCCESS"
        notes = result.stderr + connection.stop_target().stderr
        return large, notes, writer, target

    @pytest.mark.parametrize("mtus", [(4096, 1024), ci((1024, 4096))])
    def test_the_ends_disagree(self, lab, mtus):
        status, notes, _, _ = self.fail(lab, lab.link(9000), *mtus)
        assert status == "REM_INV_REQ_ERR"
        assert notes.count("disagree on path_mtu") == 1

    def test_path_mtu_exceeds_the_link(self, lab):
        status, notes, _, _ = self.fail(lab, lab.link(1500), 4096, 4096)
        assert status == "RETRY_EXC_ERR"
        assert notes.count("path_mtu exceeds the link") == 1 and "jumbo" not in notes

    def test_only_small_frames_arrive(self, lab):
        link = lab.link(9000)
        link.b.host.ip(f"link set {link.b.iface} mtu 1500")
        status, notes, writer, target = self.fail(lab, link, 4096, 4096)
        assert status == "RETRY_EXC_ERR"
        assert notes.count("jumbo frames") == 1
        # The frames that the veth refused have not blocked the port.
        writer.pair("ibv_rc_pingpong -g 1 -n 5", target, link.a.ipv4)
