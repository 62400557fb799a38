"""Ising problems under each feedback law, on imperfect machines."""

from functools import cache

import numpy as np
import pytest
import scipy.stats

from cimcs import InputError, solve_ising
from cimcs.ising.api import sample_ising
from cimcs.ising.generators import generate_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_protocol.spec import FEEDBACK_LAWS
from lab.machines import build_profile

SIGN_ONLY_PROFILE = {
    "controller": {"feedback_laws": ["sign"]},
    "optics": {"saturation_photons": 250},
}


@cache
def generate_solved_instance(family, size, seed=0):
    weights = generate_instance(family, size, seed=seed).weights
    return weights, solve_ising(weights, runs=20)


@pytest.mark.parametrize("profile", [None, "lab"])
@pytest.mark.parametrize("law", FEEDBACK_LAWS)
def test_each_law_with_defaults_finds_ground_state(law, profile):
    weights, expected = generate_solved_instance("glass", 40)
    result = sample_ising(weights, feedback=law, profile=profile, runs=20)
    assert (result.feedback, result.machine_energies.min()) == (law, expected.energy)


def test_sign_only_machine_uses_sign_and_rejects_other_features():
    weights, expected = generate_solved_instance("glass", 40)
    result = sample_ising(weights, profile=SIGN_ONLY_PROFILE, pump=[0, 0, 1.1])
    assert (result.feedback, result.machine_energies.min()) == ("sign", expected.energy)
    with pytest.raises(InputError, match="'amplitude': its laws are sign"):
        sample_ising(weights, profile=SIGN_ONLY_PROFILE, feedback="amplitude")
    with pytest.raises(InputError, match="gain schedule"):
        sample_ising(weights, profile=SIGN_ONLY_PROFILE, gain=[0.01, 0.02])


@pytest.mark.parametrize(
    ("profile", "law"), [("lab", None), ("lab", "amplitude"), (SIGN_ONLY_PROFILE, None)]
)
def test_dense_graph_on_slow_loop_does_not_oscillate(profile, law):
    weights, expected = generate_solved_instance("maxcut", 300)
    result = solve_ising(weights, profile=profile, feedback=law, runs=2, round_trips=1000)
    assert result.machine_cut > 0.99 * expected.cut


def test_large_graph_with_flip_limit_and_loop_delay_orders():
    weights, expected = generate_solved_instance("sparse", 600)
    result = solve_ising(weights, profile="lab", runs=1, round_trips=2000)
    assert result.machine_energy < 0.9 * expected.energy


@pytest.mark.parametrize("photons", [100.0, 1e4])
def test_sign_gain_at_each_noise_level_is_proportional_to_noise(photons):
    def measure_gain(photons):
        machine = EmulatorMachine(build_profile("default", 48, saturation_photons=photons))
        weights, _ = generate_solved_instance("glass", 40)
        return sample_ising(weights, feedback="sign", runs=1, machine=machine).gain

    assert measure_gain(photons) / measure_gain(1e3) == pytest.approx((1e3 / photons) ** 0.5, 0.15)


def test_energies_on_lab_do_not_depend_on_gauge_of_problem():
    weights = generate_solved_instance("glass", 40)[0].toarray()
    gauges = np.random.default_rng(0).choice([-1, 1], (6, 40))
    options = {"profile": "lab", "feedback": "sign", "runs": 30, "round_trips": 400}
    energies = [
        sample_ising(weights * np.outer(gauge, gauge), seed=seed, **options).machine_energies
        for seed, gauge in enumerate(gauges)
    ]
    assert scipy.stats.kruskal(*energies).pvalue > 0.01


def test_trace_with_detector_gain_and_offsets_is_amplitude_in_cavity():
    """An unpumped pulse with a drive f settles where c + c³ = f: here at ±0.3."""
    fields = np.resize([1.0, -1.0, -1.0], 30)
    profile = {"optics": {"detector_gain": 1.5, "detector_offset_spread": 0.2}}
    options = {"feedback": "sign", "gain": 0.327, "pump": 0, "round_trips": 200, "runs": 1}
    result = sample_ising(np.zeros((30, 30)), fields, profile=profile, trace=True, **options)
    np.testing.assert_allclose(result.trace[-1], -0.3 * fields, atol=0.01)
