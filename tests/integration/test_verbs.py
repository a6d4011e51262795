"""The contract of the verbs: tests/verbs on each kind of engine and with each libibverbs.

A comment "Pitfall N" in those tests names a row of ../shared/pitfalls.md, a list of bugs that real
projects met. The tests do not need that file.
"""

import dataclasses
import json
import subprocess

import pytest

from harness import BUILD, SOURCE, conda, sanitizers

ci = pytest.mark.ci

# These have tests of their own below.
SMALL_LINK = "Transfer.APathMtuAboveTheLinksLosesOnlyLongPackets"
HEAVY = "CountLimit.*:Multicast.*Limit*:Scale.*:SizeLimit.TheDeepest*"
SPECIAL = "Quirk.*:SlowLink.*"
# ThreadSanitizer hangs after a fault in an atomic operation, and lets no child of a process with
# threads start one.
BEYOND_TSAN = ["Memory.Dma*", "Memory.AnOnDemandRegionFollows*", "Memory.AnImplicitRegion*",
               "Process.AChildOpensTheDeviceAnew*", "Process.ABlockedSignal*"]

OLDEST_RDMA_CORE = "rdma-core=28.9"
NEWEST_RDMA_CORE = "rdma-core=65.0"
ABSENT_FROM_OLDEST = {"Query.TheThreeGidQueriesAgree", "Query.PromisesNoOrderWithinAMessage",
                      "WorkRequests.AnAtomicWriteStoresOneAlignedWord",
                      "Dmabuf.PeersReachItsRangeOfTheFileAndNoMore",
                      "Dmabuf.TheMrKeepsTheFileUntilItIsDeregistered",
                      "Dmabuf.BadArgumentsGetTheErrorsOfLinux"}


def run_tests(engine, program, selection, may_skip=frozenset(), environment=()):
    """Runs a GoogleTest program and checks that tests ran, and that only the listed skipped."""
    report = engine.host.folder / f"{engine.name}.json"
    result = engine.run("env", *environment, program, f"--gtest_filter={selection}",
                        "--gtest_brief=1", f"--gtest_output=json:{report}", status=None,
                        timeout=300)
    assert result.status == 0, f"{result.stdout[-6000:]}\n{result.stderr[-1500:]}"
    outcomes = {f"{suite['name']}.{test['name']}": test["result"]
                for suite in json.loads(report.read_text())["testsuites"]
                for test in suite["testsuite"]}
    assert outcomes
    assert {name for name in outcomes if outcomes[name] != "COMPLETED"} == may_skip


@pytest.fixture
def program(lab):
    return lab.built("tests/verbs/verbs_tests")


@pytest.mark.threads
@pytest.mark.parametrize("options, gid", [([], 1), pytest.param([], 0, marks=ci),
                                          pytest.param(["--via-engine"], 1, marks=ci)])
def test_contract(lab, program, options, gid):
    left_out = [SMALL_LINK, HEAVY, SPECIAL,
                *(BEYOND_TSAN if sanitizers.in_build() == "thread" else [])]
    run_tests(lab.engine("--devices", 2, *options), program, "-" + ":".join(left_out),
              environment=[f"VERBS_TEST_GID={gid}"])


def test_a_small_link(lab, program):
    run_tests(lab.engine("--mtu", 1500), program, f"{SMALL_LINK}:Ud.*")


@pytest.mark.parametrize("name, gid", [("connectx-3", 1), ("connectx-5", 3), ("e810", 1),
                                       ("soft-roce", 1)])
def test_the_quirks_of_a_profile(lab, program, name, gid):
    run_tests(lab.engine("--profile", name), program, "Quirk.*",
              environment=[f"VERBS_TEST_PROFILE={name}", f"VERBS_TEST_GID={gid}"])


def test_an_excess_of_reads_behind_a_slow_link(lab, program):
    run_tests(lab.engine("--fault", "rate=20K,op=read-response"), program, "SlowLink.*",
              environment=["VERBS_TEST_SLOW_LINK=1"])


@pytest.mark.parametrize("depth, state", [(2, "ERR"), (3, "RTS")])
def test_an_excess_of_reads_from_another_host_behind_a_slow_link(lab, depth, state):
    link = lab.link()
    probe = lab.source("tests/integration/probes/reads_in_turn.py")
    lab.source("tests/integration/probes/rc_end.py")
    reader = link.a.engine().start("python3", probe, "reader", link.b.ipv4, 8)
    served = link.b.engine("--fault", "rate=100K").run("python3", probe, "server", link.a.ipv4,
                                                       depth)
    assert served.stdout == f"{state}\n", reader.close()
    assert ("than its max_dest_rd_atomic of 2" in served.stderr) == (state == "ERR")


def test_sixteen_thousand_qps(lab, program):
    run_tests(lab.engine(), program, "Scale.*")


@ci
def test_each_limit_is_reached_and_enforced(lab, program):
    run_tests(lab.engine(), program, f"{HEAVY}-Scale.*")


def test_a_link_local_gid_does_not_cross_a_router(lab):
    """Pitfall 2."""
    router = lab.namespace()
    near, far = lab.link(b=router), lab.link(b=router)
    router.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    for link in (near, far):
        link.a.host.ip(f"route add default via {link.b.ipv4}")
    server, client = near.a.engine().up(), far.a.engine().up()

    def connect(gid, status):
        command = f"{lab.built('bin/uroce-data-checker')} --count 20 --gid-index {gid}"
        return server.pair(command, client, near.a.ipv4, status, port_option="--port")

    connect(server.gid_index(near.a.ipv4), status=0)
    for result in connect(0, status=1):
        assert "cannot connect the QP: Connection timed out" in result.stderr


def run_tool(*command):
    done = subprocess.run([str(word) for word in command], text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=900)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.fixture
def owner(lab):
    """This machine as the user who runs the tests, who can read the whole build folder."""
    return dataclasses.replace(lab.local, user=None)


@ci
@pytest.mark.parametrize("package, absent", [(OLDEST_RDMA_CORE, ABSENT_FROM_OLDEST),
                                             (NEWEST_RDMA_CORE, set())], ids=["oldest", "newest"])
def test_another_rdma_core(owner, program, package, absent):
    prefix = conda.environment(package)
    search_path = f"LD_LIBRARY_PATH={prefix}/lib"
    assert f"{prefix}/lib/libibverbs.so.1" in owner.run("env", search_path, "ldd", program).stdout
    engine = owner.engine("--devices", 2).up()
    for result in engine.pair(f"{prefix}/bin/ibv_rc_pingpong -g 1 -n 100"):
        assert "100 iters in" in result.stdout
    run_tests(engine, program, f"-{SMALL_LINK}:{HEAVY}:{SPECIAL}", absent, [search_path])


@ci
def test_flush_with_the_newest_rdma_core(owner):
    prefix = conda.environment(NEWEST_RDMA_CORE)
    program = owner.folder / "flush_tests"
    run_tool("c++", "-std=c++20", "-DUROCE_VERBS_HAVE_FLUSH", f"-I{SOURCE}", f"-I{prefix}/include",
             SOURCE / "tests/verbs/flush_test.cc", SOURCE / "tests/verbs/fixture.cc",
             SOURCE / "tests/rdma_cm/flush_test.cc", BUILD / "tests/rdma_cm/librdma_cm_support.a",
             BUILD / "tests/verbs/libverbs_support.a", "-lgtest_main", "-lgtest", "-lrdmacm",
             "-libverbs", "-o", program)
    run_tests(owner.engine(), program, "*", environment=[f"LD_LIBRARY_PATH={prefix}/lib"])
