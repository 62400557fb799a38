import unittest

import dimod
import dimod.testing
import numpy as np
import pytest

import cimcs


@dimod.testing.load_sampler_bqm_tests(cimcs.CIMSampler)
class TestDimodConformance(unittest.TestCase):
    def test_sampler_has_dimod_api(self):
        dimod.testing.assert_sampler_api(cimcs.CIMSampler())


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_sample_labelled_model_reaches_exact_minimum(vartype):
    model = dimod.generators.gnp_random_bqm(list("kjihgfedcba"), 0.7, vartype, random_state=3)
    model.add_linear_from((variable, -0.9) for variable in "abcdef")
    minimum = dimod.ExactSolver().sample(model).first.energy
    samples = cimcs.CIMSampler().sample(model, num_reads=30, seed=1, target_energy=minimum + 1e-9)
    assert len(samples) == 30
    assert samples.first.energy == pytest.approx(minimum)
    expected_probability = np.mean(samples.record.energy <= minimum + 1e-9)
    assert samples.info["success_probability"] == expected_probability


def test_sample_without_seed_differs_between_calls_and_reports_seed():
    model = dimod.generators.ran_r(1, 30, seed=1)
    with cimcs.open_machine(pulses=30, profile="ising") as machine:
        sampler = dimod.TruncateComposite(cimcs.CIMSampler(machine), 4, sorted_by=None)
        first, second = (sampler.sample(model, num_reads=6, round_trips=30) for _ in range(2))
        again = sampler.sample(model, num_reads=6, round_trips=30, seed=first.info["seed"])
    assert not np.array_equal(first.record.sample, second.record.sample)
    assert np.array_equal(first.record.sample, again.record.sample)


def test_sample_with_unknown_argument_warns():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="num_sweeps"):
        cimcs.CIMSampler().sample_ising({"a": 1}, {}, num_sweeps=5)
