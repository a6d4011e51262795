"""A minimal Debian 12 in a folder, and commands that run in it. Both need root."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest

from .host import Host
from .lab import IS_ROOT, Lab
from .tree import BUILD

APT_INSTALL = "apt-get update && apt-get install -y --no-install-recommends"

# The mounts end with the command, so they are never there when the folder is removed.
# It is not chroot, under which the kernel allows no new user namespace.
_ENTER = """set -e; root=$1; here=$PWD; shift
mount --bind "$root" "$root"; cd "$root"
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t tmpfs tmpfs dev/shm
mount -t devpts -o ptmxmode=666 devpts dev/pts
mkdir -p ".$here"; mount --bind "$here" ".$here"
pivot_root . mnt; umount --lazy /mnt
exec env -C "$here" "$@"
"""


def bootstrapped() -> Path:
    """The root that debootstrap makes from this machine's mirror. The build folder keeps it."""
    root = BUILD / "debian-root"
    if not root.exists():
        mirrors = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)",
                                           "Origin: Debian", "Codename: bookworm"], text=True)
        unfinished = root.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm",
                        str(unfinished), *mirrors.split()[:1]], check=True)
        unfinished.rename(root)
    return root


def fresh_root(lab: Lab) -> Path:
    """A copy that lasts as long as the lab."""
    if not IS_ROOT:
        pytest.skip("debootstrap needs root")
    root = lab.folder / "root"
    subprocess.run(["cp", "-a", bootstrapped(), root], check=True)
    shutil.copy("/etc/hosts", root / "etc")
    return root


def inside(root: Path, host: Host) -> Host:
    """Runs commands as root in `root`. Of this machine's files they see only the lab's folder."""
    enter = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", str(root)]
    return dataclasses.replace(host, user=None, prefix=[*host.prefix, *enter])
