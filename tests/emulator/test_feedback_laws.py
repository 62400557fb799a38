"""Each law against a floating-point integration of its equations, and its safety properties."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from cimcs.lab.calibration import calibrate
from cimcs_emulator import machine as machine_module
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import OpticsProfile, load_profile
from cimcs_protocol.errors import InterlockError
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Anneal, Capture, Configure, Feedback, Load

PULSE_COUNT = 32
TRIP_COUNT = 100
STEP = 0.1
COUPLING_UNIT, VALUE_UNIT = 2.0**-15, 2.0**-20
TARGET = np.linspace(0.4, 0.7, TRIP_COUNT)
LAWS = {
    "sign": Feedback(),
    "momentum": Feedback(
        law="momentum", self_gain=-0.5, momentum=2.0, error_rate=0.02, target_amplitude=TARGET
    ),
    "amplitude": Feedback(law="amplitude", amplitude_limit=0.5),
    "amplitude-control": Feedback(
        law="amplitude-control", amplitude_limit=0.5, error_rate=0.02, target_amplitude=TARGET
    ),
}
RNG = np.random.default_rng(0)
COUPLINGS = RNG.integers(-2000, 2000, (PULSE_COUNT, PULSE_COUNT)) * (1 - np.eye(PULSE_COUNT))
VALUES = RNG.integers(1 << 19, 1 << 20, PULSE_COUNT)
FIELDS = RNG.choice([-1, 1], PULSE_COUNT) * RNG.uniform(0.2, 0.6, PULSE_COUNT)
REFERENCE = RNG.random(PULSE_COUNT) < 0.5
GAINS = np.linspace(0.5, 1, TRIP_COUNT)
PUMP = np.linspace(0, 0.9, TRIP_COUNT)


def create_machine(interlock=None, **optics):
    profile = load_profile("ideal").with_pulses(PULSE_COUNT)
    optics = OpticsProfile(saturation_photons=1e12, **optics)
    return EmulatorMachine(replace(profile, optics=optics), interlock)


def build_request(machine, feedback, **changes):
    columns = np.arange(PULSE_COUNT, dtype=np.int32)
    request = Anneal(
        couplings_id=machine.load(
            Load(pulses=PULSE_COUNT, columns=columns, words=COUPLINGS.T.astype(np.int16))
        ),
        values=VALUES.astype(np.int32),
        reference=REFERENCE,
        fields=np.int64(FIELDS / COUPLING_UNIT / VALUE_UNIT),
        threshold=0,
        gain=COUPLING_UNIT * VALUE_UNIT,
        signed=False,
        pump=PUMP,
        round_trips=TRIP_COUNT,
        hold_off_trips=0,
        capture=Capture(pulses=PULSE_COUNT, errors=True),
        feedback=replace(feedback, gain_schedule=GAINS),
    )
    return replace(request, **changes)


def to_amplitudes(adc_words):
    return adc_words * (2 / 32767)


def integrate_law(law):
    """Euler steps of Eq. 18 under the law's equations. Returns X and e for each round trip."""
    couplings = COUPLINGS * COUPLING_UNIT * VALUES * VALUE_UNIT
    x = previous_x = np.zeros(PULSE_COUNT)
    u, errors, gains = REFERENCE * 1.0, np.ones(PULSE_COUNT), GAINS[0]
    history = []
    for trip in range(TRIP_COUNT):
        fields = FIELDS - couplings @ (u - REFERENCE)
        drive = gains * fields + law.self_gain * x + law.momentum * (x - previous_x)
        next_x = x + STEP * ((PUMP[trip] - 1 - x**2) * x + drive.clip(-1, 1))
        previous_x, x = x if trip else next_x, next_x
        history.append((x, errors))
        gains = GAINS[trip] * errors
        errors = errors * (1 - law.error_rate * (x**2 / TARGET[trip] ** 2 - 1))
        is_dense = law.law.startswith("amplitude")
        u = ((x / law.amplitude_limit).clip(-1, 1) + 1) / 2 if is_dense else 1.0 * (x > 0)
    return np.transpose(history, (1, 0, 2))


@pytest.mark.parametrize("law", LAWS)
def test_law_with_wide_words_follows_its_floating_point_equations(law):
    machine = create_machine()
    result = machine.anneal(build_request(machine, LAWS[law]))
    amplitudes, errors = integrate_law(LAWS[law])
    assert_allclose(to_amplitudes(result.trace), amplitudes, atol=2e-3)
    assert_allclose(result.error_trace / 2048, errors, rtol=5e-3)
    for other_law in LAWS.keys() - {law}:
        assert np.abs(integrate_law(LAWS[other_law])[0] - amplitudes).max() > 0.05


@pytest.mark.parametrize("law", ["momentum", "amplitude-control"])
def test_amplitude_control_with_unequal_fields_converges_on_the_target(law):
    machine = create_machine()
    controlled = replace(LAWS[law], target_amplitude=np.array([0.5]))
    request = build_request(machine, controlled, round_trips=1500, values=np.int32(VALUES // 8))
    request = replace(request, pump=np.full(TRIP_COUNT, 0.5))
    amplitudes = np.abs(to_amplitudes(machine.anneal(request).adc_words))
    assert_allclose(amplitudes, 0.5, atol=0.01)
    uncontrolled = replace(request, feedback=LAWS["amplitude"])
    assert np.ptp(np.abs(to_amplitudes(machine.anneal(uncontrolled).adc_words))) > 0.2


@pytest.mark.parametrize("law", LAWS)
def test_law_after_calibration_follows_the_perfect_machine(law, calibrated_machine):
    expected = integrate_law(LAWS[law])[0][-1]
    errors = {"gain_spread": 0.2, "offset_spread": 0.05, "polarity": -1}
    deviations = []
    for machine in (calibrated_machine, create_machine(**errors)):
        result = machine.anneal(build_request(machine, replace(LAWS[law], random_gauge=True)))
        amplitudes = to_amplitudes(result.adc_words[0]) * result.slot_signs[0]
        deviations.append(np.median(np.abs(amplitudes - expected)))
    assert deviations[0] < 0.005 < 0.1 < deviations[1]


@pytest.fixture(scope="module")
def calibrated_machine():
    machine = create_machine(gain_spread=0.2, offset_spread=0.05, polarity=-1)
    calibrate(machine)
    return machine


@pytest.mark.parametrize("law", LAWS)
def test_law_under_a_drive_limit_stays_within_it(law):
    machine = LimitedMachine(create_machine(), drive_limit=0.1)
    feedback = replace(LAWS[law], start_drive=1.0, start_trips=40)
    request = build_request(machine, feedback, pump=0 * PUMP, repeats=2)
    c = np.abs(to_amplitudes(machine.anneal(request).trace)).max()
    assert c + c**3 == pytest.approx(0.1, abs=1e-3)  # The unpumped steady state


@pytest.mark.parametrize("law", LAWS)
def test_law_leaves_pulses_with_value_zero_on_plain_eq_5(law):
    machine = create_machine()
    feedback = replace(LAWS[law], start_drive=1.0, start_trips=5, random_gauge=True)
    request = build_request(machine, feedback, values=np.zeros(PULSE_COUNT, np.int32))
    plain = replace(request, feedback=None, capture=Capture(pulses=PULSE_COUNT))
    assert_array_equal(machine.anneal(request).trace, machine.anneal(plain).trace)


class ScriptedInterlock:
    """Closed at first, and open after `remaining_reads` further reads."""

    remaining_reads = 1 << 30

    def read_transitions(self):
        self.remaining_reads -= 1
        return (self.remaining_reads > 0,)


@pytest.mark.parametrize("law", LAWS)
def test_interlock_opening_during_a_threaded_batch_stops_every_law(law, monkeypatch):
    monkeypatch.setattr(machine_module, "_PULSE_STEPS_PER_CALL", 100)
    machine = create_machine(interlock := ScriptedInterlock())
    request = build_request(machine, LAWS[law], repeats=4096)
    machine.configure(Configure(acknowledge_interlock=True))
    interlock.remaining_reads = 20
    with threadpool_limits(2), pytest.raises(InterlockError):
        machine.anneal(request)
    assert interlock.remaining_reads > -5
    assert machine.status().outputs.pump_word == 0
