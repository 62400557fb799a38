import numpy as np
import pytest
from msgspec.structs import replace

from cimcs_protocol.errors import InputError
from cimcs_protocol.limits import LimitedMachine, ensure_limits
from cimcs_protocol.messages import Calibration, Configure, IdleState, Probe
from cimcs_protocol.wire.client.remote_machine import RemoteMachine

PUMP_WORD = 4095  # 50% and 10% of 8191
DRIVE_WORD = 819


@pytest.fixture(params=["wrapped", "served"])
def limited_machine(request, create_machine, start_server):
    """A limited machine, and the optics that record its DAC words."""
    if request.param == "wrapped":
        local_machine = create_machine()
        yield LimitedMachine(local_machine, pump_limit=0.5, drive_limit=0.1), local_machine.optics
    else:
        local_machine = create_machine(pump_limit=0.5, drive_limit=0.1)
        with RemoteMachine(start_server(local_machine).address) as machine:
            yield machine, local_machine.optics


def make_probe(pump_word, drive_word):
    words = np.array([[0, pump_word], [0, drive_word]], np.int16)
    return Probe(pump_words=words[0], drive_words=words[1])


def test_anneal_under_any_calibration_stays_within_the_limits(limited_machine, load_problem):
    machine, optics = limited_machine
    max_drive_calibration = Calibration(
        drive_gains=np.full(16, 16.0),
        drive_offset_words=np.full(16, 8191, np.int16),
        modulator_table=np.full(8192, 8191, np.int16),
    )
    for calibration in (None, max_drive_calibration, Calibration()):
        machine.configure(Configure(calibration=calibration))
        machine.anneal(load_problem(machine, gain=0.1))
        assert (optics.max_drive_level, optics.max_pump_word) == (DRIVE_WORD, PUMP_WORD)


def test_probe_at_the_limit_runs_and_above_it_is_rejected(limited_machine):
    machine, optics = limited_machine
    machine.probe(make_probe(PUMP_WORD, DRIVE_WORD))
    machine.probe(make_probe(0, ~DRIVE_WORD))
    for words in ((PUMP_WORD + 1, 0), (0, DRIVE_WORD + 1), (0, ~(DRIVE_WORD + 1))):
        with pytest.raises(InputError, match="above the machine's"):
            machine.probe(make_probe(*words))
    assert (optics.max_drive_level, optics.max_pump_word) == (DRIVE_WORD, PUMP_WORD)


def test_pump_limit_with_a_calibrated_threshold_applies_to_dac_words(limited_machine, load_problem):
    machine, _ = limited_machine
    request = load_problem(machine, pump=np.array([0.9]))
    machine.anneal(request)
    with pytest.raises(InputError, match="pump limit"):
        machine.anneal(replace(request, pump=np.array([0, 1.1])))
    machine.configure(Configure(calibration=Calibration(pump_threshold_word=8000.0)))
    with pytest.raises(InputError, match=r"p = 0.9\), above the machine's pump limit"):
        machine.anneal(request)


@pytest.mark.parametrize(
    "idle",
    [
        IdleState(pump_word=PUMP_WORD + 1),
        IdleState(reserved_pump_word=PUMP_WORD + 1),
        IdleState(drive_word=-DRIVE_WORD - 2),
    ],
)
def test_idle_state_above_a_limit_is_rejected(limited_machine, idle):
    machine, optics = limited_machine
    with pytest.raises(InputError, match="above the machine's"):
        machine.configure(Configure(idle=idle))
    assert optics.idle_words == (0, 0)


def test_drive_limit_with_push_pull_uses_the_twos_complement_magnitude(create_machine):
    machine = LimitedMachine(create_machine(modulator="push_pull"), drive_limit=0.1)
    machine.probe(make_probe(0, -DRIVE_WORD))
    with pytest.raises(InputError, match="drive limit"):
        machine.probe(make_probe(0, -DRIVE_WORD - 1))


def test_limited_machine_with_new_limits_only_lowers_them(create_machine):
    spec = LimitedMachine(create_machine(pump_limit=0.5), 0.9, 0.3).describe().controller
    assert (spec.pump_limit, spec.drive_limit) == (0.5, 0.3)
    with pytest.raises(InputError, match="drive_limit must be from 0 to 1"):
        LimitedMachine(create_machine(), drive_limit=float("nan"))


def test_limited_machine_on_a_calibrated_machine_preserves_it_or_raises(create_machine):
    local_machine = create_machine()
    local_machine.configure(
        Configure(calibration=Calibration(polarity=-1, pump_threshold_word=10.0))
    )

    class OpaqueMachine:
        def __getattr__(self, name):
            return getattr(local_machine, name)

    with pytest.raises(InputError, match="under an unknown calibration"):
        LimitedMachine(OpaqueMachine(), drive_limit=0.5)
    LimitedMachine(local_machine, drive_limit=0.5)
    assert local_machine.settings.calibration.polarity == -1


def test_ensure_limits_with_unenforced_limits_wraps_once(create_machine):
    machine = ensure_limits(create_machine(drive_limit=0.1))
    with pytest.raises(InputError, match="drive limit"):
        machine.probe(make_probe(0, DRIVE_WORD + 1))
    assert ensure_limits(machine) is machine


def test_ensure_limits_without_limits_or_with_a_server_adds_no_wrapper(
    create_machine, start_server
):
    unlimited = create_machine()
    assert ensure_limits(unlimited) is unlimited
    with RemoteMachine(start_server(create_machine(drive_limit=0.1)).address) as remote:
        assert ensure_limits(remote) is remote
