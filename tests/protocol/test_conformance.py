from contextlib import nullcontext

import numpy as np
import pytest
from msgspec.structs import replace

from cimcs.lab.calibration import calibrate
from cimcs.machines import open_machine
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import load_profile
from cimcs_protocol.conformance import check_machine, interface, suite
from cimcs_protocol.conformance.fixture import (
    CheckSkippedError,
    ConformanceFixture,
    NonconformingError,
)
from cimcs_protocol.errors import LockLostError
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import MAX_ROUND_TRIPS, Calibration, Configure
from cimcs_protocol.wire.client.remote_machine import RemoteMachine


def list_failures(machine):
    return [outcome for outcome in check_machine(machine) if not outcome.passed]


@pytest.mark.parametrize(
    ("pulses", "profile"),
    [
        (1, "default"),
        (2, "default"),
        (301, "default"),
        (64, "ideal"),
        (64, {"controller": {"modulator": "push_pull", "flips_per_trip": 1, "capture_words": 5}}),
        (64, {"controller": {"coupling_bits": 2, "value_bits": 8, "sum_bits": 12, "dac_bits": 8}}),
        (64, {"controller": {"pump_limit": 0.1, "drive_limit": 0.05, "pump_table_words": 1}}),
        (64, {"optics": {"round_trip_lifetimes": 3.0, "inversion_probability": 0.3}}),
        (64, {"optics": {"saturation_photons": 250, "lock_lifetime_trips": 2000}}),
    ],
)
def test_check_machine_on_the_emulator_reports_no_failure(pulses, profile):
    with open_machine(pulses=pulses, profile=profile, supervised=False) as machine:
        assert list_failures(machine) == []


def test_check_machine_on_a_server_passes_all_and_restores_the_calibration(
    create_machine, start_server, wait_until
):
    local_machine = create_machine()
    calibration = Calibration(pump_threshold_word=4000.0, drive_gains=np.full(16, 1.1))
    local_machine.configure(Configure(calibration=calibration))
    with RemoteMachine(start_server(local_machine).address) as machine:
        outcomes = list(check_machine(machine))
    assert all(o.verdict == "passed" or "does not list the law" in o.detail for o in outcomes)
    wait_until(lambda: local_machine.settings.calibration.adc_offset_words is None)
    assert local_machine.settings.calibration.drive_gains[0] == 1.1


def test_check_machine_with_unenforced_limits_respects_them_and_the_settings(create_machine):
    machine = create_machine(pump_limit=0.3, drive_limit=0.2)
    calibration = Calibration(pump_threshold_word=4500.0)
    machine.configure(Configure(calibration=calibration))
    assert list_failures(machine) == []
    assert 0 < machine.optics.max_drive_level <= 0.2 * 8191
    assert 0 < machine.optics.max_pump_word <= 0.3 * 8191
    assert machine.settings.calibration == calibration


def mutate_program(**changes):
    def inject_fault(machine):
        run = machine.run
        machine.run = lambda program, setup: run(
            program._replace(**{name: change(program) for name, change in changes.items()}), setup
        )

    return inject_fault


def mutate_columns(change):
    def inject_fault(machine):
        run = machine.run

        def run_on_other_columns(program, setup):
            original_columns = machine.columns
            machine.columns = change(original_columns)
            try:
                return run(program, setup)
            finally:
                machine.columns = original_columns

        machine.run = run_on_other_columns

    return inject_fault


def mutate_call(name, change):
    def inject_fault(machine):
        call = getattr(machine, name)
        setattr(machine, name, lambda *arguments: change(call, *arguments))

    return inject_fault


def run_one_repeat(anneal, request):
    return anneal(replace(request, repeats=1))


def clear_saturations(anneal, request):
    result = anneal(request)
    return replace(result, saturations=0 * result.saturations)


FAULTS = {
    "no couplings": (mutate_columns(np.zeros_like), "couplings decide the answer"),
    "negated couplings": (mutate_columns(np.negative), "couplings decide the answer"),
    "transposed couplings": (mutate_columns(np.transpose), "couplings decide the answer"),
    "unsigned couplings": (mutate_columns(np.abs), "couplings decide the answer"),
    "truncated columns": (
        mutate_columns(lambda columns: columns * (np.arange(64) < 56)),
        "couplings reach the last pulse",
    ),
    "unsigned values": (
        mutate_program(values=lambda p: np.abs(p.values)),
        "couplings decide the answer",
    ),
    "no reference": (
        mutate_program(reference=lambda p: p.reference & False),
        "couplings decide the answer",
    ),
    "inverted drive": (mutate_program(gains=lambda p: -p.gains), "pulses follow their fields"),
    "shifted fields": (
        mutate_program(fields=lambda p: np.roll(p.fields, 1)),
        "pulses follow their fields",
    ),
    "no threshold": (mutate_program(threshold=lambda p: 0), "threshold and signedness apply"),
    "never signed": (mutate_program(signed=lambda p: False), "threshold and signedness apply"),
    "no pump": (mutate_program(pump_words=lambda p: 0 * p.pump_words), "pump amplifies"),
    "no hold-off": (mutate_program(hold_off_trips=lambda p: 0), "hold off and flip limit apply"),
    "no flip limit": (mutate_program(flip_limit=lambda p: 32), "hold off and flip limit apply"),
    "no probe drive": (mutate_program(drive_stop_trip=lambda p: 0), "probe drives the pulses"),
    "shifted capture": (
        mutate_program(capture_first_pulse=lambda p: 0),
        "capture records the run",
    ),
    "one repeat": (mutate_call("anneal", run_one_repeat), "results are well formed"),
    "no counts": (mutate_call("anneal", clear_saturations), "saturation is counted"),
    "any id": (mutate_call("_require_couplings", lambda *_: None), "bad requests are refused"),
    "no calibration": (mutate_call("configure", lambda *_: None), "calibration applies"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_check_with_its_injected_fault_raises_nonconforming_error(create_machine, fault):
    inject_fault, name = FAULTS[fault]
    machine = create_machine(pulses=64)
    inject_fault(machine)
    with pytest.raises(NonconformingError):
        suite.CHECKS[name](ConformanceFixture(machine))


def mutate_feedback(**changes):
    def change_words(program):
        return program.feedback._replace(
            **{name: change(program.feedback) for name, change in changes.items()}
        )

    return mutate_program(feedback=change_words)


START, BEST = "gain schedule and random start apply", "gauge and best state are reported"
LAW_FAULTS = {
    "no schedule": (mutate_feedback(gain_words=lambda w: 0 * w.gain_words + 32768), START),
    "no start": (mutate_feedback(initial_levels=lambda w: 0 * w.initial_levels), START),
    "no linear fields": (mutate_feedback(linear_fields=lambda w: 0 * w.linear_fields), BEST),
    "no gauge": (
        mutate_program(gains=lambda p: abs(p.gains), slot_signs=lambda p: abs(p.slot_signs)),
        BEST,
    ),
    "no X": (mutate_feedback(current_gains=lambda w: 0 * w.current_gains), "momentum law applies"),
    "no X'": (
        mutate_feedback(previous_gains=lambda w: 0 * w.previous_gains),
        "momentum law applies",
    ),
    "no integrator": (mutate_feedback(integrator_limit=lambda w: 0), "momentum law applies"),
    "signs": (mutate_feedback(dense=lambda w: False), "amplitude law applies"),
    "no control": (mutate_feedback(error_rate=lambda w: 0), "amplitude-control law applies"),
    "no clamp": (mutate_feedback(error_max=lambda w: 15 << 20), "amplitude-control law applies"),
}


@pytest.mark.parametrize("fault", LAW_FAULTS)
def test_law_check_with_its_injected_fault_raises_nonconforming_error(fault):
    inject_fault, name = LAW_FAULTS[fault]
    machine = EmulatorMachine(load_profile().with_pulses(48))
    inject_fault(machine)
    with pytest.raises(NonconformingError):
        suite.CHECKS[name](ConformanceFixture(machine))


@pytest.mark.parametrize("saturation_photons", [250, 1e7])
def test_check_machine_with_slot_offsets_fails_until_calibrated(saturation_photons):
    profile = {"optics": {"offset_spread": 0.1, "saturation_photons": saturation_photons}}
    with open_machine(pulses=48, profile=profile, supervised=False) as machine:
        assert "slot offsets are calibrated" in [o.name for o in list_failures(machine)]
        calibrate(machine, precision=0.01)
        assert list_failures(machine) == []


@pytest.mark.parametrize("profile", ["lab", "ntt2016", "stanford2016"])
def test_check_machine_on_a_calibrated_shipped_profile_passes_every_law(profile):
    with open_machine(pulses=48, profile=profile, supervised=False) as machine:
        calibrate(machine, precision=0.01)
        outcomes = [outcome for outcome in check_machine(machine) if outcome.verdict != "passed"]
    assert [outcome.name for outcome in outcomes] == ["calibration applies"]


def test_check_machine_without_couplings_fails_only_the_coupling_checks(create_machine):
    machine = create_machine()
    FAULTS["no couplings"][0](machine)
    assert [outcome.name for outcome in list_failures(LimitedMachine(machine))] == [
        "couplings decide the answer",
        "couplings reach the last pulse",
    ]


@pytest.mark.parametrize(
    ("loss_count", "outcome"), [(3, nullcontext()), (99, pytest.raises(CheckSkippedError))]
)
def test_check_abort_on_lock_loss_retries_then_skips(create_machine, loss_count, outcome):
    def simulate_lock_loss(anneal, request):
        if request.round_trips == MAX_ROUND_TRIPS and request.seed < loss_count:
            raise LockLostError("the cavity")
        return anneal(request)

    machine = create_machine()
    mutate_call("anneal", simulate_lock_loss)(machine)
    with outcome:
        interface.check_abort(ConformanceFixture(machine))


def test_check_abort_when_abort_is_ignored_fails_without_hanging(
    create_machine, start_server, monkeypatch
):
    monkeypatch.setattr(interface, "_ABORT_TIMEOUT_S", 0.2)
    local_machine = create_machine()
    local_machine.abort = lambda: None
    try:
        with (
            RemoteMachine(start_server(local_machine).address) as machine,
            pytest.raises(NonconformingError, match="continued for"),
        ):
            interface.check_abort(ConformanceFixture(machine))
    finally:
        del local_machine.abort
