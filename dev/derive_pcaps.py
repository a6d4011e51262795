"""Makes the rest of pcaps/ by editing the simulated captures, and writes the expected verdicts.

Usage: derive_pcaps.py FOLDER. The verdicts are stated here, never taken from `uroce check`.
"""

import json
import sys
from pathlib import Path

from harness.packets import Packet, in_turn, pcap_of, read_packets

# Each finding as a rule and the frame at fault.
Findings = list[tuple[str, int]]
Case = tuple[list[Packet], Findings]

SEND_LAST_INVALIDATE, CNP, XRC = 0x16, 0x81, 0xA0
READ_RESPONSE_MIDDLE, READ_RESPONSE_ONLY = 0x0E, 0x10
ACK, RNR_NAK_655_MS, SEQUENCE_NAK = 0x1F, 0x20, 0x60
MILLISECOND = 10**6

# The simulated captures that hold more than plain traffic.
SIMULATED: dict[str, Findings] = {
    "rc-access-error": [("remote-error", 3)],
    "rc-read-loss": [("loss", 6), ("retransmission", 7)],
    "rc-rnr": [("rnr", 2), ("retransmission", 3), ("rnr", 4), ("retransmission", 5)],
    "rc-write-loss": [("loss", 6), ("retransmission", 7)],
}


class Sources:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> list[Packet]:
        return read_packets(self._folder / f"{name}.pcap")

    def edit(self, name: str, frame: int, resize: int = 0, **fields: int) -> list[Packet]:
        packets = self[name]
        packets[frame - 1] = packets[frame - 1].resized(resize).set(**fields)
        return packets


def violations(good: Sources) -> dict[str, tuple[list[Packet], int]]:
    """For each rule, a capture that breaks it alone, and the frame that does."""
    send, write, atomic = good["rc-send"], good["rc-write-long"], good["rc-atomic"]
    read, refused = good["rc-read"], good["rc-access-error"]
    ping_pong = [packet for i in range(4) for packet in (
        send[3].set(psn=100 + i), send[5].set(psn=100 + i, msn=1 + i))]
    nak = write[8].set(psn=102, syndrome=SEQUENCE_NAK, msn=0)
    return {
        "icrc": ([*send[:5], send[5].with_icrc(b"\x12\x34\x56\x78")], 6),
        "packet-length": (good.edit("rc-send", 5, resize=4), 5),
        "padding": (good.edit("rc-send", 4, resize=-3, flags=0), 4),
        "transport-version": (good.edit("rc-send", 5, flags=1), 5),
        "opcode-unknown": (good.edit("rc-send", 5, opcode=0x15), 5),
        "opcode-sequence": (good.edit("rc-send", 4, opcode=3), 4),
        "path-mtu": (good.edit("rc-send", 2, resize=256), 2),
        "write-length": (good.edit("rc-write", 3, resize=4), 3),
        "psn-overlap": (in_turn(read[0], *read[2:5], read[0].set(psn=103), *(
            part.set(psn=part["psn"] + 3, **({} if part is read[3] else {"msn": 2}))
            for part in read[2:5]), read[1].set(psn=105)), 9),
        "retransmission-differs": (in_turn(*write[:3], write[0].set(rkey=7)), 4),
        "go-back-n": (in_turn(*write[:2], *write[3:8], nak, write[2], write[8]), 10),
        "rnr-wait": (in_turn(*good.edit("rc-rnr", 2, syndrome=RNR_NAK_655_MS),
                             step_ns=MILLISECOND), 3),
        "ack-syndrome": (good.edit("rc-send", 5, syndrome=0x40), 5),
        "ack-after-fatal-nak": (in_turn(*refused, refused[2].set(psn=101, syndrome=ACK, msn=2)), 4),
        "ack-unsent": (in_turn(*ping_pong[:2], ping_pong[1].set(psn=900), *ping_pong[2:]), 3),
        "msn-progress": (good.edit("rc-send", 6, msn=7), 6),
        "response-type": (good.edit("rc-atomic", 3, opcode=READ_RESPONSE_ONLY), 3),
        "read-response-order": (
            [*read[:2], read[3].set(psn=100, opcode=READ_RESPONSE_MIDDLE), *read[3:]], 3),
        "read-response-length": (good.edit("rc-read", 5, resize=-4), 5),
        "atomic-alignment": (good.edit("rc-atomic", 1, address=atomic[0]["address"] + 4), 3),
        "atomic-replay": (in_turn(*atomic, atomic[1], atomic[3].set(original=5),
                                  step_ns=MILLISECOND), 6),
    }


def legal(good: Sources) -> dict[str, Case]:
    """Operations that the simulated endpoints lack, network events, and gaps."""
    send, write, atomic = good["rc-send"], good["rc-write-long"], good["rc-atomic"]
    read = good["rc-read"]
    xrc = [packet.with_header(XRC | packet["opcode"], b"\0\0\0\7") for packet in send[:4]]
    pause = bytes.fromhex("0180c2000001 020000000002 8808 0101 0008 000000000000 ffff")
    jumbo = send[3].resized(4080)
    return {
        "edited/rc-send-invalidate": (
            [*send[:2], send[2].with_header(SEND_LAST_INVALIDATE, b"\0\0\1\0"), *send[3:]], []),
        "edited/xrc-send": (xrc + [ack.set(opcode=XRC | ack["opcode"]) for ack in send[4:]], []),
        "events/reordering": (in_turn(send[0], send[2], send[1], *send[3:]), [("reordering", 3)]),
        "events/retransmission": (in_turn(*atomic, atomic[1], atomic[3], step_ns=MILLISECOND),
                                  [("retransmission", 5)]),
        "events/ecn": ([send[0].patched(15, b"\3"), *send[1:]], [("ecn", 1)]),
        "events/cnp": ([*send, send[5].resized(12).set(opcode=CNP, psn=0, syndrome=0, msn=0)],
                       [("cnp", 7)]),
        "events/pfc-pause": ([*send, Packet(send[5].ns, pause.ljust(60, b"\0"))],
                             [("pfc-pause", 7)]),
        "events/mtu-mismatch": (
            in_turn(*write, read[0].set(psn=108), read[2].resized(256).set(psn=108, msn=2),
                    read[4].set(psn=109, msn=2)), [("mtu-mismatch", 11), ("response-missing", 10)]),
        "events/mtu-black-hole": (
            in_turn(send[3].set(psn=102), send[4], jumbo, jumbo, jumbo, step_ns=67 * MILLISECOND),
            [("mtu-black-hole", 3), ("retransmission", 4), ("retransmission", 5), ("stall", 4)]),
        "events/stall": (
            in_turn(*send[:3], send[4], send[3], send[3], send[3], step_ns=67 * MILLISECOND),
            [("retransmission", 6), ("retransmission", 7), ("stall", 6), ("response-missing", 5)]),
        "gaps/request-missing": ([send[0], *send[2:]], [("request-missing", 4)]),
        "gaps/response-missing": ([*read[:3], *read[4:]], [("response-missing", 4)]),
        "gaps/direction-missing": (send[:4], [("direction-missing", 1)]),
        "gaps/psn-restart": (send + [packet.later(MILLISECOND) for packet in read],
                             [("psn-restart", 7)]),
    }


def main(folder: Path) -> None:
    good = Sources(folder)
    derived = legal(good)
    verdicts = {file.name: {"verdict": "conforms", "findings": SIMULATED.get(file.stem, [])}
                for file in sorted(folder.glob("*.pcap"))}
    files = {name: packets for name, (packets, _) in derived.items()}
    for name, (_, findings) in derived.items():
        verdict = "stalls" if "stall" in dict(findings) else "conforms"
        verdicts[f"{name}.pcap"] = {"verdict": verdict, "findings": findings}
    for rule, (packets, frame) in violations(good).items():
        files[f"bad/{rule}"] = packets
        verdicts[f"bad/{rule}.pcap"] = {"verdict": "violations", "findings": [(rule, frame)]}
    for name, packets in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.pcap").write_bytes(pcap_of(packets))
    lines = (f'  "{name}": {json.dumps(verdicts[name])}' for name in sorted(verdicts))
    (folder / "verdicts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
