"""Validation of feedback requests, sparse loads and calibration read-back, locally and served."""

import numpy as np
import pytest
import scipy.sparse
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import load_profile
from cimcs_protocol import loads
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import read_calibration
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.loads import load_couplings
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, Feedback, Load
from cimcs_protocol.spec import FEEDBACK_LAWS, MAX_SERVED_PULSES, ControllerSpec, get_feedback_laws
from cimcs_protocol.wire.client import remote_machine
from cimcs_protocol.wire.client.remote_machine import RemoteMachine

PULSE_COUNT = 16
TARGET = np.array([0.5])


def create_emulator(pulses=PULSE_COUNT, **controller):
    profile = load_profile().with_pulses(pulses)
    return EmulatorMachine(replace(profile, controller=replace(profile.controller, **controller)))


def build_sparse_load(**changes):
    rng = np.random.default_rng(0)
    words = rng.integers(-9, 9, (PULSE_COUNT, PULSE_COUNT), np.int8)
    words *= (rng.random(words.shape) < 0.3) & ~np.eye(PULSE_COUNT, dtype=bool)
    matrix = scipy.sparse.csr_array(words)
    request = Load(
        pulses=PULSE_COUNT,
        columns=np.arange(PULSE_COUNT, dtype=np.int32),
        words=matrix.data,
        rows=np.int32(matrix.indices),
        column_starts=np.int64(matrix.indptr),
    )
    return replace(request, **changes), words


def build_request(machine, **changes):
    request = Anneal(
        couplings_id=load_couplings(machine, build_sparse_load()[0]),
        values=np.full(PULSE_COUNT, 100, np.int32),
        reference=np.zeros(PULSE_COUNT, np.bool_),
        fields=np.arange(-800, 800, 100),
        threshold=0,
        gain=1e-3,
        signed=False,
        pump=np.linspace(0, 1, 4),
        round_trips=40,
    )
    return replace(request, **changes)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"law": "linear"}, "law"),
        ({"self_gain": 1.0}, "self_gain must be 0 under the feedback law 'sign'"),
        ({"law": "amplitude", "uniform_coupling": 1}, "uniform_coupling must be 0"),
        ({"law": "amplitude", "amplitude_limit": 0.01}, "amplitude_limit"),
        ({"law": "amplitude-control"}, "error_rate must be positive"),
        ({"law": "momentum", "error_rate": 0.1}, "needs a target_amplitude"),
        ({"law": "momentum", "error_rate": 1e-7, "target_amplitude": TARGET}, "error_rate"),
        ({"law": "momentum", "momentum": float("nan")}, "momentum"),
        ({"law": "momentum", "momentum": 1e6}, "too large"),
        ({"gain_schedule": np.ones(3)}, r"gain_schedule, like pump, must have shape \(4,\)"),
        ({"gain_schedule": np.array([np.nan])}, "gain_schedule"),
        ({"target_amplitude": np.array([0.0])}, "target_amplitude"),
        ({"start_trips": 40}, "start_trips"),
        ({"start_drive": 1.5}, "start_drive"),
        ({"uniform_coupling": 2**32}, "uniform_coupling"),
        ({"linear_fields": np.zeros(3, np.int64)}, "linear_fields"),
        ({"linear_fields": np.full(PULSE_COUNT, 2**35)}, "linear_fields"),
    ],
)
def test_anneal_with_invalid_feedback_names_the_field(fields, cause):
    machine = create_emulator()
    with pytest.raises(InputError, match=cause):
        machine.anneal(build_request(machine, feedback=Feedback(**fields)))


def test_anneal_with_error_capture_and_no_feedback_is_rejected():
    machine = create_emulator()
    with pytest.raises(InputError, match="errors needs an anneal with feedback"):
        machine.anneal(build_request(machine, capture=Capture(pulses=1, errors=True)))


def test_get_feedback_laws_by_default_depends_on_slots():
    assert get_feedback_laws(ControllerSpec()) == FEEDBACK_LAWS
    assert get_feedback_laws(ControllerSpec(slots=9000)) == ("sign",)
    with pytest.raises(ValueError, match="feedback_laws must be"):
        ControllerSpec(feedback_laws=("amplitude",))


def test_anneal_with_a_missing_law_names_the_machines_laws(create_machine):
    machine = create_emulator(feedback_laws=("sign", "momentum"))
    with pytest.raises(InputError, match=r"'amplitude': its laws are sign, momentum$"):
        machine.anneal(build_request(machine, feedback=Feedback(law="amplitude")))
    machine = create_machine()
    with pytest.raises(InputError, match=r"need a machine with .*: its laws are sign$"):
        machine.anneal(build_request(machine, feedback=Feedback()))


def test_server_with_a_custom_machine_rejects_fields_that_it_would_ignore(
    create_machine, start_server
):
    custom_machine = create_machine()
    with RemoteMachine(start_server(custom_machine).address) as machine:
        request = build_request(machine, feedback=Feedback(law="momentum"))
        custom_machine.anneal = custom_machine.load = lambda _: pytest.fail("it was forwarded")
        with pytest.raises(InputError, match="its laws are sign"):
            machine.anneal(request)
        sparse_load = replace(build_sparse_load()[0], couplings_id=request.couplings_id)
        with pytest.raises(InputError, match="needs dense columns"):
            machine.session.send_command("load", sparse_load)
        with pytest.raises(InputError, match="needs dense columns"):
            machine.load(sparse_load)  # Small enough to be deferred


def test_served_emulator_with_chunked_sparse_load_equals_the_local_one(start_server, monkeypatch):
    monkeypatch.setattr(remote_machine, "CHUNK_BYTES", 200)
    feedback = Feedback(law="momentum", momentum=1.0, linear_fields=np.arange(PULSE_COUNT))
    local_machine = create_emulator()
    request = build_request(local_machine, feedback=feedback, repeats=2)
    dense_load = loads.to_dense_load(build_sparse_load()[0])
    expected = local_machine.anneal(replace(request, couplings_id=local_machine.load(dense_load)))
    with RemoteMachine(start_server(create_emulator()).address) as machine:
        assert machine.describe().feedback_laws == FEEDBACK_LAWS
        actual = machine.anneal(build_request(machine, feedback=feedback, repeats=2))
    assert_array_equal(actual.adc_words, expected.adc_words)
    assert_array_equal(actual.best_energies, expected.best_energies)


def test_load_couplings_on_a_machine_without_sparse_loads_sends_dense_chunks(
    create_machine, monkeypatch
):
    monkeypatch.setattr(loads, "_DENSE_CHUNK_BYTES", 5 * PULSE_COUNT)
    machine = create_machine()
    machine.anneal(build_request(machine))
    assert_array_equal(machine.columns, build_sparse_load()[1])


@pytest.mark.parametrize(
    ("rows", "column_starts", "cause"),
    [
        ([1, 2], None, "given together"),
        ([1, 16], [0, 1, 2], "rows must be from 0 to 15"),
        ([2, 2], [0, 2, 2], "strictly ascending"),
        ([1, 2], [0, 1, 1], "column_starts must ascend"),
        ([1, 2], [0, 3, 2], "column_starts must be from"),
        ([1, 2, 3], [0, 1, 3], "words must have shape"),
        ([1, 1], [0, 1, 2], "diagonal"),
    ],
)
def test_load_with_invalid_sparse_structure_names_the_cause(rows, column_starts, cause):
    request, _ = build_sparse_load(
        columns=np.int32([0, 1]),
        words=np.int8([1, 1]),
        rows=np.int32(rows),
        column_starts=column_starts and np.int64(column_starts),
    )
    with pytest.raises(InputError, match=cause):
        create_emulator().load(request)


def test_server_with_more_pulses_than_a_request_holds_is_rejected(start_server):
    with pytest.raises(InputError, match="a served machine has at most 65536"):
        start_server(create_emulator(MAX_SERVED_PULSES + 1))


def test_read_calibration_from_another_client_gives_it_unclamped_with_its_date(
    create_machine, start_server
):
    address = start_server(create_machine(drive_limit=0.1)).address
    calibration = Calibration(polarity=-1, measured_at="2026-03-01T12:00:00+00:00")
    with RemoteMachine(address) as owner, RemoteMachine(address) as observer:
        assert read_calibration(observer) == Calibration()
        owner.configure(Configure(calibration=calibration))
        assert read_calibration(observer) == calibration
        with pytest.raises(InputError, match="measured_at"):
            owner.configure(Configure(calibration=Calibration(measured_at="yesterday")))


def test_read_calibration_of_a_machine_that_cannot_report_it_is_none(create_machine):
    local_machine = create_machine()

    class SevenMethodMachine:
        describe, status = local_machine.describe, local_machine.status

    assert read_calibration(LimitedMachine(SevenMethodMachine())) is None
    assert read_calibration(LimitedMachine(local_machine)) == Calibration()
