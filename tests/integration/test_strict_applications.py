"""--strict reports no error on stock programs. A run that had one would exit with 66."""

import pytest

from harness import free_port
from harness.mpi import STACKS, UCX_ON_VERBS, UCX_PERFTEST, Job
from harness.rdma_cm import run_pair
from harness.site import Site

MIB = 1 << 20
pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def strict(module_lab):
    return Site.make(module_lab, "one_host", "--strict")


@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong -g 1 -n 600 -c", "ibv_rc_pingpong -g 1 -n 50 -e -N",
    "ibv_uc_pingpong -g 1 -n 50", "ibv_ud_pingpong -g 1 -n 50", "ibv_srq_pingpong -g 1 -n 50",
    "ibv_xsrq_pingpong -g 1 -n 50", "ib_write_bw -F -n 300",
    *(pytest.param(f"{program} -F -n 300", marks=pytest.mark.soak)
      for program in ["ib_send_bw", "ib_read_bw", "ib_send_lat", "ib_write_lat -s 4096"])])
def test_pingpongs_and_perftest(strict, command):
    with strict.carrying(50):
        strict.server.pair(command)


def test_rping(strict):
    command = "rping -vV -C 20 -a ADDRESS"
    _, client = run_pair(strict.server, f"{command} -s", strict.client, f"{command} -c",
                         strict.address)
    assert client.stdout.count("ping data: rdma-ping-") == 20


@pytest.mark.parametrize("transports, test, size", [
    ("rc_verbs,ud_verbs", "tag_bw", 65536),
    ("rc_verbs,ud_verbs", "tag_lat", 8),
    ("rc_verbs,ud_verbs", "ucp_put_lat", 8),
    ("rc_verbs,ud_verbs", "ucp_get", 65536),
    pytest.param("rc_verbs,ud_verbs", "ucp_am_bw", 4096, marks=pytest.mark.soak),
    pytest.param("rc_verbs,ud_verbs", "ucp_fadd", 8, marks=pytest.mark.soak),
    pytest.param("ud_verbs", "tag_bw", 65536, marks=pytest.mark.soak),
    pytest.param("ud_verbs", "ucp_am_lat", 1024, marks=pytest.mark.soak),
])
def test_ucx(strict, transports, test, size):
    run_ucx_perftest(strict, transports, test, size)


def test_ucx_puts_have_no_error_but_their_known_one(lab):
    site = Site.make(lab, "one_host", "--strict", "--suppress", "send-buffer-changed")
    run_ucx_perftest(site, "rc_verbs,ud_verbs", "ucp_put_bw", 65536)


def run_ucx_perftest(site, transports, test, size):
    port = free_port()
    command = [*UCX_PERFTEST, "-p", port, "-t", test, "-s", size, "-n", 200, "-w", 10]
    with site.carrying(200):
        _, client = site.pair(command, [*command, site.address], port,
                              {**UCX_ON_VERBS, "UCX_TLS": transports})
    assert "Final:" in client.stdout


@pytest.mark.parametrize("provider, endpoint, size", [
    ("verbs", "msg", 65536), ("verbs", "dgram", 1024), ("verbs;ofi_rxm", "rdm", 64),
    ("verbs;ofi_rxm", "rdm", MIB)])
def test_libfabric(strict, provider, endpoint, size):
    port = free_port()
    command = ["fi_pingpong", "-p", provider, "-e", endpoint, "-S", size, "-I", 20, "-c"]
    with strict.carrying(2 * size * 20):
        strict.pair([*command, "-B", port], [*command, "-P", port, strict.address], port)


@pytest.mark.parametrize("stack", STACKS)
def test_mpi(lab, strict, stack):
    with strict.carrying(2 * MIB):
        result = Job(lab, strict, stack).run(2, MIB, timeout=120)
    assert f"2 ranks checked {MIB} bytes" in result.stdout
