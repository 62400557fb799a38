"""The bus bridge, with cocotbext-axi's masters and with a master that checks the AXI rules."""

import os
from collections import deque

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, Timer, gather
from cocotbext.axi import AxiResp
from signals import CLOCK_PS, create_axi_masters, create_rng

from cimcs_fpga.register_map import NO_CLOCK_WORD

BUS_PS = int(os.environ["BENCH_BUS_PS"])
STALL_FRACTION = float(os.environ["BENCH_STALLS"])
bench = cocotb.test(timeout_time=4000 * max(BUS_PS, CLOCK_PS), timeout_unit="ps")

# Each channel's prefix, and its payload.
AW = "s_axi_aw"
W = "s_axi_w"
AR = "s_axi_ar"
T = "s_axis_t"
B = "s_axi_b"
R = "s_axi_r"
REQUESTS = {AW: ["addr"], W: ["data", "strb"], AR: ["addr"], T: ["data", "last"]}
RESPONSES = {B: ["resp"], R: ["data", "resp"]}


async def serve_memory(dut):
    """Model the core as a memory with a read latency of five cycles."""
    memory = {}
    replies = [None] * 5
    while True:
        await FallingEdge(dut.clk_i)
        if dut.bus_write_o.value == 1:
            memory[int(dut.bus_address_o.value)] = int(dut.bus_data_o.value)
        replies.append(
            memory.get(int(dut.bus_address_o.value), 0) if dut.bus_read_o.value == 1 else None
        )
        reply = replies.pop(0)
        dut.reply_valid_i.value = reply is not None
        dut.reply_data_i.value = reply or 0


def start_clocks(dut):
    """Assert reset, start both clocks, and return the core's clock."""
    dut.aresetn.value = 0
    core_clock = Clock(dut.clk_i, CLOCK_PS, "ps")
    core_clock.start()
    Clock(dut.aclk, BUS_PS, "ps").start()
    cocotb.start_soon(serve_memory(dut))
    return core_clock


@bench
async def test_bus_bridge_stopped_clock_returns_no_clock_word(dut):
    rng = create_rng()
    core_clock = start_clocks(dut)
    lite, stream = create_axi_masters(dut, rng, STALL_FRACTION)
    await ClockCycles(dut.aclk, 16)
    dut.aresetn.value = 1

    async def upload_words(address, data):
        await stream.send(address.to_bytes(4, "little") + data)
        await stream.wait()

    # All three kinds of access at once, and then everything read back.
    first, second, third = (rng.bytes(240) for _ in range(3))
    await upload_words(0x2000000, first)
    *_, read = await gather(
        upload_words(0x400, second), lite.write(0x800, third), lite.read(0x2000000, 240)
    )
    assert read.data == first
    assert (await lite.write(0x800, b"\0\0")).resp == AxiResp.SLVERR
    assert [(await lite.read(address, 240)).data for address in (0x400, 0x800)] == [second, third]

    # The core's clock stops in the middle of a long read.
    reading = cocotb.start_soon(lite.read(0x400, 240))
    await ClockCycles(dut.clk_i, 25)
    core_clock.stop()
    words = np.frombuffer((await reading).data, np.uint32)
    assert words[-1] == NO_CLOCK_WORD
    assert ((words == np.frombuffer(second, np.uint32)) | (words == NO_CLOCK_WORD)).all()
    await upload_words(0x400, first)
    core_clock.start()
    await gather(ClockCycles(dut.clk_i, 10), ClockCycles(dut.aclk, 10))
    assert (await lite.read(0x400, 240)).data == second


class CheckingMaster:
    """A worst-case master: independent channels, random idle payloads, READY only after VALID.

    It changes the inputs between clock edges, which exposes any combinational path to an output.
    """

    def __init__(self, dut, rng):
        self.dut = dut
        self.rng = rng
        self.stalls_responses = False
        self._clear_state()

    def _clear_state(self):
        self.queued = {channel: deque() for channel in REQUESTS}
        self.transferred = {channel: [] for channel in REQUESTS | RESPONSES}
        self._offered = set()
        self._stalled = {}
        for channel in REQUESTS:
            self._set_input(channel + "valid", 0)

    def _set_input(self, name, value):
        signal = getattr(self.dut, name)
        signal.value = int(value) % (1 << len(signal))

    def _is_high(self, name):
        return bool(int(getattr(self.dut, name).value))  # X or Z raises ValueError.

    def _read_outputs(self):
        names = [channel + "ready" for channel in REQUESTS]
        names += [c + name for c, payload in RESPONSES.items() for name in ("valid", *payload)]
        return [str(getattr(self.dut, name).value) for name in names]

    async def apply_reset(self, cycles):
        await FallingEdge(self.dut.aclk)
        self.dut.aresetn.value = 0
        self._clear_state()
        for wait in (Timer(1, "ps"), *[FallingEdge(self.dut.aclk)] * cycles):
            await wait
            assert not any(self._is_high(c + "valid") for c in RESPONSES), "VALID during reset"
        self.dut.aresetn.value = 1

    async def run_cycle(self):
        await FallingEdge(self.dut.aclk)
        outputs = self._read_outputs()
        for channel in RESPONSES:
            self._receive_response(channel)
        for channel in REQUESTS:
            self._send_request(channel)
        await Timer(1, "ps")
        assert self._read_outputs() == outputs, "an output follows an input combinationally"

    async def wait_until_idle(self):
        """A VALID that waited for READY would hang here."""
        while any(self.queued.values()) or any(map(self._count_outstanding, RESPONSES)):
            await self.run_cycle()

    def _count_outstanding(self, channel):
        request_count = min(
            len(self.transferred[request]) for request in {B: (AW, W), R: (AR,)}[channel]
        )
        return request_count - len(self.transferred[channel])

    def _receive_response(self, channel):
        payload = None
        if self._is_high(channel + "valid"):
            assert self._count_outstanding(channel), (
                f"{channel}valid came before its request's handshake"
            )
            payload = [int(getattr(self.dut, channel + name).value) for name in RESPONSES[channel]]
        assert self._stalled.pop(channel, payload) == payload, f"{channel} changed while stalled"
        ready = payload is not None and not self.stalls_responses and self.rng.random() > 0.5
        self._set_input(channel + "ready", ready)
        if ready:
            self.transferred[channel].append(payload)
        elif payload is not None:
            self._stalled[channel] = payload

    def _send_request(self, channel):
        queue = self.queued[channel]
        names = REQUESTS[channel]
        if queue and self.rng.random() >= STALL_FRACTION:
            self._offered.add(channel)
        valid = channel in self._offered
        self._set_input(channel + "valid", valid)
        payload = queue[0] if valid else self.rng.integers(1 << 32, size=len(names))
        for name, value in zip(names, payload, strict=True):
            self._set_input(channel + name, value)
        if valid and self._is_high(channel + "ready"):
            self.transferred[channel].append(queue.popleft())
            self._offered.remove(channel)


@bench
async def test_bus_bridge_worst_case_master_meets_axi_rules(dut):
    start_clocks(dut)
    rng = create_rng()
    master = CheckingMaster(dut, rng)
    memory = {}

    def queue_write(index, strobes=0b1111):
        word = int(rng.integers(1 << 32))
        lowest_lane = (strobes & -strobes or 1).bit_length() - 1
        master.queued[AW].append([4 * index + lowest_lane])
        master.queued[W].append([word, strobes])
        if strobes == 0b1111:
            memory[index] = word

    def upload_words(index, count):
        words = rng.integers(1 << 32, size=count).tolist()
        master.queued[T] += ([word, k == count] for k, word in enumerate([4 * index, *words]))
        memory.update(enumerate(words, index))

    async def read_back(indices):
        master.transferred[AR] = []
        master.transferred[R] = []
        master.queued[AR] += ([4 * index + rng.integers(4)] for index in indices)
        await master.wait_until_idle()
        assert master.transferred[R] == [[memory.get(index, 0), AxiResp.OKAY] for index in indices]

    # Every pattern of strobes, and packets from empty to longer than the FIFO, during reads.
    await master.apply_reset(2)
    for strobes in range(16):
        queue_write(strobes, strobes)
        upload_words(100 + 40 * strobes, 2 * strobes)
    await read_back(range(16, 50))
    assert master.transferred[B] == [[AxiResp.OKAY], *[[AxiResp.SLVERR]] * 14, [AxiResp.OKAY]]
    await read_back([*range(16), *rng.choice(list(memory), 30).tolist()])

    # A one-cycle reset discards stalled responses and a partly sent packet.
    master.stalls_responses = True
    queue_write(1000)
    master.queued[AR] += [[60]] * 12
    master.queued[T] += [[4 * 1001, 0], [1, 0]]
    while not (dut.s_axi_bvalid.value and dut.s_axi_rvalid.value) or master.queued[T]:
        await master.run_cycle()
    await master.apply_reset(1)
    master.stalls_responses = False
    queue_write(50)
    upload_words(51, 2)
    await master.wait_until_idle()
    await read_back([50, 51, 52, 1002])
