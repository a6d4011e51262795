"""Joins a simulated NIC to uroce's frame socket. See docs/simulated-devices.md."""

from .agent import Agent, Unsupported
from .ethernet import Ethernet
from .link import Link

__all__ = ["Agent", "Ethernet", "Link", "Unsupported"]
