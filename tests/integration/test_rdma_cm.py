"""rdma_cm through stock librdmacm: its own programs, loss, dead peers and the wire format."""

import os
import random
import re
import signal
from collections import defaultdict
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from harness import Engine, finish_pair, free_port
from harness.rdma_cm import run_pair, set_mtu, start_pair, start_server

ci = pytest.mark.ci


@dataclass
class Site:
    """Where a server and its client run. The addresses are the server's."""

    server: Engine
    client: Engine
    ipv4: str = "127.0.0.1"
    ipv6: str = "::1"
    client_ipv4: str = "127.0.0.1"

    def start(self, server, client):
        return start_pair(self.server, server, self.client, client, self.ipv4)

    def run(self, server, client, address=None):
        return run_pair(self.server, server, self.client, client, address or self.ipv4)

    def rping(self, options="", address=None, rounds=5):
        command = f"rping -vV -C {rounds} -a ADDRESS {options}"
        server, client = self.run(f"{command} -s", f"{command} -c", address)
        assert client.stdout.count("ping data: rdma-ping-") == rounds, client
        assert "mismatch" not in client.output
        return server, client

    def start_peers(self, program, count=1, server="hold", client="close"):
        port = free_port()
        listener = start_server(self.server, port,
                                program, "listen", self.ipv4, port, count, server)
        return listener, self.client.start(program, "connect", self.ipv4, port, count, client)


def across(link, *options):
    return Site(link.a.engine(*options).up(), link.b.engine(*options).up(), link.a.ipv4,
                link.a.ipv6, link.b.ipv4)


def alone(lab, *options):
    engine = lab.engine(*options).up()
    return Site(engine, engine)


@pytest.fixture(scope="module")
def loopback(engine):
    return Site(engine, engine)


@pytest.fixture(scope="module")
def veth(module_lab):
    return across(module_lab.link())


@pytest.fixture(params=["loopback", pytest.param("veth", marks=ci)])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def peer(module_lab):
    return module_lab.built("tests/rdma_cm/rdma_cm_peer")


@pytest.mark.threads
def test_the_calls_behave_as_with_the_kernel(lab):
    result = lab.engine().run(lab.built("tests/rdma_cm/rdma_cm_tests"))
    assert "203.0.113.77 is not an address of this machine" in result.stderr


def test_malformed_mads_are_counted(lab):
    engine = lab.namespace().engine().up()
    engine.run(lab.built("tests/rdma_cm/rdma_cm_tests"), "--gtest_also_run_disabled_tests",
               "--gtest_filter=*.SurvivesMalformedMads")
    assert engine.counters()["drop_bad_mad"] == 3


@pytest.mark.soak
def test_the_limits_are_as_documented(lab):
    result = lab.engine().run(lab.built("tests/rdma_cm/rdma_cm_tests"),
                              "--gtest_also_run_disabled_tests", "--gtest_filter=*LimitsTest.*",
                              timeout=300)
    assert "[  PASSED  ] 2 tests" in result.stdout


def test_rping(site):
    site.rping()
    site.rping("-q")
    site.rping(address=site.ipv6)


def test_rping_across_veth_by_link_local_address(veth):
    own = re.search(r"GID \d+ +(fe80:\S+)", veth.server.uroce("status").stdout)[1]
    command = "rping -V -C 2"
    veth.run(f"{command} -s -a ::0", f"{command} -c -a ADDRESS", f"{own}%veth1b")


def test_loopback_addresses_work_on_a_device_that_has_a_port(veth):
    Site(veth.server, veth.server).rping()
    # As in Linux, a listener on one is a wildcard listener. libfabric counts on that.
    veth.run("rping -C 1 -s -a 127.0.0.1", "rping -C 1 -c -a ADDRESS")


@pytest.mark.parametrize("server, client, success", [
    ("ucmatose -c 3", "ucmatose -c 3 -s ADDRESS", "return status 0"),
    ("ucmatose -m -P ib", "ucmatose -m -P ib -t 32 -s ADDRESS", "return status 0"),
    ("rdma_server", "rdma_client -s ADDRESS", "end 0"),
    ("rdma_xserver", "rdma_xclient -s ADDRESS", "end 0"),
    ("rdma_xserver -c x", "rdma_xclient -c x -s ADDRESS", "end 0"),
    ("rstream -T v -S 70000 -C 5", "rstream -T v -S 70000 -C 5 -s ADDRESS", "custom"),
    ("riostream -T v -S 4096 -C 5", "riostream -T v -S 4096 -C 5 -s ADDRESS", "custom"),
    ("ib_write_bw -R -F -n 20", "ib_write_bw -R -F -n 20 ADDRESS", "65536"),
    pytest.param("ib_send_lat -R -F -n 20", "ib_send_lat -R -F -n 20 ADDRESS", "t_min", marks=ci),
    pytest.param("ib_read_bw -R -F -n 20 -q 2", "ib_read_bw -R -F -n 20 -q 2 ADDRESS", "65536",
                 marks=ci),
], ids=lambda value: value if "ADDRESS" in value else "")
def test_program(site, server, client, success):
    for result in site.run(server, client):
        assert success in result.stdout, result


def test_udaddy(site):
    server = start_server(site.server, 7174, "udaddy", "-c", 2)
    for result in finish_pair(server, site.client.start("udaddy", "-c", 2, "-s", site.ipv4)):
        assert "data transfers complete" in result.stdout, result


def test_cmtime(site):
    # Newer ones make up QP numbers, which must differ between two ends on one device.
    usage = site.client.host.run("cmtime", "-h", status=None).stdout
    numbers = "-q 2000" if "base_qpn" in usage else ""
    _, client = site.start("cmtime -c 50", f"cmtime -c 50 {numbers} -s ADDRESS")
    result = client.wait()
    assert re.search(r"^disconnect +[:\d]", result.stdout, re.MULTILINE), result
    assert "error" not in result.output


def test_rcopy(site):
    source, copy = (site.server.host.folder / name for name in ("source", f"copy{free_port()}"))
    source.write_bytes(random.randbytes(1_000_000))
    source.chmod(0o644)
    server, client = site.start("rcopy", f"rcopy {source} ADDRESS:{copy}")
    client.wait()
    server.wait_until(lambda: copy.read_bytes() == source.read_bytes(), "an equal copy")


@ci
def test_mckey(site):
    # Both pause for three seconds after joining.
    command = ["mckey", "-m", "239.7.7.7", "-C", 5, "-b"]
    receiver = site.server.start(*command, site.ipv4)
    for result in finish_pair(receiver, site.client.start(*command, site.client_ipv4, "-s")):
        assert "data transfers complete" in result.stdout, result


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=ci)])
def test_many_connections_are_open_at_once(site, peer, count):
    for result in finish_pair(*site.start_peers(peer, count)):
        assert f"{count} established" in result.stdout
        assert f"{count} disconnected, 0 timed out" in result.stdout


def test_killing_one_side_disconnects_the_other(site, peer):
    server, client = site.start_peers(peer, 3, client="hold")
    server.wait_for_output("established")
    os.kill(*client.children(), signal.SIGKILL)
    assert "3 disconnected, 0 timed out" in server.wait().stdout


def test_a_killed_programs_own_engine_stays_to_disconnect_its_peer(lab, peer):
    link = lab.link()
    site = Site(link.a.engine().up(), link.b.engine(), link.a.ipv4)
    server, client = site.start_peers(peer, client="hold")
    server.wait_for_output("established")
    os.kill(*client.children(), signal.SIGKILL)
    assert "1 disconnected, 0 timed out" in server.wait().stdout


@pytest.mark.parametrize("wire", [False, pytest.param(True, marks=ci)], ids=["loopback", "veth"])
def test_connections_come_up_and_close_under_loss(lab, peer, wire):
    faults = ("--fault", "loss=20%", "--seed", 1)
    site = across(lab.link(), *faults) if wire else alone(lab, *faults)
    for result in finish_pair(*site.start_peers(peer, 20)):
        assert "20 disconnected, 0 timed out" in result.stdout
    assert site.client.counters()["drop_fault"] > 0


@ci
def test_rping_under_loss(lab):
    alone(lab, "--fault", "loss=20%", "--seed", 1).rping(rounds=2)


@ci
def test_a_silent_peer_ends_in_timeouts(lab, peer):
    site = across(lab.link())
    _, connected = site.start_peers(peer, client="probe")
    connected.wait_for_output("established")
    engine = int(site.server.status()["pid"])
    os.kill(engine, signal.SIGSTOP)
    try:
        connected.send_signal(signal.SIGUSR1)
        late = site.client.run(peer, "connect", site.ipv4, 1, 1, "close", status=1)
        lines = connected.wait().stdout.splitlines()
    finally:
        os.kill(engine, signal.SIGCONT)
    assert "RDMA_CM_EVENT_UNREACHABLE, status -110" in late.stderr
    assert lines[1:] == ["events while idle: 0", "send: transport retry counter exceeded",
                         "1 disconnected, 1 timed out"]


def test_an_address_that_cannot_be_reached(veth):
    def rping(address):
        return veth.client.run("rping", "-c", "-C", 1, "-a", address, status=None)

    no_route = rping("10.99.0.1")
    assert no_route.status != 0
    assert "rdma_resolve_addr: Network is unreachable" in no_route.stderr
    no_listener = rping(veth.ipv4)
    assert no_listener.status != 0
    assert "RDMA_CM_EVENT_REJECTED, error 8" in no_listener.stderr


def test_a_wait_for_events_ends_when_the_engine_dies(lab, peer):
    engine, port = lab.engine().up(), free_port()
    server = start_server(engine, port, peer, "listen", "0.0.0.0", port, 1, "hold")
    os.kill(int(engine.status()["pid"]), signal.SIGKILL)
    assert "rdma_get_cm_event: No such device" in server.wait(None).stderr


def dissect(lab, capture):
    """The CM messages of a capture as tshark sees them, listed under their attribute IDs."""
    text = lab.local.run("tshark", "-r", capture, "-T", "pdml", "-Y", "infiniband.mad").stdout
    assert "Malformed" not in text
    messages = defaultdict(list)
    for packet in ElementTree.fromstring(text).iter("packet"):
        fields = {field.get("name").removeprefix("infiniband."): field.get("show")
                  for field in packet.iter("field")}
        messages[int(fields["mad.attributeid"], 16)].append(fields)
    return messages


def numbers(message, prefix, *names):
    return [int(message[prefix + name], 0) for name in names]


def test_tshark_decodes_each_message(lab):
    capture = lab.folder / "cm.pcap"
    cases = "*EachSideSees*:*ARejectCarries*:*ASlowServer*:*FindsADatagramQp:*LeavesTimeWait"
    lab.engine("--pcap", capture, "--mtu", 1500).run(lab.built("tests/rdma_cm/rdma_cm_tests"),
                                                     f"--gtest_filter={cases}")
    messages = dissect(lab, capture)
    req, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep = (messages[attribute][0]
                                                               for attribute in range(0x10, 0x19))
    assert numbers(req, "cm.req.", "responderres", "initdepth", "retrcount", "rnrretrcount",
                   "pppmtu", "transpsvctype", "remoteresptout", "maxcmretr", "prim_localacktout",
                   "pkey", "serviceid.protocol") == [3, 5, 7, 2, 3, 0, 15, 15, 17, 0xFFFF, 6]
    for name in ("ip_cm.sip4", "ip_cm.dip4", "prim_localgid_ipv4", "prim_remotegid_ipv4"):
        assert req[f"cm.req.{name}"] == "127.0.0.1"
    assert req["cm.req.ip_cm.private"] == (b"q" * 56).hex(":")

    assert numbers(rep, "cm.rep.", "respres", "initdepth", "rnrretrcount") == [4, 0, 6]
    assert rep["cm.rep.private"].startswith(b"yes\0".hex(":"))
    assert rep["cm.rep.localcaguid"] == req["cm.req.localcaguid"]
    assert req["mad.transactionid"] == rep["mad.transactionid"] == rtu["mad.transactionid"]
    client, server = req["cm.req"], rep["cm.rep"]
    assert rep["cm.rep.remotecommid"] == client
    assert (rtu["cm.rtu.localcommid"], rtu["cm.rtu.remotecommid"]) == (client, server)
    # The server's id is the first to be destroyed.
    assert (dreq["cm.dreq.localcommid"], dreq["cm.dreq.remotecommid"]) == (server, client)
    assert int(dreq["cm.req.remoteqpneecn"], 0) == int(req["cm.req.localqpn"], 0)
    assert (drep["cm.drsp.localcommid"], drep["cm.drsp.remotecommid"]) == (client, server)
    assert numbers(rej, "cm.rej.", "msgrej", "reason") == [0, 28]
    assert rej["cm.rej.private"].startswith(b"busy\0".hex(":"))

    # tshark names the other three, but shows their bodies only as bytes.
    mra, sidr_req, sidr_rep = (bytes.fromhex(message["mad.data"].replace(":", ""))
                               for message in (mra, sidr_req, sidr_rep))
    assert mra[8:10] == bytes([0, 24 << 3])
    assert sidr_req[12:14] == b"\x01\x11" and sidr_req[52:] == b"q" * 180
    assert sidr_rep[:5] == sidr_req[:4] + b"\0" and sidr_rep[12:20] == sidr_req[8:16]
    assert sidr_rep[20:24].hex() == "01234567"


ROCE_MTUS = {600: 256, 1500: 1024, 2200: 2048, 9000: 4096}
EVERYDAY_MTUS = [(1500, 9000), (9000, 1500)]


@pytest.fixture(scope="module")
def with_mtus(module_lab):
    link = module_lab.link()
    site = across(link)

    def change(server_mtu, client_mtu):
        set_mtu(link.a, site.server, server_mtu)
        set_mtu(link.b, site.client, client_mtu)
        return site

    return change


@pytest.mark.parametrize("server_mtu, client_mtu", [
    pytest.param(server, client, marks=[] if (server, client) in EVERYDAY_MTUS else ci)
    for server in ROCE_MTUS for client in ROCE_MTUS])
def test_both_qps_get_the_smaller_mtu(with_mtus, peer, server_mtu, client_mtu):
    site = with_mtus(server_mtu, client_mtu)
    agreed = ROCE_MTUS[min(server_mtu, client_mtu)]
    for result in site.rping("-S 60000", rounds=2):
        assert ("Linux would not negotiate" in result.stderr) == (client_mtu > server_mtu), result
    for result in finish_pair(*site.start_peers(peer, 2)):
        assert f"established, path MTU {agreed}\n" in result.stdout
        assert result.stderr.count("uroce: ") == (client_mtu > server_mtu), result


@pytest.mark.parametrize("narrow_side", ["server", "client"])
def test_a_routes_mtu_counts_too(lab, peer, narrow_side):
    link = lab.link(9000)
    end, other = (link.a, link.b) if narrow_side == "server" else (link.b, link.a)
    end.host.ip(f"route add {other.ipv4}/32 dev {end.iface} mtu 1500")
    for result in finish_pair(*across(link).start_peers(peer)):
        assert "path MTU 1024\n" in result.stdout


@pytest.mark.parametrize("like_linux", ["client", pytest.param("server", marks=ci)])
def test_an_end_that_does_not_negotiate_keeps_the_clients_mtu(lab, peer, like_linux):
    link = lab.link(9000)
    link.a.host.ip(f"link set {link.a.iface} mtu 1500")
    server, client = (end.engine(*["--no-mtu-negotiation"] * (role == like_linux)).up()
                      for end, role in ((link.a, "server"), (link.b, "client")))
    site = Site(server, client, link.a.ipv4)
    for result in finish_pair(*site.start_peers(peer)):
        assert "path MTU 4096\n" in result.stdout
    small_messages, _ = site.rping("-S 1000", rounds=2)
    assert f"{link.b.ipv4} offered a path MTU of 4096, and only 1024 fits" in small_messages.stderr
