"""The controller under every law, word for word against the arithmetic of docs/protocol.md."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from cimcs_emulator import batch
from cimcs_emulator import machine as machine_module
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import Profile
from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, Feedback, Load
from cimcs_protocol.program import Readout
from cimcs_protocol.schema import from_fields, to_fields

TRIP_COUNT = 60
IDEAL_OPTICS = {"quantum_noise": False, "round_trip_lifetimes": 1, "step_lifetimes": 1}
TARGET = np.linspace(0.3, 1.2, 7)
LAWS = {
    "plain": None,
    "sign": Feedback(uniform_coupling=3),
    "momentum": Feedback(
        law="momentum",
        self_gain=-0.8,
        momentum=2.5,
        error_rate=0.05,
        target_amplitude=TARGET,
        error_period_trips=4,
        error_max=1.6,
        uniform_coupling=-2,
    ),
    "integrator": Feedback(law="momentum", self_gain=-2.0, integrator_limit=0.4),
    "amplitude": Feedback(law="amplitude", amplitude_limit=0.4),
    "amplitude-control": Feedback(
        law="amplitude-control", error_rate=0.3, target_amplitude=TARGET, error_min=0.5
    ),
}


def round_shift(value, shift):
    return (value + (1 << shift >> 1)) >> shift


class ReferenceMachine(ControllerMachine):
    """The documented arithmetic in int64 NumPy, with full matrix products and no caching."""

    def __init__(self, profile):
        super().__init__(EmulatorMachine(profile).describe())
        self.optics = EmulatedOptics(profile)

    def store_columns(self, request):
        self.columns = request.words.astype(np.int64)

    def run(self, program, setup):
        p, w = program, program.feedback
        count, dac_max = p.values.size, self.spec.dac_max
        enabled, applied, directions = p.values != 0, p.reference.copy(), 2 * p.reference - 1
        weights = np.full(count, 2048) if w is None else w.initial_weights.astype(np.int64)
        self_levels = np.zeros(count, np.int64) if w is None else w.initial_levels.astype(np.int64)
        errors, dense_sums, previous_x = np.full(count, 1 << 20), p.fields, None
        best = {}
        next_pulse = flips = saturations = clips = 0
        trace, error_trace = [], []
        self.optics.begin_run(setup)
        for _ in range(p.erase_trips):
            self.optics.step(np.full(count, p.idle_drive_word), 0)
        for trip in range(p.round_trips):
            k, spins = trip // p.trips_per_pump_word, 2 * applied - 1
            sums = p.fields - (p.values * (applied.astype(np.int64) - p.reference)) @ self.columns
            fields = dense_sums if w and w.dense else sums
            excess = (np.abs(fields) if p.signed else fields) - p.threshold
            excess += w.uniform_coupling * (spins @ enabled) * enabled if w else 0
            base = round_shift(excess * p.gains, p.gain_shift).clip(
                ~(2 * dac_max + 1), 2 * dac_max + 1
            )
            levels = round_shift(base * weights, 11) + self_levels + p.drive_offsets
            saturations += np.count_nonzero(np.abs(levels) > dac_max)
            levels = levels.clip(-dac_max, dac_max)
            sizes = p.modulator_table[np.abs(levels)]
            drive = np.where(levels >= 0, sizes, -sizes if p.push_pull else ~sizes)
            if w and (energy := -spins @ (sums + w.linear_fields)) < best.get("best_energy", 2**63):
                best = {"best_energy": int(energy), "best_trip": trip, "best_signs": applied.copy()}
            adc_words = self.optics.step(drive, int(p.pump_words[k]))
            clips += np.count_nonzero((adc_words == p.adc_max) | (adc_words == ~p.adc_max))
            trace.append(adc_words)
            error_trace.append(errors >> 9)
            x = (adc_words.astype(np.int64) - p.adc_offsets) * p.slot_signs
            x = (x << 16 - self.spec.adc_bits).clip(-32767, 32767)
            if w and trip >= w.first_update_trip:
                previous_x = x if previous_x is None else previous_x
                terms = round_shift(
                    w.current_gains * x - w.previous_gains * previous_x, w.self_shift
                )
                terms += (levels - p.drive_offsets) * (np.abs(x) < w.integrator_limit)
                self_levels = terms.clip(~(2 * dac_max + 1), 2 * dac_max + 1) * enabled
                weights = np.where(enabled, round_shift((errors >> 9) * w.gain_words[k], 15), 2048)
                previous_x = x
                if trip & w.error_mask == w.error_mask:
                    ratios = round_shift(round_shift(x * x, 15) * w.target_words[k], 12).clip(
                        0, 32767
                    )
                    changes = round_shift((errors >> 9) * (w.error_rate - ratios), w.error_shift)
                    errors = (errors + changes * enabled).clip(w.error_min, w.error_max)
            if trip >= p.hold_off_trips:
                order = np.roll(np.arange(count), -next_pulse)
                for j in order[(((x > 0) != applied) & enabled)[order]][: p.flip_limit]:
                    applied[j] = not applied[j]
                    next_pulse = j + 1
                    flips += 1
                if w and w.dense:
                    u = (8192 + round_shift(x * w.amplitude_gain, 12)).clip(0, 16384)
                    v = round_shift(p.values * np.where(p.reference, 16384 - u, u), 14)
                    dense_sums = p.fields + (v * directions) @ self.columns
        window = np.s_[:: p.capture_every_trips, p.capture_first_pulse :]
        traces = [np.int16(rows)[window][:, : p.capture_pulses] for rows in (trace, error_trace)]
        error_trace = traces[1] if p.capture_errors else None
        return Readout(
            x > 0, adc_words, flips, saturations, clips, traces[0], **best, error_trace=error_trace
        )


def build_profile(pulse_count, optics, **controller):
    controller = {"pulses": pulse_count, "gain_bits": 10, "erase_trips": 2} | controller
    return from_fields({"controller": controller, "optics": optics}, Profile)


def run_random_problem(machine, law, max_value=40, is_calibrated=True, **changes):
    """Anneal a mixture of sparse and dense columns, with some values 0 and some words saturated."""
    spec = machine.spec
    count = spec.pulses
    rng = np.random.default_rng(count)
    if is_calibrated:
        calibration = Calibration(
            drive_gains=rng.uniform(0.7, 1.3, count),
            drive_offset_words=rng.integers(-50, 50, count, np.int16),
            adc_offset_words=rng.integers(-50, 50, count, np.int16),
            slot_signs=rng.choice(np.int8([-1, 1]), count),
            modulator_table=np.int16(np.arange(spec.dac_max + 1) * 0.9),
        )
        machine.configure(Configure(calibration=calibration))
    words = rng.integers(-128, 128, (count, count), np.int8) * ~np.eye(count, dtype=bool)
    words *= rng.random((count, count)) < rng.choice([0.02, 1], (count, 1))
    columns = np.arange(count, dtype=np.int32)
    values = rng.integers(-max_value, max_value, count) if is_calibrated else max_value
    field_scale = int(40 * max_value * count**0.5)
    if (feedback := LAWS[law]) is not None:
        feedback = replace(
            feedback,
            gain_schedule=np.linspace(0.4, 1, 7),
            start_drive=0.5,
            start_trips=3 * (count % 2),
            random_gauge=is_calibrated,
            linear_fields=rng.integers(-field_scale, field_scale, count),
        )
    request = Anneal(
        couplings_id=machine.load(Load(pulses=count, columns=columns, words=words)),
        values=np.int32(values * (columns < 0.9 * count)),
        reference=rng.random(count) < 0.5,
        fields=rng.integers(-field_scale, field_scale, count),
        threshold=field_scale // 5,
        gain=1.1 / field_scale,
        signed=count % 3 == 0,
        pump=np.linspace(0, 1.9, 7),
        round_trips=TRIP_COUNT,
        hold_off_trips=2,
        repeats=3,
        capture=Capture(
            first_pulse=count // 4, pulses=-(-count // 2), every_trips=2, errors=bool(feedback)
        ),
        feedback=feedback,
    )
    return machine.anneal(replace(request, **changes))


def assert_results_equal(actual, expected):
    for name, value in to_fields(expected).items():
        assert_array_equal(getattr(actual, name), value, name, strict=True)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    ("pulse_count", "controller", "max_value"),
    [
        (1, {}, 40),
        (37, {"flips_per_trip": 3, "modulator": "push_pull", "adc_bits": 9, "dac_bits": 10}, 40),
        (128, {"adc_bits": 16, "dac_bits": 16, "gain_bits": 16}, 100_000),
        (201, {"flips_per_trip": 201, "value_bits": 32, "sum_bits": 50}, 2**31 - 1),
    ],
)
def test_emulator_on_noisy_optics_equals_the_reference(law, pulse_count, controller, max_value):
    optics = {"saturation_photons": 100, "round_trip_lifetimes": 0.3, "detector_gain": 1.9}
    profile = build_profile(pulse_count, optics, **controller)
    expected = run_random_problem(ReferenceMachine(profile), law, max_value)
    assert_results_equal(run_random_problem(EmulatorMachine(profile), law, max_value), expected)
    if pulse_count > 1:
        assert min(expected.flips.min(), expected.saturations.min(), expected.adc_clips.min()) > 0


@pytest.mark.parametrize("law", list(LAWS)[1:])
@pytest.mark.parametrize(
    ("pulse_count", "is_calibrated", "max_value", "expected_dtype"),
    [(50, True, 40, np.int32), (333, False, 16, np.int32), (50, False, 3000, np.int64)],
)
def test_emulator_on_ideal_optics_equals_the_reference_with_every_stage(
    law, pulse_count, is_calibrated, max_value, expected_dtype, monkeypatch
):
    dtypes = []

    def record_sum_dtype(*arguments):
        dtypes.append(batch.select_sum_dtype(*arguments))
        return dtypes[-1]

    monkeypatch.setattr(machine_module, "select_sum_dtype", record_sum_dtype)
    profile = build_profile(pulse_count, IDEAL_OPTICS, flips_per_trip=pulse_count)
    reference = ReferenceMachine(replace(profile, optics=replace(profile.optics, relock_s=1.0)))
    expected = run_random_problem(reference, law, max_value, is_calibrated)
    actual = run_random_problem(EmulatorMachine(profile), law, max_value, is_calibrated)
    assert_results_equal(actual, expected)
    assert reference.optics.state.imperfections is not None
    assert dtypes == [expected_dtype]


@pytest.mark.parametrize(
    "optics",
    [
        {
            "gain_spread": 0.2,
            "phase_jitter_rad": 0.3,
            "ac_coupling_slots": 50,
            "dac_bandwidth": 0.5,
        },
        {"loop_delay_trips": 3, "drive_lead_slots": 1, "inversion_probability": 0.5},
        {"erasure_residue": 0.5},
        {"gain_drift": 0.3, "drift_period_runs": 5},
    ],
    ids=["phase", "delay", "residual light", "drift"],
)
def test_run_batch_with_any_thread_count_and_call_length_equals_runs_in_order(optics, monkeypatch):
    monkeypatch.setattr(machine_module, "_MIN_PULSE_TRIPS_PER_THREAD", 1)
    monkeypatch.setattr(machine_module, "_PULSE_STEPS_PER_CALL", 40 * 23)
    profile = build_profile(40, optics)
    expected = run_random_problem(ReferenceMachine(profile), "momentum", repeats=7)
    for thread_count in (1, 2, 3):
        with threadpool_limits(thread_count):
            machine = EmulatorMachine(profile)
            assert_results_equal(run_random_problem(machine, "momentum", repeats=7), expected)
            assert machine.status().runs == 7


def test_anneal_with_first_repeat_gives_those_runs_of_a_longer_request():
    machine = EmulatorMachine(build_profile(40, {}))
    all_runs = run_random_problem(machine, "momentum", repeats=5)
    last_run = run_random_problem(machine, "momentum", repeats=1, first_repeat=4)
    assert_array_equal(last_run.adc_words, all_runs.adc_words[4:])
    assert_array_equal(last_run.slot_signs, all_runs.slot_signs[4:])
    assert len({row.tobytes() for row in all_runs.slot_signs}) == 5
