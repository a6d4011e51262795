"""The captures in pcaps/, as tshark reads them."""

import subprocess

from harness import SOURCE

PCAPS = SOURCE / "pcaps"

# The BTH opcodes of each capture in order, with N after a NAK and R after an RNR NAK.
# tshark knows neither flushes nor atomic writes.
OPCODES = {
    "rc-access-error": "10 10 17N",
    "rc-atomic": "20 19 18 18",
    "rc-ipv6-psn-wrap": "6 7 7 8 17",
    "rc-read": "12 12 13 14 15 16",
    "rc-read-loss": "12 13 14 14 14 15 12 13 15",
    "rc-rnr": "4 17R 4 17R 4 17",
    "rc-send": "0 1 2 5 17 17",
    "rc-write": "6 7 8 11 17 17",
    "rc-write-long": "6 7 7 7 7 7 7 8 17",
    "rc-write-loss": "6 7 7 7 8 17N 7 8 17",
    "uc-send": "32 33 34",
    "uc-write": "38 39 41",
    "ud-send": "100",
}


def test_tshark_decodes_the_captures():
    # One stream for all, because tshark is slow to start.
    file_header_bytes = 24
    files = [(PCAPS / f"{name}.pcap").read_bytes() for name in OPCODES]
    joined = files[0] + b"".join(file[file_header_bytes:] for file in files[1:])
    decoded = subprocess.run(
        ["tshark", "-r", "-", "--disable-protocol", "rpcordma", "-Y", "!_ws.malformed", "-T",
         "fields", "-e", "infiniband.bth.opcode", "-e", "infiniband.aeth.syndrome.opcode"],
        input=joined, capture_output=True, check=True, timeout=60).stdout.decode()
    marks = {"": "", "0": "", "1": "R", "3": "N"}
    rows = (line.split("\t") for line in decoded.splitlines())
    assert " ".join(opcode + marks[kind] for opcode, kind in rows) == " ".join(OPCODES.values())
