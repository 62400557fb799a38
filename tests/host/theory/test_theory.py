import csv
import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import cimcs
from cimcs import theory
from cimcs.cli import main
from cimcs.solvers.baselines import lasso
from cimcs.synthetic import NONNEGATIVE_SOURCES, random_instance
from cimcs.theory import fixed_point
from cimcs.theory.channel import Channel
from cimcs.theory.eq12_oscillator import get_oscillator

SOURCES = ["gaussian", "half-gaussian", "gamma", "bilateral-gamma"]
MODELS = {"eq13": "cim", "eq12": "cim", "eq37_printed": "lasso-printed", "eq37_corrected": "lasso"}


def test_theory_reference_table_matches_every_value(shared_data):
    with (shared_data / "theory" / "reference.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 192
    for row in rows:
        alpha, a, eta, beta = (float(row[name] or 0) for name in ("alpha", "a", "eta", "beta"))
        options = {
            "source": row["source"].replace("_", "-"),
            "model": MODELS.get(row["equation"]),
            "saturation_photons": float(row["saturation"] or "inf"),
        }
        if row["equation"] == "donoho_tanner":
            value = theory.donoho_tanner(alpha, nonnegative=row["source"] != "signed")
        elif row["quantity"] == "a_c":
            value = theory.critical_sparseness(alpha, eta, beta, **options)
        else:
            branch = row["branch"].replace("unique", "low")
            actual = theory.predict(alpha, a, eta, beta, branch=branch, **options)
            value = actual.rmse if row["quantity"] == "rmse" else actual.reaction
        assert value == pytest.approx(float(row["value"]), rel=1e-5), row


def test_predict_authors_table_matches_rmse(shared_data):
    expected = np.loadtxt(shared_data / "theory" / "stat018.csv", delimiter=",")
    assert_allclose(theory.predict(0.8, np.arange(5, 151) / 1000, 0.35, 0.1).rmse, expected, 0.005)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("model", ["cim", "lasso"])
@pytest.mark.parametrize(("tau", "eta"), [(1e-6, 1e-4), (0.05, 0.1), (0.7, 0.3), (20, 9)])
def test_compute_averages_any_source_matches_direct_integration(source, model, tau, eta):
    reaction = 0.4
    is_signed = source not in NONNEGATIVE_SOURCES
    theta = eta * 1.4 * (2 / 2.4 if model == "cim" else 1)

    def compute_closed_forms(x):
        u = np.array([theta - x, theta + x][: 1 + is_signed]) / tau
        tail = stats.norm.sf(u).sum()
        peak = stats.norm.pdf(u)
        inactive_error = x**2 * (stats.norm.cdf(u[0]) - stats.norm.sf(u[1:]).sum())
        if model == "cim":
            return tau**2 * (tail + u @ peak) + inactive_error, tail + theta / tau * peak.sum()
        return (tau**2 + theta**2) * tail + (
            tau**2 * u - 2 * tau * theta
        ) @ peak + inactive_error, tail

    breakpoints = np.unique(np.clip([0, theta - 9 * tau, theta, theta + 9 * tau, 4, 16], 0, 16))
    error, response = sum(
        integrate.fixed_quad(
            lambda xs: (
                np.transpose([compute_closed_forms(x) for x in xs]) * theory.density(xs, source)
            ),
            *panel,
            n=30,
        )[0]
        for panel in itertools.pairwise(breakpoints)
    ) * (1 + is_signed)
    actual = Channel(source, model, np.inf, 0.25).compute_averages(*np.array([tau, reaction, eta]))
    assert_allclose([actual.error, actual.response], [error, response], rtol=1e-6)
    assert_allclose(actual.zero_error, compute_closed_forms(0)[0], rtol=1e-6, atol=1e-12 * tau**2)
    assert_allclose(actual.zero_response, compute_closed_forms(0)[1], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("photons", "up", "down"), [(250, 0.002, -0.001), (250, 0.5, -0.51), (20, 0.1, -0.03)]
)
def test_active_probability_finite_photons_matches_grid_sum(photons, up, down):
    c = np.arange(-2.499, 2.5, 0.002)[:, None]
    s = np.linspace(-1.5, 1.5, 151)
    omega = -0.25 * c**2 + 1.25 * s**2 + 0.5 * c**2 * s**2 + 0.25 * c**4 + 0.25 * s**4
    power = 0.5
    for _ in range(15):
        density = np.exp(2 * photons * (c * np.where(c > 0, up, down) - omega) / (power + 0.5))
        density /= density.sum()
        power = (density * (c**2 + s**2)).sum()
    actual = get_oscillator(photons).compute_active_probability(np.array([up]), np.array([down]))
    assert actual[0] == pytest.approx(density[c[:, 0] > 0].sum(), rel=1e-4)


def test_predict_increasing_photons_tends_to_eq_13():
    finite = [theory.predict(0.6, 0.2, 0.02, saturation_photons=n).rmse for n in (250, 1e4, 1e7)]
    limit = theory.predict(0.6, 0.2, 0.02).rmse
    assert finite[0] > 1.2 * limit
    assert finite[0] > finite[1] > limit
    assert finite[2] == pytest.approx(limit, rel=1e-6)


@pytest.mark.parametrize("model", ["cim", "lasso", "lasso-printed"])
@pytest.mark.parametrize("source", ["gaussian", "gamma"])
def test_predict_by_bracketing_matches_newton(model, source, monkeypatch):
    rng = np.random.default_rng(5)
    alpha = rng.uniform(0.2, 0.95, 25)
    parameters = (
        alpha,
        alpha * rng.random(25),
        10 ** rng.uniform(-3, 0, 25),
        rng.choice([0, 0.05], 25),
    )
    newton_result = theory.predict(*parameters, model=model, source=source)
    monkeypatch.setattr(fixed_point, "_MAX_NEWTON_STEPS", 0)
    assert_allclose(
        theory.predict(*parameters, model=model, source=source), newton_result, rtol=1e-6
    )


def test_predict_above_critical_sparseness_leaves_low_branch():
    options = {"source": "half-gaussian"}
    critical = theory.critical_sparseness(0.6, 0.05, **options)
    a = critical * np.array([0.999, 1.001])
    low, high = (theory.predict(0.6, a, 0.05, branch=b, **options).rmse for b in ("low", "high"))
    assert low[0] < 0.05 < 0.5 < high[0]
    assert low[1] == pytest.approx(high[1])
    assert np.isinf(theory.predict(0.6, 0.55, 0.05).rmse)
    assert np.isnan(theory.critical_sparseness(0.9, 0.1, **options))
    assert np.isnan(theory.critical_sparseness(0.5, 0.01, model="lasso"))


def test_critical_sparseness_small_eta_reaches_l0_and_l1_limits():
    assert theory.critical_sparseness(0.5, 1e-6) == pytest.approx(0.5, abs=1e-4)
    for source in ("gaussian", "gamma"):
        line = theory.donoho_tanner([0.3, 0.7], nonnegative=source == "gamma")
        printed = theory.critical_sparseness([0.3, 0.7], 1e-5, source=source, model="lasso-printed")
        assert_allclose(printed, line, rtol=1e-3)
    assert_allclose(theory.donoho_tanner([0.5, 1, 2]), [0.19284, 1, 1], rtol=1e-4)


def test_optimal_threshold_paper_settings_matches_paper():
    optimum = theory.optimal_threshold(0.5, 0.1, [0.01, 0.05, 0.1])
    assert_allclose(optimum.eta, [0.038, 0.18, 0.35], rtol=0.03)
    scipy_optimum = optimize.minimize_scalar(
        lambda eta: theory.predict(0.5, 0.1, eta, 0.05).rmse, bounds=(0.15, 0.3)
    )
    assert optimum.rmse[1] == pytest.approx(scipy_optimum.fun, rel=1e-6)
    assert_allclose(theory.least_critical_sparseness([0.4, 0.6]), [0.17, 0.29], atol=0.003)


def test_optimal_threshold_quantum_noise_only_has_interior_optimum():
    assert 0.003 < theory.optimal_threshold(0.6, 0.2, 0, saturation_photons=250).eta < 0.03
    assert theory.optimal_threshold(0.6, 0.2, 0, saturation_photons=250, gain=50).eta < 0.003


def test_predict_broadcast_and_boundary_arguments_match_closed_forms():
    assert theory.predict([[0.4], [0.6]], [0.1, 0.15, 0.2], 0.1).rmse.shape == (2, 3)
    assert isinstance(theory.predict(0.5, 0.1, 0.1).rmse, float)
    assert theory.predict(0.5, 0, 0.1).rmse == 0
    assert theory.predict(0.5, 0.3, 100).rmse == pytest.approx(np.sqrt(0.3))
    # With every entry active, the fit is ordinary least squares.
    assert theory.predict(4, 1, 1e-6, 0.1).rmse == pytest.approx(0.1 * np.sqrt(4 / 3))


@pytest.mark.parametrize("source", ["gaussian", "gamma"])
def test_predict_eq_37_matches_simulated_lasso(source):
    problems = (random_instance(2000, 0.6, 0.2, 0.05, source, seed=seed) for seed in range(6))
    runs = [p.rmse(lasso(p.A, p.y, 0.18, nonnegative=source == "gamma")) for p in problems]
    expected = theory.predict(0.6, 0.2, 0.18, 0.05, source=source, model="lasso").rmse
    assert np.mean(runs) == pytest.approx(expected, rel=0.05)


def test_predict_eq_13_matches_simulated_algorithm_1():
    options = {"method": "paper", "eta": 0.35, "eta_start": 0.6, "gain": 0.25}
    problems = (random_instance(1000, 0.8, 0.1, 0.1, seed=seed) for seed in range(8))
    runs = [p.rmse(cimcs.reconstruct(p.A, p.y, **options).x) for p in problems]
    assert np.mean(runs) == pytest.approx(theory.predict(0.8, 0.1, 0.35, 0.1).rmse, rel=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0}, "alpha must be from"),
        ({"sparseness": [0.1, 20]}, "sparseness .* not 20"),
        ({"eta": np.nan}, "eta"),
        ({"beta": "loud"}, "beta"),
        ({"eta": [0.1, 0.2], "beta": [0, 0, 0]}, "broadcast"),
        ({"eta": np.ones((5000, 1)), "beta": np.ones(5000)}, "the maximum is"),
        ({"source": "cauchy"}, "half-gaussian"),
        ({"model": "lasso", "saturation_photons": 250}, "applies to model cim"),
        ({"saturation_photons": 250, "gain": 100}, "gain × eta"),
    ],
)
def test_predict_invalid_argument_raises_with_cause(change, message):
    with pytest.raises(cimcs.InputError, match=message):
        theory.predict(**{"alpha": 0.5, "sparseness": 0.1, "eta": 0.1} | change)


def run_command(arguments):
    result = CliRunner().invoke(main, ["theory", *arguments.split()])
    return result.exit_code, result.output


def test_theory_command_each_option_prints_prediction():
    point = "--alpha 0.6 --sparseness 0.2 --beta 0.05"
    assert json.loads(run_command(f"{point} --eta 0.18 --json")[1])["rmse"] == pytest.approx(
        0.041832, 1e-5
    )
    report = json.loads(
        run_command(f"{point} --eta 0.18 --model LASSO --source half_gaussian --json")[1]
    )
    assert (report["rmse"], report["critical_sparseness"]) == (pytest.approx(0.12932, 1e-5), None)
    assert json.loads(run_command(f"{point} --json")[1])["rmse"] <= 0.041832
    assert json.loads(run_command(f"{point} --eta 0.01 --json")[1])["diverged"]
    assert "nothing is recovered" in run_command(f"{point} --eta 0.01")[1]
    assert run_command(f"{point} --eta -1") == (
        1,
        "Error: eta must be from 1e-08 to 1000, not -1.0\n",
    )
