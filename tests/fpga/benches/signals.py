"""Shared bench utilities: word packing, random words, and a cycle-by-cycle stimulus driver."""

import itertools
import logging
from collections import defaultdict

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiStreamBus, AxiStreamSource

CLOCK_PS = 4000


def create_rng():
    return np.random.default_rng(cocotb.RANDOM_SEED)


def read_parameters(dut, names):
    return [int(getattr(dut, name).value) for name in names.split()]


def pack_words(words, bits=1):
    return sum((int(word) & ((1 << bits) - 1)) << (k * bits) for k, word in enumerate(words))


def unpack_words(value, bits, signed=True):
    """Return the words of `value`, least significant first. A word with an X or Z bit is None."""
    text = str(value)
    fields = (text[end - bits : end] for end in range(len(text), 0, -bits))
    return [
        None if field.strip("01") else int(field, 2) - ((signed and field[0] == "1") << bits)
        for field in fields
    ]


def unpack_bits(value):
    return unpack_words(value, 1, signed=False)


def generate_random_words(rng, bits, count, symmetric=False):
    """Return signed words of all magnitudes, a third of them within 1 of zero or full scale."""
    max_word = (1 << (bits - 1)) - 1
    min_word = -max_word - (not symmetric)
    random_words = rng.integers(min_word, max_word + 1, count) >> rng.integers(0, bits, count)
    boundary_words = rng.choice([min_word, min_word + 1, -1, 0, 1, max_word - 1, max_word], count)
    return np.where(rng.random(count) < 1 / 3, boundary_words, random_words)


def iterate_beats(pulses, samples):
    """Yield (first pulse index, slice of the pulses, mask of the valid samples) for each beat."""
    for first in range(0, pulses, samples):
        count = min(samples, pulses - first)
        yield first, slice(first, first + count), (1 << count) - 1


class Stimulus(defaultdict):
    """`stimulus[cycle][input] = value`. In other cycles an input is zero, unless it is held."""

    def __init__(self):
        super().__init__(dict)

    def append(self, **inputs):
        self[self.cycle_count].update(inputs)

    @property
    def cycle_count(self):
        return max(self, default=-1) + 1


class StimulusDriver:
    """Drives an inner module's inputs. Port names are given without their `_i` or `_o`."""

    def __init__(self, dut, inputs):
        self.dut = dut
        self.inputs = inputs.split()
        for name in self.inputs:
            getattr(dut, f"{name}_i").value = 0
        Clock(dut.clk_i, CLOCK_PS, "ps").start(start_high=False)

    async def run_stimulus(self, stimulus, outputs="", extra_cycles=0, **held):
        """Return each output's value by cycle. A registered input of cycle c appears at c + 1."""
        trace = {name: [] for name in outputs.split()}
        for cycle in range(stimulus.cycle_count + extra_cycles):
            await FallingEdge(self.dut.clk_i)
            for name, values in trace.items():
                values.append(getattr(self.dut, f"{name}_o").value)
            input_values = {**dict.fromkeys(self.inputs, 0), **held, **stimulus.get(cycle, {})}
            for name, value in input_values.items():
                signal = getattr(self.dut, f"{name}_i")
                signal.value = int(value) & ((1 << len(signal)) - 1)
        return trace


def find_high_cycles(values):
    return [cycle for cycle, value in enumerate(values) if "1" in str(value)]


def create_axi_masters(dut, rng, stall_fraction):
    """Return an AXI4-Lite master and a stream source that pause in `stall_fraction` of cycles."""
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
    lite = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), dut.aclk, dut.aresetn, False)
    stream = AxiStreamSource(
        AxiStreamBus.from_prefix(dut, "s_axis"), dut.aclk, dut.aresetn, False, byte_lanes=4
    )
    writes = lite.write_if
    reads = lite.read_if
    channels = (writes.aw_channel, writes.w_channel, writes.b_channel, stream)
    for channel in (*channels, reads.ar_channel, reads.r_channel) if stall_fraction else ():
        channel.set_pause_generator(itertools.cycle((rng.random(101) < stall_fraction).tolist()))
    return lite, stream
