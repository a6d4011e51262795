"""Places to run commands: this machine as some user, or a network namespace."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Sequence

from . import sanitizers
from .engine import Engine
from .process import TIMEOUT, Process, Result, Word

_serial = itertools.count()


@dataclass
class Host:
    binary: Path  # The uroce command.
    folder: Path  # The working folder, which every user may write.
    env: Mapping[str, str]
    on_close: Callable[[Callable[[], object]], object]
    user: int | None = None  # None is the user who runs the tests.
    prefix: Sequence[Word] = ()
    pid: int | None = None  # A process in the namespace, for `ip link set ... netns PID`.

    def start(self, *command: Word, env: Mapping[str, str] = {}) -> Process:
        # The runtime slows whatever it is loaded into, so tshark, ip and the like go without.
        if re.search(r"\buroce ", " ".join(map(str, command))):
            env = {**sanitizers.preload(), **env}
        process = Process([*self.prefix, *command], {**self.env, **env}, self.folder, self.user)
        self.on_close(process.close)
        return process

    def run(self, *command: Word, status: int | None = 0, timeout: float = TIMEOUT,
            env: Mapping[str, str] = {}) -> Result:
        return self.start(*command, env=env).wait(status, timeout)

    def uroce(self, *arguments: Word, status: int | None = 0) -> Result:
        return self.run(self.binary, *arguments, status=status)

    def ip(self, *lines: str) -> str:
        """Runs ip(8) commands, such as "link set lo up", and returns their output."""
        script = 'printf "%s\\n" "$@" | ip -batch -'
        return self.run("sh", "-c", script, "sh", *lines).stdout

    def engine(self, *options: Word, name: str | None = None) -> Engine:
        """An engine with a name of its own. Nothing starts before its up() or first run."""
        engine = Engine(self, name or f"test-{os.getpid()}-{next(_serial)}", options)
        self.on_close(engine.close)
        return engine


@dataclass
class End:
    """One end of a veth pair."""

    host: Host
    iface: str
    ipv4: str
    ipv6: str

    def engine(self, *options: Word) -> Engine:
        return self.host.engine("--iface", self.iface, *options)


@dataclass
class Link:
    a: End
    b: End
