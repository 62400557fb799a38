"""A machine's steady-state response to pump and drive words, and its least-squares fit.

    drive    f = phase of the run × (gain of the slot × curve(word) + offset of the slot)
    Eq. 18   f = (1 − p + c²) c,  with p = pump word / threshold word
    reading  = ADC words per amplitude × c + offset of the slot's detector

The cubic term sets the absolute scale, and separates the drive offset from the detector offset.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]

_KNOT_COUNT = 25
_SHARED_FIT_SLOT_COUNT = 256  # slots used to fit the parameters common to all slots
_MAX_LOG_STEP = 0.3
_MIN_RELAXATION_RATE = 0.4  # per photon lifetime; a slower pulse has not settled when it is read
_MIN_DECISIVE_DRIVE = 0.1  # above threshold, a weaker drive does not determine the sign


class Readings(NamedTuple):
    """Probe inputs and mean ADC words. Arrays broadcast to (pump levels, runs, slots)."""

    pump_words: Float64Array
    magnitude_words: NDArray[np.int16]
    drive_signs: Float64Array
    adc_words: Float64Array
    unclipped: NDArray[np.bool_]


@dataclass
class Response:
    """The model's parameters. Drives are in the units of Eq. 18, and `gains` has mean 1."""

    threshold_word: float
    adc_words_per_amplitude: float
    knot_words: Float64Array
    curve: Float64Array  # the drive at each knot
    push_pull: bool
    gains: Float64Array
    offsets: Float64Array

    @classmethod
    def create_linear(
        cls,
        pulse_count: int,
        max_word: int,
        max_drive: float,
        threshold_word: float,
        push_pull: bool,
    ) -> "Response":
        """Return a response with unit gains, zero offsets and a curve linear to `max_drive`."""
        knots = (
            np.linspace(0, 1, _KNOT_COUNT) ** 1.5
        )  # denser near 0, where leakage bends the curve
        curve = max_drive * knots
        ones = np.ones(pulse_count)
        zeros = np.zeros(pulse_count)
        return cls(threshold_word, 1.0, max_word * knots, curve, push_pull, ones, zeros)

    def interpolate_knots(self, knot_values: Float64Array) -> Float64Array:
        """Interpolate one value per knot to one value per magnitude word."""
        return np.interp(np.arange(self.knot_words[-1] + 1), self.knot_words, knot_values)

    def invert_curve(self, drives: Float64Array) -> Float64Array:
        """Return the unrounded magnitude words that give |`drives`|, up to the curve's peak."""
        rising = slice(int(self.curve.argmax()) + 1)
        envelope = np.maximum.accumulate(self.curve[rising])
        return np.interp(np.abs(drives), envelope, self.knot_words[rising])


def compute_steady_amplitude(drive: Float64Array, pump: Float64Array) -> Float64Array:
    """Return the root c of f = (1 − p + c²) c with the sign of f = `drive`, for p = `pump`.

    Uses Newton's method from an upper bound. `pump` broadcasts to the shape of `drive`.
    """
    magnitude = np.abs(drive)
    loss = 1 - pump
    c = np.cbrt(magnitude) + np.sqrt(np.maximum(-loss, 0)) + 1e-3
    for _ in range(6):  # c = (2 c³ + f) / (1 − p + 3 c²), in place
        slope = c * c
        c *= slope
        c *= 2
        c += magnitude
        slope *= 3
        slope += loss
        c /= slope
    signed: Float64Array = np.copysign(c, drive)
    return signed


class ResponseFit:
    """Gauss-Newton fit of `response`, in place, by blocks: shared parameters, runs, then slots.

    Until the drives cancel the offsets, AC coupling makes the detector offset depend on the pump.
    A `coarse` fit therefore has one detector offset per pump level: less precise, but unbiased.
    """

    def __init__(self, response: Response, readings: Readings, coarse: bool) -> None:
        self.response = response
        self.readings = readings
        self._offset_axes = (-2,) if coarse else (-3, -2)
        deviations = readings.adc_words - readings.adc_words.mean(axis=1, keepdims=True)
        correlations = np.vecdot(deviations, readings.drive_signs)[..., None]
        self.phases: Float64Array = np.where(correlations < 0, -1.0, 1.0)
        self._linearise()

    def estimate_scales(self) -> None:
        """Estimate the detector and modulator scales, as a starting point for the fit.

        Oscillating pulses depend little on their drive, so they give the detector scale. Unpumped
        pulses then give the modulator scale.
        """
        response = self.response
        unpumped = 0
        pumped = -1
        measured = self.readings.adc_words.std(axis=1).mean(axis=1)
        for _ in range(4):
            modelled = self.amplitudes.std(axis=1).mean(axis=1)
            response.adc_words_per_amplitude = float(measured[pumped] / modelled[pumped])
            response.curve *= (
                measured[unpumped] / response.adc_words_per_amplitude / modelled[unpumped]
            )
            self._linearise()

    def update_parameters(self) -> float:
        """Take one Gauss-Newton step. Return the largest relative change in a shared parameter."""
        change = self._update_shared_parameters()
        self._linearise()
        if change < _MAX_LOG_STEP:  # Otherwise the slots would absorb a shared error.
            self._update_phases()
            self._update_slots()
            self._linearise()
        return change

    @property
    def misfit(self) -> float:
        """The root-mean-square residual, as an amplitude."""
        return float(np.sqrt(np.sum(self._residuals**2) / max(self.valid.sum(), 1)))

    def compute_standard_errors(self) -> Float64Array:
        """Return the standard errors of each slot's gain and offset, of shape (2, slots)."""
        variances = np.linalg.inv(self._build_slot_equations()[0]).diagonal(axis1=1, axis2=2)
        errors: Float64Array = self.misfit * np.sqrt(variances.T)
        return errors

    def compute_adc_offset_words(self) -> Float64Array:
        """Return each slot's detector offset in ADC words, of shape (slots,)."""
        residual_words = (
            self.readings.adc_words - self.response.adc_words_per_amplitude * self.amplitudes
        )
        offsets: Float64Array = np.sum(residual_words, (0, 1), where=self.valid) / self.valid.sum(
            (0, 1)
        ).clip(1)
        return offsets

    def _linearise(self) -> None:
        response = self.response
        readings = self.readings
        magnitudes = response.interpolate_knots(response.curve)[readings.magnitude_words]
        self._fields = readings.drive_signs * magnitudes
        self.drives = self.phases * (response.gains * self._fields + response.offsets)
        self.pumps = readings.pump_words / response.threshold_word
        self.amplitudes = compute_steady_amplitude(self.drives, self.pumps)
        rates = 1 - self.pumps + 3 * self.amplitudes**2
        min_drive = min(_MIN_DECISIVE_DRIVE, response.curve.max() / 4)
        is_sign_determined = (self.pumps < 1) | (np.abs(self.drives) > min_drive)
        self.valid = readings.unclipped & is_sign_determined & (rates > _MIN_RELAXATION_RATE)
        self._slopes = 1 / np.maximum(rates, _MIN_RELAXATION_RATE)  # dc/df
        measured = readings.adc_words / response.adc_words_per_amplitude
        self._residuals = self._subtract_slot_means(measured - self.amplitudes)

    def _update_shared_parameters(self) -> float:
        response = self.response
        shared_slots = np.s_[..., :_SHARED_FIT_SLOT_COUNT]
        amplitudes = self.amplitudes[shared_slots]
        slopes = self._slopes[shared_slots]
        per_field = (
            slopes
            * self.phases
            * response.gains[shared_slots]
            * self.readings.drive_signs[shared_slots]
        )
        words = self.readings.magnitude_words[shared_slots]
        columns = [amplitudes, -slopes * amplitudes * self.pumps]
        columns += [
            per_field * response.interpolate_knots(hat)[words] for hat in np.eye(_KNOT_COUNT)
        ]
        if response.push_pull:
            columns[2] *= 0  # The curve passes through zero; leakage is fitted as an offset.
        jacobian = self._subtract_slot_means(np.array(columns)).reshape(len(columns), -1)
        normal = jacobian @ jacobian.T + 1e-6 * np.eye(len(columns))
        # Smoothness penalty: a knot with no readings follows its neighbours.
        differences = np.diff(np.eye(_KNOT_COUNT)[response.push_pull :], axis=0)
        normal[2:, 2:] += 0.1 * differences.T @ differences
        step = np.linalg.solve(normal, jacobian @ self._residuals[shared_slots].ravel())
        change = max(np.abs(step[:2]).max(), np.abs(step[2:]).max() / response.curve.max())
        step *= _MAX_LOG_STEP / max(change, _MAX_LOG_STEP)
        response.adc_words_per_amplitude *= float(np.exp(step[0]))
        response.threshold_word *= float(np.exp(step[1]))
        response.curve = np.maximum(response.curve + step[2:], 0)
        return float(change)

    def _update_phases(self) -> None:
        """Update each run's phase factor.

        The magnitudes are normalised to mean 1 at each pump level; otherwise they would be
        confounded with the threshold.
        """
        column = self._subtract_slot_means(self._slopes * self.drives)
        steps = (np.vecdot(column, self._residuals) / (np.vecdot(column, column) + 1e-3))[..., None]
        magnitudes = np.abs(self.phases) * (1 + steps.clip(-0.5, 0.5))
        phases = np.copysign(magnitudes / magnitudes.mean(axis=1, keepdims=True), self.phases)
        self._residuals -= column * (phases / self.phases - 1)
        self.phases = phases

    def _update_slots(self) -> None:
        response = self.response
        steps = np.linalg.solve(*self._build_slot_equations())[..., 0].T
        steps = steps.clip(-_MAX_LOG_STEP, _MAX_LOG_STEP)
        gains = np.maximum(response.gains + steps[0], 1e-3)
        response.gains = gains / gains.mean()
        response.curve = response.curve * gains.mean()
        response.offsets = response.offsets + steps[1]

    def _build_slot_equations(self) -> tuple[Float64Array, Float64Array]:
        """Return the normal equations of each slot's (gain, offset)."""
        per_offset = self._slopes * self.phases
        columns = self._subtract_slot_means(np.array([per_offset * self._fields, per_offset]))
        normal = np.einsum("alrs,blrs->sab", columns, columns) + 1e-3 * np.eye(2)
        return normal, np.einsum("alrs,lrs->sa", columns, self._residuals)[..., None]

    def _subtract_slot_means(self, values: Float64Array) -> Float64Array:
        """Subtract each slot's mean (the detector offset), and zero the invalid readings."""
        valid = self.valid[..., : values.shape[-1]]
        axes = self._offset_axes
        values = values * valid
        values -= valid * (values.sum(axes, keepdims=True) / valid.sum(axes, keepdims=True).clip(1))
        return values
