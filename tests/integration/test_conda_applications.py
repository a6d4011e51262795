"""Current UCX, libfabric and MPIs as conda-forge packages them, and a program in Go."""

import subprocess

import pytest

from harness import BUILD, SOURCE, conda, free_port
from harness.cluster import Cluster
from harness.mpi import UCX_ON_VERBS

pytestmark = pytest.mark.soak

MIB = 1 << 20
LIBRARIES = ["libfabric=2.6.0", "ucx=1.22.0"]
OPEN_MPI = ["openmpi=5.0.11", *LIBRARIES]
MPICH = ["mpich=5.0.2", *LIBRARIES]
# A strong fence reads with an rkey that UCX makes only on mlx5.
WEAK_FENCE = {"UCX_FENCE_MODE": "weak"}
# UCX, which MPICH loads in any case, would hide a shrinking heap from libfabric's cache of MRs.
MPICH_ON_LIBFABRIC = ["MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=verbs;ofi_rxm", "UCX_MEM_EVENTS=no"]


@pytest.mark.parametrize("transports, test", [
    ("rc_verbs,ud_verbs", "tag_bw"), ("rc_verbs,ud_verbs", "ucp_put_bw"),
    ("rc_verbs,ud_verbs", "ucp_get"), ("ud_verbs", "tag_bw")])
def test_ucx(site, transports, test):
    port, size, count = free_port(), 65536, 200
    command = [conda.environment(*OPEN_MPI) / "bin/ucx_perftest", "-p", port, "-t", test,
               "-s", size, "-n", count, "-w", 10]
    with site.carrying(size * count):
        results = site.pair(command, [*command, site.address], port,
                            {**UCX_ON_VERBS, **WEAK_FENCE, "UCX_TLS": transports})
    assert "Final:" in results[1].stdout
    assert not any("ERROR" in result.output for result in results)


@pytest.mark.parametrize("provider, endpoint, size", [
    ("verbs", "msg", 65536), ("verbs", "dgram", 1024), ("verbs;ofi_rxm", "rdm", MIB)])
def test_libfabric(site, provider, endpoint, size):
    port, count = free_port(), 20
    # The package has no programs, and Debian's run on its library.
    newer = {"LD_LIBRARY_PATH": f"{conda.environment(*OPEN_MPI)}/lib"}
    assert "libfabric: 2.6.0" in site.server.run("fi_info", "--version", env=newer).stdout
    command = ["fi_pingpong", "-p", provider, "-e", endpoint, "-S", size, "-I", count, "-c"]
    with site.carrying(2 * size * count):
        site.pair([*command, "-B", port], [*command, "-P", port, site.address], port, newer)


@pytest.mark.parametrize("packages, settings", [
    pytest.param(OPEN_MPI, [], id="openmpi"),
    pytest.param(OPEN_MPI, ["OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi"], id="openmpi_libfabric"),
    pytest.param(MPICH, [], id="mpich"),
    pytest.param(MPICH, MPICH_ON_LIBFABRIC, id="mpich_libfabric")])
def test_mpi(lab, packages, settings):
    prefix, program = conda.environment(*packages), lab.folder / "mpi_checks"
    subprocess.run(["c++", "-std=c++20", f"-I{SOURCE}", f"-I{prefix}/include",
                    SOURCE / "tests/applications/mpi_checks.cc", f"{prefix}/lib/libmpi.so",
                    f"-Wl,-rpath,{prefix}/lib", "-o", program], check=True, timeout=120, umask=0o22)
    cluster = Cluster(lab.local, "--hosts", 2)
    result = cluster.run(1, "env", *settings, prefix / "bin/mpirun", "-n", 4, program, MIB,
                         timeout=120)
    assert f"4 ranks checked {MIB} bytes" in result.stdout
    assert "cuda" not in result.stderr  # The package's own settings silence that.
    # In the last alltoall alone, each of a host's two ranks sends to two elsewhere.
    assert min(cluster.sent().values()) >= 2 * 2 * MIB


@pytest.fixture(scope="module")
def go_checks(module_lab):
    go, program = conda.environment("go-nocgo=1.26.3") / "bin/go", module_lab.folder / "go_checks"
    subprocess.run(["env", "CGO_ENABLED=1", "CC=cc", f"GOCACHE={BUILD}/go-cache", go, "build",
                    "-o", program, SOURCE / "tests/applications/go_checks.go"],
                   check=True, timeout=600, umask=0o22)
    return program


@pytest.mark.parametrize("check", ["polling", "blocking", "netpoller", "faults"])
def test_go(engine, go_checks, check):
    before = engine.counters()["rx_payload_bytes"]
    assert engine.run(go_checks, check).stdout == f"checked {25 * MIB} bytes\n"
    assert engine.counters()["rx_payload_bytes"] - before >= 25 * MIB
