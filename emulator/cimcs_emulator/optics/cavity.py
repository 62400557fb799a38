"""The fibre ring of a profile: allocates the state of its runs, and steps them from Python."""

import math

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from cimcs_emulator.allocation import allocate_rows, round_up
from cimcs_emulator.jit import kernel
from cimcs_emulator.optics.eq18_opo import compute_quantum_noise, plan_steps
from cimcs_emulator.optics.filters import create_filters
from cimcs_emulator.optics.homodyne import compute_noise_deviation
from cimcs_emulator.optics.injection import draw_phase
from cimcs_emulator.optics.locks import Locks
from cimcs_emulator.optics.modulator import compute_transfer_curve
from cimcs_emulator.optics.round_trip import (
    CavityState,
    Imperfections,
    SignalPath,
    reset_cavity,
    simulate_round_trip,
)
from cimcs_emulator.optics.slots import SlotErrors
from cimcs_emulator.profile import Profile
from cimcs_emulator.vectors import LANES
from cimcs_protocol.interfaces import RunSetup

_reset_kernel = kernel(reset_cavity)
_round_trip_kernel = kernel(simulate_round_trip)


class EmulatedOptics:
    """The `Optics` of a profile. Only drift, residual light and locks carry over between runs."""

    state: CavityState

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        spec = profile.controller
        optics = profile.optics
        self.locks = Locks(profile)
        self.slot_errors = SlotErrors(profile)
        self.run_count = 0
        self._trip_count = 0
        self._modulator_curve = compute_transfer_curve(profile)
        max_pump = spec.pump_full_scale / optics.threshold_pump
        self._pump_per_word = max_pump / spec.dac_max
        max_gain = 1 + optics.gain_spread + optics.gain_drift
        max_drive = max_gain * spec.drive_full_scale + optics.offset_spread + optics.offset_drift
        self._steps = plan_steps(optics, max_pump, max_drive)
        self._is_ideal = self._steps.step_count == 1 and optics.is_ideal
        self._state_key: tuple[int, ...] = ()  # The parameters for which `state` was allocated

    def begin_run(self, setup: RunSetup) -> None:
        """Erase the pulses, seed the noise, and draw the phase and lock loss of a new run."""
        self.plan_runs(setup, 1)
        self._trip_count = 0
        phase = draw_phase(self._profile.optics, setup.seed)
        _reset_kernel(self.state, self.state.imperfections, setup.seed, phase)

    def step(self, drive_words: NDArray[np.int16], pump_word: int) -> NDArray[np.int16]:
        """Run one round trip, and return its ADC words."""
        state = self.state
        padded_words = np.zeros_like(state.adc_words)
        padded_words[: state.pulse_count] = drive_words
        _round_trip_kernel(state, state.imperfections, padded_words, pump_word)
        self._trip_count += 1
        self.locks.advance_to(self._trip_count)
        return state.adc_words[: state.pulse_count].astype(np.int16)

    @property
    def locked(self) -> bool:
        return self.locks.is_locked

    def plan_runs(self, setup: RunSetup, run_count: int) -> None:
        """Set the drift and the lock loss of runs that each begin with `reset_cavity`.

        `run_count` may exceed 1 only if the profile's runs are independent.
        """
        has_residual_light = bool(self._state_key) and not self.locks.is_run_invalid
        self.locks.begin_run(setup.seed, setup.reserved_pump_word * self._pump_per_word)
        self.run_count += 0 if self.locks.is_run_invalid else run_count
        if (state_key := setup._replace(seed=0)) != self._state_key:
            state = self.allocate_state(setup)
            if has_residual_light:
                shared_count = min(setup.pulses, self.state.pulse_count)
                state.amplitudes[:, :shared_count] = self.state.amplitudes[:, :shared_count]
            self.state = state
            self._state_key = state_key
        elif self.state.imperfections is not None:
            self._write_injection_errors(self.state.imperfections.gains_and_offsets, setup.pulses)
        if not has_residual_light:
            self.state.amplitudes.fill(0)

    def allocate_state(self, setup: RunSetup) -> CavityState:
        """Return a dark cavity for `setup`, whose seed is ignored. Each thread needs its own."""
        spec = self._profile.controller
        length = round_up(setup.pulses, LANES)
        is_ideal = self._is_ideal and not setup.drive_delay_slots
        return CavityState(
            pulse_count=setup.pulses,
            push_pull=spec.modulator == "push_pull",
            drive_per_word=spec.drive_full_scale / spec.dac_max,
            pump_per_word=self._pump_per_word,
            steps=self._steps,
            amplitudes=allocate_rows(2, length, np.float32),
            words_per_amplitude=(
                self._profile.optics.detector_gain * spec.adc_max / spec.adc_full_scale
            ),
            adc_max=spec.adc_max,
            adc_words=allocate_rows(1, length, np.int32)[0],
            imperfections=None if is_ideal else self._allocate_imperfections(setup, length),
        )

    def _allocate_imperfections(self, setup: RunSetup, length: int) -> Imperfections:
        optics = self._profile.optics
        quantum_noise = compute_quantum_noise(optics, self._steps)
        deviation = compute_noise_deviation(optics, quantum_noise.record_variance)
        transmission = math.sqrt(optics.detector_efficiency)
        has_detector = bool(deviation or optics.detector_offset_spread or transmission < 1)
        detector_offsets = np.zeros(length * has_detector, np.float32)
        if optics.detector_offset_spread:
            detector_offsets[: setup.pulses] = self.slot_errors.detector_offsets[: setup.pulses]
        gains_and_offsets = np.zeros((2 * self.slot_errors.has_injection_errors, length), f32)
        self._write_injection_errors(gains_and_offsets, setup.pulses)
        buffers = allocate_rows(4, length, np.float32)
        return Imperfections(
            signal_path=self._allocate_signal_path(setup, length, transmission),
            modulator_curve=self._modulator_curve,
            gains_and_offsets=gains_and_offsets,
            injection_phase=np.empty(1, np.complex128),
            field=buffers[0],
            erasure_residue=optics.erasure_residue,
            quantum_noise=quantum_noise,
            streams=allocate_rows(4, length, np.uint32),
            normals=buffers[2:],
            signal=buffers[1],
            transmission=transmission,
            detector_deviation=deviation,
            detector_offsets=detector_offsets,
        )

    def _allocate_signal_path(
        self, setup: RunSetup, length: int, transmission: float
    ) -> SignalPath | None:
        profile = self._profile
        spec, optics = profile.controller, profile.optics
        idle_word = setup.idle_drive_word
        dac_filters = create_filters(
            profile,
            optics.dac_ac_coupling_slots,
            optics.dac_bandwidth,
            setup.pulses,
            idle_signal=idle_word if spec.modulator == "push_pull" else max(idle_word, ~idle_word),
        )
        reserved_pump = setup.reserved_pump_word * self._pump_per_word
        detector_filters = create_filters(
            profile,
            optics.ac_coupling_slots,
            optics.detector_bandwidth,
            setup.pulses,
            reserved_signal=transmission * math.sqrt(max(reserved_pump - 1, 0)),
        )
        slip_slots = setup.drive_delay_slots - optics.drive_lead_slots
        has_delay_line = optics.loop_delay_trips > 1 or slip_slots != 0 or dac_filters.size > 0
        if not has_delay_line and not detector_filters.size:
            return None
        return SignalPath(
            trip_count=np.zeros(1, np.int64),
            idle_word=idle_word,
            drive_slip_slots=slip_slots,
            delay_line=np.empty((optics.loop_delay_trips * has_delay_line, length), np.int32),
            dac_max=spec.dac_max,
            dac_filters=dac_filters,
            detector_filters=detector_filters,
        )

    def _write_injection_errors(self, gains_and_offsets: NDArray[f32], pulse_count: int) -> None:
        if gains_and_offsets.size:
            errors = self.slot_errors.compute_gains_and_offsets(self.run_count, pulse_count)
            gains_and_offsets[:, :pulse_count] = errors
