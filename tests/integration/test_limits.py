"""Holds the product to the tables in docs/limits.md, from which each value is read."""

import os
import re
import resource
import socket
import struct
import subprocess
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, sanitizers, wait_until
from harness.packets import FILE_HEADER, Packet, read_packets
from harness.wire import PYTHON

ci, soak = pytest.mark.ci, pytest.mark.soak

# Each unit's size in bytes, nanoseconds or bits a second, and how such a number is typed.
UNITS = {"": (1, ""), "bytes": (1, ""), "KiB": (2**10, ""), "MiB": (2**20, ""), "GiB": (2**30, ""),
         "ns": (1, "ns"), "µs": (10**3, "ns"), "ms": (10**6, "ns"), "s": (10**9, "ns"),
         "days": (86400 * 10**9, "ns"), "kb/s": (10**3, "bps"), "Mb/s": (10**6, "bps"),
         "Gb/s": (10**9, "bps"), "Tb/s": (10**12, "bps")}


@dataclass
class Row:
    what: str
    bounds: list[int]  # The most, after the least if the table gives one.
    unit: str
    past: str

    @staticmethod
    def read(what, limit, past):
        parts = [part.replace(",", "").partition(" ") for part in limit.split(" to ")]
        bounds = [int(Fraction(number) * UNITS[unit][0]) for number, _, unit in parts]
        return Row(what, bounds, UNITS[parts[-1][2]][1], past)

    @property
    def most(self):
        return self.bounds[-1]

    @property
    def names(self):
        return re.findall(r"`(.*?)`", self.what)

    def edges(self):
        """Each bound, and a value just past it. Times and rates are read as floating point."""
        for bound, direction in zip(reversed(self.bounds), (1, -1)):
            yield bound, bound + direction * max(1, bound // 10**6 if self.unit else 1)


# Each section's heading, and the word that starts the keys of its rows here.
SECTIONS = {"The device": "Device", "Events": "Process", "The engine": "Engine",
            "Pinned memory": "Memory", "A cluster": "Cluster",
            "rdma_cm": "rdma_cm", "Options": "Option", "Faults": "Fault", "Profiles": "Profile",
            "Captures": "Capture", "Conformance scripts": "Script", "The frame socket": "Socket",
            "The size of a scenario": "Scenario", "Values in a scenario": "Scenario key"}
PAGE = (SOURCE / "docs/limits.md").read_text()
ROWS = {f"{SECTIONS[heading]}: {what}": Row.read(what, *rest)
        for heading, text in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE)
        for what, *rest in re.findall(r"^\| (.*?) \| (\d.*?) \| (.*?) \|$", text, re.MULTILINE)}


def rows_of(part):
    return [key for key in ROWS if key.startswith(part + ": ")]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uroce(*arguments):
    return subprocess.run([BUILD / "bin/uroce", *map(str, arguments)], capture_output=True,
                          text=True, timeout=120)


def file(content, size=0, name="input.toml"):
    """A file with that text, and a comment that fills it to `size`."""
    Path(name).write_text(content + "#" * (size - len(content)))
    return name


def lines(count, line):
    return "".join(line.format(i) + "\n" for i in range(count))


# These give command lines that end early even when nothing is past a limit.

def options(*words):
    return ["run", *words, "--gateway=192.0.2.1", "--", "true"]


def search(*words):
    return ["explore", *words, "--findings=/dev/null", "--", "true"]


def faults(*specs):
    return options(*(f"--fault={spec}" for spec in specs))


def topology(text):
    return ["run", "--hosts=1", "--host=2", "--topology", file(text), "--", "true"]


def scenario(text, *words, size=0, workload="size = 1"):
    return ["sim", file(f"{text}\n[[workload]]\n{workload}\n", size), *words, "--pcap", "p",
            "--link", "nowhere"]


CASE = "case a\nrule Anything.\n"


def script(text, size=0):
    return ["conform", "--list", file(f"{CASE}{text}\n", size, "input.conform")]


def chain_of_profiles(count):
    for i in range(count):
        file(f"extends = '{i + 1}.toml'" * (i + 1 < count), name=f"{i}.toml")
    return ["profile", "0.toml"]


def written_out(size):
    whole, rest = divmod(size, 2**16)
    return script(lines(whole, "fill data=65536*a") + f"fill data={rest}*a" * (rest > 0))


def linked(count):
    """256 leaves, each with a link to one host and to every spine."""
    return scenario("[topology]\nkind = 'leaf-spine'\nleaves = 256\nhosts_per_leaf = 1\n"
                    f"spines = {(count - 1) // 256}")


def routed(count):
    """Routes to 256 hosts from one leaf after another."""
    text = "[topology]\nkind = 'leaf-spine'\nleaves = 513\nspines = 1\nhosts_per_leaf = 1\n"
    for i, start in enumerate(range(0, count, 256)):
        text += (f"[[route]]\nat = 'leaf{256 + i}'\nto = 'h0-h{min(count - start, 256) - 1}'\n"
                 "via = 'spine0'\n")
    return scenario(text)


def in_two_workloads(count, each, text, top=""):
    """As many flows of `each` as fit in `count`, and a small one if anything is left."""
    flows, rest = divmod(count, each)
    small = "\n[[workload]]\nname = 'small'\nsize = 1" * (rest > 0)
    return scenario(top, workload=text.format(flows=flows) + small)


def tables_times_cases(count):
    cases = 1000
    tables = -(-count // cases)
    return scenario(lines(cases, "[[case]]\nname = 'c{}'")
                    + lines(tables - 1, "[[workload]]\nname = 'w{}'\nsize = 1"))


def bytes_times_cases(count):
    """128 cases of a long value. The rest of the file takes a little of the room."""
    size = -(-count // 2**17) * 2**10 - 512
    return scenario(f"unknown = '{'d' * size}'\n" + lines(128, "[[case]]\nname = 'c{}'"))


VERBS = """alloc_pd dealloc_pd reg_mr dereg_mr create_cq destroy_cq create_qp destroy_qp modify_qp
    create_ah destroy_ah create_srq destroy_srq modify_srq post_send post_recv alloc_mw""".split()

# For each row, a command line for a value, and the words that refuse it.
REFUSED = {
    "Option: `--name`": (lambda n: options("--name", "n" * n), "a name has at most"),
    "Option: `--mtu`, if the port takes it": (lambda n: options("--mtu", n), "number from"),
    "Option: `--devices`": (lambda n: options("--devices", n), "number from"),
    "Option: `--default-roce-tos`": (lambda n: options(f"--default-roce-tos={n}"), "number from"),
    "Option: `--seed`": (lambda n: options(f"--seed={n}"), "number from"),
    "Option: A value": (lambda n: options("--dpdk", "x" * n), "value is over"),
    "Option: A value of a repeatable option": (lambda n: faults("loss".ljust(n)), "value is over"),
    "Option: Values of a repeatable option":
        (lambda n: faults(*(f"loss,qp={i + 20}" for i in range(n))), "give at most"),
    "Option: A `--config` file": (lambda n: options("--config", file("", n)), "has at most"),
    "Option: Dots in a line of any TOML file":
        (lambda n: options("--config", file("#" + "." * n)), "dots"),
    "Option: `top --interval`":
        (lambda n: ["top", "--name", f"none-{os.getpid()}", "--interval", n / 1e9], "not in range"),
    "Option: `conform --patience`":
        (lambda n: ["conform", "--list", "--patience", milliseconds(n)], "not in range"),
    "Option: `conform --quiet-time`":
        (lambda n: ["conform", "--list", "--quiet-time", milliseconds(n)], "not in range"),
    "Option: `explore --jobs`": (lambda n: search("--jobs", n), "not in range"),
    "Option: `explore --time`, `explore --timeout`":
        (lambda n: search("--time", f"{n}ns"), "within 30 days"),
    "Option: Parts of `explore --shard`": (lambda n: search("--shard", f"1/{n}"), "is not K/N"),
    "Option: `sim --jobs`": (lambda n: ["sim", "--list", "--jobs", n], "not in range"),
    "Cluster: `--hosts`": (lambda n: options("--hosts", n), "number from"),
    "Cluster: Devices in a `--topology` file": (lambda n: topology("[[device]]\n" * n), "give 1"),
    "Cluster: Addresses in a device's `pci`": (lambda n: topology(
        "[[device]]\npci = '" + "/".join(f"0099:{i:02x}:00.0" for i in range(n)) + "'"), "up to"),
    "Cluster: A device's `numa`": (lambda n: topology(f"device.numa = {n}"), "give a node"),
    "Cluster: A device's `speed`": (lambda n: topology(f"device.speed = '{n}bps'"), "give 1G"),
    "Cluster: `--fabric-slowdown`": (lambda n: options("--fabric-slowdown", n), "number from"),
    "Fault: Values joined with +": (lambda n: faults("loss,qp=" + "+".join("9" * n)), "at most"),
    "Fault: Faults with `fail` or `at`":
        (lambda n: faults(*(f"fail={verb}" for verb in VERBS[:n])), "of fail"),
    "Profile: A file": (lambda n: ["profile", file("", n)], "has at most"),
    "Profile: Files that it is made of": (chain_of_profiles, "made of at most"),
    "Profile: The link's rate":
        (lambda n: ["profile", file(f"link.rate = '{n}bps'")], "is not from"),
    "Capture: A `replay --setup` file":
        (lambda n: ["replay", SOURCE / "pcaps/rc-send.pcap", "--setup", file("", n)], "at most"),
    "Script: A file": (lambda n: script("wait 1s", n), "holds at most"),
    "Script: Its data, written out": (written_out, "may add up to"),
    "Script: The data of a packet": (lambda n: script(f"inject SEND_ONLY data={n}*a"), "at most"),
    "Script: A time": (lambda n: script(f"wait {n // 1000}us"), "up to"),
    "Socket: Its path":
        (lambda n: ["conform", "--socket", "none/".ljust(n, "s")], "at most"),
    "Socket: A `--device` file": (lambda n: ["conform", "--device", file("", n)], "at most"),
    "Scenario: A file": (lambda n: scenario("", size=n), "has at most"),
    "Scenario: Depth of its tables and lists":
        (lambda n: scenario("a" + ".a" * (n - 1) + " = 1"), "nest at most"),
    "Scenario: A key, with those of its tables":
        (lambda n: scenario("a." + "b" * (n - 1) + " = 1"), "keys of at most"),
    "Scenario: Fault specs of a link":
        (lambda n: scenario(f"topology.fault = {[f'loss,qp={i + 20}' for i in range(n)]}"),
         "out of range"),
    "Scenario: A fault spec":
        (lambda n: scenario(f"topology.fault = '{'loss=0.1'.ljust(n, '0')}'"), "out of range"),
    "Scenario: Cases times swept combinations times the size of the file's keys and values":
        (bytes_times_cases, "at most"),
    "Scenario: Swept keys": (lambda n: scenario("[sweep]\n" + lines(n, "k{} = [1]")), "at most"),
    "Scenario: Keys of a case":
        (lambda n: scenario("[[case]]\nname = 'a'\n" + lines(n, "k{} = 1")), "at most"),
    "Scenario: Hosts": (lambda n: scenario(f"topology.hosts = {n}"), "out of range"),
    "Scenario: Switches":
        (lambda n: scenario(f"[topology]\nkind = 'leaf-spine'\nspines = {n - 2}"), "the limit is"),
    "Scenario: Links": (linked, "the limit is"),
    "Scenario: A node's name":
        (lambda n: scenario(f"topology.kind = 'explicit'\n[[link]]\nfrom = 'a'\nto = '{'b' * n}'"),
         "no name for a node"),
    "Scenario: Routes times their hosts": (routed, "routes may cover"),
    "Scenario: Workloads":
        (lambda n: scenario(lines(n - 1, "[[workload]]\nname = 'w{}'\nsize = 1")), "out of range"),
    "Scenario: Flows times their QPs":
        (lambda n: in_two_workloads(n, 256, "kind = 'poisson'\nflows = {flows}\nqps = 256\n"
                                            "size = 256"), "connections"),
    "Scenario: Work requests posted at once, over all QPs":
        (lambda n: in_two_workloads(n, 2**15, "qps = {flows}\nmessage = 1\nsize = '1GiB'",
                                    "nic.window = 65536"), "work requests"),
    "Scenario: Cases times swept combinations":
        (lambda n: scenario("", "--sweep", f"workload.size=1..{n}"), "at most"),
    "Scenario: Cases times swept combinations times the file's tables":
        (tables_times_cases, "at most"),
    "Scenario: Runs": (lambda n: scenario("", "--seed", f"1..{n}"), "at most"),
    "Scenario: Bounds of a run":
        (lambda n: scenario("[expect]\n" + lines(n, "w{}.flows = 1")
                            + lines(n, "[[workload]]\nname = 'w{}'\nsize = 1")), "at most"),
}


def milliseconds(ns):
    """Rounded away from a second, which lies within the limits."""
    return ns // 10**6 if ns < 10**9 else -(-ns // 10**6)


def check_edges(row, command, refusal):
    for inside, outside in row.edges():
        taken = uroce(*command(inside))
        assert not re.search(refusal, taken.stderr) and taken.returncode >= 0, taken.stderr
        refused = uroce(*command(outside))
        assert re.fullmatch(f"uroce: .*({refusal}).*\n", refused.stderr), refused.stderr
        assert refused.returncode in (2, 125) and refused.stdout == ""


SLOW = [f"Scenario: {what}" for what in ("A file", "Links", "Bounds of a run", "Workloads",
                                         "Cases times swept combinations times the file's tables")]


@pytest.mark.parametrize("key", [pytest.param(key, marks=soak if key in SLOW else ci)
                                 for key in REFUSED])
def test_the_limit_is_taken_and_one_more_refused(key):
    check_edges(ROWS[key], *REFUSED[key])


FAULT_VALUES = [key for key in rows_of("Fault") if key not in REFUSED]


@ci
@pytest.mark.parametrize("key", FAULT_VALUES)
def test_the_values_of_a_fault(key):
    row = ROWS[key]
    for start in row.names:
        check_edges(row, lambda n: faults(f"{start}{n}{row.unit}"), "--fault")


@ci
@pytest.mark.parametrize("key", rows_of("Scenario key"))
def test_the_keys_of_a_scenario(key):
    row, poisson = ROWS[key], "kind = 'poisson'\nflows = 1\nsize = 1"
    for name in row.names:
        check_edges(row, lambda n: scenario("", "--set", f"{name}={n}{row.unit}", workload=poisson),
                    "out of range|a time is at most")


@ci
def test_the_device_reports_the_tables_values(engine):
    """The tests of tests/verbs reach and pass what it reports."""
    text = uroce("profile", file("")).stdout + engine.run("ibv_devinfo", "-v").stdout
    reported = dict(re.findall(r"^\s*(\w+)(?::| =)\s+(\S+)", text, re.MULTILINE))
    for row in map(ROWS.get, rows_of("Device")):
        for name in row.names or [None]:
            assert int(reported[name], 0) == row.most, name


EXHAUSTED = {"Engine: Processes with a device open": "processes",
             "Engine: Connections: one for each command, and two at most for each process":
                 "connections",
             "Engine: XRC domains": "xrc_domains",
             "Engine: XRC SRQs": "xrc_srqs",
             "rdma_cm: Event channels in an engine": "channels",
             "rdma_cm: Multicast memberships in an engine": "memberships"}


def exhaust(lab, engine, kind, most):
    probe = lab.source("tests/integration/probes/exhaust.py")
    count, error = engine.run(PYTHON, probe, kind, most, timeout=300).stdout.split()
    return int(count), error


@soak
@pytest.mark.parametrize("key", EXHAUSTED, ids=EXHAUSTED.get)
def test_an_engines_table_runs_out_and_comes_back(lab, key):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 17000:
        pytest.skip("`ulimit -Hn` is below 17000")
    row, engine = ROWS[key], lab.engine().up()
    count, error = exhaust(lab, engine, EXHAUSTED[key], row.most + 1)
    assert count == row.most and row.past.startswith(f"`{error}`")
    # The probe's children outlive it, with all that they hold. Until then `status` may be refused.
    alone = re.compile(r"^processes +0$", re.MULTILINE)
    wait_until(lambda: alone.search(engine.uroce("status", status=None).stdout), "their end")
    assert exhaust(lab, engine, EXHAUSTED[key], 5) == (5, "none")


@ci
def test_an_engine_without_descriptors_refuses_at_once_and_recovers(lab):
    engine = lab.engine().up()
    pid = engine.status()["pid"]

    def allow(descriptors):
        lab.local.run("prlimit", "--pid", pid, f"--nofile={descriptors}:")

    def refused():
        """It is tried again, since a connection that has just ended may free one more."""
        used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
        allow(min(set(range(len(used) + 1)) - used))
        return "no connection or descriptor left" in engine.run("true", status=None).stderr

    wait_until(refused, "a refusal")
    assert "no connection or descriptor left" in engine.run("true", status=125).stderr
    allow(1024)
    engine.run("ibv_devinfo")


@ci
def test_a_queue_that_finds_no_memory_is_refused(lab, engine):
    if sanitizers.in_build():
        pytest.skip("a sanitizer's allocator ends the process instead")
    result = engine.run(PYTHON, lab.source("tests/integration/probes/no_memory.py"))
    assert re.findall(r"(ibv_\w+) refused: the process has no memory", result.stderr) == [
        "ibv_create_cq", "ibv_resize_cq", "ibv_create_srq", "ibv_modify_srq", "ibv_create_qp"]
    assert result.stdout == "ENOMEM\n" * 5 + "1 QP\n"


IP_ROW = "Option: Addresses given with `--ip`"


@ci
def test_addresses_of_a_port(lab):
    end = lab.link().a

    def show(count, status):
        addresses = [f"--ip=10.78.0.{i + 1}/24" for i in range(count)]
        engine = end.host.engine("--dpdk", f"net_af_packet0,iface={end.iface}", *addresses)
        return engine.run("uroce", "status", status=status)

    most = ROWS[IP_ROW].most
    assert f"10.78.0.{most}\n" in show(most, 0).stdout
    assert f"at most {most} addresses" in show(most + 1, 125).stderr


def block(kind, body):
    length = struct.pack("<I", 12 + len(body) + -len(body) % 4)
    return struct.pack("<I", kind) + length + body + bytes(-len(body) % 4) + length


def pcapng_with(middle):
    """A sound frame, and then these blocks."""
    frame = read_packets(SOURCE / "pcaps/ud-send.pcap")[0].data
    Path("t.pcapng").write_bytes(
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + INTERFACE
        + block(6, struct.pack("<5I", 0, 0, 0, len(frame), len(frame)) + frame) + middle)
    return "t.pcapng"


INTERFACE = block(1, struct.pack("<HHI", 1, 0, 0))


def pcap_with(size):
    """A sound frame, and then a record of that size."""
    frame = read_packets(SOURCE / "pcaps/ud-send.pcap")[0]
    Path("t.pcap").write_bytes(FILE_HEADER + frame.record()
                               + Packet(frame.ns, bytes(size)).record(snap=size))
    return "t.pcap"


CUT_SHORT = {
    "Capture: A pcap record": (pcap_with, "is longer than"),
    "Capture: A pcapng block":
        (lambda n: pcapng_with(block(6, bytes(n - 12))), "is longer than the limit"),
    "Capture: Interfaces of a pcapng section":
        (lambda n: pcapng_with(INTERFACE * (n - 1)), "are over")}


@ci
@pytest.mark.parametrize("key", CUT_SHORT)
def test_a_capture_is_read_up_to_its_limit(key):
    (capture, warning), most = CUT_SHORT[key], ROWS[key].most
    for count in most, most + 1:
        result = uroce("check", capture(count))
        assert result.returncode == (2 if count > most else 0), result.stdout
        assert (warning in result.stdout + result.stderr) == (count > most)


MESSAGES = {"Socket: A frame": 0, "Socket: A line of text": 1 << 31}


@ci
@pytest.mark.parametrize("key", MESSAGES)
def test_the_length_of_a_message_on_the_frame_socket(key):
    for inside, outside in ROWS[key].edges():
        for size in inside, outside:
            command = [BUILD / "bin/uroce", "conform", "--socket", "s", "--device",
                       file("clock = true\n")]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as runner:
                with socket.socket(socket.AF_UNIX) as device:
                    wait_until(lambda: device.connect_ex("s") == 0, "its socket")
                    device.sendall(struct.pack("!I", MESSAGES[key] | size))
                assert ("sent the length" in runner.communicate()[1]) == (size == outside)


REPLAY_ROW = "Capture: Frames that `replay` holds"


@soak
def test_a_replay_goes_on_in_a_second_part():
    datagram = read_packets(SOURCE / "pcaps/ud-send.pcap")[0]
    datagram = datagram.resized(4096 - len(datagram.data) // 4 * 4)
    most = ROWS[REPLAY_ROW].most
    frames = most // len(datagram.data)
    with open("t.pcap", "wb") as capture:
        capture.write(FILE_HEADER)
        for i in range(frames * 21 // 20):
            capture.write(datagram.set(psn=i).later(i * 1000).record())
    result = uroce("replay", "t.pcap")
    Path("t.pcap").unlink()
    assert re.search(rf"replayed in 2 parts of .*{most >> 20} MiB", result.stdout + result.stderr)
    assert f"read the whole file, {frames * 21 // 20} frames" in result.stdout


PACKETS_ROW = "Script: Packets that a case takes"


@ci
def test_a_case_takes_so_many_packets():
    most = ROWS[PACKETS_ROW].most
    for count in most, most + 1:
        text = lines(count, "inject WRITE_ONLY psn={0} data=8*a\nexpect ACK psn={0}")
        result = uroce("conform", file(CASE + text, name="input.conform"))
        assert (f"more than {most} packets" in result.stdout) == (count > most) == result.returncode


# Rows that another test reaches: that test, and where the number stands in the source.
PRIVATE_DATA = "rdma_cm/connection_test.cc RefusesOversizedPrivateData"
ELSEWHERE = {
    "Process: Unread events of a context or a completion channel":
        ("runtime/event_queue_test.cc KeepsTheOldestEventsUpToItsLimit", None, "kLimit = {most};"),
    "Memory: Kept ranges":
        ("verbs/pinning_test.cc PastTheLimitOfKeptRangesADmaFailsAndTouchesNothing", None,
         "kMostRanges = {most};"),
    "Engine: Frames held by faults":
        ("faults/delay_line_test.cc HoldsFramesUntilDueAndRefusesMoreThanItsLimit",
         "faults/delay_line.h", "kMaxBytes = size_t{{{mib}}} << 20;"),
    "Engine: Neighbours of a `--dpdk` port":
        ("pmd/ports_test.cc ForgetsTheOldestNeighbourWhenFull",
         "pmd/net/ip_host.h", "kMaxNeighbours = {most};"),
    "Engine: Routes that wait for a neighbour":
        ("pmd/ports_test.cc AsksOnceForManyRoutesAndRefusesTooMany",
         "pmd/net/neighbour_queue.h", "kMaxWaiting = {most};"),
    "Engine: Open netlink sockets":
        ("integration/test_system_tools.py test_a_netlink_socket_past_the_limit_is_hung_up_on",
         None, "range({most} + 1)"),
    "Engine: Objects of one process that `rdma res` lists":
        ("integration/test_system_tools.py test_objects_past_the_limit_are_counted_but_not_listed",
         None, "== {most} - 3"),
    "rdma_cm: Private data of a connect": (PRIVATE_DATA, None, "len = {past};"),
    "rdma_cm: Private data of an accept": (PRIVATE_DATA, None, "len = {past};"),
    "rdma_cm: Private data of a reject": (PRIVATE_DATA, None, "data.data(), {past})"),
    "rdma_cm: Private data of a UD request": (PRIVATE_DATA, None, "len = {past};"),
    "rdma_cm: Private data of a UD reply": (PRIVATE_DATA, None, "len = {past};"),
    "rdma_cm: A listener's backlog (0 asks for the limit)":
        ("rdma_cm/connection_test.cc ARequestPastTheBacklogIsDroppedAndRetried",
         "pmd/cm/addressing.h", "kMaxBacklog = {most};"),
    "rdma_cm: Ids in an engine":
        ("rdma_cm/channel_test.cc IdsAndAutomaticPortsRunOutAndComeBack", None, "ids({most})"),
    "rdma_cm: Automatic ports in a port space, by default":
        ("rdma_cm/channel_test.cc IdsAndAutomaticPortsRunOutAndComeBack", None,
         "{most}U - {least} + 1"),
    "rdma_cm: Unread events on a channel":
        ("rdma_cm/channel_test.cc UnreadEventsAreBounded", None, "pending, {most}U"),
    "rdma_cm: Connections, with those that are closing":
        ("roce/cm_manager_test.cc DropsRequestsPastItsLimit",
         "roce/cm/manager.h", "kMaxConnections = {most};"),
    "Socket: Peers at a time":
        ("integration/test_socket.py test_a_second_peer_waits_for_the_first", None,
         "served == {most}"),
    "Socket: What an engine's peer has not read":
        ("integration/test_socket.py test_a_peer_that_does_not_read_holds_programs_back",
         "pmd/net/socket_port.h", "kBacklogBytes = {kib} * 1024;"),
    "Capture: Flows that `check` follows":
        ("integration/test_check.py test_flows_past_the_limit_are_reported_as_not_checked", None,
         "== {most} "),
}


def test_other_tests_reach_the_same_numbers():
    for key, (test, source, words) in ELSEWHERE.items():
        path, name = test.split()
        text, row = (SOURCE / "tests" / path).read_text(), ROWS[key]
        assert name in text, key
        words = words.format(least=row.bounds[0], most=row.most, past=row.most + 1,
                             kib=row.most >> 10, mib=row.most >> 20)
        assert words in ((SOURCE / source).read_text() if source else text), key


def test_every_row_has_a_test():
    tested = [*REFUSED, *FAULT_VALUES, *rows_of("Scenario key"), *rows_of("Device"), *EXHAUSTED,
              *CUT_SHORT, *MESSAGES, *ELSEWHERE, IP_ROW, REPLAY_ROW, PACKETS_ROW]
    assert sorted(tested) == sorted(ROWS)
    assert len(ROWS) == len(re.findall(r"^\| ", PAGE, re.MULTILINE)) - len(SECTIONS)
