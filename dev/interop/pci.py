"""uroce inside the guest, on emulated PCI NICs that DPDK owns."""

import functools
import re
import time
from dataclasses import dataclass
from typing import Callable

from harness import Lab, free_port, wait_until
from harness.process import Word
from harness.rdma_cm import start_server

from . import guest as rxe
from .guest import Guest, GuestProcess
from .image import Image
from .network import Network, Station
from .report import Report

ADDRESS = "10.77.0.7"
PATIENCE = 90.0
ON_UROCE = ("uroce", "run", "--")


@dataclass(frozen=True)
class Nic:
    name: str
    device: str  # QEMU's.
    slot: int
    has_interrupts: bool = False

    @property
    def address(self) -> str:
        return f"0000:00:{self.slot:02x}.0"


NICS = [Nic("virtio", "virtio-net-pci,disable-legacy=on,iommu_platform=on", 0x10, True),
        Nic("e1000e", "e1000e", 0x11), Nic("e1000", "e1000", 0x12)]
SET_UP = """
echo 128 > /proc/sys/vm/nr_hugepages
for address; do
  device=/sys/bus/pci/devices/$address
  echo vfio-pci > $device/driver_override
  [ ! -e $device/driver ] || echo $address > $device/driver/unbind
  echo $address > /sys/bus/pci/drivers_probe
done
"""


class PciGuest(Guest):
    """It has an IOMMU, and each of the NICs on a tap device of that name."""

    def _qemu(self, lab: Lab, image: Image, cpu: str) -> list[Word]:
        program, *options = super()._qemu(lab, image, cpu)
        words = [program, "-machine", "q35", "-device", "intel-iommu,intremap=on", *options]
        words[words.index("-append") + 1] = f"{words[words.index('-append') + 1]} intel_iommu=on"
        for nic in NICS:
            words += ["-netdev",
                      f"tap,id={nic.name},ifname={nic.name},script=no,downscript=no,vnet_hdr=off",
                      "-device", f"{nic.device},netdev={nic.name},addr={nic.slot:x},romfile="]
        return words


def run_pci(lab: Lab, network: Network, guest: Guest, report: Report) -> None:
    network.start_engines(1500, 1500)
    guest.run("sh", "-ec", SET_UP, "sh", *(nic.address for nic in NICS))
    for nic in NICS:
        network.switch.ip(f"link set {nic.name} master bridge0 txqueuelen 10000 up")
        peer = network.stations["iface"]
        steps: dict[str, Callable[[], str]] = {
            "start": functools.partial(_start, guest, nic),
            "idle": functools.partial(_idle, guest, nic),
            "soft-roce": functools.partial(_with_soft_roce, guest),
            "uroce": functools.partial(_with_uroce, guest, peer)}
        for name, step in steps.items():
            try:
                report.record(f"pci.{nic.name}.{name}", None, note=step())
            except AssertionError as error:
                report.record(f"pci.{nic.name}.{name}", str(error))
        guest.run("uroce", "down", status=None)
        network.switch.ip(f"link set {nic.name} nomaster")


def _start(guest: Guest, nic: Nic) -> str:
    guest.run("uroce", "up", "--dpdk", nic.address, "--ip", f"{ADDRESS}/24", timeout=PATIENCE)
    assert "PORT_ACTIVE" in guest.run(*ON_UROCE, "ibv_devinfo").stdout, "the port is not active"
    return ""


def _idle(guest: Guest, nic: Nic) -> str:
    """An engine that polls wakes a thousand times a second."""
    pid = re.findall(r"^pid +(\d+)", guest.run("uroce", "status").stdout, re.MULTILINE)[0]

    def wake_ups() -> int:
        return int(guest.run("grep", "^voluntary", f"/proc/{pid}/status").stdout.split()[1])

    before, began = wake_ups(), time.monotonic()
    time.sleep(2)
    rate = (wake_ups() - before) / (time.monotonic() - began)
    assert (rate < 50) == nic.has_interrupts, f"the idle engine wakes {rate:.0f} times a second"
    return f"{rate:.0f} wake-ups a second"


def _rping(role: str, address: str, port: int) -> list[Word]:
    """It checks the data of sends, reads and writes."""
    return ["rping", role, "-a", address, "-p", port, "-C", 20, "-S", 60000, "-V"]


def _serve_on_uroce(guest: Guest, port: int) -> GuestProcess:
    server = guest.start(*ON_UROCE, *_rping("-s", ADDRESS, port))
    wait_until(lambda: f":{port} pid" in guest.run("uroce", "status").stdout, "rping", PATIENCE)
    return server


def _with_soft_roce(guest: Guest) -> str:
    port, began = free_port(), time.monotonic()
    server = _serve_on_uroce(guest, port)
    guest.run(*_rping("-c", ADDRESS, port), timeout=PATIENCE)
    server.wait()
    server = guest.start(*_rping("-s", rxe.IPV4, port), awaited=("cm", port))
    wait_until(lambda: server.listening, "rping", PATIENCE)
    guest.run(*ON_UROCE, *_rping("-c", rxe.IPV4, port), timeout=PATIENCE)
    server.wait()
    return f"{time.monotonic() - began:.1f} s"


def _with_uroce(guest: Guest, peer: Station) -> str:
    port, began = free_port(), time.monotonic()
    server = _serve_on_uroce(guest, port)
    peer.engine.run(*_rping("-c", ADDRESS, port), timeout=PATIENCE)
    server.wait()
    outside = start_server(peer.engine, port, *_rping("-s", peer.addresses["ipv4"], port))
    guest.run(*ON_UROCE, *_rping("-c", peer.addresses["ipv4"], port), timeout=PATIENCE)
    outside.wait()
    return f"{time.monotonic() - began:.1f} s"
