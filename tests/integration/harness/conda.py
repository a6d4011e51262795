"""Programs from conda-forge, which has many that Debian lacks, and newer ones."""

import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

# Not in the build folder, which may be closed to the user that the tests run programs as.
KEPT = Path(tempfile.gettempdir()) / f"uroce-conda.{os.geteuid()}"


def environment(*packages: str) -> Path:
    """The prefix of an environment with these packages, each given as "NAME=VERSION". It is
    installed once and kept for later runs, so a test must not change it."""
    assert all("=" in package for package in packages), f"give each a version: {packages}"
    prefix = KEPT / "+".join(packages).replace("=", "-").replace("*", "")
    finished = prefix / "finished"
    _make_own(KEPT)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            if not shutil.which("micromamba"):
                pytest.skip(f"micromamba is needed to install {' '.join(packages)}")
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", str(prefix),
                            "--override-channels", "--channel", "conda-forge", *packages],
                           stdin=subprocess.DEVNULL, check=True, timeout=600, umask=0o022)
            finished.touch()
    return prefix


def _make_own(folder: Path) -> None:
    """Anyone could have made a folder of this name, and the tests would run what it holds."""
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    assert stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid(), f"{folder} is not yours"
    folder.chmod(0o755)
