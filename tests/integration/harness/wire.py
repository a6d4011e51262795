"""Watches, forges and makes traffic on a link, through the programs in probes/."""

import itertools
import json
import signal
import struct
from typing import Any, Mapping

from scapy.contrib.roce import BTH  # type: ignore[import]
from scapy.layers.inet import IP, UDP  # type: ignore[import]

from .engine import Engine
from .host import End, Link
from .lab import Lab
from .process import Process, Result, Word

PYTHON = "/usr/bin/python3"
RC_WRITE_ONLY = 0x0A
_serial = itertools.count()


class Tap:
    """Records the frames that pass an interface from now on, in both directions."""

    def __init__(self, lab: Lab, end: End) -> None:
        self._process = end.host.start(PYTHON, _probe(lab, "wire.py"), "listen", end.iface)
        self._process.wait_for_output("listening")

    def frames(self) -> list[bytes]:
        return [bytes.fromhex(line) for line in self._process.so_far().stdout.split("\n")[:-1]]


def inject(lab: Lab, end: End, *frames: bytes) -> None:
    end.host.run(PYTHON, _probe(lab, "wire.py"), "send", end.iface, *(f.hex() for f in frames))


def forged_write(ethernet: Any, link: Link, target: Any, size: int, ip: Mapping[str, Any] = {},
                 udp: Mapping[str, Any] = {}, bth: Mapping[str, Any] = {}) -> bytes:
    """A first write of ones from end `b` to a target at end `a`, with any fields replaced."""
    reth = struct.pack("!QII", target["address"], target["rkey"], size)
    return bytes(ethernet / IP(**{"src": link.b.ipv4, "dst": link.a.ipv4, "flags": "DF", **ip})
                 / UDP(sport=0xC001, dport=4791, chksum=0, **udp)
                 / BTH(**{"opcode": RC_WRITE_ONLY, "dqpn": target["qp"], **bth})
                 / (reth + b"\xff" * size))


def turn_offloads_off(link: Link) -> None:
    """The sender's kernel then cuts the batches, as it does for a NIC that cannot."""
    for end in (link.a, link.b):
        end.host.run("ethtool", "-K", end.iface, "tx", "off", "gso", "off", "gro", "off")


def mac_of(end: End) -> str:
    text = end.host.run("ip", "-json", "link", "show", end.iface).stdout
    return str(json.loads(text)[0]["address"])


class RcConnection:
    """Two runs of probes/rc_end.py. Either may be left out and played by the test."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        serial = next(_serial)
        self._target, self._writer = f"target{serial}", f"writer{serial}"
        self._process: Process

    def start_target(self, engine: Engine, writer_address: str, *options: Word) -> None:
        self._process = engine.start(PYTHON, _probe(self._lab, "rc_end.py"), self._target,
                                     self._writer, writer_address, *options)

    def write(self, engine: Engine, target_address: str, *sizes_and_options: Word) -> Result:
        return engine.run(PYTHON, _probe(self._lab, "rc_end.py"), self._writer, self._target,
                          target_address, *sizes_and_options)

    def play_writer(self, qp: int) -> Any:
        """Returns the target's "qp", "address" and "rkey" once it is connected."""
        draft = self._lab.folder / f"{self._writer}.draft"
        draft.write_text(json.dumps({"qp": qp}))
        draft.rename(draft.with_suffix(".json"))
        target = self._lab.folder / self._target
        self._process.wait_until(target.with_suffix(".ready").exists, "the target to connect")
        return json.loads(target.with_suffix(".json").read_text())

    def stop_target(self) -> Result:
        """Its output is the number of bytes that have been written to."""
        self._process.send_signal(signal.SIGTERM)
        return self._process.wait()


def _probe(lab: Lab, name: str) -> Word:
    return lab.source(f"tests/integration/probes/{name}")
