"""Request validation against a `ControllerSpec`. Each check raises `InputError`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import (
    MAX_ROUND_TRIPS,
    Anneal,
    Capture,
    Configure,
    Description,
    Feedback,
    Load,
    Probe,
)
from cimcs_protocol.spec import DENSE_LAWS, ControllerSpec
from cimcs_protocol.words import find_min_max, get_max_signed_value

MAX_RESULT_WORDS = 1 << 22
MAX_DRIVE_GAIN = 16.0
MIN_ERROR_RATE = 2.0**-18


def check_configure(request: Configure, spec: ControllerSpec) -> None:
    """Check the ranges and shapes of the idle state and the calibration."""
    if request.acknowledge_interlock and (request.calibration or request.idle or request.keep):
        raise InputError("acknowledge_interlock cannot be combined with calibration, idle or keep")
    if (idle := request.idle) is not None:
        _check_range("idle drive_word", idle.drive_word, -spec.dac_max - 1, spec.dac_max)
        _check_range("idle pump_word", idle.pump_word, 0, spec.dac_max)
        _check_range("reserved_pump_word", idle.reserved_pump_word or 0, 0, spec.dac_max)
    if (calibration := request.calibration) is None:
        return
    _check_range("drive_delay_slots", calibration.drive_delay_slots, 0, spec.max_drive_delay_slots)
    for name, length, minimum, maximum in (
        ("drive_gains", spec.pulses, 0, MAX_DRIVE_GAIN),
        ("drive_offset_words", spec.pulses, -spec.dac_max, spec.dac_max),
        ("adc_offset_words", spec.pulses, -spec.adc_max, spec.adc_max),
        ("slot_signs", spec.pulses, -1, 1),
        ("modulator_table", spec.dac_max + 1, 0, spec.dac_max),
    ):
        if (array := getattr(calibration, name)) is not None:
            _check_shape(name, array, (length,))
            _check_range(name, array, minimum, maximum)
    if calibration.slot_signs is not None and not calibration.slot_signs.all():
        raise InputError("slot_signs must be -1 or 1")


def check_load(request: Load, spec: ControllerSpec) -> None:
    """Check the column indices, and the words' shape, range and diagonal."""
    if request.pulses > spec.pulses:
        raise InputError(f"pulses is {request.pulses}, but the machine holds {spec.pulses}")
    column_count = request.columns.size
    _check_shape("columns", request.columns, (column_count,))
    if column_count:
        _check_range("columns", request.columns, 0, request.pulses - 1)
    if request.rows is None and request.column_starts is None:
        _check_shape("words", request.words, (column_count, request.pulses))
        diagonal = request.words[np.arange(column_count), request.columns]
    else:
        diagonal = request.words[_check_sparse_structure(request) == request.rows]
    if request.words.size == 0:
        return
    max_coupling = get_max_signed_value(spec.coupling_bits)
    if 8 * request.words.itemsize > spec.coupling_bits:  # A narrower dtype always fits.
        _check_range("words", request.words, -max_coupling - 1, max_coupling)
    if np.count_nonzero(diagonal):
        raise InputError("words must be zero on the diagonal: no pulse couples to itself")


def check_load_form(request: Load, description: Description) -> None:
    """Check that a sparse `request` goes to a machine that accepts one."""
    if request.rows is not None and not description.sparse_loads:
        raise InputError("rows: this machine needs dense columns, which `load_couplings` sends")


def _check_sparse_structure(request: Load) -> NDArray[np.int32]:
    """Check `rows` and `column_starts`, and return the column index of each entry."""
    rows, column_starts = request.rows, request.column_starts
    if rows is None or column_starts is None:
        raise InputError("rows and column_starts must be given together")
    _check_shape("rows", rows, (rows.size,))
    _check_shape("words", request.words, rows.shape)
    _check_shape("column_starts", column_starts, (request.columns.size + 1,))
    _check_range("column_starts", column_starts, 0, rows.size)
    entry_counts = np.diff(column_starts)
    if column_starts[0] or column_starts[-1] != rows.size or (entry_counts < 0).any():
        raise InputError(f"column_starts must ascend from 0 to the length of rows, {rows.size}")
    if rows.size:
        _check_range("rows", rows, 0, request.pulses - 1)
    if not np.isin(np.flatnonzero(rows[1:] <= rows[:-1]) + 1, column_starts).all():
        raise InputError("rows must be strictly ascending within each column")
    return np.repeat(request.columns, entry_counts)


def check_anneal(request: Anneal, spec: ControllerSpec, loaded_mask: NDArray[np.bool_]) -> None:
    """Check shapes, ranges and overflow. `loaded_mask`, shape (pulses,), marks loaded columns."""
    for name in ("values", "reference", "fields"):
        _check_shape(name, getattr(request, name), loaded_mask.shape)
    max_value = get_max_signed_value(spec.value_bits)
    max_sum = get_max_signed_value(spec.sum_bits)
    _check_range("values", request.values, -max_value - 1, max_value)
    _check_range("threshold", request.threshold, -max_sum, max_sum)
    if np.count_nonzero(unloaded_mask := (request.values != 0) & ~loaded_mask):
        raise InputError(
            f"values: pulse {unloaded_mask.argmax()} is not zero, but has no column loaded"
        )
    # Sums that cannot overflow need no saturation, so the order of flips never matters.
    max_field_change = int(np.abs(request.values, dtype=np.int64).sum()) << (spec.coupling_bits - 1)
    worst_case_sum = max(map(abs, find_min_max(request.fields))) + max_field_change
    if worst_case_sum > max_sum:
        raise InputError(
            f"fields and values could overflow {spec.sum_bits}-bit sums: max|fields| + "
            f"2^(coupling_bits - 1) sum|values| = {worst_case_sum} exceeds {max_sum}"
        )
    _check_length("pump", request.pump, min(spec.pump_table_words, request.round_trips))
    _check_range("flip_limit", request.flip_limit or 1, 1, spec.flips_per_trip)
    _check_range("repeats x pulses", request.repeats * loaded_mask.size, 1, MAX_RESULT_WORDS)
    _check_capture(request.capture, spec, loaded_mask.size, request.round_trips)
    if request.feedback is None:
        _reject_error_capture(request.capture)
    else:
        _check_law_terms(request.feedback)
        _check_feedback_ranges(request, request.feedback, spec, worst_case_sum)


def check_feedback_law(feedback: Feedback | None, machine_laws: Sequence[str]) -> None:
    """Check that a machine with `Description.feedback_laws` = `machine_laws` can run `feedback`."""
    if feedback is None:
        return
    law_names = ", ".join(machine_laws)
    if feedback.law not in machine_laws:
        raise InputError(
            f"the machine does not have the feedback law {feedback.law!r}: its laws are {law_names}"
        )
    if "momentum" not in machine_laws:
        raise InputError(
            "a gain schedule, a random start or gauge, and the best state need a machine with the "
            f"feedback law 'momentum': its laws are {law_names}"
        )


def _check_law_terms(feedback: Feedback) -> None:
    """Check that `feedback` sets every term that its law needs, and none that the law lacks."""
    law = feedback.law
    for name, laws in (
        ("self_gain", ("momentum",)),
        ("momentum", ("momentum",)),
        ("integrator_limit", ("momentum",)),
        ("error_rate", ("momentum", "amplitude-control")),
        ("uniform_coupling", ("sign", "momentum")),
    ):
        if getattr(feedback, name) and law not in laws:
            raise InputError(
                f"{name} must be 0 under the feedback law {law!r}: it needs {' or '.join(laws)}"
            )
    if law == "amplitude-control" and not feedback.error_rate:
        raise InputError("error_rate must be positive under the feedback law 'amplitude-control'")
    if feedback.error_rate and feedback.target_amplitude is None:
        raise InputError("error_rate needs a target_amplitude")


def _check_feedback_ranges(
    request: Anneal, feedback: Feedback, spec: ControllerSpec, worst_case_sum: int
) -> None:
    full_scale = spec.adc_full_scale
    for name, minimum, maximum in (
        ("gain_schedule", 0, 1),
        ("target_amplitude", full_scale / 16, full_scale),
    ):
        if (schedule := getattr(feedback, name)) is not None:
            if schedule.shape != (1,):
                _check_shape(f"{name}, like pump,", schedule, request.pump.shape)
            _check_range(name, schedule, minimum, maximum)
    if feedback.error_rate:
        max_rate = 1 / feedback.error_period_trips
        _check_range("error_rate", feedback.error_rate, MIN_ERROR_RATE, max_rate)
    if feedback.law in DENSE_LAWS:
        _check_range("amplitude_limit", feedback.amplitude_limit, full_scale / 31, np.inf)
    _check_range("start_drive", feedback.start_drive, 0, spec.drive_full_scale)
    _check_range("start_trips", feedback.start_trips, 0, request.round_trips - 1)
    pulse_count = request.values.size
    max_sum = get_max_signed_value(spec.sum_bits)
    max_threshold = abs(request.threshold) + pulse_count * abs(feedback.uniform_coupling)
    _check_range("|threshold| + pulses x |uniform_coupling|", max_threshold, 0, max_sum)
    if feedback.linear_fields is not None:
        _check_shape("linear_fields", feedback.linear_fields, (pulse_count,))
        _check_range("linear_fields", feedback.linear_fields, -max_sum, max_sum)
        worst_case_sum += max(map(abs, find_min_max(feedback.linear_fields)))
    _check_range("the largest possible energy", pulse_count * worst_case_sum, 0, 2**63 - 1)


def _reject_error_capture(capture: Capture | None) -> None:
    if capture is not None and capture.errors:
        raise InputError("capture: errors needs an anneal with feedback")


def check_probe(request: Probe, spec: ControllerSpec) -> None:
    """Check the lengths and ranges of the DAC words, and the capture size."""
    _check_length("pump_words", request.pump_words, spec.pump_table_words)
    _check_length("drive_words", request.drive_words, spec.pulses)
    _check_range("pump_words", request.pump_words, 0, spec.dac_max)
    _check_range("drive_words", request.drive_words, -spec.dac_max - 1, spec.dac_max)
    round_trips = request.pump_words.size * request.trips_per_pump_word
    _check_range("the probe's round trips", round_trips, 1, MAX_ROUND_TRIPS)
    _check_capture(request.capture, spec, request.drive_words.size, round_trips)
    _reject_error_capture(request.capture)


def _check_capture(
    capture: Capture | None, spec: ControllerSpec, pulse_count: int, trip_count: int
) -> None:
    if capture is None:
        return
    _check_range(
        "capture: first_pulse + pulses", capture.first_pulse + capture.pulses, 1, pulse_count
    )
    word_count = -(-trip_count // capture.every_trips) * capture.pulses
    if word_count > spec.capture_words:
        raise InputError(
            f"capture needs {word_count} words, but capture_words is {spec.capture_words}: "
            "capture fewer pulses or raise every_trips"
        )


def _check_shape(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")


def _check_length(name: str, array: NDArray[Any], max_length: int) -> None:
    if array.ndim != 1 or not 1 <= array.size <= max_length:
        raise InputError(f"{name} must be a vector of 1 to {max_length} entries, not {array.shape}")


def _check_range(name: str, value: float | NDArray[Any], minimum: float, maximum: float) -> None:
    for extreme in (value,) if isinstance(value, int | float) else find_min_max(value):
        if not minimum <= extreme <= maximum:
            raise InputError(f"{name} must be from {minimum} to {maximum}, not {extreme}")
