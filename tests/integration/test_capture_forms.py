"""`check` and `replay` give a capture the same verdict in each form that users have it in."""

import functools
import gzip
import json
import struct
import subprocess
import zlib

import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from harness import BUILD, SHARED, SOURCE
from harness.packets import Packet, pcap_of, read_packets

PCAPS = SOURCE / "pcaps"
OUTSIDE = SHARED / "captures"
COMMANDS = ["check", "replay"]
ETHERNET, RAW_IP, COOKED, COOKED_2 = 1, 101, 113, 276
OUTER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
TUNNEL = OUTER / IP(src="192.0.2.1", dst="192.0.2.2")
TCP_SEGMENT = TUNNEL / TCP(sport=4791, dport=4791)


def run(command, content):
    return subprocess.run([BUILD / "bin/uroce", command, "--json", "-"], input=content,
                          capture_output=True, timeout=60)


def judge(command, content):
    """Returns the exit status and the JSON."""
    result = run(command, content)
    return result.returncode, json.loads(result.stdout)


def editcap(content, *options):
    return subprocess.run(["editcap", *options, "-", "-"], input=content, capture_output=True,
                          check=True, timeout=60).stdout


def mergecap(folder, *contents, options=()):
    files = [folder / f"{index}.pcap" for index in range(len(contents))]
    for file, content in zip(files, contents):
        file.write_bytes(content)
    return subprocess.run(["mergecap", *options, "-w", "-", *files], capture_output=True,
                          check=True, timeout=60).stdout


def rewrapped(packets, wrap, link=ETHERNET):
    content = pcap_of(Packet(packet.ns, bytes(wrap(packet.data))) for packet in packets)
    return content[:20] + struct.pack("<I", link) + content[24:]


def one_frame(frame, link=ETHERNET):
    return rewrapped([Packet(0, bytes(frame))], lambda same: same, link)


def untagged(frame):
    """Returns the EtherType and what follows it."""
    at = 16 if frame[12:14] == b"\x81\x00" else 12
    return int.from_bytes(frame[at:at + 2], "big"), frame[at + 2:]


def tagged(frame, *tags):
    ether_type, rest = untagged(frame)
    header = bytes(functools.reduce(lambda outer, inner: outer / inner, tags, OUTER))
    return frame[:12] + header[12:-2] + ether_type.to_bytes(2, "big") + rest


def cooked(frame, layer=CookedLinux, **fields):
    ether_type, rest = untagged(frame)
    return layer(lladdrtype=1, lladdrlen=6, src=frame[6:12], proto=ether_type, **fields) / rest


def with_fcs(frame):
    return frame + struct.pack("<I", zlib.crc32(frame))


def big_endian_pcap(packets):
    return struct.pack(">IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, ETHERNET) + b"".join(
        struct.pack(">IIII", *divmod(p.ns, 10**9), len(p.data), len(p.data)) + p.data
        for p in packets)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack(">II", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)


def big_endian_pcapng(packets, before=b""):
    nanoseconds = struct.pack(">HHB3x", 9, 1, 9)
    return b"".join([
        block(0x0A0D0D0A, struct.pack(">IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(">HHI", ETHERNET, 0, 0) + nanoseconds), before,
        *(block(6, struct.pack(">IQII", 0, p.ns, len(p.data), len(p.data)) + p.data)
          for p in packets)])


def interleaved(packets, other):
    return pcap_of(each for packet in packets for each in (packet, other(packet)))


def sent_by_the_first_requester(packets):
    def source(packet):
        return packet.data[6:12]
    first = next(p for p in packets if b"\x12\xb7" in p.data[34:62])
    return [packet for packet in packets if source(packet) == source(first)]


def wrapping(wrap, link=ETHERNET):
    return lambda packets, _: rewrapped(packets, wrap, link)


# Forms that lose nothing: every count and finding must stay the same.
WHOLE = {
    "pcapng": lambda p, _: editcap(pcap_of(p), "-F", "pcapng"),
    "microseconds": lambda p, _: editcap(pcap_of(p), "-F", "pcap"),
    "big-endian pcap": lambda p, _: big_endian_pcap(p),
    "big-endian pcapng": lambda p, _: big_endian_pcapng(p),
    "two sections": lambda p, _: big_endian_pcapng(p[:1]) + editcap(pcap_of(p[1:]), "-F", "pcapng"),
    "unlike interfaces": lambda p, folder: mergecap(
        folder, one_frame(TCP_SEGMENT), rewrapped(p, cooked, COOKED), options=["-a"]),
    "gzip": lambda p, _: gzip.compress(pcap_of(p), 1),
    "gzip pcapng": lambda p, _: gzip.compress(big_endian_pcapng(p), 1),
    "VLAN": wrapping(lambda f: tagged(f, Dot1Q(vlan=7, prio=3))),
    "QinQ": wrapping(lambda f: tagged(f, Dot1AD(vlan=9), Dot1Q(vlan=7))),
    "cooked": wrapping(cooked, COOKED),
    "cooked v2": wrapping(lambda f: cooked(f, CookedLinuxV2), COOKED_2),
    "raw IP": wrapping(lambda f: untagged(f)[1], RAW_IP),
    "ERSPAN I": wrapping(lambda f: TUNNEL / GRE(proto=0x88BE) / f),
    "ERSPAN II": wrapping(lambda f: TUNNEL / GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II() / f),
    "ERSPAN III": wrapping(lambda f: TUNNEL / GRE(proto=0x22EB) / ERSPAN_III() / with_fcs(f)),
    "VXLAN": wrapping(lambda f: TUNNEL / UDP(dport=4789, chksum=0) / VXLAN(flags=8, vni=5) / f),
    "VXLAN over IPv6": wrapping(
        lambda f: OUTER / IPv6(src="2001:db8::1", dst="2001:db8::2") / UDP(dport=4789, chksum=0)
        / VXLAN(flags=8) / f),
    "FCS": wrapping(with_fcs),
    "other traffic": lambda p, _: interleaved(
        p, lambda packet, segment=bytes(TCP_SEGMENT): Packet(packet.ns, segment)),
    "each frame twice": lambda p, _: interleaved(p, lambda packet: packet.later(100)),
    "merged with itself": lambda p, folder: mergecap(folder, pcap_of(p), pcap_of(p)),
    "seen on two interfaces": lambda p, folder: mergecap(
        folder, pcap_of(p), rewrapped([packet.later(50_000) for packet in p], cooked, COOKED)),
}

# Forms that lose something: only the verdict must stay the same.
PARTIAL = {
    "snap length 128": lambda p, _: editcap(pcap_of(p), "-s", "128"),
    "snap length 80": lambda p, _: pcap_of(p, snap=80),
    "zero ICRCs": lambda p, _: pcap_of(packet.with_icrc(bytes(4)) for packet in p),
    "late start": lambda p, _: pcap_of(p[1:]),
    "one direction": lambda p, _: pcap_of(sent_by_the_first_requester(p)),
    "last record cut off": lambda p, _: pcap_of(p)[:-7],
    "last block cut off": lambda p, _: big_endian_pcapng(p)[:-7],
}


def essence(command, content):
    status, report = judge(command, content)
    if command == "check":
        return status, report.get("roce_frames"), report.get("counts")
    return status, report.get("conversations")


def assert_every_form_agrees(packets, folder):
    expected = {command: essence(command, pcap_of(packets)) for command in COMMANDS}
    for name, make in WHOLE.items():
        content = make(packets, folder)
        assert {command: essence(command, content) for command in COMMANDS} == expected, name
    for name, make in PARTIAL.items():
        content = make(packets, folder)
        # Of a handful of frames, too little may be left to judge.
        allowed = {0} if len(packets) > 9 else {0, 2}
        for command in COMMANDS:
            status, report = judge(command, content)
            assert status in allowed, (name, command, report)
    return expected


@pytest.mark.parametrize("name", [
    "rc-write-loss", *(pytest.param(name, marks=pytest.mark.ci)
                       for name in ["rc-ipv6-psn-wrap", "rc-read-loss", "rc-rnr"])])
def test_every_form_of_our_captures(name, tmp_path):
    expected = assert_every_form_agrees(read_packets(PCAPS / f"{name}.pcap"), tmp_path)
    assert [each[0] for each in expected.values()] == [0, 0]


@pytest.mark.soak
@pytest.mark.skipif(not OUTSIDE.is_dir(), reason=f"{OUTSIDE} is absent")
@pytest.mark.parametrize("file", [pytest.param(file, id=file.stem)
                                  for file in sorted(OUTSIDE.glob("*/*.pcap"))
                                  if "not-v2" not in file.name])
def test_every_form_of_outside_captures(file, tmp_path):
    expected = assert_every_form_agrees(read_packets(file), tmp_path)
    assert [each[0] for each in expected.values()] == [0, 0]


def test_a_fault_is_still_found_in_every_form(tmp_path):
    packets = read_packets(PCAPS / "rc-read.pcap")
    packets[4] = packets[4].resized(-4)
    for name, make in {**WHOLE, "snapped": PARTIAL["snap length 80"]}.items():
        content = make(packets, tmp_path)
        assert [run(command, content).returncode for command in COMMANDS] == [1, 1], name


def test_frames_are_numbered_as_wireshark_does():
    packets = read_packets(PCAPS / "rc-read.pcap")
    packets[4] = packets[4].resized(-4)
    custom, statistics = block(0xBAD, struct.pack(">I", 32473)), block(5, bytes(12))
    content = big_endian_pcapng([Packet(0, bytes(TCP_SEGMENT)), *packets], custom + statistics)
    number = subprocess.run(
        ["tshark", "-r", "-", "-Y", "infiniband.bth.opcode == 15", "-Tfields", "-eframe.number"],
        input=content, capture_output=True, check=True, timeout=60).stdout
    assert judge("replay", content)[1]["first_difference"]["frame"] == int(number) == 7


@pytest.mark.parametrize("name", ["rc-rnr", "rc-write-loss", "rc-read-loss"])
def test_a_retransmission_is_not_taken_for_a_second_sight(name):
    assert judge("replay", (PCAPS / f"{name}.pcap").read_bytes())[1]["warnings"] == []


@pytest.mark.parametrize("cut, warning", [
    (lambda p: pcap_of(p)[:-7], "after frame 5, the last record is cut off"),
    (lambda p: big_endian_pcapng(p)[:-7], "after frame 5, the last record is cut off"),
    (lambda p: gzip.compress(pcap_of(p))[:-8], "the gzip stream is cut off"),
    (lambda p: pcap_of(p, snap=100), "3 frames cut by the snap length")])
def test_what_is_lost_is_warned_of(cut, warning):
    for command in COMMANDS:
        status, report = judge(command, cut(read_packets(PCAPS / "rc-write.pcap")))
        assert status == 0 and warning in " ".join(report["warnings"])


def with_byte(content, at, value):
    return content[:at] + bytes([value]) + content[at + 1:]


@pytest.mark.parametrize("damage", [
    lambda p: pcap_of(p) + b"\xff" * 40,
    lambda p: big_endian_pcapng(p) + b"\xff" * 40,
    # The third record's length: absurd, past the end of the file, and over the next frames.
    *(lambda p, byte=byte, value=value: with_byte(pcap_of(p), len(pcap_of(p[:2])) + byte, value)
      for byte, value in [(11, 0x7F), (9, 0x40), (9, 1), (8, 4)]),
    lambda p: with_byte(big_endian_pcapng(p), len(big_endian_pcapng(p[:2])) + 6, 0x40),
    lambda p: gzip.compress(pcap_of(p * 400))[:-8] + bytes(8)])
def test_damage_that_may_hide_frames_gives_no_verdict(damage, tmp_path):
    (tmp_path / "t.pcap").write_bytes(damage(read_packets(PCAPS / "rc-write.pcap")))
    for command in COMMANDS:
        status, report = judge(command, (tmp_path / "t.pcap").read_bytes())
        assert (status, report["verdict"], report["whole_file"]) == (2, "cannot be judged", False)
        text = subprocess.run([BUILD / "bin/uroce", command, "t.pcap", "--junit", "j.xml"],
                              cwd=tmp_path, capture_output=True, text=True, timeout=60).stdout
        assert text.splitlines()[-1].startswith("Cannot be judged")
        assert f"read only {report['frames_read']} frames" in text.splitlines()[-1]
        assert "<error" in (tmp_path / "j.xml").read_text()


@pytest.mark.parametrize("cause, content", {
    "`text2pcap`": b"0000  02 00 00 00 00 02 02 00 00 00 00 01 08 00 45 00\n0010  00 30 00 00\n",
    "is empty": b"",
    "is not a pcap or pcapng capture": b"a text file, and long enough for a file header",
    "unpack this zstd file": b"\x28\xb5\x2f\xfd" + bytes(40),
    "its header is cut off": pcap_of([])[:10],
    "no frames at all": pcap_of([]),
    "is UDP to port 4791": one_frame(TCP_SEGMENT),
    "RoCE v1": one_frame(bytes(OUTER)[:12] + b"\x89\x15" + bytes(60)),
    "InfiniBand": one_frame(bytes(60), link=247),
    "iWARP": one_frame(TCP_SEGMENT / b"MPA ID Req Frame\x40\x01\x00\x00"),
    "link type 105": one_frame(bytes(60), link=105),
    "snap length": pcap_of(read_packets(PCAPS / "rc-send.pcap"), snap=48),
}.items(), ids=lambda value: value if isinstance(value, str) else "")
def test_what_cannot_be_judged_exits_2_with_the_cause(cause, content):
    for command in COMMANDS:
        result = run(command, content)
        assert result.returncode == 2 and cause in result.stderr.decode()
        assert cause in json.loads(result.stdout)["error"]


@pytest.mark.ci
@pytest.mark.parametrize("form", ["big-endian pcapng", "ERSPAN III"])
def test_no_damaged_byte_crashes_a_command(form):
    content = WHOLE[form](read_packets(PCAPS / "rc-read.pcap")[:3], None)
    for at in range(0, len(content) - 250, 7):
        damaged = content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1:]
        assert run("replay", damaged).returncode in (0, 1, 2), at
