"""A minimal Debian in a folder, and commands that run in it. Both need root."""

import dataclasses
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .host import Host
from .lab import IS_ROOT, Lab
from .tree import BUILD

RELEASES = ["bookworm", "trixie"]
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


def own_release() -> str:
    return platform.freedesktop_os_release().get("VERSION_CODENAME", "")


def bootstrapped(release: str) -> Path:
    """The root that debootstrap makes from this machine's mirror. The build folder keeps it."""
    root = BUILD / f"debian-{release}"
    if not root.exists():
        mirrors = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)",
                                           "Origin: Debian", f"Codename: {own_release()}"],
                                          text=True)
        unfinished = Path(tempfile.mkdtemp(prefix=f"{root.name}.", dir=BUILD))
        unfinished.chmod(0o755)
        subprocess.run(["unshare", "--mount", "debootstrap", "--variant=minbase", release,
                        str(unfinished), *mirrors.split()[:1]], check=True)
        if root.exists():  # Another worker was faster.
            shutil.rmtree(unfinished)
        else:
            unfinished.rename(root)
    return root


def fresh_root(lab: Lab, release: str = own_release()) -> Path:
    """A copy that lasts as long as the lab."""
    if not IS_ROOT:
        pytest.skip("debootstrap needs root")
    if own_release() not in RELEASES:
        pytest.skip("this system is no Debian 12 or 13")
    root = lab.folder / "root"
    subprocess.run(["cp", "-a", bootstrapped(release), root], check=True)
    shutil.copy("/etc/hosts", root / "etc")
    return root


def inside(root: Path, host: Host) -> Host:
    """Runs commands as root in `root`. Of this machine's files they see only the lab's folder."""
    enter = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", str(root)]
    return dataclasses.replace(host, user=None, prefix=[*host.prefix, *enter])
