"""--hosts: what a host has, what stock programs make of it, and what is left afterwards."""

import dataclasses
import json
import os
import random
import re
import signal
from xml.etree import ElementTree

import pytest

from harness import SOURCE, pages
from harness.cluster import Cluster, holders_of
from harness.lab import IS_ROOT
from harness.mpi import UCX_PERFTEST
from harness.process import wait_until

MIB = 1 << 20
PYTHON = "/usr/bin/python3"
# Greets each connection and keeps it open.
PS = "env -u LD_PRELOAD ps -e"  # It hangs with ASan's runtime preloaded.
TCP_SERVER = """
import socket
listener, kept = socket.create_server(("", 9000)), []
while True:
    kept.append(listener.accept()[0])
    kept[-1].sendall(socket.gethostname().encode())
"""
TCP_CLIENT = """
import socket, sys
try:
    print(socket.create_connection((sys.argv[1], 9000), float(sys.argv[2])).recv(64).decode())
except TimeoutError:
    print("silence")
"""


@pytest.fixture(scope="module")
def cluster(module_lab):
    made = Cluster(module_lab.local, "--hosts", 3, "--devices", 2)
    for host in (1, 2, 3):
        made.serve(host, 9000, PYTHON, "-c", TCP_SERVER)
    return made


@pytest.fixture
def faults_cleared(cluster):
    yield
    cluster.fault("clear")


def greeting(cluster, host, name, patience=30):
    return cluster.run(host, PYTHON, "-c", TCP_CLIENT, name, patience).stdout.strip()


def pingpong(cluster, server, client, device=0, status=0):
    """Only RoCE uses the device's rail. The programs meet by TCP on the last one."""
    program = ["ibv_rc_pingpong", "-g", 1, "-n", 10, "-d", f"uroce{device}"]
    waiting = cluster.serve(server, 18515, *program)
    result = cluster.run(client, *program, f"host{server}-eth1", status=status)
    waiting.wait() if status == 0 else waiting.close()
    return result


def test_a_host_has_its_own_name_addresses_devices_and_identity(cluster):
    script = """hostname; cat /etc/hostname; echo $HOSTNAME; ls /sys/class/net | grep -c ^eth
                ip -o -4 address show scope global | awk '{print $2, $4}'
                ibv_devinfo -v | grep -o 'uroce[0-9]$\\|::ffff:[0-9.]*'"""
    assert cluster.sh(2, script).split() == [
        "host2", "host2", "host2", "2", "eth0", "10.0.0.2/24", "eth1", "10.0.1.2/24",
        "uroce0", "::ffff:10.0.0.2", "uroce1", "::ffff:10.0.1.2"]
    identity = "cat /proc/sys/kernel/random/boot_id /sys/class/infiniband/*/node_guid"
    identities = [line for host in (1, 2, 3) for line in cluster.sh(host, identity).split()]
    assert len(set(identities)) == 9
    assert cluster.sh(1, identity).split() == identities[:3]
    cluster.sh(1, "touch /dev/shm/mine")
    assert [cluster.sh(host, "ls /dev/shm") for host in (1, 2)] == ["mine\n", ""]


def test_a_program_that_gets_around_the_shim_sees_the_hosts_devices(cluster):
    script = """cd /sys/class; ls -d infiniband*/u* misc/rdma_cm; ls | grep -c ^infiniband$
                cat infiniband/uroce1/ports/1/gids/1 infiniband_verbs/uverbs1/ibdev
                ls infiniband/uroce1/device/net"""
    seen = cluster.run(1, "ssh", "host2", f"env -u LD_PRELOAD sh -ec '{script}'").stdout
    assert seen.split() == [
        "infiniband/uroce0", "infiniband/uroce1", "infiniband_verbs/uverbs0",
        "infiniband_verbs/uverbs1", "misc/rdma_cm", "1", "0000:0000:0000:0000:0000:ffff:0a00:0102",
        "uroce1", "eth1"]


def test_files_are_shared_and_keep_their_owner(cluster):
    cluster.sh(1, "echo hello > note")
    assert cluster.sh(3, "cat note") == "hello\n"
    assert (cluster.user.folder / "note").stat().st_uid == (cluster.user.user or os.geteuid())


def test_tcp_and_names_work_between_hosts(cluster):
    names = ("host1", "host2-eth0", "host3-eth1", "10.0.1.2", "localhost")
    assert [greeting(cluster, 3, name) for name in names] == [
        "host1", "host2", "host3", "host2", "host3"]
    cluster.run(1, "ping", "-c", 1, "host2-eth1")


def test_each_host_has_its_own_rdma_cm_ports_and_takes_the_rail_of_the_address(cluster):
    servers = [cluster.serve(host, 7471, "rdma_server", "-p", 7471) for host in (1, 2)]
    status = cluster.engine.uroce("status").stdout
    assert [part.count("listener") for part in status.split("\nhost ")[1:]] == [1, 1, 0]
    assert [len(cluster.sh(host, "rdma res show cm_id").splitlines()) for host in (1, 3)] == [2, 0]
    before = cluster.sent()
    cluster.run(3, "rdma_client", "-s", "host2-eth1", "-p", 7471)
    assert {key for key, sent in cluster.sent().items() if sent > before[key]} == {
        ("host2", "uroce1"), ("host3", "uroce1")}
    cluster.run(1, "rdma_client", "-s", "127.0.0.1", "-p", 7471)
    for server in servers:
        server.wait()


def test_stats_name_the_host_of_each_process_and_qp(cluster):
    server = cluster.serve(2, 18515, "ibv_rc_pingpong", "-g", 1, "-d", "uroce1")
    stats = cluster.stats()
    assert [(qp["host"], qp["device"]) for qp in stats["qps"]] == [("host2", "uroce1")]
    assert [(each["host"], each["command"]) for each in stats["processes"]] == [
        ("host2", "ibv_rc_pingpong")]
    assert [cluster.sh(host, "rdma res show qp").count("uroce1/1") for host in (1, 2)] == [0, 1]
    server.close()


def test_ssh_and_run_lead_from_host_to_host(cluster):
    script = """export KEPT=yes
                ssh -x -o 'BatchMode yes' -lme me@host2 -q 'echo $KEPT $(hostname);' ssh 10.0.1.3 \\
                    cat /sys/class/infiniband/uroce0/ports/1/gids/1
                echo fed | ssh host3 cat; echo unread | ssh -n host3 cat
                ssh host2 uroce run -- hostname; uroce run --host host3 -- hostname
                ssh host2 exit 7 || echo $?; ssh host4 true || echo $?; ssh far true || echo $?
                cat $UROCE_HOSTFILE"""
    assert cluster.sh(1, script).split() == [
        "yes", "host2", "0000:0000:0000:0000:0000:ffff:0a00:0003", "fed", "host2", "host3", "7",
        "255", "255", "host1", "host2", "host3"]


def test_wait_looks_only_at_its_host_and_gives_up(cluster):
    server = cluster.serve(1, 7600, "rping", "-s", "-p", 7600)
    result = cluster.engine.uroce("wait", "--host", 2, "--port", 7600, "--timeout", 0.05, status=1)
    assert "nothing listens on port 7600 of host2" in result.stderr
    server.close()


def test_a_cut_rail_shows_on_one_host_and_spares_the_other_rail(cluster, faults_cleared):
    cluster.fault("link-down,host=1,device=0")
    states = "cat /sys/class/infiniband/*/ports/1/state /sys/class/net/eth[01]/carrier"
    assert cluster.sh(1, states).splitlines() == ["1: DOWN", "4: ACTIVE", "0", "1"]
    assert cluster.sh(2, states).splitlines() == ["4: ACTIVE", "4: ACTIVE", "1", "1"]
    assert "RETRY_EXC_ERR" in pingpong(cluster, 1, 2, status=1).stderr
    pingpong(cluster, 1, 2, device=1)
    pingpong(cluster, 3, 2)
    cluster.fault("clear")
    pingpong(cluster, 1, 2)
    assert greeting(cluster, 2, "host1") == "host1"


def test_a_partition_cuts_tcp_and_rdma_cm_silently(cluster, faults_cleared):
    server = cluster.serve(3, 7472, "rdma_server", "-p", 7472)
    cluster.fault("partition,host=3")
    assert greeting(cluster, 1, "host2") == "host2"
    assert [greeting(cluster, *way, 0.2) for way in ((1, "host3-eth1"), (3, "host2"))] == [
        "silence", "silence"]
    dropped = cluster.stats()["counters"]["drop_fault"]
    client = cluster.start(2, "rdma_client", "-s", "host3", "-p", 7472)
    wait_until(lambda: cluster.stats()["counters"]["drop_fault"] > dropped, "the request's loss")
    assert client.running()
    cluster.fault("clear")
    assert greeting(cluster, 1, "host3") == "host3"
    client.wait()
    server.wait()


@pytest.mark.ci
def test_multicast_reaches_only_the_members_on_its_side_of_a_partition(cluster, faults_cleared):
    cluster.fault("partition,host=1-2")
    before = cluster.stats()
    mckey = ["mckey", "-m", "239.7.7.7", "-C", 5, "-b"]
    near, far = (cluster.start(host, *mckey, f"10.0.0.{host}") for host in (2, 3))
    cluster.run(1, *mckey, "10.0.0.1", "-s")
    assert "data transfers complete" in near.wait().stdout
    assert cluster.stats()["counters"]["drop_fault"] - before["counters"]["drop_fault"] == 5
    assert far.running()
    far.close()


def test_what_ssh_started_outlives_the_host_that_started_it(lab):
    cluster = Cluster(lab.local, "--hosts", 2)
    launcher = cluster.start(1, "sh", "-c", """ssh -f host2 exec rdma_server -p 7471
                                               ssh host2 exec rdma_server -p 7472""")
    for port in (7471, 7472):
        cluster.engine.uroce("wait", "--host", 2, "--port", port)
    cluster.fault("power-off,host=1")
    wait_until(lambda: not launcher.running() and "ssh" not in cluster.sh(2, PS), "ssh's end")
    for port in (7471, 7472):
        cluster.run(2, "rdma_client", "-s", "host2", "-p", port)


def test_a_running_cluster_decides_what_a_run_may_ask(cluster):
    run = cluster.engine.uroce("run", "--fault", "loss,host=4", "--", "true", status=125)
    assert "the last is host3" in run.stderr
    change = cluster.engine.uroce("fault", "link-down,device=2", status=125)
    assert "last device is uroce1" in change.stderr
    # It is linked statically, so only a cluster has any use for it.
    assert "statically linked" in cluster.engine.run("/sbin/ldconfig", "--version").stderr


def test_a_host_that_loses_power_says_no_goodbye(lab):
    cluster = Cluster(lab.local, "--hosts", 2, "--pcap", "t.pcapng")
    doomed = [cluster.serve(1, 9000, PYTHON, "-c", TCP_SERVER),
              cluster.serve(1, 7471, "rping", "-s", "-p", 7471)]
    cluster.sh(1, "setsid sleep 12345 >/dev/null 2>&1 &")
    tcp = cluster.start(2, PYTHON, "-uc", "import socket; s = socket.create_connection("
                        "('host1', 9000)); print(s.recv(9)); print(s.recv(9))")
    tcp.wait_for_output("host1")
    rdma = cluster.start(2, "rping", "-c", "-a", "host1", "-p", 7471)
    wait_until(lambda: cluster.sent()["host1", "uroce0"] > 0, "the first ping")
    cluster.fault("power-off,host=1")
    assert [process.wait(None).status for process in doomed] == [-signal.SIGKILL] * 2
    assert "host1 is off" in cluster.run(1, "true", status=125).stderr
    wait_until(lambda: "sleep" not in cluster.sh(2, PS), "the daemon's end")
    assert cluster.sh(2, "ss -Htn").startswith("ESTAB") and tcp.running()
    assert "DISCONNECT" not in rdma.close().output
    cluster.fault("clear")
    assert cluster.sh(1, "cat /sys/class/infiniband/uroce0/ports/1/state") == "4: ACTIVE\n"


def test_ucx_stripes_over_both_rails_unasked(cluster):
    before = cluster.sent()
    server = cluster.serve(1, 7473, *UCX_PERFTEST, "-p", 7473)
    cluster.run(2, *UCX_PERFTEST, "host1", "-p", 7473, "-t", "tag_bw", "-s", MIB, "-n", 20,
                "-w", 1)
    server.wait()
    after = cluster.sent()
    assert all(after["host2", device] - before["host2", device] > 8 * MIB
               for device in ("uroce0", "uroce1")), after


@pytest.mark.ci
@pytest.mark.parametrize("launcher, library", [("openmpi", "ompi-c"), ("mpich", "mpich")])
def test_mpi_finds_the_hosts_and_takes_rdma_unasked(lab, launcher, library):
    cluster = Cluster(lab.local, "--hosts", 4)
    mpirun = [f"mpirun.{launcher}", "-n", 8]
    assert sorted(cluster.run(1, *mpirun, "hostname").stdout.split()) == [
        f"host{n}" for n in (1, 1, 2, 2, 3, 3, 4, 4)]
    largest = MIB // 4
    program = lab.built(f"bin/applications/mpi_checks_{library}")
    assert "8 ranks checked" in cluster.run(1, *mpirun, program, largest, timeout=200).stdout
    # In the last alltoall alone, each of a host's two ranks sends to six elsewhere.
    assert min(cluster.sent().values()) >= 2 * 6 * largest


@pytest.mark.ci
def test_open_mpis_settings_rank_between_the_users_and_the_installations(lab):
    (lab.folder / ".openmpi").mkdir()
    (lab.folder / ".openmpi/mca-params.conf").write_text("mpi_yield_when_idle = 0\n")
    listing = Cluster(lab.local, "--hosts", 1).sh(1, "ompi_info --all --parsable")
    values = dict(re.findall(r":param:(\w+):value:(.*)", listing))
    assert [values[name] for name in ("mpi_yield_when_idle", "pml", "mtl")] == [
        "false", "^v", "^ofi"]


def test_hwloc_finds_the_devices_where_the_file_puts_them(lab):
    text = re.search(r"```toml\n(.*?)```", (SOURCE / "docs/cluster.md").read_text(), re.S)[1]
    (lab.folder / "t.toml").write_text(text)
    cluster = Cluster(lab.local, "--hosts", 2, "--topology", "t.toml")
    tree = ElementTree.fromstring(cluster.sh(2, "lstopo --of xml -"))

    def devices_below(address):
        below = tree.find(f".//object[@pci_busid='{address}']").iter("object")
        return [part.get("name") for part in below if part.get("type") == "OSDev"]

    assert devices_below("0001:01:00.0") == ["uroce0", "uroce1"]
    assert devices_below("0001:04:00.0") == ["uroce1"]
    assert devices_below("0001:81:00.0") == ["uroce2"]
    # As Mooncake and NCCL look.
    script = """cd /sys/class/infiniband; cat uroce[02]/ports/1/rate uroce[02]/../../numa_node
                realpath /sys/class/pci_bus/0001:81/../../0001:81:00.0"""
    assert cluster.sh(1, script).splitlines() == [
        "200 Gb/sec (4X HDR)", "25 Gb/sec (1X EDR)", "0", "1",
        "/sys/devices/pci0001:80/0001:80:01.0/0001:81:00.0"]


@pytest.mark.parametrize("options, file, phrase", [
    ("--hosts 0", "", "from 1 to 128"),
    ("--hosts 2 --host 3", "", "no host3: the last is host2"),
    ("--hosts 2 --host zero", "", "is no host"),
    ("--host 1", "", "--host needs a cluster"),
    ("--hosts 2 --udp", "", "a network of its own"),
    ("--hosts 2 --fault loss,host=1-3", "", "the last is host2"),
    ("--hosts 2 --fault link-down,device=1", "", "last device is uroce0"),
    ("--fault power-off,host=1", "", "only a cluster has hosts"),
    ("--hosts 2 --fault power-off", "", "needs a host"),
    ("--topology f", "[[device]]", "add --hosts"),
    ("--hosts 1 --topology absent", "", "No such file"),
    ("--hosts 1 --devices 2 --topology f", "[[device]]", "drop --devices"),
    ("--hosts 1 --topology f", "[[device]]\nsped = 1", "f:2: sped: unknown key"),
    ("--hosts 1 --topology f", "[[device]]\npci = '1:2'", "f:2: pci: give up to 8"),
    ("--hosts 1 --topology f", "[[device]]\npci = '0009:02:00.0/0009:01:00.0'", "a higher bus"),
    ("--hosts 1 --topology f", "[[device]]\npci = '0009:02:00.0'\n" * 2, "another device has"),
    ("--fabric f --hosts 3", "topology.hosts = 4", "must be 4"),
    ("--fabric f", "topology.hots = 4", "hots"),
    ("--fabric victim", "", "--fabric-case"),
    ("--fabric f --fabric-html f", "topology.hosts = 2", "--fabric-html"),
    ("--hosts 2 --fabric-slowdown 3", "", "go with --fabric"),
])
def test_a_wrong_cluster_is_refused_before_anything_starts(lab, options, file, phrase):
    (lab.folder / "f").write_text(file)
    result = lab.local.uroce("run", "--name", f"refused-{os.getpid()}", *options.split(), "--pcap",
                             "t.pcap", "--", "touch", "ran", status=125)
    assert phrase in result.stderr
    assert [path.name for path in lab.folder.iterdir()] == ["f"]


def test_a_system_that_forbids_namespaces_is_told_the_cure(lab):
    Cluster(lab.local, "--hosts", 1)
    # The limit is that of a user namespace which this test has made.
    script = """echo 0 | tee /proc/sys/user/max_user_namespaces >/proc/sys/user/max_pid_namespaces
                uroce run --hosts 2 -- true; echo $?; uroce doctor"""
    result = lab.local.run("unshare", "-Urn", "sh", "-c", script, status=None)
    cure = "It needs user namespaces: .*(sysctl|--security-opt)"
    assert re.search(cure, result.stderr) and result.stdout.startswith("125\n")
    assert re.search(f"^no +namespaces, for --hosts: .*{cure}", result.stdout, re.M)


def kill_a_part(lab, part):
    cluster = Cluster(lab.local, "--hosts", 2, "--devices", 2)
    engine, keeper = cluster.engine_and_keeper()
    cluster.sh(2, "setsid sleep 600 >/dev/null 2>&1 &")
    runs = [cluster.serve(1, 7471, "rping", "-s", "-p", 7471),
            cluster.start(2, "rping", "-c", "-a", "host1", "-p", 7471)]
    wait_until(lambda: cluster.sent()["host1", "uroce0"] > 0, "the first ping")
    # While the test holds a namespace, no other can get its number.
    held = [os.open(f"/proc/{run.children()[0]}/ns/{kind}", os.O_RDONLY)
            for run in runs for kind in ("net", "pid", "user")]
    namespaces = {os.readlink(f"/proc/self/fd/{fd}") for fd in held}
    assert {engine, keeper} < set(holders_of(namespaces))
    server = runs[0].children()[0]
    victim = {"engine": engine, "keeper": keeper, "run": runs[0].pid,
              "program": runs[1].children()[0]}.get(part)
    if victim:
        os.kill(victim, signal.SIGKILL)
    if part == "run":
        wait_until(lambda: server not in holders_of(namespaces), "the run's program to end")
    if part not in ("engine", "keeper"):
        cluster.engine.down()
    for run in runs:
        run.wait(None)
    wait_until(lambda: set(holders_of(namespaces)) <= {os.getpid()}, "every process to end")
    wait_until(lambda: not list(lab.folder.iterdir()), "the files to go")
    for fd in held:
        os.close(fd)


PARTS = ["none", "engine", "keeper", "run", "program"]


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_left(lab, part):
    kill_a_part(lab, part)


@pytest.mark.soak
def test_nothing_is_left_however_often_a_part_is_killed(lab):
    rounds = int(os.environ.get("UROCE_ROUNDS", 16))
    for part in random.Random(18).choices(PARTS[1:], k=rounds):
        kill_a_part(lab, part)


def test_a_killed_engine_takes_its_files_along_with_no_run_there_to_help(lab):
    engine, _ = Cluster(lab.local, "--hosts", 2).engine_and_keeper()
    os.kill(engine, signal.SIGKILL)
    wait_until(lambda: not list(lab.folder.iterdir()), "the files to go")


def test_a_cluster_for_one_command_ends_what_that_left_running(lab):
    Cluster(lab.local, "--hosts", 1).engine.down()
    script = f"""ssh host2 'setsid sleep 9{os.getpid()} >/dev/null 2>&1 &'
                 ssh host2 rdma_server -p 7471 & uroce run --host 2 -- rdma_server -p 7472 &
                 uroce wait --host 2 --port 7471 && uroce wait --host 2 --port 7472 && exit 3"""
    lab.engine("--hosts", 2).run("sh", "-c", script, status=3)
    lab.local.run("pgrep", "-f", f"^sleep 9{os.getpid()}", status=1)
    assert not list(lab.folder.iterdir())


@pytest.mark.skipif(not IS_ROOT, reason="needs a second user")
def test_another_user_can_neither_enter_a_host_nor_reach_its_devices(cluster):
    other = dataclasses.replace(cluster.user, user=cluster.user.user - 1)
    inside = cluster.start(1, "sh", "-c", "echo here; exec sleep 600")
    inside.wait_for_output("here")
    result = other.uroce("run", *cluster.engine.options, "--host", 1, "--", "true", status=125)
    assert "needs a cluster" in result.stderr
    for kinds in (["-n"], ["-U", "-n", "--preserve-credentials"]):
        refusal = other.run("nsenter", "-t", inside.children()[0], *kinds, "true", status=1)
        assert "Permission denied" in refusal.stderr or "not permitted" in refusal.stderr
    other.run("ls", cluster.engine.status()["folder"], status=2)
    # The cluster's user is `nobody`, as every other user would appear from inside.
    knock = ("import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
             f"s.connect('\\0uroce/{cluster.user.user}/{cluster.engine.name}'); print(s.recv(1))")
    assert other.run(PYTHON, "-c", knock).stdout == "b''\n"
    inside.close()


@pytest.mark.soak
def test_the_largest_usual_cluster_has_one_view(lab):
    cluster = Cluster(lab.local, "--hosts", 64, "--devices", 8, "--pcap", "t.pcap")
    pingpong(cluster, 64, 33, device=7)
    assert {key for key, sent in cluster.sent().items() if sent} == {
        ("host33", "uroce7"), ("host64", "uroce7")}
    assert "64 hosts, 512 devices" in cluster.engine.uroce("top", "--count", 1).stdout
    cluster.engine.down()
    assert json.loads(lab.local.uroce("check", "--json", "t.pcap").stdout)["verdict"] == "conforms"


@pytest.mark.ci
def test_the_manual_leads_to_a_failover(lab):
    Cluster(lab.local, "--hosts", 1).engine.down()
    page = lab.folder / "page.md"
    page.write_text((SOURCE / "docs/cluster.md").read_text().partition("\n## Hosts\n")[0])
    (lab.folder / "build/bin").mkdir(parents=True)
    (lab.folder / "build/bin/examples").symlink_to(lab.built("bin/examples"))
    name = lab.engine().name
    reader = dataclasses.replace(lab.local, env={**lab.local.env, "UROCE_NAME": name})
    servers = []
    for step in pages.steps(page):
        if step.command.endswith("&"):
            servers.append(reader.start("sh", "-c", step.command.removesuffix("&")))
            continue
        output = reader.run("sh", "-c", step.command).output.replace(f"'{name}'", "'default'")
        for line in step.shown.splitlines():
            assert re.search(pages.as_pattern(line), output), (line, output)
    assert [server.wait().stdout for server in servers][-1] == "checked all 400 blocks\n"
