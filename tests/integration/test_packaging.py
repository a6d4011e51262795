"""uroce once installed: into a prefix, from the tarball and from the .deb."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, debian, sanitizers
from harness.installed import use_everything, using


@pytest.fixture(scope="module")
def packages(module_lab):
    if sanitizers.in_build():
        pytest.skip("a sanitized build is not packaged")
    folder = module_lab.folder / "packages"
    subprocess.run([sys.executable, SOURCE / "packaging/package.py", BUILD, folder, "--fast"],
                   check=True)
    return folder


@pytest.fixture(scope="module")
def prefix(module_lab):
    """Installed in one place, then moved to another."""
    first, home = module_lab.folder / "first prefix", module_lab.folder / "home/my tools"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", first], check=True, umask=0o022)
    home.parent.mkdir()
    return first.rename(home)


def unpack(packages, folder):
    [tarball] = packages.glob("*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(folder)
    [tree] = folder.iterdir()
    return tree


@pytest.fixture(scope="module")
def unpacked(module_lab, packages):
    return unpack(packages, module_lab.folder / "un packed")


def without_checkout(host):
    hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
    return dataclasses.replace(host, prefix=[*host.prefix, "unshare", "--mount", "sh", "-c", hide,
                                             "sh", BUILD, SOURCE])


@pytest.mark.ci
@pytest.mark.parametrize("tree", ["prefix", "unpacked"])
def test_runs_from_a_path_with_a_space(lab, request, tree):
    host = lab.unprivileged(without_checkout(lab.namespace()))
    use_everything(using(request.getfixturevalue(tree), host))


@pytest.mark.ci
@pytest.mark.parametrize("port", ["", "--iface {}", "--dpdk net_af_packet0,iface={}",
                                  "--dpdk net_tap0"])
def test_tarball_keeps_to_its_own_dpdk(lab, unpacked, port):
    if "tap" in port and not Path("/dev/net/tun").exists():
        pytest.skip("there is no /dev/net/tun")
    end = lab.link().a
    options = port.format(end.iface).split() + ["--ip", "10.78.0.1/24"] * ("--dpdk" in port)
    engine = using(unpacked, end.host).engine(*options).up()
    maps = end.host.run("cat", f"/proc/{engine.status()['pid']}/maps").stdout
    assert set(re.findall(r" (/.*)/librte_", maps)) == {f"{unpacked}/lib/uroce/bundled"}


@pytest.mark.ci
def test_tarball_names_the_drivers_that_it_has(lab, unpacked):
    engine = using(unpacked, lab.local).engine("--dpdk", "net_null0", "--ip", "10.78.0.1/24")
    assert "only net_af_packet, net_tap" in engine.run("true", status=125).stderr


@pytest.mark.ci
def test_tarball_states_its_licences_and_needs(unpacked):
    docs = unpacked / "share/doc/uroce"
    index = (docs / "third-party/INDEX").read_text()
    owners = dict(re.findall(r"^(lib\S+) +(\S+) ", index, re.MULTILINE))
    assert set(owners) == {path.name for path in (unpacked / "lib/uroce/bundled").iterdir()}
    assert all((docs / f"third-party/{owner}.copyright").read_bytes() for owner in owners.values())
    assert not [name for name in owners if re.match(r"lib(ibverbs|rdmacm|c)\.", name)]


# The newest version of each family of symbols that Ubuntu 22.04 has, in glibc 2.35, the libraries
# of GCC 12 and rdma-core 39.
UBUNTU_22_04 = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0),
                "IBVERBS": (1, 14), "RDMACM": (1, 3)}


@pytest.mark.ci
def test_tarball_asks_for_no_more_than_ubuntu_22_04_has(unpacked):
    if debian.own_release() not in ("bookworm", "jammy"):
        pytest.skip("a tarball from a newer system does not serve Ubuntu 22.04")
    binaries = [path for path in unpacked.rglob("*") if path.is_file() and not path.is_symlink()
                and path.read_bytes().startswith(b"\x7fELF")]
    headers = subprocess.check_output(["objdump", "--private-headers", *binaries], text=True)
    carried = {path.name for path in binaries}
    asked = {version for library, lines in re.findall(r"required from (\S+):\n((?:    .*\n)+)",
                                                      headers)
             if library not in carried for version in re.findall(r"\S+$", lines, re.MULTILINE)}
    assert {"GLIBC_2.34", "GLIBCXX_3.4", "IBVERBS_1.1"} <= asked
    for family, number in (version.rsplit("_", 1) for version in asked):
        assert tuple(map(int, number.split("."))) <= UBUNTU_22_04[family], (family, number)
    if debian.own_release() == "bookworm":
        glibc = (unpacked / "share/doc/uroce/REQUIREMENTS").read_text().splitlines()[0]
        assert glibc in (SOURCE / "docs/installing.md").read_text()


@pytest.mark.ci
def test_the_installed_manual_has_no_dead_link(unpacked):
    files = [page.parent / file for page in unpacked.glob("share/doc/uroce/**/*.md")
             for file in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert len(files) > 50
    assert not [file for file in files if not file.exists()]


@pytest.mark.ci
def test_deb_depends_on_the_drivers_that_the_engine_loads(lab, packages):
    [deb] = packages.glob("*.deb")
    depends = lab.local.run("dpkg-deb", "--field", deb, "Depends").stdout
    for package in ("librte-eal", "librte-mempool-ring", "libibverbs1"):
        assert package in depends


@pytest.mark.ci
def test_the_python_package_is_installed_and_pip_takes_it(prefix, tmp_path):
    installed = prefix / "share/uroce/python"
    subprocess.run(["/usr/bin/python3", "-m", "pip", "install", "--no-index", "--no-cache-dir",
                    "--no-build-isolation", "--target", tmp_path / "site",
                    shutil.copytree(installed, tmp_path / "copy")], check=True, timeout=120)
    for folder in installed, tmp_path / "site":
        assert ({file.name for file in folder.glob("uroce/*.py")}
                == {file.name for file in SOURCE.glob("python/uroce/*.py")})
        subprocess.run(["/usr/bin/python3", "-BSc", "from uroce import Agent, Ethernet, Link"],
                       env={"PYTHONPATH": str(folder)}, cwd=tmp_path, check=True, timeout=60)


@pytest.mark.ci
def test_man_page_has_every_option(lab, prefix):
    page = lab.local.run("man", "--warnings", "-l", prefix / "share/man/man1/uroce.1")
    assert page.stderr == ""
    for command in re.findall(r"^  (\w+) ", lab.local.uroce("--help").stdout, re.MULTILINE):
        section = re.search(rf"^   uroce {command} .*?(?=^ {{0,3}}\S)", page.stdout, re.M | re.S)[0]
        wanted = re.findall(r"^  (?:-\w,)?(--[\w-]+)", lab.local.uroce(command, "--help").stdout,
                            re.MULTILINE)
        assert set(wanted) - set(section.split()) == {"--help"}


# Each prints what the shell offers for the line $2, with the completions of the prefix $1.
COMPLETERS = {
    "bash": """source "$1/share/bash-completion/completions/uroce"
               read -ra COMP_WORDS <<<"$2"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
               _uroce; echo "${COMPREPLY[@]}" """,
    "fish": """source $argv[2]/share/fish/vendor_completions.d/uroce.fish; complete -C $argv[3]""",
    # zsh completes only on a terminal.
    "zsh": r"""zmodload zsh/zpty; export FUNCTIONS=$1/share/zsh/site-functions; zpty shell zsh -fi
               zpty -w shell 'fpath+=($FUNCTIONS); autoload compinit; compinit -u'
               zpty -w shell 'show() { print -r "<<$BUFFER>>"; exit }; zle -N show; bindkey ^T show'
               zpty -w shell 'PS1=rea""dy'; zpty -r shell text '*ready*'
               zpty -wn shell "$2"$'\t\C-t'; zpty -r shell text '*<<uroce*>>*'
               print -r -- ${${text##*<<}%%>>*}""",
}


@pytest.mark.ci
@pytest.mark.parametrize("shell", COMPLETERS)
def test_completions(lab, prefix, shell):
    (lab.folder / "capture.pcap").touch()
    for line, word in [("uroce doc", "doctor"), ("uroce run --real", "--real-timeouts"),
                       ("uroce sim --csv-f", "--csv-flows"), ("uroce check capt", "capture.pcap"),
                       ("uroce up --pcap capt", "capture.pcap"),
                       ("uroce run --udp -- ibv_rc_ping", "ibv_rc_pingpong")]:
        offered = lab.local.run(shell, "-c", COMPLETERS[shell], shell, prefix, line)
        assert word in offered.stdout.split() and offered.stderr == "", offered


PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user NONE)
find_package(uroce 0.1 REQUIRED)
enable_testing()
add_executable(devinfo IMPORTED)
set_target_properties(devinfo PROPERTIES IMPORTED_LOCATION /usr/bin/ibv_devinfo)
uroce_add_test(NAME target OPTIONS --devices 2 COMMAND devinfo -d uroce1)
uroce_add_test(NAME fails COMMAND devinfo -d uroce1)
uroce_add_test(NAME "odd words" WORKING_DIRECTORY / OPTIONS --name odd
               COMMAND sh -c [[printf '<%s>' "$PWD" "$UROCE_NAME" "$@"]] sh "a b" "" "c;d")
"""


@pytest.mark.ci
def test_cmake_helper(lab, prefix):
    (lab.folder / "CMakeLists.txt").write_text(PROJECT)
    user = using(prefix, lab.unprivileged(without_checkout(lab.namespace())))
    user.run("cmake", "-G", "Ninja", "-S", ".", "-B", "out")
    output = user.run("ctest", "--test-dir", "out", "-j", "3", "-V", status=8).stdout
    assert re.findall(r"\d - (.*) \(Failed\)", output) == ["fails"]
    assert re.search(r"hca_id:\s+uroce1", output) and "</><odd><a b><><c;d>" in output


@pytest.mark.soak
@pytest.mark.parametrize("release", debian.RELEASES)
def test_tarball_in_a_root_without_dpdk(lab, packages, release):
    if debian.own_release() in debian.RELEASES[debian.RELEASES.index(release) + 1:]:
        pytest.skip("a tarball does not serve a system that is older than its own")
    root = debian.fresh_root(lab, release)
    debian.inside(root, lab.local).run(
        "sh", "-c", f"{debian.APT_INSTALL} ibverbs-utils rdmacm-utils", timeout=600)
    assert not list(root.glob("usr/**/librte_*")) + list(root.glob("usr/**/libabsl_*"))
    tree = Path("/") / unpack(packages, root / "opt/uroce").relative_to(root)
    use_everything(using(tree, lab.unprivileged(debian.inside(root, lab.namespace()))))


@pytest.mark.soak
def test_deb_installed_by_the_steps_of_the_dockerfile(lab, packages):
    if debian.own_release() != "bookworm":
        pytest.skip("the Dockerfile starts from Debian 12")
    root = debian.fresh_root(lab)
    admin = debian.inside(root, lab.local)
    text = (SOURCE / "packaging/Dockerfile").read_text().replace("\\\n", "")
    steps = dict(re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE))
    assert list(steps) == ["FROM", "COPY", "RUN", "USER", "CMD"] and steps["USER"] == "nobody"
    pattern, folder = steps["COPY"].split()
    shutil.copy(*packages.glob(pattern), f"{root}{folder}")
    admin.run("sh", "-c", steps["RUN"], timeout=600)

    user = using(Path("/usr"), lab.unprivileged(debian.inside(root, lab.namespace())))
    assert "PORT_ACTIVE" in user.run(*json.loads(steps["CMD"])).stdout
    use_everything(user)
    on_wire = using(Path("/usr"), debian.inside(root, (end := lab.link().a).host))
    assert "PORT_ACTIVE" in on_wire.engine("--iface", end.iface).run("ibv_devinfo").stdout

    assert admin.run("dpkg", "--verify", "uroce").stdout == ""
    admin.run("dpkg", "--purge", "uroce")
    assert not list(root.glob("usr/**/*uroce*"))
