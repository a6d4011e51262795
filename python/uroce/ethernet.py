"""The Ethernet layer, for a core that has none."""

import ipaddress
from typing import Optional

_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_ARP = bytes.fromhex("0806 0001 0800 06 04")
_SHORTEST_FRAME = 60


class Ethernet:
    """Stands between the link and a core that takes and gives bare IP packets. It answers ARP, and
    sends each packet to the MAC address that the last one came from."""

    def __init__(self, ip: str = "192.0.2.2", mac: str = "02:00:00:00:00:02",
                 peer_mac: str = "02:00:00:00:00:01") -> None:
        self._ip = ipaddress.ip_address(ip).packed
        self._mac, self._peer_mac = (bytes.fromhex(text.replace(":", ""))
                                     for text in (mac, peer_mac))

    def arp_reply(self, frame: bytes) -> Optional[bytes]:
        if frame[12:22] != _ARP + b"\0\1" or frame[38:42] != self._ip:
            return None
        self._peer_mac = frame[22:28]
        return self._frame(_ARP + b"\0\2" + self._mac + self._ip + frame[22:32])

    def unwrap(self, frame: bytes) -> Optional[bytes]:
        """Returns the frame's IP packet without padding, or None if it has none for the core."""
        kind, packet = frame[12:14], frame[14:]
        if frame[:6] != self._mac or kind not in (_IPV4, _IPV6):
            return None
        self._peer_mac = frame[6:12]
        if kind == _IPV4:
            return packet[:int.from_bytes(packet[2:4], "big")]
        return packet[:40 + int.from_bytes(packet[4:6], "big")]

    def wrap(self, packet: bytes) -> bytes:
        return self._frame((_IPV6 if packet[0] >> 4 == 6 else _IPV4) + packet)

    def _frame(self, rest: bytes) -> bytes:
        return (self._peer_mac + self._mac + rest).ljust(_SHORTEST_FRAME, b"\0")
