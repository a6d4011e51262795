"""Large inputs that once crashed or stalled a parser, the fuzzers, and 100,000 simulated runs."""

import os
import re
import subprocess
import sys

import pytest

from harness import BUILD, SOURCE

FLOW = "[[workload]]\nsize = 1\n"
NESTED = "{" + ".".join("a" * 250) + " = [\n"


def numbered(line, count):
    return "".join(line.format(number) + "\n" for number in range(count))


SCENARIOS = {
    "nest at most 16 deep": "x = [\n" + NESTED * 120 + "]}\n" * 120 + "]\n",
    "keys of at most 512 bytes": f"{FLOW}[expect.{'k' * 513}]\nx = 1\n",
    "a sweep has at most 64 keys": FLOW + "[sweep]\n" + numbered('k{} = "1,2"', 3000),
    "a case has at most 4096 keys": FLOW + '[[case]]\nname = "a"\n' + numbered("k{} = 1", 4097),
    "are at most 128 MiB": f'{FLOW}name = "{"n" * 140_000}"\n[sweep]\nnic.window = "32..1031"\n',
    "65 specs is out of range": FLOW + "[topology]\nfault = [" + '"loss",' * 65 + "]",
    "1025 B is out of range": f'{FLOW}[topology]\nfault = "{"loss":,<1025}"\n',
}


@pytest.mark.parametrize("refusal", SCENARIOS)
def test_an_outsize_scenario_is_refused(tmp_path, refusal):
    (tmp_path / "s.toml").write_text(SCENARIOS[refusal])
    result = subprocess.run([BUILD / "bin/uroce", "sim", tmp_path / "s.toml"], capture_output=True,
                            text=True, timeout=60)
    assert result.returncode == 2 and refusal in result.stderr, result.stderr[:500]


@pytest.mark.soak
def test_each_fuzzer_runs_and_finds_nothing():
    result = subprocess.run([sys.executable, SOURCE / "dev/fuzz.py", "--seconds", "10"],
                            capture_output=True, text=True, timeout=3600)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    rows = [line.split() for line in result.stdout.splitlines() if line.endswith(" none")]
    built = re.findall(r'{"(\w+)", Fuzz', (SOURCE / "tests/fuzz/fuzzers.h").read_text())
    assert sorted(row[0] for row in rows) == sorted(built)
    assert all(int(edges.replace(",", "")) > 500 for _, _, edges, _, _ in rows), rows


@pytest.mark.soak
def test_every_byte_arrives_once_in_100000_simulated_runs():
    result = subprocess.run(
        [BUILD / "tests/sim_tests", "--gtest_filter=Property.Every*"], capture_output=True,
        env={**os.environ, "UROCE_FIRST_SEED": "0", "UROCE_SEEDS": "100000"}, text=True,
        timeout=1800)
    assert result.returncode == 0 and "PASSED  ] 1 test" in result.stdout, result.stdout
