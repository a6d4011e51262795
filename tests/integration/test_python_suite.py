"""rdma-core's own Python suite, which Debian ships among the package's documents."""

import gzip
import json
import re
from pathlib import Path

import pytest

from harness import SOURCE, debian

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
VENDOR_SPECIFIC = re.compile(r"tests\.test_(mlx5|efa)")
LEAST_PASSES = 140
as_documented = pytest.mark.skipif(debian.own_release() != "bookworm",
                                   reason="the manual counts the tests of Debian 12's rdma-core")


def unpack(folder):
    folder.mkdir()
    for path in PACKAGED.glob("*.py*"):
        packed = path.suffix == ".gz"
        content = gzip.decompress(path.read_bytes()) if packed else path.read_bytes()
        (folder / (path.stem if packed else path.name)).write_bytes(content)
    return folder


def documented_skips():
    """The table of skips in docs/compatibility.md, as {reason: count}."""
    text = (SOURCE / "docs/compatibility.md").read_text()
    section = text.split("## rdma-core's Python suite")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\d+) \| `(.+?)` \|", section, re.MULTILINE)
    return {reason: int(count) for count, reason in rows}


@pytest.fixture(scope="module")
def outcomes(module_lab):
    if not (PACKAGED / "run_tests.py").exists():
        pytest.skip(f"{PACKAGED} is missing: this system leaves out the documents of packages")
    # The rdma_cm tests take their address from the device's interface.
    engine = module_lab.link(mtu=9000).a.engine()
    output = module_lab.folder / "outcomes.json"
    engine.run("/usr/bin/python3", module_lab.source("tests/integration/run_python_suite.py"),
               unpack(module_lab.folder / "tests"), output, timeout=300)
    return json.loads(output.read_text())


def test_nothing_fails(outcomes):
    assert outcomes["passed"]
    assert not outcomes["failed"], "\n".join(map("\n".join, outcomes["failed"].items()))


@as_documented
def test_the_count_of_passes_holds(outcomes):
    generic = [name for name in outcomes["passed"] if not VENDOR_SPECIFIC.match(name)]
    assert len(generic) >= LEAST_PASSES


@as_documented
def test_every_generic_skip_is_documented(outcomes):
    room = documented_skips()
    for name, reason in outcomes["skipped"].items():
        if VENDOR_SPECIFIC.match(name):
            continue
        listed = next((listed for listed in room if reason.startswith(listed)), None)
        assert listed and room[listed] > 0, f"{name} was skipped: {reason}"
        room[listed] -= 1
