"""The QEMU guest that has Soft-RoCE, and programs that run in it."""

import contextlib
import itertools
import json
import os
import shlex
import socket
import threading
from pathlib import Path

from harness import Host, Lab, Result, wait_until
from harness.process import TIMEOUT, Word

from .image import Image

DEVICE = "rxe0"
IPV4, IPV6 = "10.77.0.1", "fd77::1"
TAP = "tap0"
# Fixed addresses let QEMU keep a program's translated code from one run of it to the next.
KERNEL_OPTIONS = ("console=ttyS0 loglevel=5 panic=-1 mitigations=off norandmaps noautogroup "
                  "cryptomgr.notests ipv6.autoconf=0 tsc=reliable")
SET_UP = f"""
echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set lo up
ip link set eth0 up
rdma link add {DEVICE} type rxe netdev eth0
await_gid() {{
  until read -r _ < /sys/class/infiniband/{DEVICE}/ports/1/gid_attrs/types/$1; do sleep 0.02; done
}} 2> /dev/null
await_gid 0
ip address add {IPV4}/24 dev eth0
await_gid 1
ip address add {IPV6}/64 dev eth0 nodad
await_gid 2
uname -r
"""
GID_INDEX = {"ipv4": 1, "ipv6": 2}


class GuestLost(Exception):
    pass


class GuestProcess:
    """Like the harness's Process. Its stdout holds its stderr too."""

    def __init__(self, guest: "Guest", number: int, command: list[str]) -> None:
        self._guest, self._number = guest, number
        self.result = Result(shlex.join(command), None, "", "")
        self.listening = False

    def running(self) -> bool:
        self._guest.check_alive()
        return self.result.status is None

    def so_far(self) -> Result:
        return self.result

    def wait(self, status: int | None = 0, timeout: float = TIMEOUT) -> Result:
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.running(), "its end", timeout)
        self.close()
        assert status is None or self.result.status == status, f"in the guest:\n{self.result}"
        return self.result

    def close(self) -> Result:
        if self.running():
            self._guest.send(id=self._number, kill=True)
            # A process that hangs in the kernel never ends.
            with contextlib.suppress(AssertionError):
                wait_until(lambda: not self.running(), "its end", timeout=5)
        return self.result


class Guest:
    """Boots on the tap device of `switch`, or on a frame socket, and lasts as long as the lab."""

    def __init__(self, lab: Lab, switch: Host, image: Image, cpu: str, console: Path,
                 seconds: int, frame_socket: Path | None = None) -> None:
        self._backend = (f"stream,server=off,addr.type=unix,addr.path={frame_socket}"
                         if frame_socket else
                         f"tap,ifname={TAP},script=no,downscript=no,vnet_hdr=off")
        self.capture = lab.folder / "link.pcap"
        self._console = console
        self._numbers = itertools.count()
        self._processes: dict[int, GuestProcess] = {}
        self._sending = threading.Lock()
        self._alive = True
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(lab.folder / "agent"))
            (lab.folder / "agent").chmod(0o600)
            os.chown(lab.folder / "agent", -1 if switch.user is None else switch.user, -1)
            listener.listen()
            listener.setblocking(False)
            qemu = switch.start("timeout", "--signal=KILL", seconds, *self._qemu(lab, image, cpu))
            accepted: list[socket.socket] = []

            def connected() -> bool:
                with contextlib.suppress(BlockingIOError):
                    accepted.append(listener.accept()[0])
                return bool(accepted)

            qemu.wait_until(connected, "QEMU's start")
        self._channel = lab.enter_context(accepted[0])
        threading.Thread(target=self._listen, daemon=True).start()
        self.kernel = self.run("sh", "-ec", SET_UP, timeout=120).stdout.strip()

    def _qemu(self, lab: Lab, image: Image, cpu: str) -> list[Word]:
        stage = _fill_stage(lab)
        share = "local,security_model=none,readonly=on,multidevs=remap"
        return [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", cpu, "-smp", 1, "-m", "1G",
            "-nodefaults", "-display", "none", "-no-reboot",
            "-kernel", image.kernel, "-initrd", image.initramfs,
            "-append", f"{KERNEL_OPTIONS} stage={stage}",
            "-serial", f"file:{self._console}",
            "-virtfs", f"{share},mount_tag=usr,path=/usr",
            "-virtfs", f"{share},mount_tag=stage,path={stage}",
            "-chardev", f"socket,id=agent,path={lab.folder / 'agent'}",
            "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent",
            "-netdev", f"{self._backend},id=link",
            "-device", "virtio-net-pci,netdev=link,romfile=",
            "-object", f"filter-dump,id=dump,netdev=link,file={self.capture}"]

    def start(self, *command: Word, awaited: tuple[str, int] | None = None,
              meek: bool = True) -> GuestProcess:
        """`awaited` is ("tcp" or "cm", port). A meek program yields the one CPU to the kernel's
        workers at once, so that its polling does not hold up Soft-RoCE."""
        words = [str(word) for word in command]
        number = next(self._numbers)
        process = self._processes[number] = GuestProcess(self, number, words)
        self.send(id=number, command=words, awaited=awaited, meek=meek)
        return process

    def run(self, *command: Word, status: int | None = 0, timeout: float = TIMEOUT) -> Result:
        return self.start(*command).wait(status, timeout)

    def set_mtu(self, mtu: int) -> None:
        self.run("ip", "link", "set", "eth0", "mtu", mtu)

    def check_alive(self) -> None:
        if not self._alive:
            raise GuestLost(f"the guest stopped, or ran out of time: see {self._console}")

    def send(self, **request: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._channel.sendall(json.dumps(request).encode() + b"\n")

    def _listen(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._channel.makefile() as lines:
            for answer in map(json.loads, lines):
                process = self._processes[answer["id"]]
                process.result.stdout += answer.get("output", "")
                process.listening |= "listening" in answer
                process.result.status = answer.get("status", process.result.status)
        self._alive = False


def _fill_stage(lab: Lab) -> Path:
    """Adds the agent and the guest's /etc to the staged build, and returns its folder."""
    lab.source("dev/interop/agent.py")
    stage = lab.local.binary.parents[1]
    # With one driver named, libibverbs loads no other: each would cost emulated time.
    files = {"libibverbs.d/rxe.driver": b"driver rxe\n",
             "passwd": b"root:x:0:0::/root:/bin/sh\n",
             "hosts": b"127.0.0.1 localhost\n",
             "ld.so.cache": Path("/etc/ld.so.cache").read_bytes()}
    for name, content in files.items():
        (stage / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (stage / "etc" / name).write_bytes(content)
    return stage
