"""Hundreds of kills at random moments, and a long load under faults: nothing is left or grows.

UROCE_SOAK_SEED picks the moments and the faults, and UROCE_SOAK_SECONDS shortens the load.
"""

import contextlib
import itertools
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import finish_pair, free_port, pair_commands, wait_until

ci, soak = pytest.mark.ci, pytest.mark.soak

SEED = int(os.environ.get("UROCE_SOAK_SEED", 1))
LOAD_SECONDS = float(os.environ.get("UROCE_SOAK_SECONDS", 600))
DEVICE_GONE = 3  # See tests/crashes/worker.cc.
# Heaps settle unevenly, and the engine remembers a closed connection for some seconds.
HEAP_SLACK_KIB = 1024


@dataclass
class Footprint:
    descriptors: int
    shared_mappings: int
    heap_kib: int

    @staticmethod
    def of(pid):
        process = Path(f"/proc/{pid}")
        heap = process.joinpath("status").read_text().split("RssAnon:")[1].split()[0]
        return Footprint(len(os.listdir(process / "fd")),
                         process.joinpath("maps").read_text().count("memfd:"), int(heap))

    def is_within(self, earlier):
        return (self.descriptors <= earlier.descriptors
                and self.shared_mappings <= earlier.shared_mappings
                and self.heap_kib <= earlier.heap_kib + HEAP_SLACK_KIB)


def assert_no_growth(name, pid, earlier):
    """A busy process holds more at one moment than at another, but a leak never goes back."""
    deadline = time.monotonic() + 10
    while not (now := Footprint.of(pid)).is_within(earlier):
        assert time.monotonic() < deadline, f"{name} grew from {earlier} to {now}"
        time.sleep(0.004)
    print(f"{name}: from {earlier} to {now}")


def processes_of(lab):
    """The command lines of all that was started in a lab, however it has detached itself."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if f"TMPDIR={lab.folder}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return found


def assert_nothing_is_left(lab, files):
    wait_until(lambda: not processes_of(lab), "the lab's processes to end", timeout=10)
    assert {path.name for path in lab.folder.iterdir()} <= files


class Party:
    """Workers that visit each other. See tests/crashes/worker.cc."""

    def __init__(self, lab, engine, size):
        self.program = lab.built("tests/crashes/crash_worker")
        self.engine = engine
        self.size = size
        self.random = random.Random(SEED)

    def start(self, index):
        return self.engine.start(self.program, index, self.size, "xrc",
                                 self.random.randrange(1 << 30))

    def await_moment(self, worker, start_up_seconds):
        """One time in three it falls in the worker's start, and otherwise among its visits."""
        starting, fraction = self.random.randrange(3) == 0, self.random.random()
        if not starting:
            await_visit(worker)
        time.sleep(fraction * (start_up_seconds if starting else 0.02))


def await_visit(worker, host=""):
    """Waits until the worker has finished one more visit, to that host if one is given."""
    before = len(worker.so_far().stdout)
    worker.wait_until(lambda: (new := worker.so_far().stdout[before:]) and str(host) in new,
                      f"a visit {host}")


@pytest.mark.parametrize("options, rounds", [
    pytest.param([], 8, marks=ci),
    pytest.param([], 200, marks=soak),
    pytest.param(["--via-engine"], 200, marks=soak),
])
def test_killing_applications(lab, options, rounds):
    engine = lab.engine(*options).up()
    pid = int(engine.status()["pid"])
    idle = Footprint.of(pid)
    party = Party(lab, engine, 3)
    workers = [party.start(index) for index in range(party.size)]
    survivor = workers[0]
    await_visit(survivor)
    watched = {"the engine": pid, "the survivor": survivor.children()[0]}

    def await_all_friends():
        for index, host in itertools.product(range(party.size), repeat=2):
            await_visit(workers[index], host)

    for number in range(rounds):
        if number == rounds // 4:
            await_all_friends()
            warm = {name: Footprint.of(process) for name, process in watched.items()}
        index = party.random.randrange(1, party.size)
        party.await_moment(workers[index], 0.02)
        assert workers[index].running(), workers[index].close()
        children = workers[index].children()
        workers[index].close()
        await_visit(survivor)
        # Its port is its own until it has quite gone.
        wait_until(lambda: not set(children) & set(processes_of(lab)), "the victim to end")
        workers[index] = party.start(index)

    await_all_friends()
    for name, process in watched.items():
        assert_no_growth(name, process, warm[name])
    for worker in workers:
        assert worker.running(), worker.close()
        worker.close()
    idle.heap_kib = warm["the engine"].heap_kib
    assert_no_growth("the idle engine", pid, idle)
    wait_until(lambda: engine.status()["processes"] == "0", "the engine to be alone")
    assert '"qps": []' in engine.uroce("stats", "--json").stdout
    engine.down()
    assert_nothing_is_left(lab, {"xrc"})


@pytest.mark.parametrize("rounds", [pytest.param(4, marks=ci), pytest.param(100, marks=soak)])
def test_killing_the_engine(lab, rounds):
    name = lab.engine().name
    party = Party(lab, None, 2)

    def engines():
        return [pid for pid, words in processes_of(lab).items() if words[0] == "uroce-engine"]

    def kill_engines():
        for pid in engines():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    for number in range(rounds):
        captures = number % 2 == 1
        party.engine = lab.local.engine(*["--pcap", "t.pcap"] * captures, name=name)
        workers = [party.start(index) for index in range(party.size)]
        wait_until(engines, "an engine")
        party.await_moment(workers[0], 0.1)
        was_busy = workers[0].so_far().stdout != ""
        # A run that has not yet joined its engine starts another.
        wait_until(lambda: kill_engines() or not any(worker.running() for worker in workers),
                   "the workers to end")
        for worker in workers:
            result = worker.close()
            failed_to_start = result.status == 125 and result.stdout == ""
            assert result.status == DEVICE_GONE or failed_to_start, result
        assert_nothing_is_left(lab, {"xrc", "t.pcap"})
        if captures and was_busy:
            assert "cut off" not in lab.local.uroce("check", "t.pcap", status=None).output
    assert "PORT_ACTIVE" in party.engine.run("ibv_devinfo").stdout


FAULTS = ["loss=1%", "duplicate=1%", "reorder=1%", "corrupt=0.2%", "rnr=0.5%", "jitter=100us"]
RESIDENTS = ["--transport rc --srq --windows", "--transport xrc"]
PASSERS_BY = ["--transport rc --count 300", "--mode shared-xrc --count 60",
              "--mode atomics --processes 2 --count 100", "--mode exit --size 100 --count 10",
              "--mode bulk --operation write --size 1000000 --count 2"]


@soak
def test_a_mixed_load_under_faults(lab):
    engine = lab.engine(*(f"--fault={fault}" for fault in FAULTS), "--seed", SEED).up()
    checker = f"{lab.built('bin/uroce-data-checker')} --ack-timeout 14"
    seeds = itertools.count(SEED)

    def start_pair(arguments):
        commands = pair_commands(f"{checker} --seed {next(seeds)} {arguments}", free_port(),
                                 "127.0.0.1", "--port")
        return [engine.start(*command) for command in commands]

    # A checker ends at the first wrong byte, and after a minute without a completion.
    residents = [end for work in RESIDENTS for end in start_pair(f"{work} --count 10000000")]
    workloads = itertools.cycle(PASSERS_BY)

    def carry_on(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for result in finish_pair(*start_pair(next(workloads))):
                assert "every byte is right" in result.stdout
            for resident in residents:
                assert resident.running(), resident.close()

    carry_on(LOAD_SECONDS / 5)
    watched = {"the engine": int(engine.status()["pid"])}
    watched.update({f"checker {n}": end.children()[0] for n, end in enumerate(residents)})
    warm = {name: Footprint.of(pid) for name, pid in watched.items()}
    before = engine.counters()
    carry_on(LOAD_SECONDS * 4 / 5)
    for name, pid in watched.items():
        assert_no_growth(name, pid, warm[name])
    after = engine.counters()
    for counter in ("rx_payload_bytes", "retransmitted_packets", "drop_fault", "drop_bad_icrc",
                    "duplicate_requests", "rnr_naks_sent"):
        assert after[counter] > before[counter], counter
        print(f"{counter}: {after[counter]}")
    for resident in residents:
        resident.close()
    engine.down()
    assert_nothing_is_left(lab, set())
