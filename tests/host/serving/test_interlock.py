"""The interlock of the emulator and the Verilated RTL, in process and served."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from msgspec.structs import replace

import cimcs
from cimcs.machines import open_built_in_machine, served_emulator
from cimcs.serving.connection import connect
from cimcs.supervision.locks import wait_for_lock
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Configure, IdleState, Outputs, Probe, Status

PROBE = Probe(pump_words=np.full(5, 5000, np.int16), drive_words=np.arange(30, dtype=np.int16))
LONG_PROBE = replace(PROBE, trips_per_pump_word=3_000_000)
IDLE = IdleState(drive_word=-7, pump_word=100, reserved_pump_word=6000)
IDLE_OUTPUTS = Outputs(drive_word=-7, pump_word=100, reserved_pump_word=6000)
ZERO_OUTPUTS = Outputs(drive_word=0, pump_word=0, reserved_pump_word=0)
PROFILE = "[controller]\npulses = 256\nreserved_slots = 16\n"


@pytest.fixture
def switch_file(tmp_path):
    path = tmp_path / "interlock"
    path.touch()
    return path


@pytest.fixture
def profile_file(tmp_path):
    path = tmp_path / "reserved.toml"
    path.write_text(PROFILE)
    return path


@pytest.fixture(params=["emulator", "rtl"])
def machine(request, switch_file, profile_file):
    with open_built_in_machine(
        request.param, profile=profile_file, interlock_file=switch_file
    ) as unsupervised_machine:
        unsupervised_machine.configure(Configure(idle=IDLE))
        yield unsupervised_machine


def assert_disabled(machine, flag):
    status = machine.status()
    assert (status.state, status.flags, status.outputs) == ("fault", (flag,), ZERO_OUTPUTS)
    with pytest.raises(cimcs.InterlockError, match="cimcs acknowledge"):
        machine.probe(PROBE)


def test_interlock_at_start_needs_acknowledgement(machine):
    assert_disabled(machine, "interlock_unacknowledged")
    status = cimcs.acknowledge_interlock(machine)
    assert (status.state, status.flags, status.outputs) == ("idle", (), IDLE_OUTPUTS)


def test_interlock_opened_when_idle_stays_latched_until_acknowledged(machine, switch_file):
    cimcs.acknowledge_interlock(machine)
    expected = machine.probe(PROBE).adc_words
    switch_file.unlink()
    assert_disabled(machine, "interlock_open")
    with pytest.raises(cimcs.InterlockError, match="is open"):
        cimcs.acknowledge_interlock(machine)
    switch_file.touch()
    machine.abort()
    machine.configure(Configure(idle=IDLE))
    assert_disabled(machine, "interlock_unacknowledged")
    cimcs.acknowledge_interlock(machine)
    np.testing.assert_array_equal(machine.probe(PROBE).adc_words, expected)


def test_interlock_opened_and_closed_between_reads_is_latched(machine, switch_file):
    cimcs.acknowledge_interlock(machine)
    switch_file.rename(switch_file.with_name("removed"))
    switch_file.touch()
    assert_disabled(machine, "interlock_unacknowledged")


def test_interlock_opened_in_a_run_stops_it(machine, switch_file, wait_until, monkeypatch):
    cimcs.acknowledge_interlock(machine)
    has_started = threading.Event()
    raise_if_aborted = machine.raise_if_aborted

    def notify_progress():
        if machine.status().runs:  # From here on, the caller is the run's own loop.
            has_started.set()
        raise_if_aborted()

    monkeypatch.setattr(machine, "raise_if_aborted", notify_progress)
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(machine.abort)
        run = pool.submit(machine.probe, LONG_PROBE)
        wait_until(has_started.is_set)
        switch_file.unlink()
        assert isinstance(run.exception(60), cimcs.InterlockError)


def test_reconstruct_with_latched_interlock_fails_without_acknowledging(machine):
    with pytest.raises(cimcs.InterlockError):
        cimcs.reconstruct(np.eye(4), np.arange(4.0), method="paper", eta=0.1, machine=machine)
    assert machine.status().runs == 1
    assert_disabled(machine, "interlock_unacknowledged")


def test_limited_machine_acknowledges_only_on_request(machine):
    limited = LimitedMachine(machine, pump_limit=0.9)
    for fields in ({"idle": IDLE}, {"keep": True}):
        with pytest.raises(cimcs.InputError, match="cannot be combined"):
            limited.configure(Configure(acknowledge_interlock=True, **fields))
    assert_disabled(limited, "interlock_unacknowledged")
    assert cimcs.acknowledge_interlock(limited).outputs == IDLE_OUTPUTS


def test_wait_for_lock_with_open_interlock_names_the_interlock():
    class InterlockedMachine:
        def status(self):
            return Status(state="fault", flags=("lock_lost", "interlock_open"))

    with pytest.raises(cimcs.InterlockError):
        wait_for_lock(InterlockedMachine(), 1, threading.Event())


def test_served_emulator_with_interlock_file_is_acknowledged_by_address(switch_file):
    with served_emulator(pulses=32, interlock_file=switch_file) as address:
        with connect(address) as client:
            assert client.status().flags == ("interlock_unacknowledged",)
        assert cimcs.acknowledge_interlock(address).state == "idle"


def test_serve_reports_outputs_and_restart_does_not_acknowledge(
    serve, cli, switch_file, profile_file
):
    arguments = ("emulator", "--profile", profile_file, "--interlock-file", switch_file)
    server = serve(*arguments)
    address = server.address

    def read_log_until(text):
        assert any(text in line for line in server.stderr)

    read_log_until("pump off: reserved pump word 0, pump word 0, drive word 0; the interlock has")
    assert "cimcs acknowledge" in cli("check", address).stderr
    assert "PUMP ON: reserved pump word 6143" in cli("acknowledge", address).stdout
    read_log_until("PUMP ON: reserved pump word 6143")
    assert "PUMP ON: reserved pump word 6143" in cli("status", address).stdout
    assert "PUMP ON: reserved pump word 6143" in cli("monitor", address, "--once").stdout

    switch_file.unlink()
    read_log_until("the interlock is open")
    assert "the interlock is open" in cli("status", address).stdout
    status = json.loads(cli("status", address, "--json").stdout)["status"]
    assert status["outputs"] == {"drive_word": 0, "pump_word": 0, "reserved_pump_word": 0}
    result = cli("acknowledge", address)
    assert result.exit_code == 1
    assert "the interlock is open" in result.stderr

    switch_file.touch()
    with connect(address) as client:
        client.configure(Configure(idle=IDLE))  # The client replays this after a restart.
        assert cimcs.acknowledge_interlock(client).outputs == IDLE_OUTPUTS
        server.terminate()
        read_log_until("outputs at exit: PUMP ON")
        server.wait()
        serve(*arguments, bind=address)
        with pytest.raises(cimcs.MachineError, match="restarted"):
            client.probe(PROBE)
        assert_disabled(client, "interlock_unacknowledged")


@pytest.mark.parametrize("target", ["fpga", "my_lab:Controller"])
def test_serve_interlock_file_for_hardware_is_rejected(cli, switch_file, target):
    result = cli("serve", target, "--bind=tcp://127.0.0.1:0", "--interlock-file", switch_file)
    assert result.exit_code == 1
    assert "--interlock-file" in result.stderr
