"""How the stock programs are told to be a server or a client."""

import shlex
from typing import Callable

from .ports import free_port
from .process import Result

__all__ = ["allowing_for_own_races", "free_port", "pair_commands"]

_OWN_RACES = [
    # perftest cannot measure the CPU's clock if it loses its core between two readings.
    ("ib_", "Correlation coefficient r^2"),
    # rping closes its event channel while another of its threads is about to read it.
    ("rping", "rdma_get_cm_event: Bad file descriptor"),
]


def pair_commands(command: str, port: int, address: str,
                  port_option: str = "-p") -> tuple[list[str], list[str]]:
    """The two command lines of a program that takes a port, and an address if it is the client.

    The ping-pongs and perftest do.
    """
    server = [*shlex.split(command), port_option, str(port)]
    return server, [*server, address]


def allowing_for_own_races(run: Callable[[], tuple[Result, Result]]) -> tuple[Result, Result]:
    """Runs a pair once more if it failed by a known race of the stock program's."""
    try:
        return run()
    except AssertionError as error:
        if not any(program in str(error) and text in str(error) for program, text in _OWN_RACES):
            raise
    return run()
