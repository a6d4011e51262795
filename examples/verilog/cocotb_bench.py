#!/usr/bin/env python3
"""Runs responder.v under cocotb and Icarus Verilog: cocotb_bench.py SOCKET [ip]

With `ip`, the responder is built without its Ethernet layer, and with beats of 64 bytes.
"""

import os
import sys
import tempfile
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotb_tools.runner import get_results, get_runner

import uroce.cocotb


class ResponderAgent(uroce.Agent):
    def __init__(self, dut):
        self.dut = dut

    async def open(self, peer_qp, rq_psn, mtu, access, reach, **_):
        dut = self.dut
        dut.peer_qp.value, dut.first_psn.value, dut.mtu.value = peer_qp, rq_psn, mtu
        dut.writable.value = bool(access & 2)
        for offset in range(reach):
            dut.memory[offset].value = 0
        dut.rst.value = 1
        await ClockCycles(dut.clk, 2)
        dut.rst.value = 0
        return {"qp": 17, "address": 0x10000000, "rkey": 0x1234}

    async def read(self, offset, length):
        return {"data": [int(self.dut.memory[offset + i].value) for i in range(length)]}

    async def state(self):
        return {"state": 6 if self.dut.failed.value else 3}


@cocotb.test()
async def serve_uroce(dut):
    Clock(dut.clk, 4, "ns").start()
    dut.bug.value = 0
    ethernet = None if int(dut.ETHERNET.value) else uroce.Ethernet(ip="192.0.2.2")
    link = uroce.Link(os.environ["NIC_SOCKET"], ResponderAgent(dut), ethernet)
    await uroce.cocotb.attach(link, dut, dut.clk)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    runner = get_runner("icarus")
    with tempfile.TemporaryDirectory() as folder:
        runner.build(sources=[Path(__file__).with_name("responder.v")], hdl_toplevel="responder",
                     parameters={"ETHERNET": 0, "BYTES": 64} if sys.argv[2:] == ["ip"] else {},
                     timescale=("1ns", "1ps"), build_dir=folder)
        results = runner.test("cocotb_bench", "responder",
                              extra_env={"NIC_SOCKET": os.path.abspath(sys.argv[1])})
        sys.exit(get_results(results)[1])
