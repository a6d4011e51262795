"""The folders are those of docs/architecture.md, and each includes only what its row allows."""

import graphlib
import re
from posixpath import dirname

import pytest

from harness import SOURCE

MANUAL = (SOURCE / "docs/architecture.md").read_text().partition("\n## Folders\n")[2]
ROWS = {folder: (job, uses) for folder, job, uses in re.findall(
    r"^\| `([\w/]+/)` \| (.*) \| (.*) \|$", MANUAL.partition("\n## ")[0], re.M)}
PRODUCT = ("capture_file/", "roce/", "faults/", "sim/", "pmd/", "verbs_provider/", "tools/")
# The headers that each library's name stands for in the table.
LIBRARIES = {"Abseil": "absl/", "DPDK": "rte_", "ISA-L": "isa-l", "libpcap": "pcap"}


def row_of(path):
    return max((folder for folder in ROWS if path.startswith(folder)), key=len, default=None)


def includes(folder):
    """Each source file of the row, with each header that it includes."""
    files = [path.relative_to(SOURCE).as_posix() for path in (SOURCE / folder).rglob("*")
             if path.suffix in (".cc", ".h")]
    found = [(file, header) for file in files if row_of(file) == folder for header in re.findall(
        r'^#include ["<](.*?)[">]', (SOURCE / file).read_text(), re.M)]
    assert found
    return found


@pytest.mark.parametrize("folder", [*PRODUCT, "pmd/ipc/"])
def test_a_folder_includes_only_what_it_may_use(folder):
    uses = [word.strip("`") for word in ROWS[folder][1].split(", ")]
    libraries = tuple(LIBRARIES[word] for word in uses if word in LIBRARIES)

    def is_allowed(header):
        if header.startswith(tuple(LIBRARIES.values())):
            return header.startswith(libraries)
        if (SOURCE / header).exists():
            return header in uses or row_of(header) in (folder, *uses)
        return True

    assert not [(file, header) for file, header in includes(folder) if not is_allowed(header)]


@pytest.mark.parametrize("folder", ["roce/", "faults/", "sim/"])
def test_the_protocol_the_faults_and_the_simulator_reach_no_system_call_thread_or_clock(folder):
    system = re.compile(r"(sys|net|linux)/.*|\w+\.h|thread|mutex|future|ctime|cstdio|\w*[of]stream")
    assert not [(file, header) for file, header in includes(folder) if system.fullmatch(header)]
    assert not [path for path in (SOURCE / folder).rglob("*")
                if path.suffix in (".cc", ".h") and re.search(r"::[Nn]ow\(\)", path.read_text())]


def test_no_folders_include_each_other():
    uses = {}
    for file, header in (pair for folder in (*PRODUCT, "pmd/ipc/") for pair in includes(folder)):
        if (SOURCE / header).exists() and dirname(header) != dirname(file):
            uses.setdefault(dirname(file), set()).add(dirname(header))
    assert "roce/wire" in uses["roce/transport"]
    # A cycle raises an error that names its folders.
    graphlib.TopologicalSorter(uses).prepare()


def test_only_the_ports_include_dpdk():
    assert {file.rpartition("/")[0] for file, header in includes("pmd/")
            if header.startswith("rte_")} == {"pmd/net"}


@pytest.mark.parametrize("folder", PRODUCT)
def test_a_row_names_the_folders_that_hold_its_code(folder):
    present = {f"{path.parent.name}/" for path in (SOURCE / folder).glob("*/*.cc")
               if f"{folder}{path.parent.name}/" not in ROWS}
    named = set(re.findall(r"`(\w+/)`", ROWS[folder][0]))
    assert present <= named
    assert not [name for name in named if not (SOURCE / folder / name).is_dir()]
