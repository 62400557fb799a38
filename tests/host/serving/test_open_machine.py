from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import psutil
import pytest

import cimcs
from cimcs.machines import load_profile_tables, open_machine, served_emulator
from cimcs.serving.child_process import run_child_server
from cimcs.synthetic import random_instance
from cimcs_protocol.errors import LeaseHeldError
from cimcs_protocol.messages import Configure

PROBLEM = random_instance(120, 0.6, 0.15, beta=0.02, seed=1)


def solve_on(machine, **options):
    paper = {"method": "paper", "eta": 0.1, "eta_start": 0.6, "trace": True}
    return cimcs.reconstruct(PROBLEM.A, PROBLEM.y, machine=machine, **paper | options)


def test_reconstruct_with_same_seed_is_equal_in_process_and_over_socket():
    with served_emulator() as address:
        served, other_seed = solve_on(address, seed=7), solve_on(address, seed=8)
    embedded = solve_on(None, seed=7)
    assert np.array_equal(served.x, embedded.x)
    assert np.array_equal(served.trace, embedded.trace)
    assert not np.array_equal(served.trace, other_seed.trace)


@pytest.mark.parametrize("supervised", [True, False])
@pytest.mark.parametrize("pulses", [1, 9, 300])
def test_open_machine_with_pulses_sizes_embedded_emulator(pulses, supervised):
    with open_machine(pulses=pulses, supervised=supervised) as machine:
        assert pulses <= machine.describe().controller.pulses <= max(pulses, 8)


def test_open_machine_with_opened_machine_adds_no_monitors_and_leaves_it_open():
    with open_machine(pulses=120, profile={"controller": {"drive_limit": 0.9}}) as machine:
        with open_machine(machine) as reopened:
            assert reopened.describe() == machine.describe()
            first = solve_on(reopened)
        with ThreadPoolExecutor() as pool:
            assert np.array_equal(pool.submit(solve_on, machine).result().x, first.x)


def test_open_machine_without_with_holds_lease_until_closed_or_collected():
    with served_emulator(pulses=128) as address, open_machine(address) as observer:
        machine = open_machine(address)
        solve_on(machine, alternations=2)
        assert observer.status().lease_holder
        machine.close()
        machine.close()
        assert not observer.status().lease_holder
        with pytest.raises(cimcs.MachineError, match="is closed"):
            machine.describe()

        machine = open_machine(address, supervised=False)
        machine.configure(Configure())
        assert observer.status().lease_holder
        del machine
        assert not observer.status().lease_holder


def test_read_calibration_returns_applied_values_and_date():
    machine = open_machine(pulses=40, profile={"optics": {"gain_spread": 0.2}})
    start_time = datetime.now(UTC).replace(microsecond=0)
    report = cimcs.calibrate(machine, precision=0.05)
    calibration = cimcs.read_calibration(machine)
    assert np.array_equal(calibration.drive_gains, report.calibration.drive_gains)
    assert calibration.drive_gains.size == 48  # with the monitor pulses
    assert start_time <= datetime.fromisoformat(calibration.measured_at) <= datetime.now(UTC)


def test_open_machine_in_process_enforces_limits(journalled_class):
    with pytest.raises(cimcs.InputError, match="pump limit"):
        solve_on(None, profile={"controller": {"pump_limit": 0.5}})
    with pytest.raises(cimcs.InputError, match="pump limit"):
        solve_on(journalled_class(), pump_end=1.95)


def test_open_machine_from_second_thread_raises_lease_held_error(journalled_class):
    machine = journalled_class()
    with ThreadPoolExecutor() as pool:
        with open_machine(machine):
            assert isinstance(pool.submit(solve_on, machine).exception(), LeaseHeldError)
        pool.submit(solve_on, machine, alternations=2).result()


def test_open_machine_with_imperfect_optics_calibrates_reproducibly():
    profile = {"optics": {"polarity": -1, "loop_delay_trips": 3, "gain_spread": 0.2}}
    first, second = (solve_on(None, profile=profile) for _ in range(2))
    assert first.machine.loop_delay_trips == 3
    assert PROBLEM.rmse(first.x) < 1.5 * PROBLEM.rmse(solve_on(None).x)
    assert np.array_equal(first.trace, second.trace)


def test_open_machine_with_profile_tables_uses_that_profile():
    with open_machine(profile=load_profile_tables("ideal")) as machine:
        assert machine.describe().controller.coupling_bits == 16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"machine": "tcp://127.0.0.1:1", "profile": "ideal"}, "profile is for the embedded"),
        ({"machine": "emulator"}, "an address looks like"),
        ({"machine": 5555}, "machine must be an address or a Machine"),
        ({"machine": "tcp://127.0.0.1:1", "timeout_s": 0}, "timeout_s"),
        ({"profile": 3}, "profile must be"),
        ({"profile": {"optic": {}}}, "unknown field `optic`"),
    ],
)
def test_open_machine_with_invalid_arguments_raises(arguments, cause):
    with pytest.raises(cimcs.InputError, match=cause), open_machine(**arguments):
        pass


def test_run_child_server_on_startup_failure_reports_cause():
    with pytest.raises(cimcs.MachineError, match="did not start: there is no file"):
        run_child_server("missing.py:Thing").__enter__()


def test_served_emulator_after_parent_is_killed_exits(spawn, wait_until):
    script = """
import time
from cimcs.machines import served_emulator
with served_emulator(pulses=16) as address:
    print(address, flush=True)
    time.sleep(600)
"""
    parent = spawn("-c", script)
    assert parent.stdout.readline().startswith("tcp://127.0.0.1:")
    (child,) = psutil.Process(parent.pid).children()
    parent.kill()

    def has_exited():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited)
