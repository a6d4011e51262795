"""A bridge in a namespace of its own, with the guest's tap device and a host for each port."""

import json
from dataclasses import dataclass

from harness import Engine, Host, Lab, wait_until

from .guest import TAP

PORTS = ["iface", "dpdk", "udp"]
_NUMBERS = {"iface": 2, "dpdk": 3, "udp": 4, "dpdk-tcp": 5, "bare": 6}
# perftest -R listens a second time while its client is already connecting, and an emulated server
# loses that race. Without the REJ that says so, the client asks again. The offsets are those of
# the destination QP, the MAD's attribute and the reason, in bits from the UDP header.
_NO_LISTENER = "udp dport 4791 @th,104,24 1 @th,352,16 0x12 @th,496,16 8"


def _table(name: str, *rules: str) -> str:
    chain = "; ".join(["type filter hook forward priority 0", *rules])
    return f"table bridge {name} {{ chain forward {{ {chain}; }}; }}"


def _addresses(name: str) -> dict[str, str]:
    return {"ipv4": f"10.77.0.{_NUMBERS[name]}", "ipv6": f"fd77::{_NUMBERS[name]}"}


@dataclass
class Station:
    """A host with a running engine."""

    engine: Engine
    addresses: dict[str, str]  # The device's, by family.
    gid_index: dict[str, int]
    contact: str  # Where programs meet over TCP, which a --dpdk port lacks.


class Network:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.switch = lab.namespace()
        self.switch.ip("link add bridge0 type bridge mcast_snooping 0", "link set bridge0 up",
                       f"tuntap add {TAP} mode tap",
                       f"link set {TAP} master bridge0 txqueuelen 10000 up")
        self.switch.run("nft", _table("early", f"iifname {TAP} {_NO_LISTENER} drop"))
        self._hosts: dict[str, Host] = {}
        self.stations: dict[str, Station] = {}

    def pass_rejections(self) -> None:
        self.switch.run("nft", "delete table bridge early")

    def bare_host(self) -> Host:
        """A host with no engine."""
        return self._attach("bare", self._lab.namespace())

    def start_engines(self, mtu: int, guest_mtu: int) -> None:
        """Starts them anew. The bridge drops frames that exceed the MTU of where they go."""
        if not self._hosts:
            for port in PORTS:
                self._hosts[port] = self._attach(port, self._lab.namespace())
            self._attach("dpdk-tcp", self._hosts["dpdk"])
        self.switch.ip(f"link set {TAP} mtu {guest_mtu}",
                       *(f"link set {port} mtu {mtu}" for port in PORTS))
        for port, host in self._hosts.items():
            if port in self.stations:
                self.stations[port].engine.down()
            host.ip(f"link set {port} mtu {mtu}")
            engine, addresses = self._engine(port).up(), _addresses(port)
            self.stations[port] = Station(
                engine, addresses, {name: engine.gid_index(ip) for name, ip in addresses.items()},
                _addresses("dpdk-tcp" if port == "dpdk" else port)["ipv4"])

    def lose(self, percent: int) -> None:
        """From now on the bridge drops this share of the RoCE frames, in each direction."""
        rule = f"{TAP} udp dport 4791 numgen random mod 100 < {percent} counter drop"
        self.switch.run("nft", _table("loss", f"iifname {rule}", f"oifname {rule}"))

    def stop_losing(self) -> list[int]:
        """Returns how many frames were dropped from the guest, and to it."""
        listing = json.loads(self.switch.run("nft", "--json", "list", "ruleset").stdout)
        self.switch.run("nft", "delete table bridge loss")
        return [step["counter"]["packets"] for entry in listing["nftables"] if "rule" in entry
                for step in entry["rule"]["expr"] if "counter" in step]

    def _engine(self, port: str) -> Engine:
        host, addresses = self._hosts[port], _addresses(port)
        if port == "iface":
            return host.engine("--iface", port)
        if port == "udp":
            return self._lab.unprivileged(host).engine("--udp")
        return host.engine("--dpdk", f"net_af_packet0,iface={port}",
                           "--ip", f"{addresses['ipv4']}/24", "--ip", f"{addresses['ipv6']}/64")

    def _attach(self, name: str, host: Host) -> Host:
        """Both ends of the cable get this name."""
        self.switch.ip(f"link add name {name} type veth peer name {name} netns {host.pid}",
                       f"link set {name} master bridge0 up")
        # Each interface answers ARP only for its own addresses.
        host.run("sysctl", "net.ipv4.conf.all.arp_ignore=1", f"net.ipv6.conf.{name}.accept_dad=0")
        # The kernel then cuts batches, so that the bridge drops single frames and minds its MTUs.
        host.run("ethtool", "-K", name, "tx-udp-segmentation", "off")
        host.ip(f"link set {name} up")
        if name != "dpdk":
            host.ip(f"address add {_addresses(name)['ipv4']}/24 dev {name}",
                    f"address add {_addresses(name)['ipv6']}/64 dev {name} nodad")
        wait_until(lambda: "state UP" in host.ip(f"link show {name}"), f"{name} to come up")
        return host
