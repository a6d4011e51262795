"""Cuts each case out of QEMU's capture of the link, and has `check` and `replay` judge it."""

import ipaddress
import json
import struct
import subprocess
import threading
from pathlib import Path

_FILE_HEADER_BYTES = 24
_RECORD = struct.Struct("=IIII")
_UDP, _ROCE_PORT = 17, (4791).to_bytes(2, "big")


def _roce_addresses(frame: bytes) -> tuple[bytes, ...]:
    """The source and destination, or nothing if it is another kind of frame."""
    kind, ip = frame[12:14], frame[14:64]
    if kind == b"\x08\x00" and ip[9] == _UDP and ip[22:24] == _ROCE_PORT:
        return ip[12:16], ip[16:20]
    if kind == b"\x86\xdd" and ip[6] == _UDP and ip[42:44] == _ROCE_PORT:
        return ip[8:24], ip[24:40]
    return ()


class Recording:
    """A pcap file that grows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._whole = _FILE_HEADER_BYTES
        self._lock = threading.Lock()

    def size(self) -> int:
        """Where the last whole record ends."""
        with self._lock, self._path.open("rb") as file:
            written = self._path.stat().st_size
            while self._whole + _RECORD.size <= written:
                file.seek(self._whole)
                end = self._whole + _RECORD.size + _RECORD.unpack(file.read(_RECORD.size))[2]
                if end > written:
                    break
                self._whole = end
            return self._whole

    def cut(self, span: range, address: str) -> bytes:
        """A pcap file of the RoCE frames from and to this address."""
        wanted = ipaddress.ip_address(address).packed
        with self._path.open("rb") as file:
            parts = [file.read(_FILE_HEADER_BYTES)]
            file.seek(span.start)
            while file.tell() < span.stop:
                header = file.read(_RECORD.size)
                frame = file.read(_RECORD.unpack(header)[2])
                if wanted in _roce_addresses(frame):
                    parts += [header, frame]
        return b"".join(parts)


def judge(uroce: Path, capture: Path, events: tuple[str, ...]) -> tuple[str | None, str]:
    """Returns what is wrong, if anything, and the tools' words on it."""
    def run(*arguments: str) -> str:
        done = subprocess.run([uroce, *arguments, capture], capture_output=True, text=True,
                              timeout=60)
        return done.stdout + done.stderr * ("--json" not in arguments)

    checked = json.loads(run("check", "--json"))
    if checked["verdict"] not in ("conforms", "stalls"):
        return f"uroce check: {checked['verdict']}", run("check")
    if missing := set(events) - {finding["rule"] for finding in checked["findings"]}:
        return f"the capture shows no {' or '.join(missing)}", run("check")
    replayed = json.loads(run("replay", "--json"))
    # A connection that was refused leaves only CM messages.
    if replayed["verdict"] != "conforms" and "no connection" not in replayed.get("error", ""):
        return f"uroce replay: {replayed['verdict']}", run("replay")
    return None, ""
