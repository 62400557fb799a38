"""An Ising model on a machine: the couplings, and the request of each run.

The drive is −K times the local field, so each pulse is pushed towards the lower energy.
"""

import math
from typing import Final, Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs.annealing.traces import build_full_run_capture, extract_amplitudes
from cimcs.ising import defaults
from cimcs.ising.machine_response import MachineResponse, measure_response
from cimcs.ising.model import IsingModel
from cimcs.ising.options import SamplingOptions
from cimcs.ising.penalties import reduce_penalties
from cimcs.ising.quantisation import quantise_model
from cimcs.ising.structure import measure_structure, subtract_uniform_coupling
from cimcs_protocol.checks import MIN_ERROR_RATE, check_feedback_law
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import Machine, read_calibration
from cimcs_protocol.limits import get_max_pump
from cimcs_protocol.loads import load_couplings
from cimcs_protocol.messages import Anneal, AnnealResult, Description, Feedback
from cimcs_protocol.spec import DENSE_LAWS, FeedbackLaw
from cimcs_protocol.words import derive_seed, get_max_signed_value

# The emulator is fastest if e and the schedules change only this often.
_UPDATE_PERIOD_TRIPS: Final = 8
_MIN_SCHEDULE_LENGTH = 16
_START_DRIVE = 0.7  # of Eq. 18, for one photon lifetime
# Subtracting the mean weight fills the matrix, and needs words that can hold the difference.
_MIN_SUBTRACTION_DENSITY = 1 / 32
_MIN_SUBTRACTION_BITS = 6


class IsingAnnealer:
    """Loads a model's couplings, and anneals it any number of times.

    `response` is measured, unless the caller knows it.
    """

    def __init__(
        self,
        machine: Machine,
        model: IsingModel,
        options: SamplingOptions,
        response: MachineResponse | None = None,
    ) -> None:
        self._machine = machine
        self._options = options
        self.description = description = machine.describe()
        spec = description.controller
        spin_count = model.fields.size
        if spin_count > spec.pulses:
            raise InputError(
                f"weights has {spin_count} spins, but the machine's capacity is {spec.pulses}"
            )
        self.law = _select_law(options.feedback, description)
        # A controller with "sign" alone takes no `Feedback` record.
        self.has_feedback_options = "momentum" in description.feedback_laws

        model = reduce_penalties(model)
        structure = measure_structure(model)
        uniform_coupling = defaults.compute_uniform_coupling(structure, description)
        mean_eigenvalue = structure.mean_eigenvalue  # that of the couplings in the drive
        if uniform_coupling and (self.law in DENSE_LAWS or not self.has_feedback_options):
            is_dense = model.weights.entries.size >= _MIN_SUBTRACTION_DENSITY * spin_count**2
            if is_dense and spec.coupling_bits >= _MIN_SUBTRACTION_BITS:
                model = subtract_uniform_coupling(model, uniform_coupling, structure.balance)
                mean_eigenvalue -= spin_count * uniform_coupling
            uniform_coupling = 0.0
        self.words = quantise_model(model, spec, self.law in DENSE_LAWS)
        uniform_word = round(uniform_coupling / self.words.lsb_value)
        mean_eigenvalue -= spin_count * uniform_word * self.words.lsb_value

        couplings_id = load_couplings(machine, self.words.build_load(spec.coupling_bits))
        self.response = response or measure_response(
            machine, description, couplings_id, spin_count, options.seed
        )
        self.round_trips = options.round_trips or defaults.compute_round_trips(
            structure, description
        )
        settings = defaults.compute_settings(self.law, structure, description, self.response)
        field_scale = defaults.compute_field_scale(structure, mean_eigenvalue)
        gains = np.array(settings.gains) / field_scale
        if options.gain is not None:
            gains = np.array(options.gain) * model.unit
        self.request = self._build_request(
            couplings_id, settings, gains, uniform_word, structure.balance
        )
        self.gain = self.request.gain / self.words.lsb_value / model.unit

    def anneal(self, first_run: int, run_count: int) -> AnnealResult:
        """Do `run_count` runs from index `first_run`. It must be 1 on a "sign"-only machine."""
        if self.has_feedback_options:
            request = replace(self.request, first_repeat=first_run, repeats=run_count)
        else:  # The random start must come from the reference.
            seed = derive_seed(self._options.seed, first_run)
            is_up = self._draw_reference(seed)
            fields = self.words.compute_fields(is_up)
            request = replace(self.request, reference=is_up, fields=fields, seed=seed)
        return self._machine.anneal(request)

    def warm_up(self) -> None:
        """Run one round trip, so that the timed runs do not include an emulator's compilation."""
        if (feedback := self.request.feedback) is not None:
            target = np.array([self.description.controller.adc_full_scale])
            feedback = replace(feedback, gain_schedule=None, target_amplitude=target, start_trips=0)
            pump = np.zeros(1)
            self._machine.anneal(
                replace(self.request, round_trips=1, pump=pump, capture=None, feedback=feedback)
            )

    def extract_trace(self, result: AnnealResult) -> NDArray[np.float64] | None:
        """Return the amplitudes in the cavity, shape (captured trips, pulses), if captured."""
        calibration = read_calibration(self._machine)
        trace = extract_amplitudes(result, self.description.controller, calibration)
        return None if trace is None else trace / self.response.detector_gain

    def _draw_reference(self, seed: int) -> NDArray[np.bool_]:
        return np.random.default_rng([seed, 1]).random(self.words.values.size) < 0.5

    def _build_request(
        self,
        couplings_id: int,
        settings: defaults.LawSettings,
        gains: NDArray[np.float64],
        uniform_coupling: int,
        balance: float,
    ) -> Anneal:
        """`gains` are the points of K's schedule, in drive per model unit."""
        options = self._options
        spec = self.description.controller
        words = self.words
        spin_count = words.values.size
        max_pump = get_max_pump(self.description)
        if options.pump is not None and max(options.pump) > max_pump:
            raise InputError(
                f"pump reaches {max(options.pump):g}, but the machine's limit is {max_pump:.4g}"
            )
        length = self._get_schedule_length(max(gains.size, len(options.pump or ())))
        times = np.linspace(0, 1, length)
        pump = defaults.resample_schedule(options.pump or settings.pumps, times).clip(max=max_pump)
        gain = float(gains.max()) * words.lsb_value
        gain_schedule = defaults.resample_schedule((gains / gains.max()).tolist(), times)
        feedback = None
        if self.has_feedback_options:
            feedback = self._build_feedback(settings, gain_schedule, uniform_coupling)
        elif gains.min() < gains.max():
            check_feedback_law(Feedback(), self.description.feedback_laws)
        # A sign is up only above ADC word 0. Uncorrected, that half word acts as a uniform field.
        half_word_drive = spec.adc_full_scale / spec.adc_max / 4
        bias_words = min(half_word_drive / gain, get_max_signed_value(spec.sum_bits - 4))
        is_up = self._draw_reference(options.seed)
        return Anneal(
            couplings_id=couplings_id,
            values=words.values,
            reference=is_up,
            fields=words.compute_fields(is_up),
            threshold=round(uniform_coupling * balance - bias_words),
            gain=gain,
            signed=False,
            pump=pump,
            round_trips=self.round_trips,
            hold_off_trips=0,
            flip_limit=min(math.ceil(settings.flip_fraction * spin_count), spec.flips_per_trip),
            seed=options.seed,
            capture=build_full_run_capture(spec, spin_count, self.round_trips)
            if options.trace
            else None,
            feedback=feedback,
        )

    def _build_feedback(
        self,
        settings: defaults.LawSettings,
        gain_schedule: NDArray[np.float64],
        uniform_coupling: int,
    ) -> Feedback:
        """Convert `settings` from amplitudes in the cavity to measured amplitudes."""
        spec = self.description.controller
        trip_lifetimes = self.description.round_trip_lifetimes
        detector_gain = self.response.detector_gain
        full_scale = spec.adc_full_scale
        times = np.linspace(0, 1, gain_schedule.size)
        targets = detector_gain * defaults.resample_schedule(settings.targets, times)
        period_trips: Literal[1, 8] = 1 if self.law in DENSE_LAWS else _UPDATE_PERIOD_TRIPS
        error_rate = (
            settings.error_rate * trip_lifetimes + settings.run_error_rate / self.round_trips
        )
        return Feedback(
            law=self.law,
            gain_schedule=gain_schedule,
            self_gain=settings.self_gain / detector_gain,
            momentum=settings.momentum / (detector_gain * trip_lifetimes),
            integrator_limit=settings.integrator_limit * detector_gain,
            error_rate=min(max(error_rate, MIN_ERROR_RATE), 1 / period_trips)
            if error_rate
            else 0.0,
            target_amplitude=targets.clip(full_scale / 16, full_scale),
            error_period_trips=period_trips,
            amplitude_limit=max(settings.amplitude_limit * detector_gain, full_scale / 31),
            uniform_coupling=uniform_coupling,
            start_drive=min(_START_DRIVE, spec.drive_limit * spec.drive_full_scale),
            start_trips=min(math.ceil(1 / trip_lifetimes), self.round_trips - 1),
            random_gauge=self.response.noise > 0,
            linear_fields=self.words.linear_fields,
        )

    def _get_schedule_length(self, point_count: int) -> int:
        update_count = math.ceil(self.round_trips / _UPDATE_PERIOD_TRIPS)
        length = max(update_count, point_count, _MIN_SCHEDULE_LENGTH)
        return min(length, self.round_trips, self.description.controller.pump_table_words)


def _select_law(requested_law: FeedbackLaw | None, description: Description) -> FeedbackLaw:
    laws = description.feedback_laws
    if requested_law is None:
        return "momentum" if "momentum" in laws else "sign"
    if requested_law != "sign":
        check_feedback_law(Feedback(law=requested_law), laws)
    return requested_law
