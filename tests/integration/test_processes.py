"""Programs under sanitizers and debuggers, programs that fork, and many programs at once."""

import pytest

from harness import conda, free_port

TEXT = "watched closely"
GDB = ["gdb", "-batch", "-nx", "-return-child-result"]


@pytest.mark.parametrize("watcher, program", [
    pytest.param([], "applications/first_message_asan", id="asan"),
    pytest.param(["valgrind", "-q", "--error-exitcode=9"], "examples/first_message", id="valgrind",
                 marks=pytest.mark.ci),
    pytest.param([*GDB, "-ex", "run", "--args"], "examples/first_message", id="gdb",
                 marks=pytest.mark.ci),
])
def test_both_ends_run_under_a_watcher(site, lab, watcher, program):
    command = [*watcher, lab.built(f"bin/{program}"), free_port()]
    with site.carrying(len(TEXT)):
        server, client = site.pair(command, [*command, site.address, TEXT])
    assert f"received: {TEXT}\n" in server.stdout
    assert "==" not in server.stderr + client.stderr


@pytest.mark.soak
def test_a_peer_held_at_a_breakpoint_for_a_minute(lab):
    """A shared ring's sender always has an atomic or a read in flight, so its timer is armed."""
    engine, program, port = lab.engine().up(), lab.built("bin/examples/channels"), free_port()
    script = ["tbreak shared_ring.cc:Receive", "run", "shell sleep 60", "continue"]
    hub = engine.start(*GDB, *(f"--eval-command={line}" for line in script), "--args",
                       program, "stream", port, "shared-ring", 2000, 64, 1, 1)
    hub.wait_for_output("listening")
    engine.run(program, "join", port, "127.0.0.1", timeout=180)
    output = hub.wait().stdout
    assert "Temporary breakpoint 1" in output.split("listening")[1]
    assert "checked 2000 messages" in output
    assert engine.counters()["rx_payload_bytes"] >= 2000 * 64


def run_python_workers(site, lab, python):
    command, port = [python, lab.source("tests/applications/python_workers.py")], free_port()
    with site.carrying(4 << 20):
        _, client = site.pair([*command, "serve", site.address, port],
                              [*command, "connect", site.address, port])
    return client.stdout


def test_python_forks_and_spawns_workers(site, lab):
    assert "checked both workers with /usr/lib/" in run_python_workers(site, lab, "python3")


@pytest.mark.soak
def test_condas_python_and_rdma_core(site, lab):
    prefix = conda.environment("python=3.12", "rdma-core=65.0")
    output = run_python_workers(site, lab, prefix / "bin/python")
    assert f"checked both workers with {prefix}/lib/" in output


@pytest.mark.parametrize("ranks", [6, pytest.param(64, marks=pytest.mark.ci)])
def test_all_to_all(site, lab, ranks):
    program, size = lab.built("bin/applications/all_to_all"), 8192
    # A local peer may wait for a core far longer than 8 tries of 67 ms. Over a wire the timer is
    # real, so it must allow for that: 4 s.
    ack_timeout = 20 if site.has_wire else 14
    hosts = [(site.server, site.server.gid_index(site.address)),
             (site.client, site.client.gid_index(site.client_address))] * (ranks // 2)
    with site.carrying(ranks * (ranks - 1) * size):
        processes = [engine.start(program, lab.folder / "board", rank, ranks, gid_index, size,
                                  ack_timeout)
                     for rank, (engine, gid_index) in enumerate(hosts)]
        for process in processes:
            assert process.wait().stdout == f"checked {ranks - 1} messages\n"
