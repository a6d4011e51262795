"""The guest on the frame socket of an engine, with no rights for either."""

import functools
import shutil
from typing import Callable

from harness import BUILD, Engine, Lab, wait_until
from harness.rdma_cm import start_server

from . import guest as rxe
from .guest import Guest
from .image import Image
from .report import Report

ADDRESSES = {"ipv4": ("10.77.0.7", rxe.IPV4), "ipv6": ("fd77::7", rxe.IPV6)}
PINGS = 20


def _rping(role: str, address: str, port: int) -> list[str]:
    return f"rping -{role} -vV -C {PINGS} -S 9001 -a {address} -p {port}".split()


def _serve(engine: Engine, guest: Guest, address: str, port: int) -> str:
    server = start_server(engine, port, *_rping("s", address, port))
    output = guest.run(*_rping("c", address, port)).stdout
    server.wait()
    return output


def _call(engine: Engine, guest: Guest, address: str, port: int) -> str:
    server = guest.start(*_rping("s", address, port), awaited=("cm", port))
    wait_until(lambda: server.listening, "the guest's server")
    output = engine.run(*_rping("c", address, port)).stdout
    server.wait()
    return output


def _record(report: Report, name: str, case: Callable[[], str]) -> None:
    try:
        pings = case().count("ping data")
        report.record(name, None if pings == PINGS else f"the client saw {pings} pings")
    except AssertionError as error:
        report.record(name, "a program failed", str(error))


def run(lab: Lab, kernel: Image, report: Report, seconds: int) -> None:
    path = lab.folder / "nic.sock"
    engine = lab.engine("--socket", path, "--ip", f"{ADDRESSES['ipv4'][0]}/24",
                        "--ip", f"{ADDRESSES['ipv6'][0]}/64").up()
    # The user may be one who can neither read nor write the build folder.
    image = Image(*(lab.built(str(file.relative_to(BUILD)))
                    for file in (kernel.kernel, kernel.initramfs)))
    console = lab.folder / "console"
    lab.local.run("touch", console)
    lab.callback(lambda: shutil.copyfile(console, report.folder / "socket.console"))
    guest = Guest(lab, lab.local, image, "qemu64", console, seconds, path)
    for port, (family, (own, other)) in enumerate(ADDRESSES.items(), 7000):
        _record(report, f"socket.rping.{family}.server",
                functools.partial(_serve, engine, guest, own, port))
        _record(report, f"socket.rping.{family}.client",
                functools.partial(_call, engine, guest, other, port))
    verdict = lab.local.uroce("check", guest.capture, status=None)
    report.record("socket.check", verdict.output if verdict.status else None)
