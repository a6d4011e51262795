"""Processes that end in bounded time and explain their failures."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, Mapping, Sequence

from .ports import Listeners

Word = str | int | Path

# Only a hang takes this long, even on a loaded machine.
TIMEOUT = 60.0


def wait_until(condition: Callable[[], object], what: str, timeout: float = TIMEOUT) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.004)


@dataclass(repr=False)
class Result:
    command: str
    status: int | None  # Negative after a signal, and None while the process runs.
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def __repr__(self) -> str:
        return f"$ {self.command}\n{self.stdout[-4000:]}{self.stderr[-4000:]}[{self.status}]"


class Process:
    """A command in a process group of its own. Its output goes to files, so it never blocks."""

    def __init__(self, command: Sequence[Word], env: Mapping[str, str], cwd: Path,
                 user: int | None = None) -> None:
        words = [str(word) for word in command]
        self.command = shlex.join(words)
        self._stdout = tempfile.TemporaryFile()
        self._stderr = tempfile.TemporaryFile()
        self._result: Result | None = None
        self._popen = subprocess.Popen(
            words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=self._stdout,
            stderr=self._stderr, start_new_session=True, user=user, group=user,
            extra_groups=None if user is None else [])
        self.pid = self._popen.pid

    def running(self) -> bool:
        # The process stays unreaped until close(), so that its group's number isn't reused.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._result is None and os.waitid(os.P_PID, self.pid, flags) is None

    def so_far(self) -> Result:
        return self._result or Result(self.command, self._popen.returncode,
                                      _read(self._stdout), _read(self._stderr))

    def children(self) -> list[int]:
        """The process ids of its children. That of `uroce run` is the program."""
        found = subprocess.run(["pgrep", "-P", str(self.pid)], stdout=subprocess.PIPE)
        return [int(pid) for pid in found.stdout.split()]

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def wait_until(self, condition: Callable[[], object], what: str,
                   timeout: float = TIMEOUT) -> None:
        """Waits for something that this process should bring about before it ends."""
        try:
            wait_until(lambda: not self.running() or condition(), what, timeout)
            assert self.running() or condition(), f"the process ended before {what}"
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.close()}") from None

    def wait_for_output(self, text: str, timeout: float = TIMEOUT) -> None:
        self.wait_until(lambda: text in self.so_far().output, f"the output {text!r}", timeout)

    def wait_for_port(self, port: int, timeout: float = TIMEOUT) -> None:
        """Waits until a TCP port listens in this process's network namespace."""
        listeners = Listeners(self.pid)
        self.wait_until(lambda: listeners.has(port), f"port {port}", timeout)

    def wait(self, status: int | None = 0, timeout: float = TIMEOUT) -> Result:
        """Waits for the end, and checks the exit status unless `status` is None."""
        self.wait_until(self._ends_soon, "its end", timeout)
        result = self.close()
        assert status is None or result.status == status, f"expected status {status}:\n{result}"
        return result

    def _ends_soon(self) -> bool:
        """Sleeps until the end, or for 100 ms at most, where the kernel can."""
        if self.running():
            with contextlib.suppress(OSError), open(os.pidfd_open(self.pid)) as handle:
                end = select.poll()
                end.register(handle, select.POLLIN)
                end.poll(100)
        return not self.running()

    def close(self) -> Result:
        """Kills whatever is left of the process group."""
        if self._result is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()
            self._result = self.so_far()
            self._stdout.close()
            self._stderr.close()
        return self._result


def _read(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")
