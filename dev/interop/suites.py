"""Points whole test suites at Soft-RoCE: `uroce conform`, the verbs tests and rdma-core's own."""

import compileall
import contextlib
import gzip
import json
import re
from pathlib import Path

from harness import Lab, wait_until

from . import guest as rxe
from .guest import Guest, GuestProcess
from .network import Network
from .report import Report

PYTHON_SUITE = Path("/usr/share/doc/rdma-core/tests")
VENDOR_SPECIFIC = re.compile(r"test_(mlx5|efa)")
# They make objects until the device refuses, and Soft-RoCE's limits exceed the guest's memory.
TOO_LARGE = "CountLimit.*:Multicast.*Limit*:Scale.*:SizeLimit.TheDeepest*"
# They need options of uroce's.
ONLY_FOR_UROCE = "Quirk.*:SlowLink.*"
LONGEST_SILENCE = 10.0


def run_conform(lab: Lab, network: Network, guest: Guest, report: Report) -> None:
    host = network.bare_host()
    network.pass_rejections()
    agent = guest.start(lab.built("bin/uroce-conform-agent"), rxe.IPV4)
    wait_until(lambda: "listening" in agent.so_far().output or not agent.running(), "the agent")
    result = host.run(host.binary, "conform", "--agent", rxe.IPV4, "--patience", 1000, "--json",
                      status=None, timeout=600)
    report.keep("conform", result.output + agent.close().output)
    cases = json.loads(result.stdout).get("cases")
    if result.status == 2 or not cases:
        report.record("conform.all", f"it could not judge: {result.stderr}")
    for case in cases or []:
        name = f"conform.{case['name']}"
        if case["result"] == "skipped":
            report.skip(name, case["observed"])
        elif case["result"] == "passed":
            report.record(name, None)
        else:
            report.keep(name, json.dumps(case, indent=2))
            report.record(name, case["observed"])


def run_verbs_tests(lab: Lab, _: Network, guest: Guest, report: Report) -> None:
    """A test that crashes or hangs fails, and the rest run in a new process."""
    guest.set_mtu(4200)
    program = lab.built("tests/verbs/verbs_tests")
    names = _gtest_names(lab.local.run(program, "--gtest_list_tests",
                                       f"--gtest_filter=-{TOO_LARGE}:{ONLY_FOR_UROCE}").stdout)
    while names:
        output = follow(guest.start("env", "VERBS_TEST_PATIENCE_MS=500", program,
                                    f"--gtest_filter={':'.join(names)}"))
        runs = re.findall(r"^\[ RUN      \] (\S+)\n(.*?)(?=^\[ RUN |^\[-{10}\]|\Z)", output,
                          re.MULTILINE | re.DOTALL)
        assert runs, f"no test ran:\n{output}"
        for name, text in runs:
            names.remove(name)
            if "[       OK ]" in text:
                report.record(f"verbs.{name}", None)
            elif "[  SKIPPED ]" in text:
                report.skip(f"verbs.{name}", "".join(re.findall("needs .*", text)[:1]))
            else:
                fault = "it failed" if "[  FAILED  ]" in text else "it crashed or hung"
                report.record(f"verbs.{name}", fault, text)


def run_python_suite(lab: Lab, _: Network, guest: Guest, report: Report) -> None:
    if not (PYTHON_SUITE / "run_tests.py").exists():
        return report.skip("python.all", f"{PYTHON_SUITE} is missing")
    guest.set_mtu(9000)
    folder = lab.local.binary.parents[1] / "python/tests"
    folder.mkdir(parents=True)
    for path in PYTHON_SUITE.glob("*.py*"):
        if not VENDOR_SPECIFIC.match(path.name):
            packed = path.suffix == ".gz"
            (folder / path.name.removesuffix(".gz")).write_bytes(
                gzip.decompress(path.read_bytes()) if packed else path.read_bytes())
    # Compiling is much faster out here.
    compileall.compile_dir(folder, quiet=1)
    process = guest.start("/usr/bin/python3", lab.source("tests/integration/run_python_suite.py"),
                          folder, "outcomes.json")
    try:
        follow(process, longest_silence=120)
    finally:
        report.keep("python", process.so_far().output)
    outcomes = json.loads(guest.run("cat", "outcomes.json").stdout)
    for name in outcomes["passed"]:
        report.record(name.replace("tests", "python", 1), None)
    for name, reason in outcomes["skipped"].items():
        report.skip(name.replace("tests", "python", 1), reason.strip().splitlines()[0])
    for name, trace in outcomes["failed"].items():
        report.record(name.replace("tests", "python", 1), trace.strip().splitlines()[-1], trace)


def _gtest_names(listing: str) -> list[str]:
    names, suite = [], ""
    for line in listing.splitlines():
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    return names


def follow(process: GuestProcess, longest_silence: float = LONGEST_SILENCE) -> str:
    """Returns the output once the process has ended, or has been silent for too long."""
    with contextlib.suppress(AssertionError):
        while process.running():
            seen = len(process.so_far().output)
            wait_until(lambda: len(process.so_far().output) > seen or not process.running(),
                       "more output", longest_silence)
    return process.close().output
