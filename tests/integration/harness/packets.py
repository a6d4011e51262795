"""Reads, edits and writes RoCE frames in plain pcap files, sharing no code with the product."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterable

_NANOSECOND_MAGIC = 0xA1B23C4D
FILE_HEADER = struct.pack("<IHHiIII", _NANOSECOND_MAGIC, 2, 4, 0, 0, 65535, 1)
_RECORD = struct.Struct("<IIII")
_IP = 14
_BTH_BYTES = 12

# Offsets from the BTH, and sizes. The extended headers are those that directly follow it.
_FIELDS = {"opcode": (0, 1), "flags": (1, 1), "qp": (5, 3), "psn": (9, 3), "syndrome": (12, 1),
           "msn": (13, 3), "original": (16, 8), "address": (12, 8), "rkey": (20, 4),
           "length": (24, 4)}


@dataclass(frozen=True)
class Packet:
    """An untagged Ethernet frame. Each edit returns a copy with its lengths and sums put right."""

    ns: int
    data: bytes

    @property
    def _ipv4(self) -> bool:
        return self.data[_IP] >> 4 == 4

    @property
    def _bth(self) -> int:
        return _IP + (20 if self._ipv4 else 40) + 8

    def __getitem__(self, field: str) -> int:
        offset, size = _FIELDS[field]
        return int.from_bytes(self.data[self._bth + offset:][:size], "big")

    def set(self, **fields: int) -> Packet:
        data = bytearray(self.data)
        for field, value in fields.items():
            offset, size = _FIELDS[field]
            start = self._bth + offset
            data[start:start + size] = (value % 256**size).to_bytes(size, "big")
        return self._sealed(data)

    def resized(self, change: int) -> Packet:
        """With more or fewer bytes before the ICRC."""
        body = self.data[:len(self.data) - 4 + min(change, 0)]
        return self._sealed(bytearray(body + bytes(max(change, 0) + 4)))

    def with_header(self, opcode: int, header: bytes) -> Packet:
        end = self._bth + _BTH_BYTES
        longer = bytearray(self.data[:end] + header + self.data[end:])
        return self._sealed(longer).set(opcode=opcode)

    def patched(self, offset: int, value: bytes) -> Packet:
        data = bytearray(self.data)
        data[offset:offset + len(value)] = value
        return self._sealed(data)

    def with_icrc(self, icrc: bytes) -> Packet:
        return replace(self, data=self.data[:-4] + icrc)

    def later(self, ns: int) -> Packet:
        return replace(self, ns=self.ns + ns)

    def record(self, snap: int = 65535) -> bytes:
        kept = self.data[:snap]
        return _RECORD.pack(*divmod(self.ns, 10**9), len(kept), len(self.data)) + kept

    def _sealed(self, data: bytearray) -> Packet:
        udp = self._bth - 8
        struct.pack_into(">H", data, udp + 4, len(data) - udp)
        if self._ipv4:
            struct.pack_into(">H", data, _IP + 2, len(data) - _IP)
            struct.pack_into(">H", data, _IP + 10, 0)
            words = struct.unpack_from(">10H", data, _IP)
            struct.pack_into(">H", data, _IP + 10, -sum(words) % 0xFFFF)
        else:
            struct.pack_into(">H", data, _IP + 4, len(data) - udp)
        masked = data[:-4]
        variant = [1, 8, 10, 11] if self._ipv4 else [1, 2, 3, 7]
        for offset in [_IP + at for at in variant] + [udp + 6, udp + 7, self._bth + 4]:
            masked[offset] = 0xFF
        masked[_IP] |= 0 if self._ipv4 else 0x0F
        struct.pack_into("<I", data, len(data) - 4, zlib.crc32(b"\xff" * 8 + masked[_IP:]))
        return replace(self, data=bytes(data))


def read_packets(path: Path) -> list[Packet]:
    content = path.read_bytes()
    tick = 1 if content[:4] == FILE_HEADER[:4] else 1000
    packets = []
    at = len(FILE_HEADER)
    while at < len(content):
        seconds, ticks, size, _ = _RECORD.unpack_from(content, at)
        at += _RECORD.size + size
        packets.append(Packet(seconds * 10**9 + ticks * tick, content[at - size:at]))
    return packets


def pcap_of(packets: Iterable[Packet], snap: int = 65535) -> bytes:
    return FILE_HEADER + b"".join(packet.record(snap) for packet in packets)


def in_turn(*packets: Packet, step_ns: int = 1000) -> list[Packet]:
    """The packets with evenly spaced times."""
    return [replace(packet, ns=step_ns * (i + 1)) for i, packet in enumerate(packets)]


def batch_of(packets: list[Packet]) -> Packet:
    """One IPv4 datagram for packets of one size, as segmentation offload shows them."""
    first, id_at = packets[0], _IP + 4
    cut = [packet.patched(id_at, i.to_bytes(2, "big")) for i, packet in enumerate(packets)]
    data = cut[0].data[:first._bth] + b"".join(packet.data[first._bth:] for packet in cut)
    return first._sealed(bytearray(data)).with_icrc(data[-4:])
