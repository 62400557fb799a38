"""The default method, and the options and results of `reconstruct`."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import cimcs
from cimcs.solvers.options import parse_options
from cimcs.synthetic import random_instance
from cimcs_protocol.schema import to_fields

EASY = random_instance(200, 0.5, 0.1, seed=1)
NOISY = random_instance(400, 0.6, 0.1, beta=0.05, seed=2)
METHODS = pytest.mark.parametrize("method", ["auto", "paper"])


@pytest.mark.parametrize(("correlation", "min_recovery_count"), [(0, 9), (0.7, 8)])
def test_reconstruct_far_past_lasso_limit_recovers_x(correlation, min_recovery_count):
    recovery_count = 0
    for seed in range(500, 510):
        problem = random_instance(1000, 0.5, 0.28, correlation=correlation, seed=seed)
        result = cimcs.reconstruct(problem.A, problem.y)
        assert result.converged == (problem.rmse(result.x) < 0.01)
        recovery_count += result.converged
    assert recovery_count >= min_recovery_count


def test_reconstruct_with_noise_halves_lasso_error():
    A, y, _ = problem = random_instance(2000, 0.6, 0.2, beta=0.05, seed=501)
    result = cimcs.reconstruct(A, y)
    lassos = (Lasso(eta / y.size, fit_intercept=False).fit(A, y) for eta in (0.03, 0.05, 0.07))
    assert problem.rmse(result.x) < min(0.045, 0.55 * min(problem.rmse(m.coef_) for m in lassos))
    assert result.converged
    assert 0.05 < result.noise < 0.065
    assert_allclose(result.x[result.support], np.linalg.lstsq(A[:, result.support], y)[0], 1e-8)


@METHODS
@pytest.mark.parametrize("correlation", [0, 0.7])
def test_reconstruct_failed_recovery_is_not_converged(method, correlation):
    for seed in range(4):
        problem = random_instance(400, 0.5, 0.45, correlation=correlation, seed=seed)
        result = cimcs.reconstruct(problem.A, problem.y, method=method)
        assert problem.rmse(result.x) > 0.1
        assert not result.converged
        assert result.verdict


@pytest.mark.parametrize("options", [{}, {"eta": 0.01}, {"sparsity": 20}, {"noise": 0.01}])
def test_reconstruct_pure_noise_is_not_converged(options):
    y = np.random.default_rng(0).standard_normal(100)
    assert not cimcs.reconstruct(EASY.A, y, **options).converged


def test_reconstruct_each_matrix_kind_runs_only_required_stages():
    easy = cimcs.reconstruct(EASY.A, EASY.y)
    assert list(easy.stages) == ["amp", "anneal"]
    assert (easy.uploads, easy.round_trips) == (1, 50 * easy.anneals)
    assert easy.machine.kind == "emulator"
    assert easy.stages["anneal"].support_size == np.count_nonzero(EASY.x)
    correlated = random_instance(300, 0.5, 0.1, correlation=0.9, seed=1)
    assert list(cimcs.reconstruct(correlated.A, correlated.y).stages) == ["descent", "anneal"]
    noisy = random_instance(300, 0.5, 0.1, beta=0.05, correlation=0.9, seed=1)
    assert next(iter(cimcs.reconstruct(noisy.A, noisy.y).stages)) == "vamp"


@METHODS
def test_reconstruct_machine_with_wrong_signs_determines_support(method):
    with cimcs.open_machine(pulses=200, supervised=False) as machine:
        anneal = machine.anneal

        def anneal_with_cleared_signs(request):
            result = anneal(request)
            result.signs[:, :-8] = False  # The monitor pulses stay valid.
            return result

        machine.anneal = anneal_with_cleared_signs
        result = cimcs.reconstruct(EASY.A, EASY.y, method=method, machine=machine)
    assert result.support.sum() < np.count_nonzero(EASY.x)
    assert result.search_failed == (method == "auto")  # Only a warm start finds a better fit.
    assert not result.converged


@METHODS
def test_reconstruct_problem_larger_than_machine_recovers_x(method):
    problem = random_instance(1000, 0.5, 0.12, seed=3)
    with cimcs.open_machine(pulses=48, supervised=False) as machine:
        result = cimcs.reconstruct(problem.A, problem.y, method=method, machine=machine)
    assert_allclose(result.x, problem.x, atol=1e-10)
    assert result.machine.controller.pulses == 40


@METHODS
def test_reconstruct_several_right_hand_sides_use_one_upload(method):
    X = np.column_stack([EASY.x, np.roll(EASY.x, 7), np.zeros(200)])
    result = cimcs.reconstruct(EASY.A, EASY.A @ X + [1, 2, 3], method=method, intercept=True)
    assert_allclose(result.x, X, atol=1e-10)
    assert_allclose(result.intercept, [1, 2, 3])
    assert (result.uploads, result.converged, result.eta.shape) == (1, True, (3,))
    assert result.anneals == sum(column.anneals for column in result.columns)


def test_reconstruct_one_failed_right_hand_side_is_named_in_verdict():
    Y = np.column_stack([EASY.y, np.random.default_rng(0).standard_normal(100)])
    result = cimcs.reconstruct(EASY.A, Y)
    assert not result.converged
    assert "column 1" in result.verdict


@METHODS
def test_reconstruct_with_eta_separates_fields_at_eta(method):
    A, y, _ = NOISY
    result = cimcs.reconstruct(A, y, method=method, eta=0.4)
    norms = np.linalg.norm(A, axis=0)
    fields = result.x * norms + (y - A @ result.x) @ A / norms
    assert (result.eta, result.search_failed) == (0.4, False)
    assert np.abs(fields[result.support]).min() > 0.39
    assert np.abs(fields[~result.support]).max() < 0.41


@METHODS
def test_reconstruct_with_noise_option_sets_threshold_and_convergence(method):
    results = [cimcs.reconstruct(*NOISY[:2], method=method, noise=n) for n in (0.005, 0.05, 0.3)]
    assert [result.converged for result in results] == [False, True, False]
    assert [result.search_failed for result in results] == [True, False, False]
    assert results[2].support.sum() < results[1].support.sum()
    assert NOISY.rmse(results[1].x) < 0.03


@pytest.mark.parametrize("problem", [EASY, NOISY], ids=["exact", "noisy"])
@pytest.mark.parametrize("count", [0, 1, 10, 60])
def test_reconstruct_with_sparsity_returns_that_support_size(problem, count):
    assert cimcs.reconstruct(problem.A, problem.y, sparsity=count).support.sum() == count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["real", "complex", "nonnegative"])
def test_reconstruct_with_sparsity_matches_exhaustive_search(kind, seed):
    A, y, _ = random_instance(14, 2, 0.6, 0.3, "half-gaussian", correlation=0.95, seed=seed)
    if kind == "complex":
        A, y = A + 1j * A[::-1], y + 1j * np.roll(y, 1)

    def compute_rss(subset):
        values = np.linalg.lstsq(A[:, subset], y)[0]
        is_feasible = kind != "nonnegative" or values.min() > 0
        return np.linalg.norm(y - A[:, subset] @ values) ** 2 if is_feasible else np.inf

    expected = min(itertools.combinations(range(14), 3), key=compute_rss)
    result = cimcs.reconstruct(A, y, sparsity=3, nonnegative=kind == "nonnegative")
    assert tuple(np.flatnonzero(result.support)) == expected


def test_reconstruct_tall_table_selects_true_columns():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((400, 12)) + rng.standard_normal((400, 1))) * np.logspace(-2, 3, 12)
    y = X[:, [1, 5, 9]] @ (1 / X[:, [1, 5, 9]].std(axis=0)) + 50 + 2 * rng.standard_normal(400)
    result = cimcs.reconstruct(X + 10, y, intercept=True)
    assert_array_equal(np.flatnonzero(result.support), [1, 5, 9])
    assert result.converged
    assert result.noise == pytest.approx(2, rel=0.1)
    assert np.linalg.norm(y - (X + 10) @ result.x - result.intercept) == pytest.approx(
        result.residual_norm
    )


def test_reconstruct_compressible_signal_beats_best_30_term_approximation():
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 400) * (1.0 + rng.permutation(400)) ** -2
    result = cimcs.reconstruct(NOISY.A, NOISY.A @ x)
    assert np.linalg.norm(result.x - x) < np.linalg.norm(np.sort(np.abs(x))[:-30])
    assert result.converged


def test_reconstruct_nonnegative_source_recovers_past_signed_limit():
    problem = random_instance(600, 0.5, 0.32, source="half-gaussian", seed=4)
    assert_allclose(cimcs.reconstruct(*problem[:2], nonnegative=True).x, problem.x, atol=1e-10)
    assert cimcs.reconstruct(*NOISY[:2], nonnegative=True).x.min() == 0


@METHODS
def test_reconstruct_path_default_thresholds_run_from_zero_to_solution(method):
    path = cimcs.reconstruct_path(EASY.A, EASY.y, method=method)
    sizes = [result.support.sum() for result in path]
    assert (len(path), sizes[0], sizes) == (20, 0, sorted(sizes))
    assert_allclose(path[-1].x, EASY.x, atol=1e-10)
    assert sum(result.uploads for result in path) <= 1


def test_reconstruct_path_with_etas_matches_single_calls_in_order():
    path = cimcs.reconstruct_path(*NOISY[:2], [0.3, 1.0])
    assert [result.eta for result in path] == [0.3, 1.0]
    for result in path:
        assert_allclose(result.x, cimcs.reconstruct(*NOISY[:2], eta=result.eta).x, atol=1e-9)


@METHODS
@pytest.mark.parametrize("start", [EASY.x, "lasso", "extended-lasso"], ids=["x", "l1", "pruned"])
def test_reconstruct_with_start_records_start_stage_and_recovers_x(method, start):
    result = cimcs.reconstruct(EASY.A, EASY.y, method=method, start=start)
    assert result.history[0].stage == "start"
    assert result.history[0].residual_norm < 0.5 * np.linalg.norm(EASY.y)
    assert_allclose(result.x, EASY.x, atol=1e-10)


def test_reconstruct_with_recorded_options_repeats_result():
    user_options = {"eta": np.float32(0.25), "seed": np.int64(3), "trace": np.True_}
    first = cimcs.reconstruct(*NOISY[:2], **user_options)
    replayed = cimcs.reconstruct(*NOISY[:2], **to_fields(parse_options(user_options)))
    assert_array_equal(first.x, replayed.x)
    assert_array_equal(first.trace, replayed.trace)
    reseeded = cimcs.reconstruct(
        *NOISY[:2], **to_fields(replace(parse_options(user_options), seed=4))
    )
    assert not np.array_equal(first.trace, reseeded.trace)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sparcity": 3}, "no option sparcity: did you mean sparsity"),
        ({"eta": 0.1, "noise": 0.1}, "eta and noise"),
        ({"eta_start": 0.6}, "eta_start needs method 'paper'"),
        ({"method": "paper", "sparsity": 3}, "sparsity needs method 'auto'"),
        ({"method": "paper", "eta": 0.5, "eta_start": 0.1}, "eta_start"),
        ({"method": "paper", "l2": 1}, "l2 needs method 'auto'"),
        ({"l2": -1}, "l2"),
        ({"method": "lasso"}, "method"),
        ({"eta": -1}, "eta"),
        ({"eta": float("nan")}, "eta"),
        ({"sparsity": 2.5}, "sparsity"),
        ({"sparsity": 101}, "at most 100"),
        ({"start": "omp"}, "start"),
        ({"start": np.ones(3)}, "start has shape"),
        ({"start": 1j * np.ones(200)}, "start is complex"),
    ],
)
def test_reconstruct_invalid_option_raises_error_naming_it(options, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.reconstruct(EASY.A, EASY.y, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"etas": []}, "etas"),
        ({"etas": [0.1, -1]}, "etas"),
        ({"sparsity": 2}, "etas or sparsities"),
        ({"etas": [0.1], "sparsities": [2]}, "only one"),
        ({"sparsities": [2, 2.5]}, "sparsities"),
        ({"sparsities": [[1, 2]]}, "sparsities"),
        ({"sparsities": [2, 101]}, "at most 100"),
        ({"sparsities": [2], "method": "paper"}, "needs method 'auto'"),
    ],
)
def test_reconstruct_path_invalid_option_raises_error_naming_it(options, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.reconstruct_path(EASY.A, EASY.y, **options)


@pytest.mark.parametrize("options", [{}, {"eta": 0.2}, {"sparsity": 110}, {"method": "paper"}])
def test_reconstruct_after_coarse_fits_returns_exact_least_squares(options):
    A, y, _ = random_instance(700, 0.7, 0.2, beta=0.02, seed=4)
    result = cimcs.reconstruct(A, y, **options)
    expected, rss, *_ = np.linalg.lstsq(A[:, result.support], y)
    assert_allclose(result.x[result.support], expected, atol=1e-9)
    assert result.residual_norm == pytest.approx(np.sqrt(rss[0]), rel=1e-12)
