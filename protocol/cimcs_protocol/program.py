"""Convert a request and a calibration to the integer parameters of a controller.

The emulator's model and the RTL are both loaded from a `Program`, so their inputs are identical.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError
from cimcs_protocol.feedback import FeedbackWords, build_feedback_words, draw_run_starts
from cimcs_protocol.messages import Anneal, Calibration, Capture, IdleState, Probe
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import find_min_max, get_max_signed_value, to_words

RESERVED_PUMP = 1.5  # The default p of reserved slots


class Program(NamedTuple):
    """One run. Trips count from 0, after the erase trips. Arrays are per pulse, or tables."""

    # Eq. 6
    values: NDArray[np.int32]
    reference: NDArray[np.bool_]
    fields: NDArray[np.int64]
    adc_offsets: NDArray[np.int16]
    slot_signs: NDArray[np.int8]
    adc_max: int
    hold_off_trips: int
    flip_limit: int
    # Eq. 5
    signed: bool
    threshold: int
    gains: NDArray[np.int32]
    gain_shift: int
    drive_offsets: NDArray[np.int16]
    modulator_table: NDArray[np.int16]
    push_pull: bool
    # In open loop, `drive_offsets` are the DAC words for trips in [start, stop).
    open_loop: bool
    drive_start_trip: int
    drive_stop_trip: int
    # Sequencer
    erase_trips: int
    round_trips: int
    pump_words: NDArray[np.int16]
    trips_per_pump_word: int
    idle_drive_word: int
    capture_first_pulse: int
    capture_pulses: int  # 0: no capture
    capture_every_trips: int
    # Only a controller that lists more laws than "sign" gets these.
    feedback: FeedbackWords | None = None
    capture_errors: bool = False

    @property
    def capture_shape(self) -> tuple[int, int]:
        """The shape of the trace: (captured trips, captured pulses)."""
        return -(-self.round_trips // self.capture_every_trips), self.capture_pulses


class Readout(NamedTuple):
    """The results of one run. `signs` and `adc_words` are the last trip's, of shape (pulses,)."""

    signs: NDArray[np.bool_]
    adc_words: NDArray[np.int16]
    flips: int
    saturations: int
    adc_clips: int
    trace: NDArray[np.int16]
    # Set if the program has `feedback`.
    best_signs: NDArray[np.bool_] | None = None
    best_energy: int = 0
    best_trip: int = 0
    error_trace: NDArray[np.int16] | None = None  # Set if the program has `capture_errors`.


def prepare_run(program: Program, seed: int) -> Program:
    """Return `program` with the random start and gauge of the repeat that has this `seed`."""
    if (feedback := program.feedback) is None:
        return program
    (initial_levels,), (gauge,) = draw_run_starts(feedback, program.values, [seed])
    return program._replace(
        slot_signs=program.slot_signs * gauge,
        gains=program.gains * gauge,
        feedback=feedback._replace(
            initial_levels=initial_levels,
            current_gains=feedback.current_gains * gauge,
            previous_gains=feedback.previous_gains * gauge,
        ),
    )


def get_pump_threshold_word(spec: ControllerSpec, calibration: Calibration) -> float:
    """Return the pump word at p = 1: the calibrated value, or else the nominal one."""
    return calibration.pump_threshold_word or spec.dac_max / spec.pump_full_scale


def compute_pump_table_times(round_trips: int, max_word_count: int) -> NDArray[np.float64]:
    """Return each word's start time, as a fraction of the run, for the longest table that fits."""
    return np.arange(0, round_trips, -(-round_trips // max_word_count)) / round_trips


def to_pump_words(
    pump: NDArray[np.float64], spec: ControllerSpec, calibration: Calibration
) -> NDArray[np.int16]:
    """Convert `pump`, in units of the oscillation threshold, to DAC words."""
    threshold_word = get_pump_threshold_word(spec, calibration)
    full_scale_pump = spec.dac_max / threshold_word
    min_pump, max_pump = find_min_max(pump)
    if not 0 <= min_pump <= max_pump <= full_scale_pump:
        raise InputError(
            f"pump must be from 0 to {full_scale_pump:.3g} times the threshold, "
            f"but it ranges from {min_pump:g} to {max_pump:g}"
        )
    return to_words(pump * threshold_word, spec.dac_bits, np.int16)


class Settings:
    """A controller's calibration and idle state, with every default filled in."""

    def __init__(self, spec: ControllerSpec, calibration: Calibration, idle: IdleState) -> None:
        self.spec = spec
        self.calibration = calibration
        self.idle = idle
        pulse_count = spec.pulses
        self.slot_signs = _copy_or_default(calibration.slot_signs, np.ones(pulse_count, np.int8))
        self.adc_offsets = _copy_or_default(
            calibration.adc_offset_words, np.zeros(pulse_count, np.int16)
        )
        self.drive_offsets = _copy_or_default(
            calibration.drive_offset_words, np.zeros(pulse_count, np.int16)
        )
        self.modulator_table = _copy_or_default(
            calibration.modulator_table, np.arange(spec.dac_max + 1).astype(np.int16)
        )
        self._slot_gains = _copy_or_default(calibration.drive_gains, np.ones(pulse_count))
        self._slot_gains *= self.slot_signs * calibration.polarity
        self.reserved_pump_word = self._compute_reserved_pump_word()

    def _compute_reserved_pump_word(self) -> int:
        if self.idle.reserved_pump_word is not None:
            return self.idle.reserved_pump_word
        nominal_word = RESERVED_PUMP * get_pump_threshold_word(self.spec, self.calibration)
        return int(min(nominal_word, self.spec.pump_limit * self.spec.dac_max))

    def build_anneal_program(self, request: Anneal) -> Program:
        """Build the closed-loop program of a validated request."""
        pulse_count = request.values.size
        gains, gain_shift = self._quantise_gain(request.gain, pulse_count)
        pump_words = to_pump_words(request.pump, self.spec, self.calibration)
        trips_per_pump_word = -(-request.round_trips // pump_words.size)
        table_indices = _select_table_indices(
            pump_words.size, -(-request.round_trips // trips_per_pump_word)
        )
        return Program(
            values=_copy_contiguous(request.values),
            reference=_copy_contiguous(request.reference),
            fields=_copy_contiguous(request.fields),
            hold_off_trips=request.hold_off_trips,
            flip_limit=request.flip_limit or self.spec.flips_per_trip,
            signed=request.signed,
            threshold=request.threshold,
            gains=gains,
            gain_shift=gain_shift,
            drive_offsets=self.drive_offsets[:pulse_count],
            open_loop=False,
            drive_start_trip=0,
            drive_stop_trip=0,
            round_trips=request.round_trips,
            pump_words=pump_words[table_indices],
            trips_per_pump_word=trips_per_pump_word,
            feedback=build_feedback_words(
                request, self.spec, self._slot_gains[:pulse_count], table_indices
            ),
            **self._get_common_fields(pulse_count, request.capture),
        )

    def build_probe_program(self, request: Probe) -> Program:
        """Build the open-loop program of a validated request."""
        pulse_count = request.drive_words.size
        round_trips = request.pump_words.size * request.trips_per_pump_word
        return Program(
            values=np.zeros(pulse_count, np.int32),
            reference=np.zeros(pulse_count, np.bool_),
            fields=np.zeros(pulse_count, np.int64),
            hold_off_trips=round_trips,
            flip_limit=1,
            signed=False,
            threshold=0,
            gains=np.zeros(pulse_count, np.int32),
            gain_shift=0,
            drive_offsets=_copy_contiguous(request.drive_words),
            open_loop=True,
            drive_start_trip=request.drive_start_trip,
            drive_stop_trip=request.drive_stop_trip,
            round_trips=round_trips,
            pump_words=_copy_contiguous(request.pump_words),
            trips_per_pump_word=request.trips_per_pump_word,
            **self._get_common_fields(pulse_count, request.capture),
        )

    def _get_common_fields(self, pulse_count: int, capture: Capture | None) -> dict[str, Any]:
        return {
            "adc_offsets": self.adc_offsets[:pulse_count],
            "slot_signs": self.slot_signs[:pulse_count],
            "adc_max": self.spec.adc_max,
            "modulator_table": self.modulator_table,
            "push_pull": self.spec.modulator == "push_pull",
            "erase_trips": self.spec.erase_trips,
            "idle_drive_word": self.idle.drive_word,
            "capture_first_pulse": capture.first_pulse if capture else 0,
            "capture_pulses": capture.pulses if capture else 0,
            "capture_every_trips": capture.every_trips if capture else 1,
            "capture_errors": capture.errors if capture else False,
        }

    def _quantise_gain(self, gain: float, pulse_count: int) -> tuple[NDArray[np.int32], int]:
        """Return K as per-slot mantissas and one right shift, the largest at which all fit."""
        spec = self.spec
        slot_gains = self._slot_gains[:pulse_count]
        dac_words_per_field_word = gain * spec.dac_max / spec.drive_full_scale
        max_scaled_gain = dac_words_per_field_word * max(map(abs, find_min_max(slot_gains)))
        if not max_scaled_gain <= (max_word := get_max_signed_value(spec.gain_bits)):
            raise InputError(
                f"gain={gain:g} is too large: it gives {max_scaled_gain:g} DAC words per field "
                f"word, and the maximum for gain_bits={spec.gain_bits} is {max_word}"
            )
        shift = min(
            spec.gain_bits - 1 - math.frexp(max_scaled_gain)[1], spec.sum_bits + spec.gain_bits - 1
        )
        mantissas = slot_gains * dac_words_per_field_word * 2.0**shift
        return to_words(mantissas, spec.gain_bits, np.int32), shift


def _select_table_indices(table_size: int, length: int) -> NDArray[np.intp]:
    """Return `length` evenly spaced indices, including the first and the last.

    Each word lasts a whole number of trips, so a run may have time for fewer than `table_size`.
    """
    indices = np.arange(length)
    return indices if length == table_size else indices * (table_size - 1) // (length - 1)


def _copy_or_default(array: NDArray[Any] | None, default: NDArray[Any]) -> NDArray[Any]:
    return default if array is None else array.copy()


def _copy_contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous, writable copy, so that kernels compile for one array type."""
    return np.array(array, order="C")
