"""Debian's unmodified RC programs on one host, each side in an unprivileged run of its own."""

import re

import pytest

PINGPONG_OPTIONS = ["-g 0", "-g 1", "-g 1 -e", "-g 1 -s 1048576 -n 50"]
OPERATIONS = ["send", "write", "read"]
PERFTESTS = [f"ib_{operation}_{kind}" for operation in OPERATIONS for kind in ("bw", "lat")]


@pytest.fixture(scope="module", params=[[], ["--via-engine"]], ids=["direct", "via-engine"])
def path(request, module_lab):
    """A running engine for each of the two ways that a local frame can take."""
    return module_lab.engine(*request.param).up()


def run_pair(engine, command):
    """Also checks that frames flowed, by the way that was asked for."""
    before = engine.counters()
    results = engine.pair(command, timeout=180)
    grown = {name: value - before[name] for name, value in engine.counters().items()}
    assert grown["rx_payload_bytes"] > 0
    through_engine = grown["engine_forwarded"] > grown["tx_packets"] / 2
    assert through_engine == ("--via-engine" in engine.options)
    return results


def reported_sizes(result):
    """The message sizes of the rows in perftest's table."""
    return [int(size) for size in re.findall(r"^\s*(\d+)\s+\d+\s+\d+\.\d+", result.stdout, re.M)]


@pytest.mark.parametrize("options, names, mtu", [
    ([], ["uroce0"], 4096),
    (["--mtu", 1500, "--devices", 2], ["uroce0", "uroce1"], 1024),
])
def test_ibv_devinfo(lab, options, names, mtu):
    result = lab.engine(*options).run("ibv_devinfo", "-v")
    assert sorted(re.findall(r"hca_id:\s+(\S+)", result.stdout)) == names
    for line in r"state:\s+PORT_ACTIVE", rf"active_mtu:\s+{mtu} ", r"link_layer:\s+Ethernet":
        assert len(re.findall(line, result.stdout)) == len(names)
    assert "::ffff:127.0.0.1, RoCE v2" in result.stdout
    assert result.stderr == ""


def test_two_runs_need_no_up_and_leave_nothing(lab):
    engine = lab.engine()
    engine.pair("ibv_rc_pingpong -g 1 -n 10")
    assert list(lab.folder.iterdir()) == []
    engine.uroce("status", status=1)


@pytest.mark.parametrize("options", PINGPONG_OPTIONS)
def test_ibv_rc_pingpong(path, options):
    for result in run_pair(path, f"ibv_rc_pingpong {options}"):
        assert re.search(r"\d+ iters in", result.stdout)


# Ends that spin on one core take a time slice for each of the default 1000 rounds.
@pytest.mark.parametrize("options", ["-n 100", pytest.param("", marks=pytest.mark.ci)])
@pytest.mark.parametrize("program", PERFTESTS)
def test_perftest(path, program, options):
    _, client = run_pair(path, f"{program} {options}")
    assert reported_sizes(client) == [65536 if program.endswith("bw") else 2]


# perftest spins for a fifth of a second or more at each size, to measure the CPU's clock.
@pytest.mark.parametrize("program", [
    pytest.param(program, marks=pytest.mark.ci if program == "ib_write_bw" else pytest.mark.soak)
    for program in PERFTESTS])
def test_perftest_at_every_size(path, program):
    _, client = run_pair(path, f"{program} -a -n 20")
    assert reported_sizes(client) == [2**power for power in range(1, 24)]


@pytest.mark.ci
@pytest.mark.parametrize("operation", OPERATIONS)
def test_perftest_both_ways_on_eight_qps(path, operation):
    # Without -N, perftest spends half a minute on finding its peak rate.
    _, client = run_pair(path, f"ib_{operation}_bw -q 8 -b -N")
    assert reported_sizes(client) == [65536]


@pytest.mark.parametrize("iterations", [10, pytest.param(100, marks=pytest.mark.ci)])
def test_ibv_rc_pingpong_under_loss(lab, iterations):
    engine = lab.engine("--fault", "loss=5%", "--seed", 10).up()
    engine.pair(f"ibv_rc_pingpong -g 1 -s 65536 -n {iterations}")
    counters = engine.counters()
    assert counters["drop_fault"] > 0 and counters["retransmitted_packets"] > 0


def test_ibv_rc_pingpong_when_the_last_ack_is_lost(lab):
    """The side that sent that ACK exits, so the engine has to answer the retry."""
    engine = lab.engine("--fault", "loss=5%", "--seed", 7).up()
    for _ in range(300):
        engine.pair("ibv_rc_pingpong -g 1 -s 8 -n 1")
        if engine.counters()["closed_qp_acks"] > 0:
            return
    pytest.fail("no pair lost its last ACK")
