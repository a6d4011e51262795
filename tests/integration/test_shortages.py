"""With too few descriptors, too little memory or too few threads, the error says which."""

import dataclasses
import os

import pytest

from harness import IS_ROOT, sanitizers

MIB = 2**20


def sweep(host, limit, values, cure):
    """Each run either works, or names the cure and leaves an earlier capture. Both must occur."""
    capture = host.folder / "t.pcap"
    outcomes = set()
    for value in values:
        host.run("sh", "-c", "echo earlier > t.pcap")
        options = host.engine("--pcap", "t.pcap", "--log", "t.log").options
        result = host.run("prlimit", f"--{limit}={value}", host.binary, "run", *options, "--",
                          "true", status=None)
        if not result.stderr.startswith("uroce: ") and "loading shared libraries" in result.stderr:
            continue  # Our code never ran.
        outcomes.add(result.status)
        if result.status != 0:
            assert cure in result.stderr and result.stderr.count("\n") == 1, (value, result)
            assert "TMPDIR" not in result.stderr and "drivers" not in result.stderr, (value, result)
            assert capture.read_text() == "earlier\n", (value, result)
        assert list(host.folder.glob("uroce-runtime.*")) == [], (value, result)
    assert outcomes == {0, 125}


@pytest.mark.ci
def test_too_few_descriptors(lab):
    sweep(lab.local, "nofile", range(4, 36), "`ulimit -n`")


@pytest.mark.ci
@pytest.mark.skipif(bool(sanitizers.in_build()), reason="a sanitizer maps terabytes")
def test_too_little_memory(lab):
    sweep(lab.local, "as", [*range(12 * MIB, 180 * MIB, 4 * MIB), 1024 * MIB], "`ulimit -v`")


@pytest.mark.ci
@pytest.mark.skipif(not IS_ROOT, reason="it takes a user who has no other process")
def test_too_few_processes_and_threads(lab):
    alone = dataclasses.replace(lab.local, user=2_000_000 + os.getpid())
    sweep(alone, "nproc", [*range(1, 9), 64], "`ulimit -u`")


def test_doctor_blames_the_limit(lab):
    result = lab.local.run("prlimit", "--nofile=20", lab.local.binary, "doctor", status=1)
    assert "`ulimit -n`" in result.stdout


@pytest.mark.ci
@pytest.mark.skipif(bool(sanitizers.in_build()), reason="a sanitizer has needs of its own")
@pytest.mark.parametrize("limit, values, cause", [
    ("nofile", range(6, 20), "ulimit -n"),  # With fewer, libibverbs cannot load a provider.
    ("as", range(16 * MIB, 400 * MIB, 6 * MIB), "ulimit -v"),
    pytest.param("nproc", range(1, 16), "ulimit -u", marks=pytest.mark.skipif(
        not IS_ROOT, reason="it takes a user who has no other process"))])
def test_a_program_either_works_or_is_told_what_it_lacks(lab, limit, values, cause):
    host = dataclasses.replace(lab.local, user=2_000_000 + os.getpid()) if IS_ROOT else lab.local
    engine = host.engine().up()
    program = [lab.built("tests/verbs/verbs_tests"), "--gtest_filter=Ud.AMessageFollows*"]
    results = [engine.run("prlimit", f"--{limit}={value}", *program, status=None)
               for value in values]
    assert results[0].status != 0 and results[-1].status == 0
    assert not [result for result in results if result.status != 0 and cause not in result.stderr]
