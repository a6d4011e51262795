"""What `tools/dev interop` leaves for days without a guest: its captures, its mishaps, and the
programs of its differential test."""

import ipaddress
import json
import subprocess
import sys

import pytest

from harness import BUILD, SOURCE, finish_pair, free_port
from harness.packets import pcap_of, read_packets
from harness.rdma_cm import start_server

sys.path.append(str(SOURCE / "dev"))
from interop import differential, guest, programs  # noqa: E402

FOLDER = SOURCE / "pcaps/soft-roce"
# Each with the network events that it must show.
CONVERSATIONS = {"sample.rc": set(), "sample.rc-windows": set(), "sample.uc": set(),
                 "sample.ud": set(), "sample.rping": set(),
                 "mishap.no-receive": {"rnr"}, "mishap.wrong-key": {"remote-error"}}
CAPTURES = {f"{name}.{role}": events for name, events in CONVERSATIONS.items()
            for role in ("client", "server")}
CAPTURES["sample.rc-loss.client"] = {"loss", "retransmission"}
ACKNOWLEDGE = 17


def judge(command, packets):
    result = subprocess.run([BUILD / "bin/uroce", command, "--json", "-"], input=pcap_of(packets),
                            capture_output=True, timeout=60)
    return json.loads(result.stdout)


def is_from_soft_roce(packet):
    source = packet.data[26:30] if packet.data[12:14] == b"\x08\x00" else packet.data[22:38]
    return str(ipaddress.ip_address(source)) in (guest.IPV4, guest.IPV6)


@pytest.mark.parametrize("name", CAPTURES)
def test_check_and_replay_accept_the_whole_capture(name):
    packets = read_packets(FOLDER / f"{name}.pcap")
    assert set(map(is_from_soft_roce, packets)) == {True, False}
    checked, replayed = judge("check", packets), judge("replay", packets)
    assert checked["verdict"] == ("stalls" if "stall" in checked["counts"] else "conforms")
    assert replayed["verdict"] == "conforms"
    assert CAPTURES[name] <= {finding["rule"] for finding in checked["findings"]}
    assert replayed["conversations"]
    for conversation in replayed["conversations"]:
        assert conversation["requests_compared"] == conversation["requests"]
        assert conversation["responses_compared"] == conversation["responses"]


@pytest.mark.parametrize("name", ["sample.rc.client", "sample.rc.server"])
def test_both_notice_a_changed_answer_of_soft_roces(name):
    packets = read_packets(FOLDER / f"{name}.pcap")
    last = max(i for i, packet in enumerate(packets)
               if is_from_soft_roce(packet) and packet["opcode"] == ACKNOWLEDGE)
    packets[last] = packets[last].set(msn=packets[last]["msn"] + 100)
    assert judge("check", packets)["verdict"] == "violations"
    assert judge("replay", packets)["first_difference"]["frame"] == last + 1


@pytest.mark.ci
@pytest.mark.parametrize("name", programs.mishaps(uroce_serves=True))
def test_a_mishap_gives_the_right_status_at_both_ends(module_lab, engine, name):
    program = module_lab.built("tests/rdma_cm/rdma_cm_mishap")
    arguments = ["127.0.0.1", port := free_port(), name]
    server, client = finish_pair(start_server(engine, port, program, "listen", *arguments),
                                 engine.start(program, "connect", *arguments))
    expected = programs.mishaps(uroce_serves=True)[name]
    assert expected.server.fault_in(server) is None, server
    assert expected.client.fault_in(client) is None, client


@pytest.mark.parametrize("name", differential.PROGRAMS)
def test_a_program_of_the_differential_test_prints_the_same_each_time(lab, name):
    """A sequence depends neither on timing nor on those before it."""
    engine = differential.start_engine(lab, name)
    program = lab.built(f"tests/differential/{name}")
    first, again = (differential.parse(engine.run(program, seed, 41 - seed, guest.IPV4).stdout)
                    for seed in (1, 11))
    assert list(first) == list(range(1, 41))
    assert len(set(map(tuple, first.values()))) > 30
    assert again == {seed: first[seed] for seed in range(11, 41)}


def test_a_comparison_goes_on_only_past_what_leaves_the_devices_alike():
    Known = differential.Known
    comparison = differential.Comparison([
        Known("extra", uroce="event", goes_on=True),
        Known("status", r"(poll\(\w\)) -> A", r"\1 -> B", goes_on=True),
        Known("state", "query.*", "query.*", after=r"^bind")])
    for seed, (uroce, soft_roce) in enumerate([
            ("open,event,poll(x) -> A,close", "open,poll(x) -> B,close"),
            ("bind,query 1,close", "bind,query 2,other"),
            ("open,query 1", "open,query 2"),
            ("poll(x) -> A", "poll(y) -> B"),
            ("open,close", "open"),
            (differential.BROKE_OFF, differential.BROKE_OFF)]):
        comparison.add(seed, uroce.split(","), soft_roce.split(","))
    assert comparison.explained == {"extra": [0], "status": [0], "state": [1]}
    assert sorted(case[0] for cases in comparison.unexplained.values() for case in cases) == [
        2, 3, 4, 5]
    assert (comparison.whole_sequences, comparison.compared_calls, comparison.calls) == (1, 7, 13)


@pytest.mark.parametrize("name", differential.PROGRAMS)
def test_the_known_differences_are_well_formed(name):
    assert all(any(entry.lines) for entry in differential.known_differences(name))
