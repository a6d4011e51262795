"""--pcap, judged by two decoders that are not ours."""

import contextlib
import re
import time
from pathlib import Path

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

from harness import wait_until

SEND_ONLY = 4
FETCH_AND_ADD = 20


def frames_of(path):
    """Also checks that the file ends with a whole frame."""
    with contextlib.closing(RawPcapReader(str(path))) as reader:
        frames = [frame for frame, _ in reader]
    file_header, frame_header = 24, 16
    assert path.stat().st_size == file_header + sum(frame_header + len(frame) for frame in frames)
    return frames


def messages_in(path):
    """Counts the single-packet sends, each once however often it was sent."""
    headers = [Ether(frame)[BTH] for frame in frames_of(path)]
    return len({(bth.dqpn, bth.psn) for bth in headers if bth.opcode == SEND_ONLY})


@pytest.fixture(scope="module")
def capture(module_lab):
    """Every RC operation over both IP versions, with each amount of padding."""
    engine = module_lab.engine("--pcap", "all.pcap", "--mtu", 1500).up()
    engine.pair("ibv_rc_pingpong -g 0 -s 2051 -n 3")
    engine.pair("ibv_rc_pingpong -g 1 -s 3001 -n 3")
    checker = module_lab.built("bin/uroce-data-checker")
    for gid in 0, 1:
        engine.pair(f"{checker} --gid-index {gid} --size 4000 --count 100", port_option="--port")
    engine.down()
    return module_lab.folder / "all.pcap"


def test_tshark_decodes_every_frame(module_lab, capture):
    fields = ["infiniband.bth.opcode", "ip.checksum.status", "_ws.malformed", "_ws.expert.message"]
    # Random payloads can look like a protocol that runs over RDMA, and then like a broken one.
    # RoCE sends UDP checksum 0 over IPv6 too, because the ICRC covers the datagram.
    result = module_lab.local.run(
        "tshark", "-n", "-r", capture, "--disable-protocol", "rpcordma",
        "-o", "ip.check_checksum:TRUE", "-o", "udp.ignore_ipv6_zero_checksum:TRUE",
        "-T", "fields", *(f"-e{field}" for field in fields))
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert len(rows) == len(frames_of(capture))
    good_ipv4, ipv6 = ("1", "", ""), ("", "", "")
    assert {tuple(row[1:]) for row in rows} == {good_ipv4, ipv6}
    assert {int(row[0]) for row in rows} == set(range(FETCH_AND_ADD + 1))


def test_scapy_computes_the_same_icrc(capture):
    ipv4 = [packet for packet in map(Ether, frames_of(capture)) if IP in packet]
    assert len(ipv4) > 100
    for packet in ipv4:
        recorded = packet.original[:14 + packet[IP].len][-4:]
        assert packet[BTH].compute_icrc(None) == recorded


@pytest.mark.parametrize("stays_up", [False, True])
def test_the_file_is_complete_when_a_run_returns(lab, stays_up):
    engine = lab.engine("--pcap", "t.pcap")
    if stays_up:
        engine.up()
    engine.pair("ibv_rc_pingpong -g 1 -s 8 -n 50")
    assert messages_in(lab.folder / "t.pcap") == 100


def test_the_writer_of_an_idle_engine_sleeps(lab):
    engine = lab.engine("--pcap", "t.pcap").up()
    engine.pair("ibv_rc_pingpong -g 1 -s 8 -n 5")
    [writer] = [task for task in Path(f"/proc/{engine.status()['pid']}/task").iterdir()
                if (task / "comm").read_text() == "uroce-capture\n"]

    def sleeps_for_a_while():
        before = re.findall(r"ctxt_switches:\s+(\d+)", (writer / "status").read_text())
        time.sleep(0.2)
        status = (writer / "status").read_text()
        return "sleeping" in status and re.findall(r"ctxt_switches:\s+(\d+)", status) == before

    wait_until(sleeps_for_a_while, "the writer to sleep")


def test_a_file_that_cannot_be_written_is_refused_before_the_command_runs(lab):
    (lab.folder / "closed").mkdir(mode=0o555)
    result = lab.engine("--pcap", "closed/t.pcap").run("echo", "ran", status=125)
    assert "closed/t.pcap" in result.stderr and "Permission denied" in result.stderr
    assert result.stdout == ""


def test_a_full_disk_fails_the_run_and_leaves_a_readable_file(lab):
    engine = lab.engine("--pcap", "small/t.pcap")
    (lab.folder / "small").mkdir()
    host = lab.namespace()
    script = """
        mount -t tmpfs -o size=512k none small || exit
        uroce run "$@" -- sh -c '
            ibv_rc_pingpong -g 1 -n 200 &
            until ss -Hltn | grep -q .; do sleep 0.01; done
            ibv_rc_pingpong -g 1 -n 200 127.0.0.1 && wait $!'
        echo "status $?"
        cp small/t.pcap ."""
    result = host.run("unshare", "--mount", "sh", "-c", script, "sh", *engine.options)
    assert result.stdout.count("200 iters in") == 2 and "status 125" in result.stdout
    assert "is incomplete" in result.stderr and "No space left" in result.stderr
    assert len(frames_of(lab.folder / "t.pcap")) > 0


@pytest.mark.parametrize("rounds", [100, 1700])
def test_pcap_last_keeps_the_latest_frames_with_no_gap(lab, rounds):
    engine = lab.engine("--pcap", "last", "--pcap-last", 1000).up()
    engine.pair(f"ibv_ud_pingpong -g 1 -s 64 -n {rounds}")
    engine.down()
    with contextlib.closing(RawPcapReader(str(lab.folder / "last"))) as reader:
        psns = [Ether(frame)[BTH].psn for frame, _ in reader]
    assert len(psns) == {100: 200, 1700: 1400}[rounds]
    assert all((later - psn) % 2**24 == 1 for psn, later in zip(psns, psns[2:]))
    assert [path.name for path in lab.folder.glob("last*")] == ["last"]


def test_pcap_on_failure_keeps_only_the_capture_of_a_failed_run(lab):
    engine, capture = lab.engine("--pcap", "f.pcap", "--pcap-on-failure"), lab.folder / "f.pcap"
    assert f"are in {capture}" in engine.run("false", status=1).stderr and capture.exists()
    assert engine.run("true").stderr == "" and not capture.exists()
    refusal = lab.local.uroce("up", "--pcap", "f.pcap", "--pcap-on-failure", status=125)
    assert "give it to `uroce run`" in refusal.stderr
    inner = engine.run("uroce", "run", "--pcap", "f.pcap", "--pcap-on-failure", "--", "true",
                       status=125)
    assert "needs an engine of its own" in inner.stderr and capture.exists()


def test_pcap_last_refuses_a_folder_in_which_it_cannot_rewrite(lab):
    lab.local.run("sh", "-c", "mkdir closed; touch closed/c; chmod 555 closed")
    engine = lab.engine("--pcap", "closed/c", "--pcap-last", 1000)
    assert "for --pcap-last in its folder" in engine.run("true", status=125).stderr
