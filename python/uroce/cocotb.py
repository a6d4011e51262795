"""Joins a link to two AXI-Stream ports of a design under cocotb."""

from typing import Any

import cocotb  # type: ignore
from cocotb.triggers import Event, RisingEdge, Timer  # type: ignore
from cocotb.utils import get_sim_time  # type: ignore

from .link import Link

# A design that leaves a beat waiting for so long no longer holds up the clock.
_CYCLES_OF_STUCK = 4096


class _Stream:
    def __init__(self, dut: Any, prefix: str) -> None:
        self.data, self.keep, self.last, self.valid, self.ready = (
            getattr(dut, f"{prefix}_t{name}") for name in "data keep last valid ready".split())
        self.width = len(self.data) // 8
        self.waited = 0  # Cycles for which a beat has not been taken.


async def _feed_first(stream: _Stream, clock: Any, link: Link) -> None:
    frame = link.arrived[0]
    for at in range(0, len(frame), stream.width):
        beat = frame[at:at + stream.width]
        stream.data.value = int.from_bytes(beat, "little")
        stream.keep.value = (1 << len(beat)) - 1
        stream.last.value = at + stream.width >= len(frame)
        stream.valid.value = 1
        stream.waited = 0
        while stream.waited == 0 or stream.ready.value != 1:
            await RisingEdge(clock)
            stream.waited += 1
            if not link.arrived or link.arrived[0] is not frame:  # A new case has begun.
                return
    link.arrived.popleft()


async def _feed(stream: _Stream, clock: Any, link: Link, arrival: Any) -> None:
    while True:
        await arrival.wait()
        await RisingEdge(clock)
        if link.arrived:
            await _feed_first(stream, clock, link)
        else:
            arrival.clear()
        stream.valid.value, stream.waited = 0, 0


async def _drain(stream: _Stream, clock: Any, link: Link) -> None:
    frame = bytearray()
    while True:
        if stream.valid.value != 1:
            await RisingEdge(stream.valid)
        await RisingEdge(clock)
        if stream.valid.value != 1:
            continue
        # Bytes that are not kept may be undefined, so the bits are taken as text.
        bits, keep = str(stream.data.value), int(stream.keep.value)
        frame += bytes(int(bits[len(bits) - 8 * lane - 8:][:8], 2)
                       for lane in range(stream.width) if keep >> lane & 1)
        if stream.last.value == 1:
            link.send(bytes(frame))
            frame.clear()


async def attach(link: Link, dut: Any, clock: Any, rx: str = "rx", tx: str = "tx") -> None:
    """Carries frames and time until uroce hangs up. `rx` and `tx` are the prefixes of the ports
    into and out of the design, each with _tdata, _tkeep, _tlast, _tvalid and _tready."""
    inward, outward = _Stream(dut, rx), _Stream(dut, tx)
    inward.valid.value, outward.ready.value = 0, 1
    arrival = Event()
    tasks = [cocotb.start_soon(_drain(outward, clock, link)),
             cocotb.start_soon(_feed(inward, clock, link, arrival))]
    while (until := await link.turn(int(get_sim_time("ns")))) is not None:
        while link.arrived and inward.waited < _CYCLES_OF_STUCK:
            arrival.set()
            await RisingEdge(clock)
        if (rest := until - int(get_sim_time("ns"))) > 0:
            await Timer(rest, "ns")
    for task in tasks:
        task.cancel()
