"""Owns what a test makes, and removes it afterwards."""

import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path

import pytest

from .engine import Engine
from .host import End, Host, Link
from .process import Word, wait_until
from .tree import BUILD, SOURCE, Stage

NOBODY = 65534
IS_ROOT = os.geteuid() == 0

# The suite may itself run under `uroce run`, or in a shell that has evaluated `uroce env`.
_NOT_INHERITED = {"UROCE_NAME", "UROCE_ROOT", "SYSFS_PATH", "RDMAV_DRIVERS", "LD_PRELOAD",
                  "XDG_RUNTIME_DIR", "UROCE_STRICT_TALLY"}


class Lab(contextlib.ExitStack):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage
        self._links = 0
        self._user_namespace: list[Word] = []
        # Everything runs here, and engines make their runtime folders here.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="uroce-lab.")))
        self.folder.chmod(0o1777)  # Sticky, or engines would pass it over.
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        env.update(TMPDIR=str(self.folder), HOME=str(self.folder), LC_ALL="C.UTF-8",
                   PATH=f"{stage.uroce.parent}:/usr/sbin:/usr/bin:/sbin:/bin")
        # This machine, as an unprivileged user.
        self.local = Host(stage.uroce, self.folder, env, self.callback, NOBODY if IS_ROOT else None)

    def built(self, path: str) -> Path:
        """A file or folder of the build tree, where every user can run it."""
        return self._stage.add(BUILD / path)

    def source(self, path: str) -> Path:
        """A file or folder of the checkout, where every user can read it."""
        return self._stage.add(SOURCE / path)

    def engine(self, *options: Word) -> Engine:
        """An unprivileged user's engine on this machine."""
        return self.local.engine(*options)

    def namespace(self) -> Host:
        """A new network namespace with only lo. Its commands run as root, of a user namespace if
        the tests are not root."""
        outside = dataclasses.replace(self.local, user=None)
        if not IS_ROOT and not self._user_namespace:
            owner = _hold(outside, "--user", "--map-root-user")
            self._user_namespace = [f"--user=/proc/{owner}/ns/user", "--preserve-credentials"]
        enter = ["nsenter", *self._user_namespace]
        pid = _hold(outside if IS_ROOT else dataclasses.replace(outside, prefix=enter), "--net")
        host = dataclasses.replace(outside, prefix=[*enter, f"--net=/proc/{pid}/ns/net"], pid=pid)
        host.ip("link set lo up")
        return host

    def unprivileged(self, host: Host) -> Host:
        """The same namespace, for a user who has no capability there."""
        drop = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if IS_ROOT else []
        return dataclasses.replace(host, prefix=[*host.prefix, "setpriv", *drop, "--inh-caps=-all",
                                                 "--bounding-set=-all"])

    def link(self, mtu: int = 1500, a: Host | None = None, b: Host | None = None) -> Link:
        """Joins two namespaces, new unless given, by veth. The lab's Nth link has 10.77.N.0/24 and,
        if the MTU allows IPv6, fd77:N::/64. The ends are hosts 1 and 2."""
        self._links += 1
        n = self._links
        link = Link(*(End(host or self.namespace(), f"veth{n}{side}", f"10.77.{n}.{i}",
                          f"fd77:{n}::{i}") for i, side, host in ((1, "a", a), (2, "b", b))))
        link.a.host.ip(f"link add {link.a.iface} mtu {mtu} type veth "
                       f"peer name {link.b.iface} mtu {mtu} netns {link.b.host.pid}")
        for end in (link.a, link.b):
            _configure(end, with_ipv6=mtu >= 1280)
        for end in (link.a, link.b):
            _await_carrier(end, with_ipv6=mtu >= 1280)
        return link


def _hold(host: Host, *namespaces: str) -> int:
    """Starts a process that keeps new namespaces alive until the lab closes or the tests die."""
    script = f"echo ready; exec tail --pid={os.getpid()} -f /dev/null"
    holder = host.start("unshare", *namespaces, "sh", "-c", script)
    try:
        holder.wait_for_output("ready")
    except AssertionError:
        if not (refusal := holder.close().stderr.strip()).startswith("unshare:"):
            raise
        pytest.skip(f"namespaces are not allowed here: {refusal}")
    return holder.pid


def _configure(end: End, with_ipv6: bool) -> None:
    commands = [f"address add {end.ipv4}/24 dev {end.iface}", f"link set {end.iface} up"]
    if with_ipv6:
        # Duplicate address detection would keep each address unusable for a second or two.
        end.host.run("sh", "-c", f"echo 0 > /proc/sys/net/ipv6/conf/{end.iface}/accept_dad")
        commands.append(f"address add {end.ipv6}/64 dev {end.iface} nodad")
    end.host.ip(*commands)


def _await_carrier(end: End, with_ipv6: bool) -> None:
    def settled() -> bool:
        text = end.host.ip(f"address show dev {end.iface}")
        return "state UP" in text and "tentative" not in text and ("fe80" in text or not with_ipv6)

    wait_until(settled, f"{end.iface} to come up")
