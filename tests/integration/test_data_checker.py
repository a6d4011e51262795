"""Every byte arrives as it was sent: tests/data_checker on one host, across veth and under loss."""

import pytest

ci = pytest.mark.ci
MIB = 1 << 20

RELIABLE = ["--transport rc", "--transport rc --srq --windows", "--transport xrc"]
UNRELIABLE = ["--transport uc", "--transport uc --srq", "--transport ud", "--transport ud --srq"]
SEVERAL_PROCESSES = ["--mode shared-xrc --count 200", "--mode atomics --count 500"]
WORKLOADS = RELIABLE + UNRELIABLE + SEVERAL_PROCESSES


@pytest.fixture(scope="module")
def check(module_lab):
    """Runs the checker's server on an engine, and its client there or on another."""
    program = module_lab.built("bin/uroce-data-checker")

    def run(server, arguments, **options):
        results = server.pair(f"{program} {arguments}", port_option="--port", **options)
        if "status" not in options:
            assert all("every byte is right" in result.stdout for result in results)
        return results

    return run


@pytest.fixture(scope="module")
def via_engine(module_lab):
    return module_lab.engine("--via-engine").up()


@pytest.fixture(scope="module")
def lossy(module_lab):
    return module_lab.engine("--fault", "loss=5%", "--seed", 1).up()


@pytest.fixture(scope="module", params=[1500, pytest.param(9000, marks=ci)])
def wire(request, module_lab):
    link = module_lab.link(request.param)
    return link, link.a.engine().up(), link.b.engine().up(), 1024 if request.param < 9000 else 4096


@pytest.mark.parametrize("spoil, place", [("payload", "the client's operation"),
                                          ("guard", "a guard")])
def test_one_wrong_byte_fails_both_sides(check, engine, spoil, place):
    server, client = check(engine, f"--spoil {spoil}", status=1)
    assert f"wrong byte in {place}" in server.stderr
    assert "every byte is right" not in server.stdout + client.stdout


@pytest.mark.parametrize("arguments, cure", [("--mtu 1000", "power of two"),
                                             ("--size 0", "--size must be from 1"),
                                             ("--count many", "whole number"),
                                             ("--mode bulk --transport ud", "only --mode mixed")])
def test_a_bad_option_is_named(lab, arguments, cure):
    program = lab.built("bin/uroce-data-checker")
    assert cure in lab.local.run(program, *arguments.split(), status=1).stderr


@pytest.mark.parametrize("workload", WORKLOADS)
def test_between_two_processes(check, engine, workload):
    check(engine, workload)


@pytest.mark.parametrize("options", ["--gid-index 0 --mtu 256 --seed 2",
                                     "--mtu 4096 --size 1000000 --count 200 --seed 3"])
def test_other_addresses_and_sizes(check, engine, options):
    check(engine, options)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_through_the_engine(check, via_engine, workload):
    before = via_engine.counters()["engine_forwarded"]
    check(via_engine, f"--seed 4 {workload}")
    assert via_engine.counters()["engine_forwarded"] > before


@pytest.mark.parametrize("family", ["ipv4", pytest.param("ipv6", marks=ci)])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_across_veth(check, wire, workload, family):
    link, server, client, mtu = wire
    address = getattr(link.a, family)
    gid = server.gid_index(address)
    assert gid == client.gid_index(getattr(link.b, family))
    before = server.counters()["wire_rx_frames"]
    check(server, f"--count 300 --gid-index {gid} --mtu {mtu} {workload}", client=client,
          address=address)
    assert server.counters()["wire_rx_frames"] > before


def quick_retries(workload):
    """Timers towards an XRC target are real, so they must outlast a process's wait for a core."""
    return f"--ack-timeout {14 if 'xrc' in workload else 10} {workload}"


@pytest.mark.parametrize("workload", RELIABLE + ["--mode shared-xrc --count 60",
                                                 "--mode atomics --count 200"])
def test_under_loss(check, lossy, workload):
    before = lossy.counters()["retransmitted_packets"]
    check(lossy, f"--count 300 --size 16384 {quick_retries(workload)}")
    assert lossy.counters()["retransmitted_packets"] > before


@pytest.mark.soak
@pytest.mark.parametrize("seed", [2, 3, 4])
@pytest.mark.parametrize("workload", RELIABLE)
def test_under_loss_with_more_seeds(check, lab, workload, seed):
    engine = lab.engine("--fault", "loss=5%", "--seed", seed).up()
    check(engine, f"--count 1000 --seed {seed} {quick_retries(workload)}")


def test_the_very_last_ack_is_lost(check, lab):
    engine = lab.engine("--fault", "loss=5%", "--seed", 1).up()
    check(engine, "--mode exit --size 100 --count 100 --ack-timeout 12")
    assert engine.counters()["closed_qp_acks"] > 0


@pytest.mark.parametrize("size, options", [(32 * MIB, []), (32 * MIB, ["--via-engine"]),
                                           pytest.param(1024 * MIB, [], marks=ci),
                                           pytest.param(1024 * MIB, ["--via-engine"],
                                                        marks=pytest.mark.soak)])
def test_reads_both_ways_beside_stopped_processes(check, lab, size, options):
    check(lab.engine(*options),
          f"--mode bulk --both-ways --stopped-peer --mtu 4096 --count 1 --size {size}", timeout=120)


@pytest.mark.soak
@pytest.mark.parametrize("operation, mtu", [("send", 4096), ("write", 4096), ("read", 256)])
def test_a_message_of_two_gibibytes(check, engine, operation, mtu):
    check(engine, f"--mode bulk --operation {operation} --mtu {mtu} --count 1 --size {2048 * MIB}",
          timeout=120)
