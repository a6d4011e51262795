"""Runs servers and clients that meet through rdma_cm, whose ports the kernel doesn't see."""

import shlex

from .engine import Engine, finish_pair
from .host import End
from .process import Process, Result, Word, wait_until
from .programs import allowing_for_own_races, free_port


def start_server(engine: Engine, port: int, *command: Word) -> Process:
    """Returns once the command listens. The engine must be up."""
    server = engine.start(*command)
    server.wait_until(lambda: f":{port} pid" in engine.uroce("status").stdout, f"port {port}")
    return server


def start_pair(server: Engine, server_command: str, client: Engine, client_command: str,
               address: str) -> tuple[Process, Process]:
    """Each command gets `-p PORT` at its end, and the server's address in place of ADDRESS."""
    port = free_port()

    def words(command: str) -> list[Word]:
        return [*shlex.split(command.replace("ADDRESS", address)), "-p", port]

    return start_server(server, port, *words(server_command)), client.start(*words(client_command))


def run_pair(server: Engine, server_command: str, client: Engine, client_command: str,
             address: str) -> tuple[Result, Result]:
    return allowing_for_own_races(
        lambda: finish_pair(*start_pair(server, server_command, client, client_command, address)))


def set_mtu(end: End, engine: Engine, mtu: int) -> None:
    """Changes an interface's MTU, and waits until its running engine has noticed."""
    end.host.ip(f"link set {end.iface} mtu {mtu}")
    wait_until(lambda: f"Ethernet MTU {mtu}," in engine.uroce("status").stdout, f"MTU {mtu}")
