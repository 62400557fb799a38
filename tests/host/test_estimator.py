import itertools
import pickle
import warnings
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import cimcs
from cimcs.machines import served_emulator
from cimcs.synthetic import random_instance

# From an exhaustive search of all subsets.
TECATOR_BEST_RSS = [25416.39, 3616.01, 1889.40, 1493.94, 1194.84, 1084.31]
ESTIMATOR_CLASSES = [cimcs.L0Regression, cimcs.L0RegressionCV]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_with_defaults_passes_scikit_learn_checks(estimator_class):
    check_estimator(estimator_class())


@pytest.fixture(scope="module", params=["embedded", "served"])
def opened_machine(request):
    with ExitStack() as stack:
        is_served = request.param == "served"
        address = stack.enter_context(served_emulator(pulses=128)) if is_served else None
        yield stack.enter_context(cimcs.open_machine(address, pulses=128))


@pytest.fixture(scope="module")
def regression_data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 12))
    return X, X[:, [2, 7]] @ [2, -3] + 0.01 * rng.standard_normal(60)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_cross_validation_with_opened_machine_uses_it(
    estimator_class, opened_machine, regression_data
):
    runs_before = opened_machine.status().runs
    pipeline = make_pipeline(StandardScaler(), estimator_class(machine=opened_machine))
    assert cross_val_score(pipeline, *regression_data, cv=2).min() > 0.999
    assert opened_machine.status().runs > runs_before


def test_estimator_opened_machine_in_other_process_raises_error_naming_n_jobs(
    opened_machine, regression_data
):
    model = cimcs.L0Regression(2, machine=opened_machine)
    with pytest.raises(ValueError, match="use n_jobs=1"):
        cross_val_score(model, *regression_data, cv=2, n_jobs=2)


def test_estimator_pickled_with_opened_machine_predicts(opened_machine, regression_data):
    X, y = regression_data
    model = cimcs.L0Regression(2, machine=opened_machine).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert model.machine is opened_machine


def test_estimator_parallel_grid_search_finds_true_support():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 20))
    y = X[:, [2, 7, 11]] @ [2, -3, 1] + 5 + 0.3 * rng.standard_normal(120)
    pipeline = make_pipeline(StandardScaler(), cimcs.L0Regression())
    search = GridSearchCV(pipeline, {"l0regression__sparsity": [1, 3, 15]}, n_jobs=2).fit(X, y)
    assert_array_equal(np.flatnonzero(search.best_estimator_[-1].support_), [2, 7, 11])
    assert search.score(X, y) > 0.98


def test_estimator_several_targets_with_options_recovers_each():
    A, y, x = random_instance(100, 0.6, 0.1, source="half-gaussian")
    model = cimcs.L0Regression(positive=True, method="paper", options={"schedule": "geometric"})
    model.fit(A, np.column_stack([y + 1, 2 * y]))
    assert_allclose(model.coef_, [x, 2 * x], atol=1e-10)
    assert_allclose(model.intercept_, [1, 0], atol=1e-10)


def test_estimator_warns_only_if_search_failed():
    A, y, _ = random_instance(200, 0.3, 0.05, beta=0.3)
    with pytest.warns(ConvergenceWarning, match="search failed"):
        cimcs.L0Regression(noise=0).fit(A[:, :30], y)
    with warnings.catch_warnings(action="error"):
        assert not cimcs.L0Regression().fit(A, y).result_.converged


@pytest.mark.parametrize(("count", "best_rss"), list(enumerate(TECATOR_BEST_RSS, 1)))
def test_estimator_on_tecator_matches_best_subset_rss(shared_data, count, best_rss):
    table = np.loadtxt(shared_data / "sparse" / "tecator.csv", delimiter=",", skiprows=1)
    X, fat = table[:, :100], table[:, 101]
    model = cimcs.L0Regression(sparsity=count).fit(X, fat)
    assert model.support_.sum() == count
    assert np.sum((fat - model.predict(X)) ** 2) < 1.02 * best_rss


def test_estimator_with_l2_and_weights_matches_exhaustive_ridge_search(regression_data):
    X, y = regression_data
    rng = np.random.default_rng(1)
    y = y + 3 * rng.standard_normal(60)
    weights = rng.uniform(0.2, 3, 60)
    norms = np.sqrt(weights @ (X - np.average(X, axis=0, weights=weights)) ** 2)

    def fit_subset(subset):
        scaled = (X / norms)[:, subset]
        ridge = Ridge(alpha=0.5).fit(scaled, y, weights)
        cost = weights @ (y - ridge.predict(scaled)) ** 2 + 0.5 * ridge.coef_ @ ridge.coef_
        return cost, ridge.predict(scaled)

    _, expected = min(map(fit_subset, itertools.combinations(range(12), 3)))
    assert_allclose(cimcs.L0Regression(3, l2=0.5).fit(X, y, weights).predict(X), expected)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_select_from_model_with_unequal_coefficients_keeps_support(
    estimator_class, regression_data
):
    X, y = regression_data
    selector = SelectFromModel(estimator_class()).fit(X, y + 1000 * X[:, 0])
    assert selector.get_support()[[0, 2, 7]].all()
    assert_array_equal(selector.get_support(), selector.estimator_.support_)
    selector.set_params(importance_getter="support_").fit(1e9 * X, y)
    assert selector.get_support()[[2, 7]].all()
    assert_array_equal(selector.get_support(), selector.estimator_.support_)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_transform_with_large_units_keeps_columns_of_every_target(estimator_class, regression_data):
    X, y = regression_data
    targets = np.column_stack([X[:, [2, 7]] @ [2, -3], 1e-6 * X[:, 4]])
    model = estimator_class().fit(1e9 * X, targets)
    assert_array_equal(model.transform(X), X[:, [2, 4, 7]])
    assert make_pipeline(estimator_class(), Ridge()).fit(1e9 * X, y).score(1e9 * X, y) > 0.999


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_with_rescaled_weights_gives_same_model(estimator_class, regression_data):
    weights = np.random.default_rng(0).uniform(0.2, 3, 60)
    small, large = (
        estimator_class().fit(*regression_data, scale * weights).coef_ for scale in (1e-6, 1e6)
    )
    assert_allclose(small, large, atol=1e-6)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("name", ["seed", "profile"])
def test_estimator_option_that_parameter_sets_raises_input_error(
    estimator_class, name, regression_data
):
    with pytest.raises(cimcs.InputError, match=f"options.* {name}"):
        estimator_class(options={name: 1}).fit(*regression_data)
