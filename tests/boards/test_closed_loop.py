"""The top level, connected at its pins to the emulated optics, against the emulator."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

import cimcs
from cimcs.lab.calibration import calibrate
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import OpticsProfile, Profile
from cimcs_fpga.boards.red_pitaya.simulation.machine import PinBus, SimulatedBoardMachine
from cimcs_protocol.messages import Calibration, Capture, Configure, Probe
from cimcs_protocol.schema import to_fields

# Long trips keep the runs short.
OPTICS = {"saturation_photons": 10000, "round_trip_lifetimes": 0.5}


@pytest.fixture
def open_machines(create_spec):
    """Returns the simulated board, and an emulator with the same profile."""

    def open_pair(optics=OPTICS, **keys):
        profile = Profile(controller=create_spec(**keys), optics=OpticsProfile(**optics))
        spec = profile.controller
        bus = PinBus(spec, EmulatedOptics(profile))
        board = SimulatedBoardMachine(
            bus, spec, profile.optics.round_trip_lifetimes, to_fields(profile.optics)
        )
        stack.enter_context(closing(board)).clear_interlock_latch()
        return board, EmulatorMachine(profile)

    with ExitStack() as stack:
        yield open_pair


def run_probe(machine):
    machine.configure(Configure(calibration=Calibration(drive_delay_slots=5)))
    drive_words = np.random.default_rng(0).integers(-8192, 8192, 32, np.int16)
    pump_words = np.array([0, 2000, 8191], np.int16)
    request = Probe(pump_words=pump_words, drive_words=drive_words, capture=Capture(pulses=32))
    return machine.probe(request).trace


@pytest.mark.parametrize(
    ("samples_per_slot", "adc_phase", "dac_phase"), [(1, 0, 0), (2, 1, 0), (3, 0, 2), (5, 2, 3)]
)
def test_probe_with_each_sampling_equals_emulator(
    open_machines, samples_per_slot, adc_phase, dac_phase
):
    board, emulator = open_machines(
        samples_per_slot=samples_per_slot, adc_phase=adc_phase, dac_phase=dac_phase
    )
    np.testing.assert_array_equal(run_probe(board), run_probe(emulator))


def test_probe_with_phase_on_e1_equals_emulator(open_machines):
    board, emulator = open_machines(modulator="im_pm", feedback_laws=("sign",))
    np.testing.assert_array_equal(run_probe(board), run_probe(emulator))


def test_probe_with_wrong_adc_phase_misses_the_pulses(open_machines):
    board, _ = open_machines(samples_per_slot=5, adc_phase=2)
    board.bus.bench.pulse_phase = 3
    assert (run_probe(board) == 8191).all()


def test_calibration_equals_emulator(open_machines):
    optics = OPTICS | {"drive_lead_slots": 3, "polarity": -1, "gain_spread": 0.1}
    board, emulator = (
        calibrate(machine, precision=0.05).calibration for machine in open_machines(optics)
    )
    assert (board.drive_delay_slots, board.polarity) == (3, -1)
    undated = {"measured_at": None}
    np.testing.assert_equal(to_fields(board) | undated, to_fields(emulator) | undated)


def test_check_command_passes_as_on_emulator(open_machines, serve_machine, run_cli):
    outputs = []
    for machine in open_machines():
        with serve_machine(machine) as address:
            outputs.append(run_cli("check", address).output)
    assert outputs[0] == outputs[1]
    assert "The machine conforms." in outputs[0]


def test_reconstruction_equals_emulator(open_machines):
    A, y, _ = problem = random_instance(16, 0.75, 0.2, seed=31)
    board, emulator = (
        cimcs.reconstruct(A, y, machine=machine, method="paper", eta=0.05, alternations=6)
        for machine in open_machines()
    )
    assert board.history == emulator.history
    np.testing.assert_array_equal(board.x, emulator.x)
    assert problem.rmse(board.x) < 1e-6


@pytest.mark.parametrize("feedback", ["sign", "momentum"])
def test_ising_problem_equals_emulator(open_machines, feedback):
    couplings = np.triu(np.random.default_rng(2).choice([-1.0, 1.0], (12, 12)), 1)
    board, emulator = (
        cimcs.solve_ising(
            couplings + couplings.T,
            machine=machine,
            feedback=feedback,
            runs=2,
            round_trips=60,
            trace=True,
        )
        for machine in open_machines()
    )
    np.testing.assert_array_equal(board.samples, emulator.samples)
    np.testing.assert_array_equal(board.trace, emulator.trace)
    assert board.machine_energy < 0
