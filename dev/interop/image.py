"""Makes what the guest boots from a Debian kernel package, which is never installed."""

import lzma
import re
import shutil
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

INIT = Path(__file__).with_name("init.sh")
# Soft-RoCE asks for its CRC by name, so no dependency leads to that module.
MODULES = ["virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "crc32_generic",
           "rdma_ucm", "rdma_rxe", "vfio_iommu_type1", "vfio_pci"]


class NoKernel(Exception):
    pass


@dataclass
class Image:
    kernel: Path
    initramfs: Path


def prepare(package: str, cache: Path) -> Image:
    """Downloads the package, or the one that this metapackage stands for, the first time."""
    if not re.fullmatch(r"linux-image-[a-z0-9.+-]+", package):
        raise NoKernel(f"'{package}' is no kernel package: try linux-image-amd64")
    folder = cache / f"{package}-{zlib.crc32(str(MODULES).encode()):08x}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _unpack(_download(package, Path(scratch)), Path(scratch)).rename(folder)
    root = folder / "root"
    shutil.copy("/bin/busybox", root)
    shutil.copy(INIT, root / "init")
    (root / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    image = Image(folder / "vmlinuz", folder / "initramfs")
    image.initramfs.write_bytes(subprocess.run(
        ["busybox", "cpio", "-o", "-H", "newc", "-R", "0:0"], input=names.encode(), cwd=root,
        capture_output=True, check=True).stdout)
    return image


def _download(package: str, scratch: Path) -> Path:
    needs = subprocess.run(["apt-cache", "depends", package], capture_output=True, text=True).stdout
    versioned = re.search(r"Depends: (linux-image-\S+)", needs)
    name = versioned[1] if versioned else package
    print(f"Downloading {name}", flush=True)
    apt = subprocess.run(["apt-get", "download", name], cwd=scratch, capture_output=True, text=True)
    if apt.returncode != 0:
        raise NoKernel(f"cannot download {name}: {apt.stderr.strip()}\n"
                       "Run `apt-get update`, or name another package with --kernel.")
    return next(scratch.glob("*.deb"))


def _unpack(deb: Path, scratch: Path) -> Path:
    """Returns a folder with the kernel, and its modules under names that sort in loading order."""
    files, made = scratch / "files", scratch / "made"
    subprocess.run(["dpkg-deb", "--extract", deb, files], check=True)
    available = {path.name.split(".")[0].replace("-", "_"): path for path in files.rglob("*.ko*")}
    if "rdma_rxe" not in available:
        raise NoKernel(f"{deb.name} has no Soft-RoCE module: name another package with --kernel")
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name not in available:  # The rest are built in.
            return
        content = available[name].read_bytes()
        if available[name].suffix == ".xz":
            content = lzma.decompress(content)
        needs = re.search(rb"\0depends=([\w,-]*)\0", content)
        for needed in needs[1].decode().replace("-", "_").split(",") if needs else []:
            add(needed)
        ordered[name] = content

    for name in MODULES:
        add(name)
    (made / "root/modules").mkdir(parents=True)
    for position, (name, content) in enumerate(ordered.items()):
        (made / f"root/modules/{position:02}-{name}.ko").write_bytes(content)
    next(files.glob("boot/vmlinuz-*")).rename(made / "vmlinuz")
    return made
