"""examples/verilog, and the Python package that joins a simulator to the frame socket."""

import asyncio
import filecmp
import json
import os
import shutil
import socket
import struct
import subprocess
import sys

import pytest

from harness import SOURCE, conda

sys.path.insert(0, str(SOURCE / "python"))
import uroce  # noqa: E402

ARP = bytes.fromhex("ffffffffffff 0200000000aa 0806 0001 0800 0604 0001"
                    "0200000000aa c0000201 000000000000 c0000202")
PACKET = bytes.fromhex("4500 0014") + bytes(16)


def message(content):
    if isinstance(content, str):
        return struct.pack("!I", 1 << 31 | len(content)) + content.encode()
    return struct.pack("!I", len(content)) + content


class Memory(uroce.Agent):
    async def read(self, offset, length):
        return {"data": range(offset, offset + length)}

    async def open(self, needs, **_):
        raise uroce.Unsupported(" and ".join(needs))


def test_a_link_serves_its_agent_and_gives_a_core_bare_packets(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        listener.listen()
        link = uroce.Link(tmp_path / "s", Memory(), uroce.Ethernet())
        peer = listener.accept()[0]
    ours, theirs = bytes.fromhex("020000000002"), ARP[6:12]
    frame = ours + theirs + b"\x08\0" + PACKET + bytes(26)
    with peer:
        peer.sendall(b"".join(map(message, [
            ARP, frame, "read offset=1 length=2", "open type=4 needs=send,ud", "event", frame,
            theirs + ours + b"\x08\0" + PACKET, "until 9"])))
        peer.shutdown(socket.SHUT_WR)
        assert asyncio.run(link.turn(5)) == 9
        assert list(link.arrived) == [PACKET]
        link.send(PACKET)
        assert asyncio.run(link.turn(9)) is None
        reply = theirs + ours + ARP[12:21] + b"\2" + ours + ARP[38:] + ARP[22:32]
        assert peer.makefile("rb").read() == b"".join(map(message, [
            "time 5", reply.ljust(60, b"\0"), "ok data=0102", "unsupported send and ud",
            "unsupported the agent has no `event`", theirs + ours + b"\x08\0" + PACKET + bytes(26),
            "time 9"]))


@pytest.fixture
def example(lab):
    return lab.source("examples/verilog")


@pytest.mark.ci
def test_the_verilog_responder_passes_each_of_its_bugs_is_caught_and_a_run_repeats(lab, example):
    output = lab.local.run(example / "run.py", "out", env={"CCACHE_DISABLE": "1"},
                           timeout=300).stdout
    assert output.count("ok  ") == 8 and output.count("ok   bug") == 5

    lab.local.start(lab.folder / "out/build/bench", "f")
    blind = lab.local.uroce("conform", "--socket", "f", "--device", example / "fixed.toml").stdout
    assert blind.endswith(f"; {blind.count('(not checked')} of the passed not fully checked\n")

    lab.local.start(lab.folder / "out/build/bench", "s")
    lab.local.uroce("conform", "--socket", "s", "--device", example / "device.toml",
                    "--export", "again")
    first, second = lab.folder / "out/cases", lab.folder / "again"
    names = os.listdir(first)
    assert len(names) > 60
    assert filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


def stuck_copy(lab):
    """The example, but its receiver stops for good at the second frame after a reset."""
    folder = shutil.copytree(SOURCE / "examples/verilog", lab.folder / "stuck")
    ready = "assign rx_tready = state == RECEIVE && !rst"
    text = (folder / "responder.v").read_text()
    assert ready in text
    (folder / "responder.v").write_text(text.replace(ready, f"""reg stuck;
        always @(posedge clk) stuck <= !rst && (stuck || rx_tvalid && rx_tready && rx_tlast);
        {ready} && !stuck"""))
    return folder


def assert_a_stuck_case_fails_alone(lab, example):
    (lab.folder / "two.conform").write_text("".join(
        f"case {name}\nrule Writes are acknowledged.\n" + "".join(
            f"inject WRITE_ONLY psn={psn} data=8*a\nexpect ACK psn={psn}\n" for psn in range(count))
        for name, count in [("stuck", 2), ("fresh", 1)]))
    output = lab.local.uroce("conform", "two.conform", "--socket", "s", "--device",
                             example / "device.toml", status=1).stdout
    assert "FAIL  stuck" in output and "pass  fresh" in output


@pytest.mark.soak
def test_a_stuck_design_does_not_hang_the_verilator_bench(lab, example):
    folder = stuck_copy(lab)
    subprocess.run(["/usr/bin/python3", "-Bc", "import run; run.build()"], cwd=folder, check=True,
                   timeout=300)
    lab.local.start(folder / "build/bench", "s")
    assert_a_stuck_case_fails_alone(lab, example)


def start_cocotb(lab, folder, layer):
    python = conda.environment("cocotb=2.0.1", "python=3.13") / "bin/python"
    return lab.local.start(python, folder / "cocotb_bench.py", "s", layer,
                           env={"PYTHONPATH": str(lab.source("python"))})


@pytest.mark.ci
def test_a_stuck_design_does_not_hang_cocotb(lab, example):
    bench = start_cocotb(lab, stuck_copy(lab), "ethernet")
    assert_a_stuck_case_fails_alone(lab, example)
    bench.wait()


@pytest.mark.ci
@pytest.mark.parametrize("layer", ["ethernet", "ip"])
def test_the_verilog_responder_passes_under_cocotb(lab, example, layer):
    bench = start_cocotb(lab, example, layer)
    report = json.loads(lab.local.uroce("conform", "--socket", "s", "--device",
                                        example / "device.toml", "--json").stdout)
    assert report["passed"] > 30
    bench.wait()
