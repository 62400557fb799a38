import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.testing import assert_array_equal

import cimcs
from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT
from cimcs.supervision.supervisor import Supervisor
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_protocol.errors import (
    AbortedError,
    InputError,
    MachineError,
    RestartedError,
    UnknownCouplingsError,
)
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, Feedback, Load
from cimcs_protocol.spec import FEEDBACK_LAWS
from lab.machines import build_profile

PULSE_COUNT = 24
EXPECTED_SIGNS = np.arange(PULSE_COUNT) % 3 == 0


def create_emulator(pulses=PULSE_COUNT + MONITOR_PULSE_COUNT, **optics):
    return EmulatorMachine(build_profile("default", pulses, **{"relock_s": 1e-3} | optics))


def load_known_problem(machine, pulses=PULSE_COUNT, **changes):
    """Load weakly coupled pulses, and return a request whose fields give `EXPECTED_SIGNS`."""
    words = np.random.default_rng(0).integers(-9, 10, (pulses, pulses), np.int8)
    np.fill_diagonal(words, 0)
    columns = np.arange(pulses, dtype=np.int32)
    request = Anneal(
        couplings_id=machine.load(Load(pulses=pulses, columns=columns, words=words)),
        values=np.ones(pulses, np.int32),
        reference=np.zeros(pulses, bool),
        fields=np.where(EXPECTED_SIGNS[:pulses], 2000, 0),
        threshold=1000,
        gain=5e-4,
        signed=True,
        pump=np.linspace(0, 1.5, 10),
        round_trips=50,
    )
    return replace(request, **changes)


@settings(max_examples=300)
@given(
    photons=st.sampled_from([250.0, 1e7]),
    gain=st.just(0.0) | st.floats(-14, 0).map(lambda exponent: 10**exponent),
    threshold=st.sampled_from([0, 1, -1, 1000, -1000, 10**7, 2**35 - 1, 1 - 2**35]),
    signed=st.booleans(),
    pump=st.lists(st.floats(0, 2), min_size=1, max_size=4),
    trips=st.sampled_from([4, 8, 20, 100]),
    repeats=st.integers(1, 4),
    seed=st.integers(0, 2**63 - 1),
)
def test_supervisor_on_good_optics_equals_unsupervised_machine(photons, pump, trips, **changes):
    changes |= {
        "pump": np.array(pump),
        "round_trips": trips,
        "capture": Capture(pulses=PULSE_COUNT),
    }
    unsupervised = create_emulator(saturation_photons=photons)
    supervisor = Supervisor(create_emulator(saturation_photons=photons))
    expected, actual = (
        m.anneal(load_known_problem(m, **changes)) for m in (unsupervised, supervisor)
    )
    assert supervisor.discarded_runs == 0
    for name in ("signs", "adc_words", "flips", "adc_clips", "trace"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    if abs(changes["gain"] * changes["threshold"]) < 1:
        assert_array_equal(actual.saturations, expected.saturations)


@pytest.mark.parametrize(("pulses", "capacity"), [(1, 1), (2, 1), (9, 5), (16, 8), (32, 24)])
def test_supervisor_on_small_machine_reserves_at_most_half_of_pulses(pulses, capacity):
    supervisor = Supervisor(create_emulator(pulses))
    assert supervisor.describe().controller.pulses == capacity
    assert_array_equal(
        supervisor.anneal(load_known_problem(supervisor, capacity)).signs[0],
        EXPECTED_SIGNS[:capacity],
    )
    with pytest.raises(InputError, match=f"holds {capacity}"):
        supervisor.load(
            Load(pulses=capacity + 1, columns=np.zeros(0, np.int32), words=np.eye(0, 0, 0, np.int8))
        )


def test_anneal_with_inverted_runs_repeats_counts_and_reports_them():
    class RecordingMachine(EmulatorMachine):
        reported_discard_count = 0

        def anneal(self, request):
            self.reported_discard_count += request.discarded_runs
            return super().anneal(request)

    machine = RecordingMachine(build_profile("default", 32, inversion_probability=0.7))
    supervisor = Supervisor(machine)
    request = load_known_problem(supervisor, repeats=300)
    result = supervisor.anneal(request)
    assert_array_equal(result.signs, np.tile(EXPECTED_SIGNS, (300, 1)))
    assert result.flips.shape == (300,)
    assert (
        supervisor.discarded_runs == machine.reported_discard_count == machine.status().runs - 300
    )
    assert supervisor.status().discarded_runs == pytest.approx(700, rel=0.2)
    assert_array_equal(supervisor.anneal(request).adc_words, result.adc_words)


@pytest.mark.parametrize("seed", range(6))
def test_trace_with_inverted_runs_matches_first_accepted_run(seed):
    supervisor = Supervisor(create_emulator(inversion_probability=0.5, saturation_photons=1e4))
    request = load_known_problem(
        supervisor, repeats=5, seed=seed, capture=Capture(pulses=PULSE_COUNT)
    )
    result = supervisor.anneal(request)
    assert_array_equal(result.signs, np.tile(EXPECTED_SIGNS, (5, 1)))
    assert_array_equal(result.trace[-1], result.adc_words[0])


def test_supervisor_at_paper_gain_detects_inversion():
    A, y, _ = random_instance(100, 0.6, 0.1, seed=1)
    options = {"method": "paper", "eta": 0.01, "eta_start": 0.6, "gain": 0.25}
    result = cimcs.reconstruct(
        A, y, machine=create_emulator(108, inversion_probability=0.3), **options
    )
    assert result.discarded_runs > 5
    assert_array_equal(result.support, cimcs.reconstruct(A, y, **options).support)


def test_supervisor_with_long_loop_delay_detects_inversion():
    supervisor = Supervisor(create_emulator(loop_delay_trips=25, inversion_probability=0.5))
    supervisor.configure(Configure(calibration=Calibration(loop_delay_trips=25)))
    result = supervisor.anneal(load_known_problem(supervisor, repeats=20))
    assert_array_equal(result.signs, np.tile(EXPECTED_SIGNS, (20, 1)))


def test_anneal_with_batch_longer_than_lock_lifetime_completes():
    supervisor = Supervisor(create_emulator(lock_lifetime_trips=500))
    result = supervisor.anneal(load_known_problem(supervisor, repeats=200))
    assert_array_equal(result.signs, np.tile(EXPECTED_SIGNS, (200, 1)))
    assert supervisor.discarded_runs > 10


@pytest.mark.parametrize(
    ("optics", "diagnosis"),
    [
        ({"polarity": -1}, "wrong polarity"),
        ({"drive_lead_slots": 4}, "do not follow their drive"),
        ({"detector_gain": 1e-9}, "all read alike"),
        ({"lock_lifetime_trips": 1}, "a lock drops during each run"),
        ({"lock_lifetime_trips": 1, "relock_s": 3600}, "lock has been down for 0.5 s"),
    ],
)
def test_anneal_with_persistent_fault_raises_diagnosis(optics, diagnosis):
    supervisor = Supervisor(create_emulator(**optics), lock_timeout_s=0.5)
    with pytest.raises(MachineError, match=diagnosis):
        supervisor.anneal(load_known_problem(supervisor))


def test_anneal_without_feedback_rarely_passes_by_chance():
    supervisor = Supervisor(create_emulator(drive_lead_slots=99))
    request = load_known_problem(supervisor, round_trips=10, pump=np.zeros(1))
    pass_count = 0
    for seed in range(60):
        with suppress(MachineError):
            supervisor.anneal(replace(request, seed=seed))
            pass_count += 1
    assert pass_count <= 4  # Accepting the first pass would give 13.


def test_abort_during_lock_wait_raises_aborted_error():
    supervisor = Supervisor(create_emulator(lock_lifetime_trips=1, relock_s=3600))

    def abort_once_waiting():
        while not supervisor.discarded_runs:
            time.sleep(1e-3)
        supervisor.abort()

    threading.Thread(target=abort_once_waiting, daemon=True).start()
    with pytest.raises(AbortedError):
        supervisor.anneal(load_known_problem(supervisor))


class RestartingMachine:
    """A machine that restarts just before the loads and anneals numbered in `restarts`."""

    def __init__(self, restarts, pulse_count_after_restart=108):
        self._restarts = restarts
        self._pulse_count_after_restart = pulse_count_after_restart
        self._call_count = 0
        self._machine = create_emulator(108, saturation_photons=100.0)

    def __getattr__(self, name):
        self._call_count += name in ("load", "anneal")
        if name in ("load", "anneal") and self._call_count in self._restarts:
            self._machine = create_emulator(
                self._pulse_count_after_restart, saturation_photons=100.0
            )
            raise RestartedError("the server restarted")
        return getattr(self._machine, name)


def solve_supervised(machine):
    A, y, _ = random_instance(100, 0.6, 0.15, beta=0.05, seed=2)
    return cimcs.reconstruct(A, y, method="paper", eta=0.05, machine=Supervisor(machine))


@pytest.mark.parametrize("restarts", [{1}, {2}, {3, 4}, {20, 22}, {5, 30, 31, 55}])
def test_solve_after_restart_resumes_with_equal_history(restarts):
    resumed = solve_supervised(RestartingMachine(restarts))
    undisturbed = solve_supervised(RestartingMachine(()))
    assert resumed.history == undisturbed.history
    assert_array_equal(resumed.x, undisturbed.x)


def test_solve_with_repeated_restarts_or_changed_controller_raises_machine_error():
    with pytest.raises(MachineError, match="keeps restarting"):
        solve_supervised(RestartingMachine(range(5, 999)))
    with pytest.raises(MachineError, match="another controller"):
        solve_supervised(RestartingMachine({5}, pulse_count_after_restart=200))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"fields": np.zeros(PULSE_COUNT + 1, np.int64)},
            InputError,
            r"fields must have shape \(24,\)",
        ),
        ({"values": np.zeros(PULSE_COUNT, np.int16)}, InputError, "values"),
        ({"capture": Capture(pulses=PULSE_COUNT + 1)}, InputError, "capture"),
        ({"pump": np.array([np.nan])}, InputError, "pump"),
        ({"pump": np.zeros(0)}, InputError, "pump"),
        ({"gain": 1e300}, InputError, "gain"),
        ({"threshold": 10**400}, InputError, "threshold"),
        ({"couplings_id": 1}, UnknownCouplingsError, "couplings"),
    ],
)
def test_anneal_with_invalid_request_raises_same_error_as_unsupervised_machine(
    changes, error, message
):
    supervisor = Supervisor(create_emulator())
    with pytest.raises(error, match=message):
        supervisor.anneal(load_known_problem(supervisor, **changes))


@pytest.mark.parametrize("law", FEEDBACK_LAWS)
def test_supervisor_under_each_law_discards_inverted_runs_and_keeps_true_energy(law):
    supervisor = Supervisor(create_emulator(inversion_probability=0.4, saturation_photons=1000))
    request = load_known_problem(supervisor, repeats=12, signed=False, threshold=0)
    fields = np.where(EXPECTED_SIGNS, 1000, -1000)
    feedback = Feedback(
        law=law,
        gain_schedule=np.array([0.8]),
        momentum=2.0 * (law == "momentum"),
        error_rate=0.01 * (law in ("momentum", "amplitude-control")),
        target_amplitude=np.array([0.8]),
        start_drive=0.3,
        start_trips=5,
        random_gauge=True,
        linear_fields=fields,
    )
    zero_words = np.zeros((PULSE_COUNT, PULSE_COUNT), np.int8)
    columns = np.arange(PULSE_COUNT, dtype=np.int32)
    couplings_id = supervisor.load(Load(pulses=PULSE_COUNT, columns=columns, words=zero_words))
    result = supervisor.anneal(
        replace(request, couplings_id=couplings_id, fields=fields, feedback=feedback)
    )
    assert supervisor.discarded_runs > 0
    assert_array_equal(result.best_signs, np.tile(EXPECTED_SIGNS, (12, 1)))
    assert_array_equal(result.best_energies, np.full(12, -2 * 1000 * PULSE_COUNT))
    assert result.slot_signs.shape == result.signs.shape == (12, PULSE_COUNT)
