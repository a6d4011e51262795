"""Hands out TCP ports, and sees which ones listen."""

import collections
import contextlib
import itertools
import os
import re
import socket
import time
from pathlib import Path

# Below the kernel's ephemeral ports. Suites that run at once start at different places.
_PORTS = range(20000, 32000)
_next_ports = itertools.islice(itertools.cycle(_PORTS), os.getpid() * 997 % len(_PORTS), None)
# A port stays unbound until its server starts. Meanwhile a named socket keeps other suites off it.
_claims: collections.deque[socket.socket] = collections.deque()
_MOST_CLAIMS = 64


def free_port() -> int:
    for port in itertools.islice(_next_ports, len(_PORTS)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0uroce-test-port/{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.popleft().close()
        return port
    raise AssertionError("no TCP port is free")


def listening_ports(pid: int) -> set[int]:
    listen_state = "0A"
    rows: list[list[str]] = []
    for table in ("tcp", "tcp6"):
        rows += map(str.split, _table(pid, table).splitlines())
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == listen_state}


class Listeners:
    """Those of a process's network namespace. The kernel takes 10 ms to list them, so they are
    listed when the count of sockets has changed, and else only five times a second."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._listed_at: object = None
        self._ports: set[int] = set()

    def has(self, port: int) -> bool:
        counts = _table(self._pid, "sockstat") + _table(self._pid, "sockstat6")
        now = re.findall(r"TCP6?: inuse (\d+)", counts), int(time.monotonic() * 5)
        if now != self._listed_at:
            self._listed_at, self._ports = now, listening_ports(self._pid)
        return port in self._ports


def _table(pid: int, name: str) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/net/{name}").read_text()
    return ""
