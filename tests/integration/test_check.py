"""uroce check: the sample captures, other people's, edits of both, and live traffic."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness import BUILD, SHARED, SOURCE
from harness.long_capture import cost_of, write_long_capture
from harness.packets import batch_of, in_turn, pcap_of, read_packets
from harness.rdma_cm import run_pair

ci = pytest.mark.ci

UROCE = BUILD / "bin/uroce"
PCAPS = SOURCE / "pcaps"
OUTSIDE = SHARED / "captures"
VERDICTS = json.loads((PCAPS / "verdicts.json").read_text())
GOOD = [name for name, expected in VERDICTS.items() if expected["verdict"] != "violations"]
MILLISECOND = 10**6
DROPPED = "uroce: dropped by fault loss"
CORRUPTED = "uroce: dropped as corrupted by fault corrupt"
HELD_BACK = "uroce: held back by fault reorder"

needs_outside = pytest.mark.skipif(not OUTSIDE.is_dir(), reason=f"{OUTSIDE} is absent")


def run(*arguments, stdin=None):
    return subprocess.run([UROCE, "check", *arguments], input=stdin, capture_output=True,
                          timeout=120)


def judge(capture, *options, snap=65535):
    """Takes a path or packets, and returns the JSON."""
    if isinstance(capture, list):
        result = run("--json", *options, "-", stdin=pcap_of(capture, snap))
    else:
        result = run("--json", *options, capture)
    report = json.loads(result.stdout)
    assert result.returncode == {"conforms": 0, "stalls": 0, "violations": 1}[report["verdict"]]
    return report


def found(report, kind=None):
    return sorted((finding["rule"], finding["frames"][0]) for finding in report["findings"]
                  if kind in (None, finding["class"]))


def violations(capture, **options):
    return [finding for finding in judge(capture, **options)["findings"]
            if finding["class"] == "violation"]


def sample(name):
    return read_packets(PCAPS / f"{name}.pcap")


def rules():
    return dict(line.split()[:2] for line in run("--list-rules").stdout.decode().splitlines())


def test_regenerating_gives_the_committed_captures(tmp_path):
    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*")
                if file.suffix in (".pcap", ".json") and file.parent.name != "soft-roce"}

    subprocess.run([BUILD / "tests/pcaps/make_pcaps", tmp_path], check=True, timeout=60)
    subprocess.run([sys.executable, SOURCE / "dev/derive_pcaps.py", tmp_path], check=True,
                   env={**os.environ, "PYTHONPATH": str(SOURCE / "tests/integration")}, timeout=60)
    assert contents(tmp_path) == contents(PCAPS), "if the change is meant: ninja -C build pcaps"


@pytest.mark.parametrize("name", VERDICTS)
def test_each_sample_gets_its_verdict(name):
    expected, report = VERDICTS[name], judge(PCAPS / name)
    assert report["verdict"] == expected["verdict"]
    # A frame that a receiver would drop also leaves a gap.
    kind = "violation" if report["violations"] else None
    assert found(report, kind) == sorted(map(tuple, expected["findings"]))
    assert all(f["expected"] for f in report["findings"] if f["class"] == "violation")


def test_each_rule_is_documented_and_each_violation_and_event_has_a_sample():
    manual = (SOURCE / "docs/captures.md").read_text()
    shown = {rule for expected in VERDICTS.values() for rule, _ in expected["findings"]}
    for rule, kind in rules().items():
        assert f"| `{rule}` |" in manual
        assert rule in shown or kind not in ("violation", "event")


@pytest.mark.parametrize("name", GOOD)
def test_removing_any_frame_gives_no_violation(name):
    packets = read_packets(PCAPS / name)
    for i in range(len(packets) if len(packets) > 1 else 0):
        assert violations(packets[:i] + packets[i + 1:]) == [], f"without frame {i + 1}"


def conforming_outside():
    return sorted(file for file in OUTSIDE.glob("*/*.pcap") if not file.name.startswith("not-v2"))


@needs_outside
def test_outside_captures_get_their_verdicts():
    remarks = {"connectx-rxe-write": [("request-missing", 4)], "connectx4lx-cnp": [("cnp", 1)],
               "mellanox-cm-vlan": [("cm-missing", 2), ("direction-missing", 3)]}
    for file in conforming_outside():
        assert found(judge(file)) == remarks.get(file.stem, []), file
    for name, cause in ("rocev1", b"RoCE v1"), ("infiniband-erf", b"InfiniBand"):
        result = run(OUTSIDE / f"public/not-v2-{name}.pcap")
        assert result.returncode == 2 and cause in result.stderr


@needs_outside
@pytest.mark.parametrize("name, pairings", [
    ("public/rxe-cm-write-bw", ["cm", "cm"]), ("public/rxe-nccl-ring", ["psn", "psn"]),
    ("public/huawei-rc-send-imm", ["psn"])])
def test_outside_connections_are_paired(name, pairings):
    connections = judge(OUTSIDE / f"{name}.pcap")["connections"]
    assert [connection["paired_by"] for connection in connections] == pairings


@pytest.mark.soak
@needs_outside
def test_removing_any_frame_of_an_outside_capture_gives_no_violation():
    for file in conforming_outside():
        packets = read_packets(file)
        for i in range(len(packets) if len(packets) > 1 else 0):
            assert violations(packets[:i] + packets[i + 1:]) == [], f"{file} without frame {i + 1}"


@needs_outside
@pytest.mark.parametrize("name, opcode, edit, rule", [
    ("public/huawei-rc-send-imm", 0x11, lambda p: p.set(msn=p["msn"] + 9), "msn-progress"),
    ("public/huawei-rc-send-imm", 0x11, lambda p: p.set(msn=0), "msn-progress"),
    ("public/huawei-rc-send-imm", 0x05, lambda p: p.set(opcode=0x03), "opcode-sequence"),
    ("public/rxe-cm-rping", 0x10, lambda p: p.resized(4), "read-response-length"),
    ("public/rxe-nccl-ring", 0x06, lambda p: p.set(length=8), "write-length"),
    ("rxe/rc-write-long", 0x07, lambda p: p.resized(256), "path-mtu"),
    ("rxe/rc-read", 0x0F, lambda p: p.set(syndrome=0x60), "ack-syndrome"),
    ("rxe/rc-read", 0x0D, lambda p: p.set(opcode=0x0F), "read-response-order"),
    ("rxe/uc-send", 0x22, lambda p: p.set(opcode=0x24), "opcode-sequence"),
    ("rxe/ud-send", 0x64, lambda p: p.with_icrc(b"1234"), "icrc"),
])
def test_a_mutation_of_an_outside_capture_is_found_at_its_frame(name, opcode, edit, rule):
    packets = read_packets(OUTSIDE / f"{name}.pcap")
    roce_port = (4791).to_bytes(2, "big")
    i = max(i for i, p in enumerate(packets)
            if p.data[36:38] == roce_port and p["opcode"] == opcode)
    packets[i] = edit(packets[i])
    assert found(judge(packets), "violation") == [(rule, i + 1)]


def test_the_summary_counts_each_byte_once_and_blames_lost_time():
    [connection] = judge(PCAPS / "rc-write-loss.pcap")["connections"]
    requester, responder = connection["ends"]
    times = [packet.ns for packet in sample("rc-write-loss")]
    assert (requester["writes"], requester["bytes"], requester["path_mtu"]) == (1, 1500, 256)
    assert (requester["requests"], requester["retransmitted"], responder["requests"]) == (7, 2, 0)
    assert requester["goodput_bits_per_second"] == pytest.approx(1500 * 8e9 / (times[8] - times[0]))
    assert requester["nak_latency_ns"]["mean"] == times[5] - times[4]
    assert requester["time_lost_ns"] == {"loss": times[6] - times[4], "timeout": 0, "rnr": 0,
                                         "reordering": 0}

    times = [packet.ns for packet in sample("rc-write-long")]
    requester = judge(PCAPS / "rc-write-long.pcap")["connections"][0]["ends"][0]
    assert requester["ack_latency_ns"]["mean"] == times[8] - times[7]


def judge_marked(folder, *frames):
    """Takes pairs of a packet and its comment, and spaces them a millisecond apart."""
    def padded(data):
        return data + bytes(-len(data) % 4)

    def block(kind, body):
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    blocks = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
              block(1, struct.pack("<HHI", 1, 0, 0))]
    for i, (packet, mark) in enumerate(frames):
        header = struct.pack("<5I", 0, 0, 1000 * i, len(packet.data), len(packet.data))
        comment = struct.pack("<HH", 1, len(mark)) + padded(mark.encode()) if mark else b""
        blocks.append(block(6, header + padded(packet.data) + comment))
    (folder / "marked.pcapng").write_bytes(b"".join(blocks))
    report = judge(folder / "marked.pcapng")
    assert report["roce_frames"] == len(frames)
    return report, report["connections"][0]["ends"][0]


def send_and_ack(size=64):
    """A SEND Only of `size` bytes with PSN 7, and its ACK."""
    packets = sample("rc-write-long")
    send = packets[1].set(opcode=0x04, psn=7)
    return send.resized(size - 256), packets[8].set(psn=7)


@pytest.mark.parametrize("mark", [DROPPED, CORRUPTED])
def test_a_dropped_request_is_a_loss_and_its_resend_a_retransmission(tmp_path, mark):
    send, ack = send_and_ack()
    lost = send.with_icrc(b"\1\2\3\4") if mark == CORRUPTED else send
    report, requester = judge_marked(tmp_path, (lost, mark), (send, ""), (ack, ""))
    assert found(report) == [("loss", 1), ("retransmission", 2)]
    assert (requester["retransmitted"], requester["time_lost_ns"]["timeout"]) == (1, MILLISECOND)


def test_a_black_hole_is_told_from_dropped_acks(tmp_path):
    send, ack = send_and_ack(4096)
    report, _ = judge_marked(tmp_path, *[(send, DROPPED)] * 3)
    assert report["counts"] == {"loss": 3, "retransmission": 2, "mtu-black-hole": 1, "stall": 1}
    report, _ = judge_marked(tmp_path, *[(send, ""), (ack, DROPPED)] * 3)
    assert report["counts"] == {"loss": 3, "retransmission": 2, "stall": 1}


def test_a_marked_frame_is_one_event_although_it_draws_a_nak(tmp_path):
    send, ack = send_and_ack()
    following, nak, last_ack = send.set(psn=8), ack.set(syndrome=0x60), ack.set(psn=8)
    recovery = [(packet, "") for packet in (following, nak, send, following, last_ack)]
    report, requester = judge_marked(tmp_path, (send, DROPPED), *recovery)
    assert found(report) == [("loss", 1), ("retransmission", 4)]
    assert requester["time_lost_ns"]["loss"] == 3 * MILLISECOND

    report, requester = judge_marked(tmp_path, *recovery, (send, HELD_BACK))
    assert found(report) == [("reordering", 6), ("retransmission", 4), ("retransmission", 6)]
    assert requester["time_lost_ns"] == {"loss": 0, "timeout": 0, "rnr": 0,
                                         "reordering": 3 * MILLISECOND}


def test_flows_that_share_their_psns_are_not_judged_against_each_other():
    write, read = sample("rc-write-long"), sample("rc-read")
    only = read[1].set(psn=100)
    packets = in_turn(only.set(qp=1000), write[0].set(qp=2000, opcode=0x0A, length=256),
                      write[8].set(qp=3000, psn=100), read[5].set(qp=4000, psn=100, msn=1))
    report = judge(packets)
    assert report["counts"].keys() == {"pairing-ambiguous"} and report["not_checked"] > 0


@pytest.mark.parametrize("jump", [0, 1 << 20])
def test_a_qp_number_may_be_used_again(jump):
    packets = []
    for turn, name in enumerate(["rc-write", "rc-read", "rc-access-error", "rc-atomic", "rc-send"]):
        packets += [packet.set(psn=packet["psn"] + turn * jump).later(turn * MILLISECOND)
                    for packet in sample(name)]
    assert judge(packets)["counts"] == {"psn-restart": 4, "remote-error": 1}


@pytest.mark.parametrize("snap", [54, 58, 64, 96])
def test_a_short_snap_length_is_reported_as_not_checked(snap):
    for name in "rc-write-loss", "rc-read-loss", "rc-rnr", "rc-atomic":
        report = judge(sample(name), snap=snap)
        assert report["violations"] == 0
        assert "snap-length" in report["counts"] or (name, snap) == ("rc-atomic", 96)


def test_one_prompt_copy_after_an_rnr_nak_may_be_a_duplicate_but_two_are_not():
    send, nak = sample("rc-rnr")[:2]
    nak = nak.set(syndrome=0x20)  # 655 ms.
    sends = [send.patched(18, bytes([0, ip_id])) for ip_id in range(3)]
    naks = [nak.patched(18, bytes([0, ip_id])) for ip_id in range(2)]
    packets = in_turn(sends[0], naks[0], sends[1], naks[1], sends[2])
    assert found(judge(packets), "violation") == [("rnr-wait", 5)]


def test_zero_icrcs_are_a_violation_only_beside_real_ones():
    packets = sample("rc-send")
    zeroed = [packet.with_icrc(bytes(4)) for packet in packets]
    assert judge(zeroed)["counts"] == {"icrc-absent": 2}
    assert found(judge(packets[:3] + zeroed[3:4] + packets[4:])) == [("icrc", 4)]


@ci
def test_flows_past_the_limit_are_reported_as_not_checked():
    [datagram] = sample("ud-send")
    report = judge([datagram.set(qp=2 + i) for i in range(32768 + 3)])
    assert len(report["connections"]) == 32768 and report["counts"] == {"flow-limit": 3}


def test_an_allowed_rule_is_listed_but_does_not_count():
    report = judge(PCAPS / "bad/go-back-n.pcap", "--allow", "icrc,go-back-n")
    assert report["verdict"] == "conforms"
    assert [f["rule"] for f in report["findings"] if f["allowed"]] == ["go-back-n"]
    assert judge(PCAPS / "bad/go-back-n.pcap", "--allow", "icrc")["verdict"] == "violations"


def test_text_and_junit_name_the_rule_the_frame_and_the_expectation(tmp_path):
    result = run(PCAPS / "bad/write-length.pcap", "--junit", tmp_path / "j.xml")
    text = result.stdout.decode()
    assert result.returncode == 1 and "\x1b" not in text
    assert re.search(r"write-length +frame 3, connection 1 .* 92 B.*\n +expected the 88 B", text)
    cases = list(ElementTree.parse(tmp_path / "j.xml").iter("testcase"))
    failed = [case.get("name") for case in cases if case.find("failure") is not None]
    assert failed == ["write-length"]
    assert len(cases) == list(rules().values()).count("violation") + 1


def test_what_cannot_be_judged_exits_2_with_the_cause(tmp_path):
    capture = shutil.copy(PCAPS / "rc-send.pcap", tmp_path)
    for arguments, cause in [([], "name a capture"), (["/dev/null"], "empty"),
                             ([capture, "--allow", "crc"], "no rule 'crc'"),
                             ([capture, "--junit", capture], "would overwrite"),
                             ([capture, "--html", capture], "would overwrite"),
                             ([capture, "--junit", tmp_path / "no/j.xml"], "no/j.xml")]:
        result = run(*arguments)
        assert result.returncode == 2 and cause in result.stderr.decode(), result


def test_a_cut_off_file_is_judged_with_a_warning():
    result = run("-", stdin=(PCAPS / "rc-send.pcap").read_bytes()[:-9])
    assert result.returncode == 0 and b"after frame 5" in result.stderr
    assert result.stdout.endswith(b"read 5 frames, and then the last record is cut off\n")


def test_a_stall_is_in_the_last_line_and_the_junit(tmp_path):
    result = run(PCAPS / "events/stall.pcap", "--junit", tmp_path / "j.xml")
    assert result.stdout.splitlines()[-1].startswith(b"Stalls: no violation, 1 stall")
    assert ElementTree.parse(tmp_path / "j.xml").find(".//*[@name='stall']/skipped") is not None
    assert judge(PCAPS / "events/stall.pcap", "--allow", "stall")["verdict"] == "conforms"
    # A capture may end between a retransmission and its answer.
    assert judge(sample("events/stall")[:-1])["verdict"] == "conforms"


def test_a_requester_that_waits_for_ever_stalls():
    send, ack = send_and_ack()
    waiting = in_turn(send, ack, send.set(psn=8).patched(50, b"\x80"))  # With AckReq.
    for ms, verdict in (900, "conforms"), (1100, "stalls"):
        other = in_turn(sample("ud-send")[0])[0].later(ms * MILLISECOND)
        assert judge([*waiting, other])["verdict"] == verdict


def test_the_page_shows_which_frame_of_a_batch_is_at_fault(tmp_path):
    send, _ = send_and_ack()
    sends = [send.set(psn=psn) for psn in range(40)]
    sends[30] = sends[30].set(opcode=0x02)  # A last packet without a first.
    result = run("-", "--html", tmp_path / "t.html", stdin=pcap_of([batch_of(sends)]))
    assert b"1 frame, with batches that hold 40 of RoCE v2" in result.stdout
    page = (tmp_path / "t.html").read_text()
    [lane] = json.loads(re.search("id='lanes'>(.*?)</script>", page)[1]).values()
    assert [frame[2] for frame in lane["frames"]] == list(range(40))
    assert [frame[0] for frame in lane["frames"] if "opcode-sequence" in frame[5]] == ["1+30"]
    assert page.count("Go to frame 1+30<") == 1


def test_a_request_with_the_psn_of_a_reads_last_response_is_a_violation():
    read, (send, ack) = sample("rc-read"), send_and_ack()
    long_read, last = [read[0], *read[2:5]], read[4]["psn"]
    for packets, frame in [
            ([*long_read, send.set(psn=last), ack.set(psn=last)], 5),
            ([read[0], send.set(psn=last), *read[2:5]], 2),  # Before anything shows the MTU.
            ([*long_read, read[1], read[5], send.set(psn=read[1]["psn"])], 7)]:
        for step in 1000, MILLISECOND:  # After a pause it might pass for a reset.
            report = judge(in_turn(*packets, step_ns=step))
            assert found(report, "violation") == [("psn-overlap", frame)]


def ping_pong(msns):
    send, ack = send_and_ack()
    return in_turn(*(packet for psn, msn in enumerate(msns)
                     for packet in (send.set(psn=psn), ack.set(psn=psn, msn=msn))))


@pytest.mark.parametrize("msns, frames", [
    ([1, 2, 2, 2, 2, 2, 2], [8, 10, 12, 14]),  # It may lag by one message.
    ([1, 2, 3, 50, 5, 6], [8]), ([1, 2, 3, 50, 51, 52], [8]), ([3, 6, 9, 12], [4, 6, 8])])
def test_each_wrong_msn_is_reported_once(msns, frames):
    assert found(judge(ping_pong(msns))) == [("msn-progress", frame) for frame in frames]


@pytest.mark.parametrize("psn", [0xFFFFFF, 3, 70000])
def test_an_ack_of_an_unseen_psn_is_a_gap_where_the_capture_may_lack_its_request(psn):
    packets = ping_pong([1, 2, 3])
    assert found(judge([*packets, packets[-1].set(psn=psn)])) == [("request-missing", 7)]


def test_an_ack_from_before_the_psn_that_the_cm_agreed_on_is_a_violation():
    packets = sample("soft-roce/sample.rping.client")
    at = next(i for i, p in enumerate(packets) if p.data[36:38] == b"\x12\xb7" and
              p["opcode"] == 0x11)
    before = packets[at].set(psn=packets[at]["psn"] - 1)
    assert violations([*packets[:at], before.set(msn=0), *packets[at:]]) == []  # It gives credits.
    report = judge([*packets[:at + 1], before, *packets[at + 1:]])
    assert found(report, "violation") == [("ack-unsent", at + 2)]


def test_each_sender_of_datagrams_is_named():
    [datagram] = sample("ud-send")
    senders = [datagram.patched(14 + 20 + 8 + 12 + 5, bytes([0, 0, qp])) for qp in (5, 6)]
    assert [each["ends"][0]["qp"] for each in judge(senders)["connections"]] == [5, 6]


@pytest.mark.parametrize("faults", [
    pytest.param([], id="clean", marks=ci),
    pytest.param(["--fault", "loss=3%", "--seed", 1], id="loss")])
def test_live_traffic_has_no_violation(lab, faults):
    engine = lab.engine("--pcap", "t.pcap", *faults).up()
    programs = ["ib_write_bw -s 20000 -q 2", "ib_read_bw -s 20000", "ib_send_bw -s 9000 -b",
                "ib_atomic_bw"]
    for program in programs:
        engine.pair(f"{program} -F -n 50 -u 10")
    rping = "rping -V -C 3 -a ADDRESS"
    run_pair(engine, f"{rping} -s", engine, f"{rping} -c", "127.0.0.1")
    engine.down()
    report = judge(lab.folder / "t.pcap")
    assert [f for f in report["findings"] if f["class"] in ("violation", "not-checked")] == []
    assert [c["paired_by"] for c in report["connections"]] == ["psn"] * 5 + ["cm"]
    assert ("loss" in report["counts"]) == bool(faults)


@pytest.mark.soak
def test_ten_times_the_frames_take_no_more_memory(tmp_path):
    megabytes = []
    for frames in 50_000, 500_000:
        write_long_capture(tmp_path / "long.pcap", frames, mtu=256)
        megabytes.append(cost_of(UROCE, "check", tmp_path / "long.pcap").megabytes)
    assert judge(tmp_path / "long.pcap")["findings"] == []
    page_granularity = 1
    assert megabytes[1] <= min(megabytes[0] + page_granularity, 200)
