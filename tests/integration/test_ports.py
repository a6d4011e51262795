"""Routers, VLANs, --dpdk and --udp, and what each kind of port refuses."""

import dataclasses
import os
import signal

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Dot1Q, Ether

from harness import IS_ROOT, wait_until
from harness.rdma_cm import run_pair
from harness.wire import PYTHON, RcConnection, Tap, forged_write, inject, mac_of, turn_offloads_off

ci = pytest.mark.ci
FAMILIES = ["ipv4", pytest.param("ipv6", marks=ci)]


def rping(server, address, client):
    """Connects through rdma_cm, and checks the data of sends, reads and writes."""
    options = "-a ADDRESS -C 3 -S 5000 -V -v"
    _, result = run_pair(server, f"rping -s {options}", client, f"rping -c {options}", address)
    assert result.stdout.count("ping data") == 3


def roce_frames(tap):
    return [frame for frame in map(Ether, tap.frames()) if BTH in frame]


def dpdk_engine(end, driver, *options, vlan=""):
    """Takes the addresses of a link's end away from the kernel, and gives them to an engine."""
    end.host.ip(f"address flush dev {end.iface}")
    return end.host.engine("--dpdk", f"net_{driver}0,iface={end.iface}", *options,
                           "--ip", f"{end.ipv4}/24{vlan}", "--ip", f"{end.ipv6}/64{vlan}")


def engine_on(lab, end, port, *dpdk_options):
    if port == "iface":
        return end.engine()
    if port == "udp":
        return lab.unprivileged(end.host).engine("--udp")
    return dpdk_engine(end, port, *dpdk_options)


def route(lab, mtu=1500):
    """Two links that meet in a router. Their `a` ends are the hosts."""
    router = lab.namespace()
    router.run("sysctl", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
    links = lab.link(mtu, b=router), lab.link(mtu, b=router)
    for link in links:
        link.a.host.ip(f"route add default via {link.b.ipv4}",
                       f"route add default via {link.b.ipv6}")
    return links


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("port", ["iface", pytest.param("udp", marks=ci),
                                  pytest.param("af_packet", marks=ci)])
def test_rping_through_a_router(lab, port, family):
    near, far = route(lab)
    client = engine_on(lab, near.a, port, "--gateway", near.b.ipv4, "--gateway", near.b.ipv6)
    tap = Tap(lab, far.a)
    rping(far.a.engine().up(), getattr(far.a, family), client.up())
    arrived = [frame for frame in roce_frames(tap) if frame.payload.src == getattr(near.a, family)]
    assert {frame.src for frame in arrived} == {mac_of(far.b)}
    assert all((frame.ttl if family == "ipv4" else frame.hlim) < 255 for frame in arrived)


@ci
def test_a_routes_mtu_and_hop_limit_are_used(lab):
    near, far = route(lab, mtu=9000)
    turn_offloads_off(far)
    near.a.host.ip(f"route add {far.a.ipv4} via {near.b.ipv4} mtu 700 hoplimit 17")
    tap = Tap(lab, far.a)
    rping(far.a.engine().up(), far.a.ipv4, near.a.engine().up())
    frames = roce_frames(tap)
    assert 512 < max(frame[IP].len for frame in frames) <= 700
    assert {frame.ttl for frame in frames if frame[IP].src == near.a.ipv4} == {16}


@ci
def test_a_second_address_is_a_gid_like_the_first(lab):
    link = lab.link()
    for host, end in enumerate((link.a, link.b), start=1):
        end.host.ip(f"address add 10.78.0.{host}/24 dev {end.iface}")
    tap = Tap(lab, link.a)
    rping(link.a.engine().up(), "10.78.0.1", link.b.engine().up())
    assert {frame[IP].src for frame in roce_frames(tap)} == {"10.78.0.1", "10.78.0.2"}


@pytest.mark.parametrize("family", FAMILIES)
def test_vlan_tags_from_a_dpdk_port(lab, family):
    link = lab.link()
    a, b = (dpdk_engine(end, "af_packet", vlan=",vlan=5").up() for end in (link.a, link.b))
    tap = Tap(lab, link.a)
    rping(a, getattr(link.a, family), b)
    assert {Dot1Q in frame and frame[Dot1Q].vlan for frame in roce_frames(tap)} == {5}


@pytest.mark.parametrize("family", FAMILIES)
def test_vlan_interfaces_above_and_below_the_port(lab, family):
    link = lab.link()
    ends = []
    for host, end in enumerate((link.a, link.b), start=1):
        if end.host.run("ip", "link", "add", "link", end.iface, "name", "vlan5", "type", "vlan",
                        "id", 5, status=None).status != 0:
            pytest.skip("this kernel has no 802.1Q")
        ends.append(dataclasses.replace(end, iface="vlan5", ipv4=f"10.78.5.{host}",
                                        ipv6=f"fd78:5::{host}"))
        end.host.ip(f"address add {ends[-1].ipv4}/24 dev vlan5",
                    f"address add {ends[-1].ipv6}/64 dev vlan5 nodad", "link set vlan5 up")
    tap = Tap(lab, link.a)
    rping(link.a.engine().up(), getattr(ends[0], family), ends[1].engine().up())
    assert {Dot1Q in frame and frame[Dot1Q].vlan for frame in roce_frames(tap)} == {5}


def check_dpdk_port(engine, addresses, kernel_host, peer, peer_addresses):
    rping(engine, addresses[0], peer)
    rping(peer, peer_addresses[1], engine)
    for address in addresses:
        kernel_host.run("ping", "-c", 1, "-s", 301, address)


@pytest.mark.parametrize("driver", ["af_packet", pytest.param("af_xdp", marks=ci)])
def test_dpdk_on_a_veth(lab, driver):
    if driver == "af_xdp" and not IS_ROOT:
        pytest.skip("AF_XDP needs root")
    link = lab.link()
    engine = dpdk_engine(link.a, driver).up()
    check_dpdk_port(engine, (link.a.ipv4, link.a.ipv6), link.b.host, link.b.engine().up(),
                    (link.b.ipv4, link.b.ipv6))
    engine.down()
    assert "xdp" not in link.a.host.ip(f"link show {link.a.iface}")


@ci
def test_dpdk_on_a_tap(lab):
    host = lab.namespace()
    if host.run("test", "-w", "/dev/net/tun", status=None).status != 0:
        pytest.skip("/dev/net/tun cannot be opened")
    engine = host.engine("--dpdk", "net_tap0,iface=tap0",
                         "--ip", "10.78.0.1/24", "--ip", "fd78::1/64").up()
    host.ip("address add 10.78.0.2/24 dev tap0", "address add fd78::2/64 dev tap0 nodad")
    check_dpdk_port(engine, ("10.78.0.1", "fd78::1"), host, host.engine("--iface", "tap0").up(),
                    ("10.78.0.2", "fd78::2"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("server_port", ["udp", "iface"])
def test_udp_needs_no_rights(lab, server_port, family):
    link = lab.link()
    turn_offloads_off(link)
    server, client = engine_on(lab, link.a, server_port).up(), engine_on(lab, link.b, "udp").up()
    tap = Tap(lab, link.a)
    rping(server, getattr(link.a, family), client)
    assert server.counters()["drop_bad_icrc"] == client.counters()["drop_bad_icrc"] == 0
    frames = roce_frames(tap)
    assert len(frames) > 30
    for frame in frames if family == "ipv4" else []:  # scapy has no ICRC for IPv6.
        sent = frame[BTH].icrc
        del frame[BTH].icrc
        assert Ether(bytes(frame))[BTH].icrc == sent


@ci
def test_udp_accepts_any_ipv4_id_but_no_damage(lab):
    link = lab.link()
    engine = engine_on(lab, link.a, "udp").up()
    connection = RcConnection(lab)
    connection.start_target(engine, link.b.ipv4)
    target = connection.play_writer(qp=77)
    ethernet = Ether(src=mac_of(link.b), dst=mac_of(link.a))
    frames = [forged_write(ethernet, link, target, size, ip={"id": 0xBEEF}) for size in (64, 4)]
    inject(lab, link.b, frames[0].replace(b"\xff" * 64, b"\xfe" * 64), frames[1])
    wait_until(lambda: engine.counters()["wire_tx_frames"] or engine.counters()["rx_packets"],
               "the sound frame")
    assert connection.stop_target().stdout == "4\n"
    assert engine.counters()["drop_bad_icrc"] == 1


@ci
@pytest.mark.parametrize("port", ["udp", "iface"])
def test_nat_is_explained(lab, port):
    near, far = route(lab)
    rule = f"table ip nat {{ chain out {{ type nat hook postrouting priority 100; " \
        f"oifname {far.b.iface} masquerade; }}; }}"
    if far.b.host.run("nft", rule, status=None).status != 0:
        pytest.skip("this kernel has no NAT")
    target = engine_on(lab, far.a, port).up()
    connection = RcConnection(lab)
    connection.start_target(target, far.b.ipv4)
    result = connection.write(engine_on(lab, near.a, "udp"), far.a.ipv4, 8, "--timeout", 13)
    assert result.stdout == "RETRY_EXC_ERR\n"
    result = connection.stop_target()
    assert result.stdout == "0\n" and result.stderr.count("NAT") == 1


@pytest.mark.parametrize("port", [pytest.param("iface", marks=ci),
                                  pytest.param("udp", marks=pytest.mark.soak)])
def test_a_group_is_joined_through_the_kernel_and_heard(lab, port):
    link = lab.link()
    group = "239.77.0.1"

    def joined():
        return group in link.a.host.ip(f"maddress show dev {link.a.iface}")

    receiver = engine_on(lab, link.a, port).up().start("mckey", "-m", group, "-b", link.a.ipv4)
    receiver.wait_until(joined, "the join")
    engine_on(lab, link.b, port).run("mckey", "-s", "-m", group, "-b", link.b.ipv4)
    receiver.wait()
    wait_until(lambda: not joined(), "the leave")


@ci
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_iface_needs_only_cap_net_raw_and_no_locked_memory(lab, family):
    link = lab.link()
    limited = ["prlimit", "--memlock=0", "setpriv", "--bounding-set=-all,+net_raw"]
    host = dataclasses.replace(link.b.host, prefix=[*link.b.host.prefix, *limited])
    rping(link.a.engine().up(), getattr(link.a, family), host.engine("--iface", link.b.iface).up())


@ci
@pytest.mark.parametrize("options", ["--iface {iface}", "--udp"])
def test_frames_that_overflow_the_port_are_counted(lab, options):
    link = lab.link(4200)
    engine = link.a.host.engine(*options.format(iface=link.a.iface).split()).up()
    pid = int(engine.status()["pid"])
    sent = 10000
    os.kill(pid, signal.SIGSTOP)
    try:
        link.b.host.run("ping", "-c", 1, link.a.ipv4)
        link.b.host.run(PYTHON, "-c", "import socket\n"
                        "udp = socket.socket(type=socket.SOCK_DGRAM)\n"
                        f"for _ in range({sent}): udp.sendto(bytes(4000), ('{link.a.ipv4}', 4791))")
    finally:
        os.kill(pid, signal.SIGCONT)

    def accounted_for():
        counters = engine.counters()
        return counters["wire_rx_frames"] + counters["drop_queue_full"] == sent

    wait_until(accounted_for, "each frame to be received or dropped")
    assert engine.counters()["drop_queue_full"] > 0


def test_iface_in_an_unprivileged_user_namespace(lab):
    if lab.local.run("unshare", "-Urn", "true", status=None).status != 0:
        pytest.skip("user namespaces are not allowed here")
    # Both ends of the cable are ports of one host.
    script = """
        ip link add name left type veth peer name right
        ip address add 10.78.0.1/24 dev left; ip link set left up
        ip address add 10.78.0.2/24 dev right; ip link set right up
        ip link set lo up
        uroce run --name a --iface left -- ibv_rc_pingpong -g 1 -e -n 20 &
        until ss -ltn | grep -q 18515; do kill -0 $!; sleep 0.02; done
        uroce run --name b --iface right -- ibv_rc_pingpong -g 1 -e -n 20 127.0.0.1
        wait $!
        uroce down --name a; uroce down --name b
    """
    assert lab.local.run("unshare", "-Urn", "sh", "-ec", script).stdout.count("20 iters") == 2


@ci
@pytest.mark.parametrize("port", ["iface", "udp", "af_packet"])
def test_an_address_without_a_route_is_unreachable(lab, port):
    engine = engine_on(lab, lab.link().a, port)
    result = engine.run("rping", "-c", "-a", "10.79.0.1", "-C", 1, status=None)
    assert "rdma_resolve_addr: Network is unreachable" in result.output


@ci
@pytest.mark.parametrize("port", ["iface", pytest.param("af_packet", marks=pytest.mark.soak)])
def test_a_silent_neighbour_times_out(lab, port):
    connection = RcConnection(lab)
    connection.start_target(engine_on(lab, lab.link().a, port), "10.77.1.99")
    with pytest.raises(AssertionError, match="Errno: 110"):
        connection.play_writer(qp=77)


class TestRefusals:
    @pytest.fixture(scope="class")
    def end(self, module_lab):
        return module_lab.link().a

    def refusal(self, host, *options):
        result = host.engine(*options).run("true", status=125)
        assert result.stdout == "" and result.stderr.count("\n") == 1
        return result.stderr

    @pytest.mark.parametrize("options, words", [
        ("--iface nothing0", "no interface nothing0; use one of: {iface}"),
        ("--iface lo", "not an Ethernet interface"),
        ("--iface {iface} --mtu 9000", "ip link set {iface} mtu 9000"),
        ("--udp --mtu 9000", "ip link set {iface} mtu 9000"),
        ("--dpdk net_af_packet0 --ip 10.78.0.1/24", "add ,iface=NAME"),
        ("--dpdk net_nothing0 --ip 10.78.0.1/24", "check the driver's name"),
        ("--dpdk net_null0 --ip 10.78.0.1/24 --gateway 10.79.0.1", "router in the subnet"),
        ("--dpdk ffff:ff:1f.7 --ip 10.78.0.1/24", "vfio-pci"),
    ])
    def test_bad_options(self, end, options, words):
        assert words.format(iface=end.iface) in \
            self.refusal(end.host, *options.format(iface=end.iface).split())

    @pytest.mark.parametrize("options, words", [
        ("--iface {iface}", "needs CAP_NET_RAW; run as root, or use --udp"),
        ("--dpdk net_tap0 --ip 10.78.0.1/24", "needs CAP_NET_ADMIN"),
        ("--dpdk net_af_xdp0,iface={iface} --ip 10.78.0.1/24", "needs root"),
    ])
    def test_missing_rights(self, lab, end, options, words):
        assert words in \
            self.refusal(lab.unprivileged(end.host), *options.format(iface=end.iface).split())

    def test_a_nic_whose_own_roce_is_on(self, lab, end):
        port = "/sys/class/infiniband/mlx5_0/ports/1"
        script = f"""mount -t tmpfs none /sys/class
            mkdir -p {port}/gid_attrs/types {port}/gids /sys/class/0000:3b:00.0
            echo RoCE v2 >{port}/gid_attrs/types/1; echo ::ffff:$0 >{port}/gids/1
            ln -s ../../0000:3b:00.0 /sys/class/infiniband/mlx5_0/device
            ln -s mlx5_core /sys/class/0000:3b:00.0/driver; exec "$@" """
        host, container = (dataclasses.replace(
            end.host, prefix=[*end.host.prefix, "unshare", "-m", "sh", "-ec", script, address])
            for address in (end.ipv4, "192.0.2.1"))
        container.engine("--iface", end.iface).run("true")
        cure = "devlink dev param set pci/0000:3b:00.0 name enable_roce value false"
        assert cure in self.refusal(host, "--iface", end.iface)
        assert cure in self.refusal(host, "--udp")
        assert cure in host.uroce("doctor").stdout

    def test_a_second_engine_on_one_address(self, end):
        first = end.engine().up()
        assert "UDP port 4791 of " in self.refusal(end.host, "--iface", end.iface)
        assert "UDP port 4791 of " in self.refusal(end.host, "--udp")
        first.down()
        end.host.engine("--udp").run("true")
