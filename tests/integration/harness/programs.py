"""How the stock programs are told to be a server or a client."""

import shlex
from typing import Callable

from .ports import free_port
from .process import Result

__all__ = ["allowing_for_perftests_clock", "free_port", "pair_commands"]


def pair_commands(command: str, port: int, address: str,
                  port_option: str = "-p") -> tuple[list[str], list[str]]:
    """The two command lines of a program that takes a port, and an address if it is the client.

    The ping-pongs and perftest do.
    """
    server = [*shlex.split(command), port_option, str(port)]
    return server, [*server, address]


def allowing_for_perftests_clock(run: Callable[[], tuple[Result, Result]]) -> tuple[Result, Result]:
    """Runs a pair again if perftest failed to measure the CPU's clock, which it does if it loses
    its core between two readings."""
    try:
        return run()
    except AssertionError as error:
        if "Correlation coefficient r^2" not in str(error):
            raise
    return run()
