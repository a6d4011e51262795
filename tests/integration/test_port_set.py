"""Several devices on a wire: one for each --iface, or several on one port."""

import json

import pytest

from harness import wait_until
from harness.engine import finish_pair


def received(engine):
    devices = json.loads(engine.uroce("stats", "--json").stdout)["devices"]
    return [device["counters"]["rx_payload_bytes"] for device in devices]


def exchange(server, client, address):
    """Returns which devices of the server, and of the client, took part."""
    before = [received(engine) for engine in (server, client)]
    listening = server.start("rdma_server", "-s", "::", "-p", 7471)
    server.uroce("wait", "--port", 7471)
    finish_pair(listening, client.start("rdma_client", "-s", address, "-p", 7471))
    return [[device for device, now in enumerate(received(engine)) if now > old[device]]
            for engine, old in zip((server, client), before)]


def test_each_interface_has_a_device_that_outlasts_the_others(lab):
    first = lab.link()
    second = lab.link(a=first.a.host, b=first.b.host)
    server = first.a.engine("--iface", second.a.iface).up()
    client = first.b.engine("--iface", second.b.iface).up()
    assert exchange(server, client, first.a.ipv4) == [[0], [0]]
    assert exchange(server, client, second.a.ipv6) == [[1], [1]]
    first.a.host.ip(f"link delete {first.a.iface}")
    wait_until(lambda: "link down" in server.status()["uroce0"], "the link to go down")
    assert exchange(server, client, second.a.ipv4) == [[1], [1]]


@pytest.mark.parametrize("port", ["--iface", "--udp"])
def test_the_devices_of_one_port_share_its_addresses_out(lab, port):
    link = lab.link()
    options = [port, link.a.iface] if port == "--iface" else [port]
    server = link.a.host.engine(*options, "--devices", 2)
    assert "none is left for uroce1" in server.run("true", status=125).stderr
    link.a.host.ip(f"address add 10.77.1.9/24 dev {link.a.iface}")
    server.up()
    client = link.b.engine().up()
    assert exchange(server, client, link.a.ipv4) == [[0], [0]]
    assert exchange(server, client, "10.77.1.9") == [[1], [0]]
    assert exchange(client, server, link.b.ipv4) == [[0], [0]]
    assert server.gid_index("10.77.1.9") == 1
    guids = server.run("sh", "-c", "cat /sys/class/infiniband/*/node_guid").stdout.split()
    assert len(set(guids)) == 2
