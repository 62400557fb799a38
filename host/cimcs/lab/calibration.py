"""Calibrate a machine through `describe`, `configure` and `probe` alone."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs.lab import loop_timing
from cimcs.lab.prober import Prober
from cimcs.lab.response import Float64Array, Readings, Response, ResponseFit
from cimcs.serving.connection import open_unsupervised_machine
from cimcs.utils.progress import track_progress
from cimcs_protocol.checks import MAX_DRIVE_GAIN
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.interfaces import Machine, read_calibration
from cimcs_protocol.limits import get_max_pump_word
from cimcs_protocol.messages import Calibration, Capture, Configure, Probe
from cimcs_protocol.program import get_pump_threshold_word
from cimcs_protocol.schema import Positive, Record, Seed, from_fields
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import to_words
from cimcs_protocol.wrapper import is_supervised, remove_supervision

MIN_PULSE_COUNT = 32
DEFAULT_PRECISION = 0.002

# (pump, minimum drive, maximum drive), with drives as fractions of the modulator's peak. Unpumped
# pulses measure the curve, amplified pulses the offsets, and oscillating pulses the threshold.
_PROBE_LEVELS = ((0.0, 0.0, 1.0), (0.5, 0.0, 0.4), (1.5, 0.3, 1.0))
# A probe has one unpumped segment that sets each pulse's sign, four to settle and three to average.
_SEGMENT_COUNT = 8
_FIRST_SETTLED_SEGMENT = 5
_SEGMENT_LIFETIMES = 2.5
_MAX_CAPTURED_TRIPS = 48
_COARSE_RUN_COUNT = 16  # per pump level
_MAX_RUN_COUNT = 1024  # per pump level
_MAX_FIT_STEPS = 30
_COARSE_TOLERANCE = 1e-2
_FINAL_TOLERANCE = 2e-3
_MAX_GAIN_ERROR = 0.1
_MAX_CLIPPED_FRACTION = 0.9
_MAX_READING_COUNT = 1 << 22


class _Options(Record, frozen=True):
    precision: Positive
    seed: Seed


@dataclass(frozen=True)
class CalibrationReport:
    """`calibration` holds the corrections that the machine applies; the rest are measurements."""

    calibration: Calibration
    spec: ControllerSpec
    fit: ResponseFit
    gain_error: float  # the largest standard error of a slot's gain
    offset_error: float
    inverted_fraction: float
    clipped_fraction: float
    probes: int
    lost_locks: int

    @property
    def response(self) -> Response:
        return self.fit.response

    @property
    def max_pump(self) -> float:
        """The highest pump that the limit allows, where the threshold is 1."""
        return get_max_pump_word(self.spec) / self.response.threshold_word

    def __repr__(self) -> str:
        """Return the summary that `cimcs calibrate` prints and a notebook displays."""
        calibration = self.calibration
        response = self.response
        curve, gains, offsets = response.curve, response.gains, response.offsets
        adc_offsets = self.fit.compute_adc_offset_words()
        rows = {
            "loop delay": f"{calibration.loop_delay_trips} round trips",
            "drive delay": f"{calibration.drive_delay_slots} slots",
            "polarity": f"{calibration.polarity:+d}; {self.inverted_fraction:.0%} of runs inverted",
            "threshold": f"pump word {response.threshold_word:.0f}; "
            f"p can reach {self.max_pump:.2f}",
            "modulator": f"drive {curve[0]:.3f} at word 0, {curve.max():.3f} at most",
            "gains": f"{gains.min():.3f} to {gains.max():.3f}, ±{self.gain_error:.3f}",
            "drive offsets": f"{offsets.min():.3f} to {offsets.max():.3f}, "
            f"±{self.offset_error:.3f}",
            "ADC offsets": f"{round(adc_offsets.min())} to {round(adc_offsets.max())} words",
            "misfit": f"{self.fit.misfit:.3f} in amplitude; {self.clipped_fraction:.0%} clipped",
            "probes": f"{self.probes}, of which {self.lost_locks} lost a lock",
        }
        return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def calibrate(
    machine: Machine | str, *, precision: float = DEFAULT_PRECISION, seed: int = 0
) -> CalibrationReport:
    """Measure a machine, or the server at an address, then apply and persist the corrections.

    `precision` is the target standard error of the median slot's gain, where the mean gain is 1.
    `seed` determines the drive patterns. After an error or an interrupt, the previous calibration
    is in force.
    """
    options = from_fields({"precision": precision, "seed": seed}, _Options, "calibrate")
    unsupervised = machine
    while is_supervised(unsupervised):  # Handles of `open_machine` can nest around a supervisor.
        unsupervised = remove_supervision(unsupervised)
    with open_unsupervised_machine(unsupervised) as opened, ExitStack() as on_failure:
        prober = Prober(opened, options.seed)
        if prober.spec.pulses < MIN_PULSE_COUNT:
            raise InputError(
                f"calibration needs a machine of at least {MIN_PULSE_COUNT} pulses, "
                f"but pulses={prober.spec.pulses}"
            )
        # Closing a connection reverts its settings, but the caller's own machine stays open.
        if not isinstance(machine, str) and (previous := read_calibration(opened)) is not None:
            on_failure.callback(opened.configure, Configure(calibration=previous))
        timing = _measure_timing(opened, prober)
        response = _build_nominal_response(prober)
        # Each pass chooses its pump and drive words from the previous estimate of `response`.
        for is_first_pass in (True, False):
            fit = ResponseFit(
                response,
                _measure_readings(prober, response, timing, _COARSE_RUN_COUNT),
                coarse=True,
            )
            if is_first_pass:
                fit.estimate_scales()
            _fit_until_converged(fit, _COARSE_TOLERANCE)
        _check_threshold(prober, response)
        # The threshold sets the reserved slots' pump, which shifts the offsets through AC coupling.
        with_threshold = replace(timing, pump_threshold_word=response.threshold_word)
        opened.configure(Configure(calibration=with_threshold))
        readings = _measure_readings(
            prober, response, timing, _estimate_run_count(fit, options.precision)
        )
        # The machine must not report itself as calibrated until the fit is accepted.
        opened.configure(Configure(calibration=timing))
        fit = ResponseFit(response, readings, coarse=False)
        _fit_until_converged(fit, _FINAL_TOLERANCE)
        report = _build_report(prober, timing, fit)
        opened.configure(Configure(calibration=report.calibration, keep=True))
        on_failure.pop_all()
    return report


def _measure_timing(machine: Machine, prober: Prober) -> Calibration:
    """Return a calibration that holds only the measured delays and polarity."""
    machine.configure(Configure(calibration=Calibration()))
    timing = Calibration(drive_delay_slots=loop_timing.find_drive_delay_slots(prober))
    machine.configure(Configure(calibration=timing))
    delay_trips = loop_timing.find_loop_delay_trips(prober)
    polarity = loop_timing.find_polarity(prober, delay_trips)
    return replace(timing, loop_delay_trips=delay_trips, polarity=polarity)


def _build_nominal_response(prober: Prober) -> Response:
    spec = prober.spec
    return Response.create_linear(
        spec.pulses,
        prober.max_drive_word,
        spec.drive_limit * spec.drive_full_scale,
        get_pump_threshold_word(spec, Calibration()),
        spec.modulator == "push_pull",
    )


def _measure_readings(
    prober: Prober, response: Response, timing: Calibration, run_count: int
) -> Readings:
    """Probe `run_count` times at each pump level, with random drives."""
    pumps, min_drives, max_drives = np.array(_PROBE_LEVELS).T[..., None, None]
    pump_words = np.rint(pumps * response.threshold_word).clip(0, prober.max_pump_word)
    shape = (len(_PROBE_LEVELS), run_count, prober.spec.pulses)
    drives = response.curve.max() * _generate_balanced_values(
        prober.rng, min_drives, max_drives, shape
    )
    fields = (drives - response.offsets) / response.gains
    magnitudes = np.rint(response.invert_curve(fields)).astype(np.int16)
    drive_words = prober.encode_drive_words(magnitudes, fields < 0)
    adc_words = np.empty(shape)
    unclipped = np.empty(shape, np.bool_)
    segment_trips = (
        prober.count_round_trips(_SEGMENT_LIFETIMES) + (timing.loop_delay_trips or 1) - 1
    )
    # Runs are the outer loop, so that drift affects all pump levels equally.
    for run, level in track_progress(
        np.ndindex(run_count, len(_PROBE_LEVELS)), "Probing", run_count * len(_PROBE_LEVELS)
    ):
        rows = _read_settled_trips(
            prober, pump_words[level].item(), drive_words[level, run], segment_trips
        )
        adc_words[level, run] = rows.mean(axis=0)
        unclipped[level, run] = np.maximum(rows, ~rows).max(axis=0) < prober.spec.adc_max
    if (clipped_fraction := 1 - unclipped.mean()) > _MAX_CLIPPED_FRACTION:
        raise MachineError(
            f"{clipped_fraction:.0%} of readings clip the ADC: lower the detector's gain"
        )
    return Readings(pump_words, magnitudes, np.where(fields < 0, -1.0, 1.0), adc_words, unclipped)


def _generate_balanced_values(
    rng: np.random.Generator,
    low: Float64Array | float,
    high: Float64Array | float,
    shape: tuple[int, ...],
) -> Float64Array:
    """Return random values in adjacent pairs of opposite sign, which AC coupling preserves."""
    pair_shape = (*shape[:-1], (shape[-1] + 1) // 2)
    halves = rng.uniform(low, high, pair_shape) * rng.choice([-1, 1], pair_shape)
    rows = np.stack((halves, -halves), axis=-1).reshape(-1, 2 * pair_shape[-1])[:, : shape[-1]]
    # Rotate each row by a random offset, so that no slot is always the first of its pair.
    return np.reshape([np.roll(row, rng.integers(row.size)) for row in rows], shape)


def _read_settled_trips(
    prober: Prober, pump_word: float, drive_words: NDArray[np.int16], segment_trips: int
) -> NDArray[np.int16]:
    """Run one probe and return the ADC words of its settled trips, of shape (rows, pulses)."""
    spec = prober.spec
    trips = _SEGMENT_COUNT * segment_trips
    table = np.full(min(_SEGMENT_COUNT, spec.pump_table_words), pump_word, np.int16)
    table[: table.size > 1] = 0
    trips_per_word = trips // table.size
    captured_trips = min(spec.capture_words // spec.pulses, _MAX_CAPTURED_TRIPS)
    every_trips = -(-trips // max(captured_trips, 1))
    result = prober.run_probe(
        Probe(
            pump_words=table,
            drive_words=drive_words,
            trips_per_pump_word=trips_per_word,
            capture=Capture(pulses=spec.pulses, every_trips=every_trips)
            if captured_trips
            else None,
        )
    )
    if result.trace is None:
        return result.adc_words[None]
    first_settled_row = -(-_FIRST_SETTLED_SEGMENT * segment_trips // every_trips)
    return np.vstack((result.trace[first_settled_row:], result.adc_words))


def _fit_until_converged(fit: ResponseFit, tolerance: float) -> None:
    for step in range(_MAX_FIT_STEPS):
        if fit.update_parameters() < tolerance and step:
            break


def _estimate_run_count(coarse_fit: ResponseFit, precision: float) -> int:
    """Return the runs per pump level that reach `precision`, within the time and memory limits.

    The standard error is proportional to 1 / sqrt(run count).
    """
    max_run_count = min(
        _MAX_RUN_COUNT, _MAX_READING_COUNT // (len(_PROBE_LEVELS) * coarse_fit.response.gains.size)
    )
    error_ratio = min(
        float(np.median(coarse_fit.compute_standard_errors()[0])) / precision, max_run_count
    )
    return int(np.clip(_COARSE_RUN_COUNT * error_ratio**2, _COARSE_RUN_COUNT, max_run_count))


def _check_threshold(prober: Prober, response: Response) -> None:
    if not response.threshold_word < prober.max_pump_word:
        raise MachineError(
            f"no pulse oscillates at the highest pump word allowed, {prober.max_pump_word}: "
            "raise the pump limit, lower the cavity's loss, or strengthen a very weak drive"
        )


def _build_report(prober: Prober, timing: Calibration, fit: ResponseFit) -> CalibrationReport:
    spec = prober.spec
    response = fit.response
    gain_errors, offset_errors = fit.compute_standard_errors()
    if response.gains.min() < 1 / MAX_DRIVE_GAIN:
        raise MachineError(f"the drive does not reach pulse {response.gains.argmin()}")
    if not gain_errors.max() < _MAX_GAIN_ERROR:
        raise MachineError(
            f"the gain of pulse {gain_errors.argmax()} is uncertain by {gain_errors.max():.2f}: "
            "check for noise, drift and ADC clipping"
        )
    words_per_drive = spec.dac_max / spec.drive_full_scale
    table = response.invert_curve(np.arange(spec.dac_max + 1) / words_per_drive)
    cancelling_words = -response.offsets / response.gains * words_per_drive
    calibration = replace(
        timing,
        pump_threshold_word=response.threshold_word,
        drive_gains=1 / response.gains,
        drive_offset_words=to_words(cancelling_words, spec.dac_bits, np.int16),
        adc_offset_words=to_words(fit.compute_adc_offset_words(), spec.adc_bits, np.int16),
        # Invert half of the slots: AC coupling would remove a sparse solution's negative mean.
        slot_signs=_generate_balanced_values(prober.rng, 1, 1, (spec.pulses,)).astype(np.int8),
        modulator_table=to_words(table, spec.dac_bits, np.int16),
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    return CalibrationReport(
        calibration=calibration,
        spec=spec,
        fit=fit,
        gain_error=float(gain_errors.max()),
        offset_error=float(offset_errors.max()),
        inverted_fraction=float(np.mean(fit.phases * timing.polarity < 0)),
        clipped_fraction=float(1 - fit.readings.unclipped.mean()),
        probes=prober.probe_count,
        lost_locks=prober.lock_loss_count,
    )
