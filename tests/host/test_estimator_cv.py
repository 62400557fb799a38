import itertools

import numpy as np
import pytest
import scipy.sparse
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoCV, LinearRegression
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict

import cimcs
from cimcs.problems import system
from cimcs.solvers.regression.candidates import CandidateFitter, CandidatePath
from cimcs.solvers.regression.table import Table, compress_table
from cimcs_protocol.wrapper import MachineWrapper


def generate_data(row_count, column_count, support_size, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count))
    beta = (np.arange(column_count) < support_size) * 1.0
    return X, X @ beta + 3 + noise * rng.standard_normal(row_count), beta


def create_fitter(X, y):
    """Return the fitter, the unit columns and the centred y."""
    normalised = system.NormalisedSystem(X, y, intercept=True, nonnegative=False)
    centred = X - X.mean(axis=0)
    y = y - y.mean()
    return CandidateFitter(normalised, y), centred / np.linalg.norm(centred, axis=0), y


@pytest.mark.parametrize("l2", [0, 0.5])
def test_forward_path_equals_greedy_search_over_ridge_fits(l2):
    fitter, A, y = create_fitter(*generate_data(30, 40, 4, noise=1)[:2])

    def fit_subset(subset):
        x = np.zeros(40)
        columns = A[:, subset]
        x[subset] = np.linalg.solve(columns.T @ columns + l2 * np.eye(len(subset)), y @ columns)
        return np.sum((y - A @ x) ** 2) + l2 * x @ x, subset, x

    subset = []
    for x in fitter.generate_fits(CandidatePath("forward", l2, list(range(1, 9)), 1)):
        _, subset, expected = min(fit_subset([*subset, j]) for j in range(40) if j not in subset)
        assert_allclose(x, expected, atol=1e-10)


def test_lasso_path_is_close_to_scikit_learn():
    fitter, A, y = create_fitter(*generate_data(60, 100, 4, noise=1)[:2])
    fractions = [0.7, 0.4, 0.2]
    fits = fitter.generate_fits(CandidatePath("lasso", 0, fractions, 1))
    for fraction, x in zip(fractions, fits, strict=True):
        expected = Lasso(fraction * np.abs(y @ A).max() / 60, tol=1e-10).fit(A, y).coef_
        assert_allclose(x, expected, atol=2e-3 * np.linalg.norm(y))


def compute_moments(table):
    """Return the weighted Gram matrix of [1, X, y]."""
    rows = np.column_stack([np.ones(len(table.y)), table.X, table.y])
    return rows.T * table.weights @ rows


@pytest.mark.parametrize("seed", range(3))
def test_compress_table_with_overlapping_splits_keeps_moments_of_each_set(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(5, 1, (2000, 4)), rng.standard_normal((2000, 2))
    X[:, 0], X[:, 1] = 0.1, X[:, 2]
    table = Table(X, y, rng.integers(0, 4, 2000) / 3)
    splits = [*TimeSeriesSplit(2).split(X), (rng.integers(0, 2000, 2000), rng.random(2000) < 0.3)]
    compressed, compressed_splits = compress_table(table, splits)
    assert len(compressed.y) < 1000
    assert (compressed.X[:, 0] == 0.1).all()  # Rounding error would become a unit column.
    for split, compressed_split in zip(splits, compressed_splits, strict=True):
        for rows, compressed_rows in zip(split, compressed_split, strict=True):
            actual = compute_moments(compressed.select_rows(compressed_rows))
            assert_allclose(actual, compute_moments(table.select_rows(rows)), atol=1e-8)


@pytest.mark.parametrize(("row_count", "noise"), [(50, 1), (500, 1), (500, 1e-5)])
def test_cv_results_full_subset_has_held_out_error_of_weighted_least_squares(row_count, noise):
    X, y, _ = generate_data(row_count, 4, 4, noise)
    weights = np.random.default_rng(1).uniform(0.2, 3, row_count)
    results = cimcs.L0RegressionCV().fit(X, y, weights).cv_results_
    predictions = cross_val_predict(LinearRegression(), X, y, params={"sample_weight": weights})
    is_full = (results["family"] == "forward") & (results["l2"] == 0) & (results["step"] == 4)
    expected = np.average((y - predictions) ** 2, weights=weights)
    assert_allclose(results["mean_squared_error"][is_full], [expected])
    assert results["weight"].sum() == pytest.approx(1)


def test_cv_estimator_support_minimises_documented_objective():
    X, y, _ = generate_data(40, 9, 3, noise=2)
    model = cimcs.L0RegressionCV().fit(X, y)
    norms = np.linalg.norm(X - X.mean(axis=0), axis=0)
    metric, average = (np.corrcoef(X.T) + np.eye(9)) / 2, model.averaged_coef_ * norms

    def fit_subset(flags):
        mask, x = np.array(flags), np.zeros(9)
        x[mask] = np.linalg.solve(metric[mask][:, mask], metric[mask] @ average)
        return (x - average) @ metric @ (x - average) + model.eta_**2 * mask.sum(), x

    _, expected = min(map(fit_subset, itertools.product([False, True], repeat=9)))
    assert 0 < model.support_.sum() < np.count_nonzero(average)
    assert_allclose(model.coef_ * norms, expected, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_cv_estimator_on_wide_data_predicts_as_well_as_lasso_with_fewer_false_positives():
    totals = np.zeros((2, 2))
    for seed in range(6):
        X, y, beta = generate_data(80, 200, 5, noise=1.5, seed=seed)
        for total, model in zip(totals, [cimcs.L0RegressionCV(), LassoCV()], strict=True):
            coefficients = model.fit(X, y).coef_
            total += np.sum((coefficients - beta) ** 2), np.count_nonzero(coefficients[5:])
    assert (totals[0] < [1, 0.5] * totals[1]).all()


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("shape", "support_size"), [((60, 100), 4), ((80, 45), 45), ((300, 9), 3)])
def test_cv_estimator_without_noise_recovers_each_target(shape, support_size, fit_intercept):
    X, _, beta = generate_data(*shape, support_size, noise=0)
    expected = np.array([beta, -2 * beta[::-1], 0 * beta])
    model = cimcs.L0RegressionCV(fit_intercept=fit_intercept)
    model.fit(X, X @ expected.T + 3 * fit_intercept)
    assert_array_equal(model.support_, expected != 0)
    assert_allclose(model.coef_, expected, atol=1e-8)
    assert_allclose(model.intercept_, 3 * fit_intercept, atol=1e-8)


def test_cv_estimator_with_sparse_input_and_weights_matches_dense(monkeypatch):
    monkeypatch.setattr(system, "_MAX_DENSIFIED_ENTRIES", 0)
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((150, 40), density=0.2, rng=rng)
    y = X @ (np.arange(40) < 4) + 0.3 * rng.standard_normal(150)
    weights = rng.integers(0, 4, 150)
    sparse, dense = (cimcs.L0RegressionCV().fit(data, y, weights) for data in (X, X.toarray()))
    assert sparse.support_[:4].all()
    assert_allclose(sparse.coef_, dense.coef_, atol=2e-3)


class EmptySupportMachine(MachineWrapper):
    supervises_runs = True
    discarded_runs = 0

    def anneal(self, request):
        result = super().anneal(request)
        return replace(result, signs=np.zeros_like(result.signs))


def test_cv_estimator_with_machine_that_selects_nothing_warns():
    X, y, _ = generate_data(60, 10, 3, noise=0.1)
    with cimcs.open_machine(pulses=32) as machine, pytest.warns(ConvergenceWarning, match="failed"):
        cimcs.L0RegressionCV(machine=EmptySupportMachine(machine)).fit(X, y)


def test_cv_estimator_positive_excludes_negative_effect():
    X, y, _ = generate_data(100, 20, 3, noise=0.1)
    model = cimcs.L0RegressionCV(positive=True).fit(X, y - X[:, 10])
    assert model.support_[:3].all()
    assert model.coef_.min() == model.coef_[10] == 0


@pytest.mark.parametrize("cv", [KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)])
def test_cv_estimator_with_splitter_equals_its_list_of_splits(cv):
    X, y, _ = generate_data(60, 10, 3, noise=1)
    models = [cimcs.L0RegressionCV(cv=value).fit(X, y) for value in (cv, list(cv.split(X)), 3)]
    assert models[0].eta_ == models[1].eta_ != models[2].eta_


def test_cv_estimator_passes_groups_to_splitter():
    X, y, _ = generate_data(60, 10, 3, noise=1)
    grouped = cimcs.L0RegressionCV(cv=GroupKFold(3)).fit(X, y, groups=np.arange(60) // 20)
    assert_allclose(grouped.coef_, cimcs.L0RegressionCV(cv=3).fit(X, y).coef_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"options": {"sparsity": 2}}, "not sparsity"), ({"cv": []}, "cv holds out no row")],
)
def test_cv_estimator_with_invalid_parameters_raises_input_error(parameters, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.L0RegressionCV(**parameters).fit(*generate_data(20, 5, 2, noise=1)[:2])


def test_cv_estimator_with_folds_beyond_free_memory_raises_input_error():
    X, y, _ = generate_data(1000, 1000, 2, noise=1)
    splits = [next(KFold().split(X))] * 1_000_000
    with pytest.raises(cimcs.InputError, match="1,000,000 folds needs about"):
        cimcs.L0RegressionCV(cv=splits).fit(X, y)
