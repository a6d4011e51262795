"""Makes a .deb and a self-contained tarball from a finished build, on Debian or Ubuntu."""

import argparse
import email.utils
import getpass
import gzip
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterable

SOURCE = Path(__file__).resolve().parents[1]
SYSTEM = platform.freedesktop_os_release()["NAME"]

# The engine loads these at run time, so no ELF header names them.
NEEDED_DRIVERS = ["mempool_ring"]
BUNDLED_DRIVERS = [*NEEDED_DRIVERS, "net_tap"]
SUGGESTED_DRIVERS = ["net_tap", "net_af_xdp"]

# The tarball leaves these to the host. Applications must keep their own libibverbs.
HOST_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|gcc_s|stdc\+\+|ibverbs|rdmacm))\.so\.\d+")

DESCRIPTION = """RoCE v2 NIC in user space
 Unmodified RDMA programs run on uroce with no RDMA hardware, kernel module,
 hugepages or root. They exchange real RoCE packets, which can be dropped,
 delayed, captured and checked. It also simulates RoCE fabrics."""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.check_output(command, text=True, cwd=cwd,
                                   env={**os.environ, "LC_ALL": "C"}).strip()


def files_of(tree: Path) -> list[Path]:
    return sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())


def binaries_of(tree: Path) -> list[Path]:
    return [path for path in files_of(tree) if path.read_bytes().startswith(b"\x7fELF")]


def driver_file(name: str) -> Path:
    folder = run("pkg-config", "--variable=libdir", "libdpdk")
    return Path(folder, f"librte_{name}.so").resolve(strict=True)


def owners_of(files: Iterable[Path]) -> list[str]:
    """The Debian package of each file, which dpkg may know with or without /usr."""
    paths = [str(file.resolve()).removeprefix("/usr") for file in files]
    found = subprocess.run(["dpkg-query", "--search", *paths, *(f"/usr{path}" for path in paths)],
                           capture_output=True, text=True).stdout
    owners = {path: name for name, path in re.findall(r"^([^: ]+)\S* (?:/usr)?(/.*)", found, re.M)}
    if unknown := set(paths) - set(owners):
        sys.exit(f"package: no Debian package holds {', '.join(sorted(unknown))}")
    return [owners[path] for path in paths]


def install(build: Path, prefix: Path) -> None:
    run("cmake", "--install", build, "--prefix", prefix)
    run("strip", "--strip-unneeded", "--remove-section=.comment", *binaries_of(prefix))


def compiled_in() -> list[str]:
    """The packages whose headers and archives may have put code into uroce's own files."""
    lines = re.findall(r"^build .*", (SOURCE / "dev/packages.txt").read_text(), re.MULTILINE)
    libraries = [name for name in re.findall(r"\S+-dev", " ".join(lines))
                 if Path("/usr/share/doc", name).exists()]
    return libraries + owners_of([Path(run("g++", "-print-file-name=libstdc++.a"))])


def write_licences(build: Path, prefix: Path, bundled: dict[str, str]) -> None:
    """Copies the terms of others' code. `bundled` maps each carried library to its package."""
    folder = prefix / "share/doc/uroce/third-party"
    folder.mkdir()
    for fetched in build.glob("_deps/*-src/LICENSE"):
        shutil.copyfile(fetched, folder / fetched.parent.name.replace("-src", ".copyright"))
    rows = [("(compiled in)", package) for package in compiled_in()]
    rows += sorted(bundled.items())
    sources = dict(line.split() for line in run(
        "dpkg-query", "--show", "--showformat=${Package} ${source:Package}=${source:Version}\n",
        *(package for _, package in rows)).splitlines())
    index = ["Code of others in this package. PACKAGE.copyright has its terms, and",
             f"`apt-get source SOURCE=VERSION` on {SYSTEM} fetches its source.", "",
             f"{'FILE':44} {'PACKAGE':28} SOURCE=VERSION"]
    for file, package in rows:
        index.append(f"{file:44} {package:28} {sources[package]}")
        terms = Path("/usr/share/doc", package, "copyright").read_bytes()
        (folder / f"{package}.copyright").write_bytes(terms)
        if bundled:  # Only Debian is sure to have the texts that the terms point to.
            for text in Path("/usr/share/common-licenses").iterdir():
                if f"common-licenses/{text.name}".encode() in terms:
                    shutil.copyfile(text, folder / text.name)
    (folder / "INDEX").write_text("\n".join(index) + "\n")


def maintainer() -> str:
    if "DEBFULLNAME" in os.environ and "DEBEMAIL" in os.environ:
        return f"{os.environ['DEBFULLNAME']} <{os.environ['DEBEMAIL']}>"
    if (SOURCE / ".git").exists():
        return run("git", "-c", "safe.directory=*", "log", "-1", "--format=%an <%ae>", cwd=SOURCE)
    return f"{getpass.getuser()} <{getpass.getuser()}@localhost>"


def dependencies(tree: Path, scratch: Path) -> str:
    (scratch / "debian").mkdir()
    (scratch / "debian/control").touch()  # dpkg-shlibdeps insists on one.
    linked = run("dpkg-shlibdeps", "-O", *binaries_of(tree), cwd=scratch).partition("=")[2]
    return ", ".join([linked, *owners_of(map(driver_file, NEEDED_DRIVERS))])


def make_deb(build: Path, scratch: Path, output: Path, version: str, level: int) -> Path:
    tree = scratch / "deb"
    usr, control = tree / "usr", tree / "DEBIAN"
    control.mkdir(parents=True)
    install(build, usr)
    write_licences(build, usr, {})
    for library in usr.glob("lib/uroce/*.so"):
        library.chmod(0o644)
    (usr / "share/zsh/site-functions").rename(usr / "share/zsh/vendor-completions")
    author = maintainer()
    date = email.utils.formatdate(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())), True)
    changelog = usr / "share/doc/uroce/changelog"
    changelog.write_text(f"uroce ({version}) unstable; urgency=medium\n\n"
                         f"  * Built from source; git has the history.\n\n -- {author}  {date}\n")
    for path in (changelog, usr / "share/man/man1/uroce.1"):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()

    architecture = run("dpkg", "--print-architecture")
    fields = {
        "Package": "uroce", "Version": version, "Architecture": architecture, "Maintainer": author,
        "Installed-Size": run("du", "-sk", "--apparent-size", usr).split()[0],
        "Depends": dependencies(usr, scratch),
        "Recommends": "ibverbs-utils, librdmacm1",
        "Suggests": ", ".join(["perftest", "rdmacm-utils",
                               *owners_of(map(driver_file, SUGGESTED_DRIVERS))]),
        "Section": "net", "Priority": "optional", "Description": DESCRIPTION}
    (control / "control").write_text("".join(f"{key}: {text}\n" for key, text in fields.items()))
    (control / "md5sums").write_text("".join(
        f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n"
        for path in files_of(usr)))
    deb = output / f"uroce_{version}_{architecture}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zgzip", f"-z{level}", "--build", tree, deb)
    return deb


def libraries_to_carry(binary: Path) -> dict[str, Path]:
    """What a file names as needed and the host may lack, by soname."""
    found = dict(re.findall(r"(\S+) => (/\S+)", run("ldd", binary)))
    return {name: Path(found[name]) for name in run("patchelf", "--print-needed", binary).split()
            if not HOST_LIBRARY.fullmatch(name)}


def bundle(prefix: Path) -> dict[str, str]:
    """Copies in, unchanged, the libraries that the tree needs. Returns the package of each."""
    folder = prefix / "lib/uroce/bundled"
    folder.mkdir()
    wanted = {run("patchelf", "--print-soname", file): file
              for file in map(driver_file, BUNDLED_DRIVERS)}
    for binary in binaries_of(prefix):
        if needed := libraries_to_carry(binary):
            wanted.update(needed)
            # Unlike RUNPATH, RPATH also serves the libraries' own needs, and comes before an
            # LD_LIBRARY_PATH that leads to another DPDK.
            run("patchelf", "--force-rpath", "--set-rpath",
                f"$ORIGIN/{os.path.relpath(folder, binary.parent)}", binary)
    copied = {}
    while wanted:
        name, file = wanted.popitem()
        if name not in copied:
            shutil.copyfile(file, folder / name)
            copied[name] = file
            wanted.update(libraries_to_carry(file))
    return dict(zip(copied, owners_of(copied.values())))


def host_requirements(prefix: Path) -> str:
    symbols = run("objdump", "--private-headers", *binaries_of(prefix))

    def newest(family: str) -> str:
        versions: list[str] = re.findall(rf"\b{family}_(\d[\d.]*)$", symbols, re.MULTILINE)
        return max(versions, key=lambda version: [int(part) for part in version.split(".")])

    return (f"glibc {newest('GLIBC')} or later\n"
            f"libstdc++.so.6 with GLIBCXX_{newest('GLIBCXX')}\n"
            "libibverbs.so.1, and librdmacm.so.1 for programs that use it\n")


def make_tarball(build: Path, scratch: Path, output: Path, version: str, level: int) -> Path:
    prefix = scratch / f"uroce-{version}-linux-{os.uname().machine}"
    install(build, prefix)
    write_licences(build, prefix, bundle(prefix))
    (prefix / "share/doc/uroce/REQUIREMENTS").write_text(host_requirements(prefix))
    tarball = output / f"{prefix.name}.tar.gz"
    run("tar", "--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner",
        "--force-local", f"--use-compress-program=gzip -n -{level}", "--file", tarball,
        prefix.name, cwd=scratch)
    return tarball


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("output", type=Path, help="the folder for the packages")
    parser.add_argument("--fast", action="store_true", help="compress less")
    arguments = parser.parse_args()
    build, output = arguments.build.resolve(), arguments.output.resolve()
    os.umask(0o022)
    output.mkdir(parents=True, exist_ok=True)
    version = run(build / "bin/uroce", "--version").split()[1]
    with tempfile.TemporaryDirectory(prefix="uroce-package.") as scratch:
        for make in (make_deb, make_tarball):
            print(make(build, Path(scratch), output, version, 1 if arguments.fast else 9))


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"package: {error}")
