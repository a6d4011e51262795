"""The stock programs with every transport and option, on one host and across veth."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Engine, finish_pair, free_port

COMMON = ["-d uroce0 -i 1 -s 1000 -l 3", "-e"]
CONNECTED = COMMON + ["-m 512 -s 70000"]
# -t and -e stay apart: with both, the program fails on an empty CQ after an event, which is legal.
PINGPONGS = {
    "rc": CONNECTED + ["-r 4 -c", "-o", "-O", "-o -P", "-t", "-j", "-N", "-N -t", "-N -e"],
    "uc": CONNECTED + ["-r 4 -c"],
    "ud": ["-s 1024 " + options for options in COMMON + ["-r 4 -c"]],
    "srq": CONNECTED + ["-q 4 -r 8 -c", "-o"],
    "xsrq": ["-m 1024 " + options for options in CONNECTED + ["-o"]],
}

# perftest itself refuses the combinations that are missing here.
PERFTEST = {
    "send": ["-c UC", "-c UD", "-c XRC", "--use-srq", "-c UD --use-srq", "--odp", "-e", "-c UD -e",
             "-c UC -e", "-c XRC -e"],
    "write": ["-c UC", "-c XRC", "--odp"],
    "read": ["-c XRC", "--odp", "-e"],
    "atomic": ["", "-A CMP_AND_SWAP", "-c XRC", "-e"],
}
EVERYDAY = {"ib_send_bw -c UD", "ib_send_lat -c XRC", "ib_send_bw --use-srq", "ib_write_bw -c UC",
            "ib_read_lat --odp", "ib_read_bw -e", "ib_atomic_bw", "ib_atomic_lat"}
EVERY_COMMAND = {f"ib_{operation}_{kind} {options}".strip() for operation in PERFTEST
                 for options in PERFTEST[operation] for kind in ("bw", "lat")}


@dataclass
class Site:
    server: Engine
    client: Engine
    address: str
    gid: int

    def program(self, name):
        """The XRC programs make files with fixed names in /tmp, which no other user can open. Their
        copies differ only in making them in the working folder."""
        copy = self.server.host.folder / name
        if not copy.exists():
            original = Path(shutil.which(name)).read_bytes()
            copy.write_bytes(original.replace(b"/tmp/xrc_domain", b".////xrc_domain"))
            copy.chmod(0o755)
        return copy

    def pair(self, command):
        if "xsrq" in command or "XRC" in command:
            name, options = command.split(" ", 1)
            command = f"{self.program(name)} {options}"
        return self.server.pair(command, client=self.client, address=self.address)


@pytest.fixture(scope="module", params=["one_host", pytest.param("veth", marks=pytest.mark.ci)])
def site(request, module_lab):
    if request.param == "one_host":
        engine = module_lab.engine().up()
        return Site(engine, engine, "127.0.0.1", 1)
    link = module_lab.link(1500)
    server = link.a.engine().up()
    return Site(server, link.b.engine().up(), link.a.ipv4, server.gid_index(link.a.ipv4))


@pytest.mark.parametrize("transport, options", [(transport, options) for transport in PINGPONGS
                                                for options in PINGPONGS[transport]])
def test_pingpong(site, transport, options):
    for result in site.pair(f"ibv_{transport}_pingpong -g {site.gid} -n 20 {options}"):
        assert ("success" if transport == "xsrq" else " iters in ") in result.stdout
        assert "invalid data" not in result.stdout


def test_xsrq_pingpong_serves_two_clients(site):
    port = free_port()
    command = [site.program("ibv_xsrq_pingpong"), "-g", site.gid, "-m", 1024, "-p", port]
    server = site.server.start(*command, "-c", 2)
    server.wait_for_port(port)
    first, second = (site.client.start(*command, site.address) for _ in range(2))
    assert "success" in first.wait().stdout
    assert all("success" in result.stdout for result in finish_pair(server, second))


def run_perftest(site, command):
    size = "" if "atomic" in command else "-s 1024"
    _, client = site.pair(f"{command} -x {site.gid} -F -n 50 {size}")
    row = client.stdout.split("#bytes")[1].splitlines()[1].split()
    assert row[:2] == ["1024" if size else "8", "50"]


@pytest.mark.parametrize("command", sorted(EVERYDAY))
def test_perftest(site, command):
    run_perftest(site, command)


@pytest.mark.parametrize("command", sorted(EVERY_COMMAND - EVERYDAY))
@pytest.mark.parametrize("site", [pytest.param("one_host", marks=pytest.mark.ci),
                                  pytest.param("veth", marks=pytest.mark.soak)], indirect=True)
def test_perftest_with_the_other_options(site, command):
    run_perftest(site, command)
