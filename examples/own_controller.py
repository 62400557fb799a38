"""A lab's own controller, served by cimcs. Copy this file and replace `SimulatedOptics`.

    cimcs serve examples/own_controller.py:Controller --set pulses=512
    cimcs check

`ControllerMachine` validates each request, tracks the couplings and combines the request and the
calibration into a `Program`. The subclass stores columns and runs a program. Here NumPy runs it,
with the arithmetic of docs/protocol.md. With a controller in hardware, `run` would write the
program to its registers, start it, and poll.
"""

import secrets

import numpy as np

from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.messages import Description
from cimcs_protocol.program import Readout
from cimcs_protocol.spec import ControllerSpec

ROUND_TRIP_LIFETIMES = 0.1


class SimulatedOptics:
    """Replaces the optical table, DAC and ADC with one noisy oscillator per pulse."""

    def __init__(self, spec):
        self.spec = spec

    def begin_run(self, setup):
        self.amplitudes = np.zeros(setup.pulses)
        self.rng = np.random.default_rng(setup.seed)

    def step(self, drive_words, pump_word):
        """Output one round trip's DAC words, and return its ADC words, shape (pulses,)."""
        spec = self.spec
        c = self.amplitudes
        drive = (drive_words + (drive_words < 0)) * (spec.drive_full_scale / spec.dac_max)
        pump = pump_word * spec.pump_full_scale / spec.dac_max
        c += ((pump - 1 - c * c) * c + drive) * ROUND_TRIP_LIFETIMES
        c += self.rng.normal(0, 1e-4, c.size)
        words = np.round(c * spec.adc_max / spec.adc_full_scale)
        return words.clip(-spec.adc_max - 1, spec.adc_max).astype(np.int16)

    def set_idle_words(self, drive_word, pump_word):
        """Keep these words on the DAC until the next run."""
        self.idle_words = drive_word, pump_word


class Controller(ControllerMachine):
    def __init__(self, pulses="256"):
        """Each `--set NAME=TEXT` arrives here as a keyword argument."""
        spec = ControllerSpec(pulses=int(pulses), pump_limit=0.9)
        super().__init__(
            Description(
                kind="example",
                boot_id=secrets.token_hex(8),
                versions={"example": "1"},
                controller=spec,
                round_trip_lifetimes=ROUND_TRIP_LIFETIMES,
                loop_delay_trips=1,
            )
        )
        self.optics = SimulatedOptics(spec)
        self.columns = np.zeros((spec.pulses, spec.pulses), np.int8)
        self.apply_settings()

    def apply_settings(self):
        self.optics.set_idle_words(self.settings.idle.drive_word, self.settings.idle.pump_word)

    def store_columns(self, request):
        self.columns[request.columns, : request.pulses] = request.words

    def run(self, program, setup):
        self.optics.begin_run(setup)
        try:
            return self._run_loop(program)
        finally:
            self.apply_settings()  # Make the outputs idle, even after an exception.

    def close(self):
        """Called when the server stops: release instruments here."""

    def _run_loop(self, program):
        p = program
        pulses = program.values.size
        sums = p.fields.copy()
        applied = p.reference.copy()
        idle = np.full(pulses, p.idle_drive_word, np.int16)
        trace = np.zeros(p.capture_shape, np.int16)
        next_index = flips = saturations = adc_clips = 0
        for _ in range(p.erase_trips):
            self.optics.step(idle, 0)
        for trip in range(p.round_trips):
            self.raise_if_aborted()
            if p.open_loop:
                drive = p.drive_offsets if p.drive_start_trip <= trip < p.drive_stop_trip else idle
            else:
                drive, saturation_count = compute_drive_words(p, sums)
                saturations += saturation_count
            words = self.optics.step(drive, int(p.pump_words[trip // p.trips_per_pump_word]))
            adc_clips += np.count_nonzero((words >= p.adc_max) | (words < -p.adc_max))
            if trip % p.capture_every_trips == 0:
                captured = words[p.capture_first_pulse :][: p.capture_pulses]
                trace[trip // p.capture_every_trips] = captured
            signs = (words.astype(np.int32) - p.adc_offsets) * p.slot_signs > 0
            if trip >= p.hold_off_trips:
                pending = np.flatnonzero((signs != applied) & (p.values != 0))
                round_robin = np.roll(pending, -np.searchsorted(pending, next_index))
                for j in round_robin[: p.flip_limit]:  # Eq. 6
                    change = self.columns[j, :pulses].astype(np.int64) * p.values[j]
                    sums += -change if signs[j] else change
                    applied[j] = signs[j]
                    next_index = (j + 1) % pulses
                    flips = flips + 1
        return Readout(signs, words.copy(), flips, saturations, adc_clips, trace)


def compute_drive_words(program, sums):
    """Eq. 5: return the drive words, shape (pulses,), and the number that saturated."""
    p = program
    dac_max = program.modulator_table.size - 1
    excess = (np.abs(sums) if p.signed else sums) - p.threshold
    levels = ((excess * p.gains + (1 << p.gain_shift >> 1)) >> p.gain_shift) + p.drive_offsets
    magnitudes = p.modulator_table[np.minimum(np.abs(levels), dac_max)]
    words = np.where(levels >= 0, magnitudes, -magnitudes if p.push_pull else ~magnitudes)
    return words, np.count_nonzero(np.abs(levels) > dac_max)
