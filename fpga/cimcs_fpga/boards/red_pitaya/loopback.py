"""The checks of `cimcs board test` that drive the outputs, with a cable from OUT1 to IN1."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs_fpga.boards.red_pitaya.machine import RedPitayaMachine
from cimcs_fpga.boards.red_pitaya.registers import CONVERTER_BITS
from cimcs_fpga.core import RingTiming, compute_ring_timing
from cimcs_protocol.board import MAX_CHECK_LEVEL
from cimcs_protocol.interlock import check_interlock
from cimcs_protocol.limits import get_max_drive_word, get_max_pump_word
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, IdleState, Load, Probe
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import get_coupling_dtype

MAX_LATENCY_SAMPLES = 128
_LEVEL_COUNT = 16
_READS_PER_LEVEL = 8
_SETTLED_SAMPLES_PER_SLOT = 8  # 64 ns: several time constants of the analogue path
_SETTLED_PHASE = 5
# These are assumed from the data sheet's ranges, and not measured on a board.
_MIN_LEVEL_WORDS = 512
_MIN_CONNECTED_GAIN = 0.02  # below the 1/20 of the HV jumpers
_GAIN_RANGE = (0.8, 1.25)
_MAX_OFFSET_WORDS = 820  # 0.1 V
_MAX_RESIDUAL_WORDS = 48


class CheckFailedError(Exception):
    """The message has the measurement and its likely cause."""


class CheckSkippedError(Exception):
    """The message says what the check needs."""


class Response(NamedTuple):
    """The least-squares line through the words of one input against those of one output."""

    gain: float
    offset_words: float
    residual_words: float  # the maximum magnitude

    @property
    def is_connected(self) -> bool:
        return abs(self.gain) >= _MIN_CONNECTED_GAIN


class Loopback:
    """Measurements through the cable. It changes the machine's settings: the caller restores them.

    Channel 0 is OUT1 or IN1, and channel 1 is OUT2 or IN2.
    """

    def __init__(self, machine: RedPitayaMachine, limited_spec: ControllerSpec) -> None:
        self.machine = machine
        self.spec = machine.spec
        max_word = int(MAX_CHECK_LEVEL * self.spec.dac_max)
        self._max_words = (
            min(max_word, get_max_drive_word(limited_spec)),
            min(max_word, get_max_pump_word(limited_spec)),
        )
        machine.configure(
            Configure(calibration=Calibration(), idle=IdleState(reserved_pump_word=0))
        )

    def get_max_word(self, channel: int) -> int:
        """Return the word to test an output with. Skips the check if its limit is too low."""
        if self._max_words[channel] < _MIN_LEVEL_WORDS:
            name = ("drive_limit", "pump_limit")[channel]
            raise CheckSkippedError(f"{name} allows fewer than {_MIN_LEVEL_WORDS} DAC words")
        return self._max_words[channel]

    def read_inputs(self, channel: int, word: int) -> NDArray[np.float64]:
        """Hold one output at `word` and the other at 0. Return both inputs' mean words."""
        pump_word = word * channel
        self.machine.registers.write(
            idle_drive_word=word - pump_word, idle_pump_word=pump_word, reserved_pump_word=pump_word
        )
        self.machine.wait_for_samples(MAX_LATENCY_SAMPLES + 16 * self.spec.samples_per_slot)
        pairs = [self.machine.board_registers.read("adc_words") for _ in range(_READS_PER_LEVEL)]
        padding_bits = 16 - CONVERTER_BITS
        words = np.array(pairs, np.uint32).view(np.int16) << padding_bits >> padding_bits
        return np.asarray(words.reshape(-1, 2).mean(axis=0))

    def measure_responses(self, channel: int) -> list[Response]:
        """Step one output through its levels, and return the responses of IN1 and IN2."""
        check_interlock(self.machine.fault_flags())
        max_word = self.get_max_word(channel)
        is_bipolar = channel == 0 and self.spec.modulator == "push_pull"
        words = np.linspace(-max_word * is_bipolar, max_word, _LEVEL_COUNT).astype(int)
        readings = np.array([self.read_inputs(channel, word) for word in words.tolist()])
        gains, offsets = np.polyfit(words, readings, 1)
        residuals = np.abs(readings - np.outer(words, gains) - offsets).max(axis=0)
        return list(map(Response, gains, offsets, residuals))

    def set_ring(self, lead_slots: int, samples_per_slot: int, adc_phase: int) -> None:
        """Use the internal marker, and output each pulse `lead_slots` before it is measured."""
        spec = replace(
            self.spec,
            marker="internal",
            samples_per_slot=samples_per_slot,
            adc_phase=adc_phase,
            dac_phase=0,
        )
        max_lead_slots = -(-MAX_LATENCY_SAMPLES // samples_per_slot) + 1
        shortest_ring = compute_ring_timing(replace(spec, slots=None, output_delay_slots=0))
        slot_count = shortest_ring.slots + max_lead_slots
        self.machine.set_ring(spec, RingTiming(slot_count, slot_count - lead_slots))

    def measure_latency_slots(self, samples_per_slot: int, adc_phase: int) -> int:
        """Return the slots from a word at the core's drive port to that word at its ADC port."""
        word = self.get_max_word(0)
        threshold_word = (self.read_inputs(0, word)[0] + self.read_inputs(0, 0)[0]) / 2
        pulse_count = self.spec.pulses
        probe = Probe(
            pump_words=np.zeros(2, np.int16), drive_words=np.full(pulse_count, word, np.int16)
        )
        # Only the pulses' slots are measured, so the search advances by `pulse_count`.
        for lead_slots in range(1, MAX_LATENCY_SAMPLES // samples_per_slot + 1, pulse_count):
            self.set_ring(lead_slots, samples_per_slot, adc_phase)
            is_high = self.machine.probe(probe).adc_words > threshold_word
            if is_high.any():
                return lead_slots + int(is_high.argmax())
        raise CheckFailedError(
            f"a step on OUT1 did not reach IN1 in {MAX_LATENCY_SAMPLES} samples: the cable is "
            "too long, or has a low-pass filter"
        )


def check_drive_output(loopback: Loopback) -> str:
    """Check the codes, the polarity and the gain from OUT1 to IN1."""
    response, other_response = loopback.measure_responses(0)
    if response.is_connected:
        return _check_response(response, 1)
    is_pump_on_detector = loopback.measure_responses(1)[0].is_connected
    if other_response.is_connected and is_pump_on_detector:
        raise CheckFailedError("OUT1 reaches IN2, and OUT2 reaches IN1: the cables are swapped")
    if other_response.is_connected:
        raise CheckFailedError("OUT1 reaches IN2: move the cable to IN1")
    if is_pump_on_detector:
        raise CheckFailedError("IN1 follows OUT2: move the cable to OUT1")
    raise CheckFailedError("no input follows OUT1: the cable to IN1 is missing or broken")


def check_pump_output(loopback: Loopback) -> str:
    """Check the codes, the polarity and the gain from OUT2 to IN2, if they are connected."""
    response = loopback.measure_responses(1)[1]
    if not response.is_connected:
        raise CheckSkippedError("IN2 does not follow OUT2: it needs a second cable between them")
    return _check_response(response, 2)


def check_loop_latency(loopback: Loopback) -> str:
    """Measure the latency through the converters, and check that the ring has time for it."""
    spec = loopback.spec
    latency_samples = loopback.measure_latency_slots(1, 0)
    latency_ns = 1e3 * latency_samples / (spec.clock_mhz * spec.samples_per_slot)
    slot_count, core_slots = compute_ring_timing(replace(spec, output_delay_slots=0))
    spare_slots = slot_count - core_slots - -(-latency_samples // spec.samples_per_slot)
    measurement = f"{latency_samples} samples ({latency_ns:.0f} ns)"
    if spare_slots < 0:
        raise CheckFailedError(
            f"{measurement}, so the ring is {-spare_slots} slots too short: shorten the cables, "
            "or build the core with fewer pulses or flips_per_trip"
        )
    return f"{measurement}, which leaves {spare_slots} slots of the ring for the optical path"


def check_memories(loopback: Loopback) -> str:
    """Close the loop through the cable, so that each coupling decides the sign of a pulse.

    The source pulses flip, which must cancel the field of every other pulse exactly. The drive is
    K|h| and saturates at a field of one word, so a wrong word leaves that pulse's output high.
    """
    machine = loopback.machine
    spec = loopback.spec
    pulse_count = spec.pulses
    samples = _SETTLED_SAMPLES_PER_SLOT
    adc_phase = (loopback.measure_latency_slots(1, 0) + _SETTLED_PHASE) % samples
    loopback.set_ring(loopback.measure_latency_slots(samples, adc_phase), samples, adc_phase)
    word = loopback.get_max_word(0)
    threshold_word = (loopback.read_inputs(0, word)[0] + loopback.read_inputs(0, 0)[0]) / 2
    calibration = Calibration(
        adc_offset_words=np.full(pulse_count, threshold_word, np.int16),
        modulator_table=np.minimum(np.arange(spec.dac_max + 1), word).astype(np.int16),
    )
    machine.configure(Configure(calibration=calibration))

    word_limit = 1 << (spec.coupling_bits - 1)
    columns = np.random.default_rng(0).integers(
        -word_limit, word_limit, (pulse_count, pulse_count), get_coupling_dtype(spec.coupling_bits)
    )
    np.fill_diagonal(columns, 0)
    indices = np.arange(pulse_count, dtype=np.int32)
    couplings_id = machine.load(Load(pulses=pulse_count, columns=indices, words=columns))
    round_trips = -(-pulse_count // spec.flips_per_trip) + 2
    # Two indices differ in some bit, so each coupling is used in at least one of these runs.
    for bit, level in np.ndindex((pulse_count - 1).bit_length(), 2):
        is_source = indices >> bit & 1 == level
        request = Anneal(
            couplings_id=couplings_id,
            values=is_source.astype(np.int32),
            reference=np.zeros(pulse_count, np.bool_),
            fields=columns[is_source].sum(0, np.int64) + is_source * 2 * word_limit * pulse_count,
            threshold=0,
            gain=MAX_CHECK_LEVEL * spec.drive_full_scale,
            signed=True,
            pump=np.zeros(1),
            round_trips=round_trips,
            hold_off_trips=0,
            capture=Capture(pulses=pulse_count, every_trips=round_trips - 1),
        )
        result = machine.anneal(request)
        assert result.trace is not None
        is_wrong = (result.signs[0] != is_source) | (result.trace[-1] != result.adc_words[0])
        if is_wrong.any():
            raise CheckFailedError(
                f"{is_wrong.sum()} of {pulse_count} pulses are wrong, first pulse "
                f"{is_wrong.argmax()}: the bitstream fails timing, or the clock is unstable"
            )
    return f"{pulse_count * (pulse_count - 1)} couplings, fields, readout and capture"


def check_interlock_opening(loopback: Loopback) -> str:
    """Check that the interlock is open, and that OUT1 and OUT2 then ignore their idle words."""
    status = loopback.machine.registers.read_status()
    if "interlock_closed" in status:
        raise CheckFailedError("E1 pin 7 stays high: the interlock is bridged, or on another pin")
    zero_words = loopback.read_inputs(0, 0)
    for channel in range(2):
        word = loopback.get_max_word(channel)
        if np.abs(loopback.read_inputs(channel, word) - zero_words).max() > _MAX_RESIDUAL_WORDS:
            raise CheckFailedError(
                f"OUT{channel + 1} is driven while the interlock is open: do not use this bitstream"
            )
    return "the outputs are off"


def _check_response(response: Response, connector: int) -> str:
    gain, offset_words, residual_words = response
    measurement = (
        f"OUT{connector} to IN{connector} has gain {gain:.2f}, offset {offset_words:.0f} words "
        f"and residual {residual_words:.0f} words"
    )
    if residual_words > _MAX_RESIDUAL_WORDS:
        cause = "a converter's data bit is stuck, or the ADC's inputs fail timing"
    elif gain < 0:
        cause = "the polarity is inverted, as by an inverting amplifier in the path"
    elif gain < _GAIN_RANGE[0]:
        cause = "the input's jumpers are on HV, or the path has an attenuator"
    elif gain > _GAIN_RANGE[1]:
        cause = "the input has no 50 Ω terminator"
    elif abs(offset_words) > _MAX_OFFSET_WORDS:
        cause = "word 0 is not 0 V, as with a bias in the path"
    else:
        return measurement
    raise CheckFailedError(f"{measurement}: {cause}")
