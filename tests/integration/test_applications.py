"""Debian's RDMA libraries and programs, unmodified. docs/applications.md has the commands."""

import errno
import sysconfig

import pytest

from harness import BUILD, free_port
from harness.mpi import UCX_ON_VERBS, UCX_PERFTEST

MIB = 1 << 20
ci = pytest.mark.ci


def test_ucx_lists_both_transports(site):
    listing = site.server.run("ucx_info", "-d")
    assert "Transport: rc_verbs" in listing.stdout
    assert "Transport: ud_verbs" in listing.stdout
    assert "WARN" not in listing.output and "ERROR" not in listing.output


@pytest.mark.parametrize("transports, test, size", [
    ("rc_verbs,ud_verbs", "tag_bw", 65536),
    pytest.param("rc_verbs,ud_verbs", "tag_lat", 8, marks=ci),
    pytest.param("rc_verbs,ud_verbs", "ucp_put_bw", 65536, marks=ci),
    pytest.param("rc_verbs,ud_verbs", "ucp_get", 65536, marks=ci),
    pytest.param("rc_verbs,ud_verbs", "ucp_am_bw", 4096, marks=ci),
    pytest.param("ud_verbs", "tag_bw", 65536, marks=ci),
    pytest.param("ud_verbs", "ucp_am_lat", 1024, marks=ci),
])
def test_ucx_protocols(site, transports, test, size):
    port, count = free_port(), 200
    command = [*UCX_PERFTEST, "-p", port, "-t", test, "-s", size, "-n", count, "-w", 10]
    with site.carrying(size * count):
        _, client = site.pair(command, [*command, site.address], port,
                              {**UCX_ON_VERBS, "UCX_TLS": transports})
    assert "Final:" in client.stdout


@ci
@pytest.mark.parametrize("test", ["fadd", "cswap", "ucp_fadd", "ucp_cswap"])
def test_ucx_atomics(site, test):
    port, count = free_port(), 500
    command = [*UCX_PERFTEST, "-p", port, "-t", test, "-s", 8, "-n", count, "-w", 10]
    if not test.startswith("ucp"):
        command += ["-x", "rc_verbs", "-d", "uroce0:1"]
    before = site.counters()
    site.pair(command, [*command, site.address], port, UCX_ON_VERBS)
    # An atomic's operands are in its headers, so it counts as two packets and no payload.
    assert (site.counters() - before)["rx_packets"] >= 2 * count


def test_libfabric_lists_the_verbs_provider(site):
    listing = site.server.run("fi_info", "-p", "verbs").stdout
    assert all(text in listing for text in ["domain: uroce0", "FI_EP_MSG", "FI_EP_DGRAM"])


@pytest.mark.parametrize("provider, endpoint, size", [
    ("verbs", "msg", 65536),
    pytest.param("verbs", "dgram", 1024, marks=ci),
    pytest.param("verbs;ofi_rxm", "rdm", 64, marks=ci),
    pytest.param("verbs;ofi_rxm", "rdm", MIB, marks=ci),
])
def test_libfabric_pingpong(site, provider, endpoint, size):
    port, count = free_port(), 20
    command = ["fi_pingpong", "-p", provider, "-e", endpoint, "-S", size, "-I", count, "-c"]
    with site.carrying(2 * size * count):
        site.pair([*command, "-B", port], [*command, "-P", port, site.address], port)


@ci
@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(site, verb):
    command = ["fio", "--name=job", "--ioengine=rdma", f"--port={free_port()}", "--bs=64k",
               "--size=4m"]
    # fio never retries after "receiver not ready", so its receiver has a buffer for every block.
    server = ["stdbuf", "-oL", *command, "--rw=read", "--iodepth=128"]
    client = [*command, "--rw=write", "--iodepth=4", f"--verb={verb}", f"--hostname={site.address}"]
    with site.carrying(4 * MIB):
        _, result = site.pair(server, client, "waiting for connection")
    assert "err= 0" in result.stdout


@ci
@pytest.mark.parametrize("test", [
    "rc_bw", "rc_bi_bw", "rc_lat", "rc_rdma_read_bw", "rc_rdma_read_lat", "rc_rdma_write_bw",
    "rc_rdma_write_lat", "rc_rdma_write_poll_lat", "rc_compare_swap_mr", "rc_fetch_add_mr",
    "ver_rc_compare_swap", "ver_rc_fetch_add"])
def test_qperf(site, test):
    # qperf's server tells the client its rdma_cm port before it listens there. If it loses its core
    # in between, the client is rightly rejected.
    for _ in range(4):
        port = free_port()
        server = site.server.start("qperf", "-lp", port)
        server.wait_for_port(port)
        before = site.counters()
        result = site.client.run("qperf", "-lp", port, site.address, "-cm1", "-t", 1, test,
                                 status=None)
        server.close()
        if "Event rejected" not in result.output:
            break
    assert result.status == 0 and " = " in result.stdout, result
    assert (site.counters() - before)["rx_packets"] >= 100


@ci
def test_gloo_allreduce_ring(site, lab):
    ranks, elements, rounds = 4, 100_000, 3
    program = lab.built("bin/applications/gloo_allreduce")
    hosts = [(site.server, site.address), (site.client, site.client_address)] * (ranks // 2)
    with site.carrying(ranks * (ranks - 1) * elements * rounds):
        processes = [engine.start(program, lab.folder, rank, ranks, engine.gid_index(own), elements)
                     for rank, (engine, own) in enumerate(hosts)]
        for process in processes:
            assert process.wait().stdout == f"checked {rounds * elements} sums\n"


def test_librpma_reads_writes_and_flushes(site, lab):
    if not (BUILD / "bin/applications/rpma_checks").exists():
        pytest.skip("this system has no librpma 1.0")
    program, port = lab.built("bin/applications/rpma_checks"), free_port()
    with site.carrying(2 * MIB):
        server, client = site.pair([program, "serve", site.address, port],
                                   [program, "connect", site.address, port])
    assert "checked the write" in server.stdout and "checked the read" in client.stdout


@pytest.mark.parametrize("order", ["$LD_PRELOAD:$0", "$0:$LD_PRELOAD"])
def test_a_socket_program_under_rsockets(site, lab, order):
    library = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/rsocket/librspreload.so"
    program = ["sh", "-c", f'LD_PRELOAD="{order}" exec "$@"', library,
               lab.built("bin/applications/socket_echo")]
    port = free_port()
    with site.carrying(2 * (2 * MIB - 1)):
        _, client = site.pair([*program, "serve", site.address, port],
                              [*program, "connect", site.address, port])
    assert client.stdout == "checked the echo\n"


def test_vendors_libraries_refuse_the_device(engine):
    assert engine.run("python3", "-c", """
from ctypes import *
verbs, mlx5, efa = (CDLL(f"lib{name}.so.1") for name in ["ibverbs", "mlx5", "efa"])
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_open_device.restype = mlx5.mlx5dv_open_device.restype = c_void_p
mlx5.mlx5dv_is_supported.restype = c_bool
device = c_void_p(verbs.ibv_get_device_list(None)[0])
context = c_void_p(verbs.ibv_open_device(device))
answer = create_string_buffer(1024)
print(mlx5.mlx5dv_is_supported(device), mlx5.mlx5dv_open_device(device, answer),
      mlx5.mlx5dv_query_device(context, answer), efa.efadv_query_device(context, answer, 1024))
""").stdout.split() == ["False", "None", str(errno.EOPNOTSUPP), str(errno.EOPNOTSUPP)]
