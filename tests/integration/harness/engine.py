"""A named engine, and programs that run on its device."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Mapping, Sequence

from .process import TIMEOUT, Process, Result, Word
from .programs import allowing_for_own_races, free_port, pair_commands

if TYPE_CHECKING:
    from .host import Host


class Engine:
    """Each program gets a `uroce run` of its own. After up() they all share one engine process,
    which saves its start each time and keeps the counters."""

    def __init__(self, host: Host, name: str, options: Sequence[Word]) -> None:
        self.host = host
        self.name = name
        self.options = ["--name", name, *options]

    def up(self) -> Engine:
        self.host.uroce("up", *self.options)
        return self

    def uroce(self, subcommand: str, *arguments: Word, status: int | None = 0) -> Result:
        return self.host.uroce(subcommand, "--name", self.name, *arguments, status=status)

    def down(self) -> None:
        self.uroce("down")

    def close(self) -> None:
        self.uroce("down", status=None)

    def start(self, *command: Word, env: Mapping[str, str] = {}) -> Process:
        return self.host.start(self.host.binary, "run", *self.options, "--", *command, env=env)

    def run(self, *command: Word, status: int | None = 0, timeout: float = TIMEOUT,
            env: Mapping[str, str] = {}) -> Result:
        return self.start(*command, env=env).wait(status, timeout)

    def pair(self, command: str, client: Engine | None = None, address: str = "127.0.0.1",
             status: int | None = 0, timeout: float = TIMEOUT,
             port_option: str = "-p") -> tuple[Result, Result]:
        """Runs a program such as "ib_send_bw -n 20" as a server here, and as its client here or on
        another engine. `address` is the server's. Returns their results in that order."""
        def attempt() -> tuple[Result, Result]:
            port = free_port()
            server_command, client_command = pair_commands(command, port, address, port_option)
            server = self.start(*server_command)
            server.wait_for_port(port)
            return finish_pair(server, (client or self).start(*client_command), status, timeout)

        return allowing_for_own_races(attempt)

    def counters(self) -> dict[str, int]:
        counters: dict[str, int] = json.loads(self.uroce("stats", "--json").stdout)["counters"]
        return counters

    def status(self) -> dict[str, str]:
        """The rows of `uroce status`, such as "pid" and "folder"."""
        return dict(re.findall(r"^(\S+) +(.*)$", self.uroce("status").stdout, re.MULTILINE))

    def gid_index(self, address: str) -> int:
        """The slot of an address in the first device that has it."""
        text = self.uroce("status").stdout
        found = re.search(rf"GID (\d+) +(::ffff:)?{re.escape(address)}$", text, re.MULTILINE)
        assert found, f"no GID is {address}:\n{text}"
        return int(found[1])


def finish_pair(server: Process, client: Process, status: int | None = 0,
                timeout: float = TIMEOUT) -> tuple[Result, Result]:
    """Waits for both, and shows both if either fails."""
    try:
        client_result = client.wait(status, timeout)
        return server.wait(status, timeout), client_result
    except AssertionError as error:
        raise AssertionError(f"{error}\n\nserver: {server.close()}\n\nclient: {client.close()}") \
            from None
