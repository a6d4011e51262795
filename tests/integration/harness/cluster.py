"""A cluster of hosts, and what it leaves on the machine."""

import json
import os
from pathlib import Path
from typing import Any

import pytest

from .host import Host
from .process import TIMEOUT, Process, Result, Word


class Cluster:
    """Skips the test where the system forbids namespaces."""

    def __init__(self, user: Host, *options: Word) -> None:
        self.user = user
        self.engine = user.engine()
        result = self.engine.uroce("up", *options, status=None)
        # Another program decides, so that a fault of uroce's own cannot pass for the system's ban.
        if result.status != 0 and user.run("unshare", "-Urnpmf", "--mount-proc", "true",
                                           status=None).status != 0:
            pytest.skip(result.stderr.strip())
        assert result.status == 0, result

    def start(self, host: int, *command: Word) -> Process:
        return self.user.start(self.user.binary, "run", *self.engine.options, "--host", host, "--",
                               *command)

    def run(self, host: int, *command: Word, status: int | None = 0,
            timeout: float = TIMEOUT) -> Result:
        return self.start(host, *command).wait(status, timeout)

    def sh(self, host: int, script: str) -> str:
        return self.run(host, "sh", "-ec", script).stdout

    def serve(self, host: int, port: int, *command: Word) -> Process:
        server = self.start(host, *command)
        self.engine.uroce("wait", "--host", host, "--port", port)
        return server

    def fault(self, *words: Word) -> None:
        self.engine.uroce("fault", *words)

    def stats(self) -> Any:
        return json.loads(self.engine.uroce("stats", "--json").stdout)

    def sent(self) -> dict[tuple[str, str], int]:
        """The payload that each device has sent, by its host and its name."""
        return {(device["host"], device["name"]): device["counters"]["tx_payload_bytes"]
                for device in self.stats()["devices"]}

    def engine_and_keeper(self) -> tuple[int, int]:
        engine = int(self.engine.status()["pid"])
        return engine, int(Path(f"/proc/{engine}/task/{engine}/children").read_text())


def holders_of(namespaces: set[str]) -> list[int]:
    """The living processes that are in one of them, such as "net:[4026532300]", or have it open."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b") Z " in (process / "stat").read_bytes():
                continue
            links = [*(process / "ns").iterdir(), *(process / "fd").iterdir()]
            if namespaces & {os.readlink(link) for link in links}:
                found.append(int(process.name))
        except OSError:
            continue
    return found
