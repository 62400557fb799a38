"""Capture of an anneal's pulses, and conversion of the captured ADC words to amplitudes."""

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.messages import AnnealResult, Calibration, Capture
from cimcs_protocol.spec import ControllerSpec

_MAX_DECIMATED_ROWS = 1000
_MIN_TRACED_PULSES = 16


def build_full_run_capture(spec: ControllerSpec, pulse_count: int, round_trips: int) -> Capture:
    """Return a capture of every pulse in every round trip, if the buffer holds that.

    Otherwise the run is decimated, and as many pulses are captured as then fit.
    """
    if pulse_count * round_trips <= spec.capture_words:
        return Capture(pulses=pulse_count)
    buffer_rows = spec.capture_words // min(pulse_count, _MIN_TRACED_PULSES)
    max_rows = min(_MAX_DECIMATED_ROWS, max(1, buffer_rows))
    every_trips = -(-round_trips // max_rows)
    row_count = -(-round_trips // every_trips)
    return Capture(
        pulses=min(pulse_count, spec.capture_words // row_count), every_trips=every_trips
    )


def extract_amplitudes(
    result: AnnealResult, spec: ControllerSpec, calibration: Calibration | None = None
) -> NDArray[np.float64] | None:
    """Return the calibrated trace in the units of `spec.adc_full_scale`, or None if there is none.

    The shape is (captured round trips, pulses), and the capture must start at pulse 0. A positive
    amplitude is one that the controller read as up. `calibration` is None for a machine that cannot
    report it: the ADC offsets then remain.
    """
    if result.trace is None:
        return None
    pulses = slice(result.trace.shape[1])
    offset_words = None if calibration is None else calibration.adc_offset_words
    offsets = np.float64(0) if offset_words is None else offset_words[pulses].astype(np.float64)
    if result.slot_signs is not None:
        is_normal = result.slot_signs[0, pulses] > 0
    elif calibration is not None and calibration.slot_signs is not None:
        is_normal = calibration.slot_signs[pulses] > 0
    else:
        is_normal = (result.adc_words[0, pulses] > offsets) == result.signs[0, pulses]
    lsb_value = spec.adc_full_scale / spec.adc_max
    return (result.trace - offsets) * np.where(is_normal, lsb_value, -lsb_value)
