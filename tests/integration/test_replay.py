"""`uroce replay`: what it lets pass, what it flags, and its set-up file and outputs."""

import json
import random
import subprocess
from xml.etree import ElementTree

import pytest

from harness import BUILD, SHARED, SOURCE
from harness.marks import read_delivered
from harness.packets import batch_of, in_turn, pcap_of, read_packets

PCAPS = SOURCE / "pcaps"
OUTSIDE = SHARED / "captures"
GOOD = sorted([*PCAPS.glob("*.pcap"), *PCAPS.glob("edited/*.pcap")])
GOOD_OUTSIDE = sorted(file for file in OUTSIDE.glob("*/*.pcap")
                      if "not-v2" not in file.name and "cnp" not in file.name)
READ_FIRST, READ_MIDDLE, READ_LAST, ACKNOWLEDGE = 13, 14, 15, 17
SEQUENCE_NAK, ACCESS_NAK = 0x60, 0x62

needs_outside = pytest.mark.skipif(not OUTSIDE.is_dir(), reason=f"{OUTSIDE} is absent")


def run(*arguments, stdin=None):
    return subprocess.run([BUILD / "bin/uroce", *arguments], input=stdin, capture_output=True,
                          timeout=120)


def replay(capture, *options):
    """Takes a path or packets, and returns the JSON."""
    content = pcap_of(capture) if isinstance(capture, list) else capture.read_bytes()
    result = run("replay", "--json", *options, "-", stdin=content)
    report = json.loads(result.stdout)
    statuses = {"conforms": 0, "not compared": 0, "differs": 1, "cannot be judged": 2}
    assert result.returncode == statuses[report["verdict"]]
    return report


def difference(capture, *options):
    """The frame of the first difference and the fields that differ, or None."""
    found = replay(capture, *options).get("first_difference")
    return found and (found["frame"], [f["name"] for f in found["fields"] if f["differs"]])


def sample(name):
    return read_packets(PCAPS / f"{name}.pcap")


def left_out(report):
    return sum(c["requests"] - c["requests_compared"] + c["responses"] - c["responses_compared"]
               for c in report["conversations"])


@pytest.mark.parametrize("file", GOOD + GOOD_OUTSIDE, ids=lambda file: file.stem)
def test_good_captures_conform_in_every_frame(file):
    report = replay(file)
    assert report["verdict"] == "conforms", report
    assert left_out(report) == (1 if file.stem == "connectx-rxe-write" else 0)


def test_a_capture_with_nothing_to_replay_is_taken_but_does_not_conform():
    packets = sample("rc-write")
    acks = [packet for packet in packets if packet["opcode"] == 0x11]
    assert replay(acks)["verdict"] == "not compared"
    assert run("replay", "-", stdin=pcap_of(acks)).stdout.splitlines()[-1].startswith(b"Not comp")
    malformed = [packet.with_icrc(b"bad!") for packet in packets]
    assert "no connection to replay" in replay(malformed)["error"]


def test_the_responses_of_a_batch_are_replayed_in_order():
    read, _, first, middle, last, _ = sample("rc-read")
    psn, size = read["psn"], len(middle.data) - 58
    middles = [middle.set(psn=psn + i) for i in range(1, 41)]
    read = read.set(length=read["length"] + 39 * size)
    report = replay(in_turn(read, first, batch_of(middles), last.set(psn=psn + 41)))
    assert report["verdict"] == "conforms" and report["frames"] == 43 and left_out(report) == 0
    assert "responses that the capture lacks" not in report["assumed"]


@needs_outside
@pytest.mark.parametrize("name, cause", [("not-v2-rocev1", "RoCE v1"),
                                         ("not-v2-infiniband-erf", "InfiniBand")])
def test_outside_captures_that_cannot_be_replayed(name, cause):
    assert cause in replay(OUTSIDE / f"public/{name}.pcap")["error"]


def test_gaps_and_network_events_are_no_difference():
    files = [*PCAPS.glob("gaps/*.pcap"), *PCAPS.glob("events/*.pcap")]
    # One QP of ours has one MTU, so it can't play both ends of a mismatch.
    assert [file.stem for file in files if difference(file)] == ["mtu-mismatch"]


@pytest.mark.parametrize("file", [*GOOD, *(pytest.param(file, marks=pytest.mark.soak)
                                           for file in GOOD_OUTSIDE)], ids=lambda file: file.stem)
def test_removing_any_frame_gives_no_difference(file):
    packets = read_packets(file)
    for index in range(len(packets)):
        assert difference(packets[:index] + packets[index + 1:]) is None, index + 1


def test_what_the_specification_leaves_open_is_no_difference():
    first, middle, last, only, ack_1, ack_2 = sample("rc-send")
    mid_message = ack_1.set(psn=first["psn"], msn=ack_1["msn"] - 1)
    variants = {
        "coalesced": [first, middle, last, only, ack_2],
        "in mid-message": [first, mid_message, middle, last, ack_1, only, ack_2],
        "credits": [first, middle, last, only, ack_1.set(syndrome=6), ack_2.set(syndrome=0)],
        "MigReq": [p.set(flags=p["flags"] | 0x40) for p in sample("rc-send")],
        "MSN wraps": [first, middle, last, only, ack_1.set(msn=-1), ack_2.set(msn=0)],
        "a duplicate's own PSN": [first, middle, last, only, ack_1, ack_2, last,
                                  ack_2.set(psn=last["psn"])],
    }
    for name, packets in variants.items():
        report = replay(in_turn(*packets))
        assert report["verdict"] == "conforms" and left_out(report) == 0, name


@pytest.mark.parametrize("name, frame, edit, field", [
    ("rc-send", 6, lambda p: p.set(msn=p["msn"] + 1), "MSN"),
    ("rc-send", 6, lambda p: p.set(msn=p["msn"] - 1), "MSN"),
    ("rc-read", 6, lambda p: p.set(psn=p["psn"] - 1), "opcode"),
    ("rc-send", 5, lambda p: p.set(syndrome=0x40), "syndrome"),
    ("rc-send", 5, lambda p: p.set(syndrome=ACCESS_NAK), "syndrome"),
    ("rc-send", 5, lambda p: p.set(syndrome=0x6F), "syndrome"),
    ("rc-send", 5, lambda p: p.resized(4), "payload length"),
    ("rc-read", 4, lambda p: p.set(opcode=READ_FIRST).resized(4), "opcode"),
    ("rc-read", 5, lambda p: p.set(opcode=READ_MIDDLE), "opcode"),
    ("rc-read", 5, lambda p: p.resized(-4), "payload length"),
    ("rc-read", 5, lambda p: p.set(syndrome=SEQUENCE_NAK), "syndrome"),
    ("rc-read", 6, lambda p: p.set(msn=9), "MSN"),
    ("rc-atomic", 3, lambda p: p.set(opcode=ACKNOWLEDGE).resized(-8), "opcode"),
    ("rc-rnr", 4, lambda p: p.set(msn=1), "MSN"),
    ("rc-write-loss", 9, lambda p: p.set(msn=3), "MSN"),
    ("rc-write", 3, lambda p: p.resized(4), "payload length"),
])
def test_a_mutation_is_flagged_at_its_frame(name, frame, edit, field):
    packets = sample(name)
    packets[frame - 1] = edit(packets[frame - 1])
    found, fields = difference(packets)
    assert found == frame and field in fields


def test_an_atomic_that_is_carried_out_twice_is_flagged():
    assert difference(PCAPS / "bad/atomic-replay.pcap") == (6, ["atomic result"])


@pytest.mark.ci
@needs_outside
@pytest.mark.parametrize("name", [
    "public/huawei-rc-send-imm", "public/rxe-cm-rping", "rxe/rc-read"])
def test_a_wrong_msn_in_any_response_of_an_outside_capture_is_flagged(name):
    packets = read_packets(OUTSIDE / f"{name}.pcap")
    responses = [index for index, p in enumerate(packets) if p.data[36:38] == b"\x12\xb7"
                 and p["opcode"] in (READ_FIRST, READ_LAST, ACKNOWLEDGE)]
    # The first MSN is assumed, so a QP's only response can't be wrong in it.
    qps = [packets[index]["qp"] for index in responses]
    responses = [index for index, qp in zip(responses, qps) if qps.count(qp) > 1]
    assert len(responses) >= 10
    for index in responses:
        mutated = packets[index].set(msn=packets[index]["msn"] + 20)
        assert difference([*packets[:index], mutated, *packets[index + 1:]]), index + 1


@pytest.mark.parametrize("defect, name, role", [
    ("msn-stands-still", "rc-send", "responder"),
    ("nak-names-the-last-good-psn", "rc-write-loss", "responder"),
    ("rnr-timer-is-lost", "rc-rnr", "responder"),
    ("read-never-ends", "rc-read", "responder"),
    ("reads-from-the-wrong-address", "rc-read", "responder"),
    ("atomic-result-is-swapped", "rc-atomic", "responder"),
    ("immediate-is-swapped", "rc-send", "requester"),
    ("write-length-is-one-packet", "rc-write", "requester"),
    ("psn-skips-zero", "rc-ipv6-psn-wrap", "requester"),
    ("ignores-sequence-naks", "rc-write-loss", "requester"),
    ("takes-naks-for-acks", "rc-rnr", "requester"),
    ("takes-naks-for-acks", "rc-access-error", "requester"),
    ("ack-covers-one-less", "rc-write", "requester"),
])
def test_a_defect_seeded_in_our_engine_is_flagged(defect, name, role):
    def first_difference(seeded):
        command = [BUILD / "tests/replay/defective_replay", seeded, PCAPS / f"{name}.pcap"]
        return json.loads(subprocess.run(command, capture_output=True, timeout=60).stdout)[
            "first_difference"]
    assert first_difference("none") is None
    assert first_difference(defect)["role"] == role


def disturbed(packets, seed):
    """With some frames missed, repeated and out of order, as at a busy mirror port."""
    chance = random.Random(seed)
    result = []
    for packet in packets:
        result += [packet] * chance.choices([0, 1, 2], [2, 95, 3])[0]
        if len(result) > 3 and chance.random() < 0.03:
            result[-1], result[-3] = result[-3], result[-1]
    return result


@pytest.mark.ci
def test_live_traffic_under_loss_conforms(lab):
    engine = lab.engine("--pcap", "t.pcap", "--fault", "loss=3%", "--seed", 5).up()
    for program in "ib_write_bw -s 20000", "ib_read_bw -s 20000", "ib_send_bw -b", "ib_atomic_bw":
        engine.pair(f"{program} -F -n 50 -u 10")
    engine.down()
    report = replay(lab.folder / "t.pcap")
    assert report["first_difference"] is None
    assert {"the PSN that ours resends after a NAK", "atomic result"} <= set(report["compared"])
    packets = read_delivered(lab.folder / "t.pcap")
    for seed in range(3):
        assert difference(disturbed(packets, seed)) is None, seed


@pytest.mark.parametrize("name", ["rc-send", "rc-read", "rc-atomic", "rc-ipv6-psn-wrap", "ud-send"])
def test_our_side_of_our_own_capture_is_that_capture(name, tmp_path):
    replay(PCAPS / f"{name}.pcap", "--pcap", tmp_path / "ours.pcap")
    assert [p.data for p in read_packets(tmp_path / "ours.pcap")] == [p.data for p in sample(name)]


def test_text_and_junit_show_the_difference_side_by_side(tmp_path):
    capture = tmp_path / "<a&b>\x1b.pcap"
    capture.write_bytes((PCAPS / "bad/msn-progress.pcap").read_bytes())
    result = run("replay", capture, "--junit", tmp_path / "junit.xml")
    text = result.stdout.decode()
    assert result.returncode == 1 and "\x1b" not in text
    assert "Differs at frame 6: the MSN is 7, and our responder sends 2" in text
    assert "MSN 7 2 <- differs" in " ".join(text.split())
    assert "Compared: " in text and "Assumed from the recording: " in text
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert suite.get("failures") == "1" and "<a&b>" in suite.get("name")
    assert suite.find("testcase/failure").get("message").startswith("frame 6")


def test_outputs_that_would_do_harm_or_fail_exit_2(tmp_path):
    capture = tmp_path / "t.pcap"
    capture.write_bytes(content := (PCAPS / "rc-send.pcap").read_bytes())
    for option in "--pcap", "--junit":
        for path, cause in (capture, b"overwrite"), (tmp_path / "no/such", b"No such file"):
            result = run("replay", capture, option, path)
            assert result.returncode == 2 and cause in result.stderr
    assert capture.read_bytes() == content


@pytest.fixture
def setup(tmp_path):
    """Returns the options for a set-up file. $A and $B in its text stand for the two hosts."""
    conversation = replay(PCAPS / "rc-write.pcap")["conversations"][0]

    def options(text):
        for name, role in ("$A", "requester"), ("$B", "responder"):
            text = text.replace(name, f'"{conversation[role]["host"]}"')
        (tmp_path / "setup.toml").write_text(text)
        return "--setup", tmp_path / "setup.toml"
    return options


def test_setup_pairs_what_psns_cannot(setup):
    # Our UDP source ports would give the pairs away.
    one = [packet.patched(34, b"\xc0\x00") for packet in sample("rc-send")]
    other = [packet.set(qp=packet["qp"] + 100) for packet in one]
    other[5] = other[5].set(msn=9)
    packets = in_turn(*one[:4], *other[:4], *other[4:], *one[4:])
    assert {c["paired_by"] for c in replay(packets)["conversations"]} == {"nothing"}
    pairs = "".join(f"[[connection]]\na = {{host = $A, qp = {p[4]['qp']}}}\n"
                    f"b = {{host = $B, qp = {p[0]['qp']}}}\n" for p in (one, other))
    assert difference(packets, *setup(pairs)) == (10, ["MSN"])


def test_setup_gives_the_mtu(setup):
    assert difference(sample("rc-write"), *setup("mtu = 256")) is None
    assert difference(sample("rc-write"), *setup("mtu = 512")) == (1, ["payload length"])


@pytest.mark.parametrize("change, cause", [
    ({}, None), ({"length": 599}, "1 B past the MR"), ({"rkey": 1}, "no MR has that key"),
    ({"access": '["read"]'}, "lacks IBV_ACCESS_REMOTE_WRITE")])
def test_setup_gives_memory_regions(setup, change, cause):
    packets = sample("rc-write")
    region = {"host": "$B", "rkey": hex(packets[0]["rkey"]), "length": packets[0]["length"],
              "address": f'"{packets[0]["address"]:#x}"', **change}
    text = "[[mr]]\n" + "".join(f"{key} = {value}\n" for key, value in region.items())
    found = replay(packets, *setup(text))["first_difference"]
    assert cause in found["summary"] if cause else found is None


@pytest.mark.parametrize("text, message", [
    ("mtu = 1500", ":1: mtu: give the path MTU"),
    ("\nmut = 256", ":2: mut: unknown key"),
    ("mtu: 256", ":1: `mtu: 256` is not TOML"),
    ("[mr]", "start each one with [[mr]]"),
    ("[[mr]]\nhost = $B\nrkey = 1\naddress = 0", "length: it is missing"),
    ('[[mr]]\nhost = "node1"', ":2: host: give an IPv4 or IPv6 address"),
    ("[[mr]]\nhost = $B\nrkey = -1", ":3: rkey: give a whole number"),
    ("[[connection]]\na = {host = $A, qp = 5}\nb = {host = $B, qp = 6}", "between these two QPs"),
    ("a" + ".a" * 5000 + " = 1", "dots"),
], ids=lambda value: value[:20])
def test_a_bad_setup_names_its_line_and_the_cure(setup, text, message):
    assert message in replay(sample("rc-write"), *setup(text))["error"]
