"""A device's end of the frame socket."""

import collections
import contextlib
import os
import socket
import time
from typing import Optional, Union

from .agent import Agent
from .ethernet import Ethernet

_TEXT = 1 << 31


class Link:
    """Connects to `uroce up --socket` or `uroce conform --socket`, and drives its clock.

    `arrived` holds the frames for the device. With `ethernet`, it and `send` deal in IP packets.
    """

    def __init__(self, path: Union[str, "os.PathLike[str]"], agent: Optional[Agent] = None,
                 ethernet: Optional[Ethernet] = None, wait: float = 60) -> None:
        self.arrived: collections.deque[bytes] = collections.deque()
        self._agent, self._ethernet = agent or Agent(), ethernet
        self._unsent = bytearray()
        self._socket = socket.socket(socket.AF_UNIX)
        deadline = time.monotonic() + wait
        while error := self._socket.connect_ex(os.fspath(path)):
            if time.monotonic() > deadline:
                self._socket.close()
                raise OSError(error, f"uroce does not listen on {path}: {os.strerror(error)}")
            time.sleep(0.01)
        self._input = self._socket.makefile("rb")

    def send(self, frame: bytes) -> None:
        """The frame leaves with the next turn."""
        self._add(0, self._ethernet.wrap(frame) if self._ethernet else frame)

    async def turn(self, nanoseconds: int) -> Optional[int]:
        """Tells the time, and returns the time to run until, or None if uroce has hung up.
        It blocks, and so stops the simulation, except while the agent runs."""
        self._say(f"time {nanoseconds}")
        while received := self._receive():
            is_text, message = received
            if not is_text:
                self._take(message)
            elif message.startswith(b"until "):
                return int(message.split()[1])
            else:
                if message.startswith(b"open "):  # What a stuck design left is of no use to it.
                    self.arrived.clear()
                self._say(await self._agent.answer(message.decode()))
        self.close()
        return None

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def _take(self, frame: bytes) -> None:
        if not self._ethernet:
            self.arrived.append(frame)
        elif reply := self._ethernet.arp_reply(frame):
            self._add(0, reply)
        elif packet := self._ethernet.unwrap(frame):
            self.arrived.append(packet)

    def _receive(self) -> Optional[tuple[bool, bytes]]:
        with contextlib.suppress(ConnectionError):
            is_text, length = divmod(int.from_bytes(self._input.read(4), "big"), _TEXT)
            message = self._input.read(length)
            if 0 < length == len(message):
                return bool(is_text), message
        return None

    def _add(self, kind: int, message: bytes) -> None:
        self._unsent += (kind | len(message)).to_bytes(4, "big") + message

    def _say(self, line: str) -> None:
        self._add(_TEXT, line.encode())
        with contextlib.suppress(ConnectionError):  # A hang-up shows when the socket is read.
            self._socket.sendall(self._unsent)
        self._unsent.clear()
