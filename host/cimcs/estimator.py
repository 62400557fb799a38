"""The scikit-learn estimators `cimcs.L0Regression` and `cimcs.L0RegressionCV`."""

import pickle
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.annealing.annealer import AnnealSettings
from cimcs.api import reconstruct
from cimcs.machines import ProfileSource
from cimcs.problems.weights import as_weights, merge_repeated_rows
from cimcs.solvers.options import parse_options
from cimcs.solvers.regression.selection import fit_cross_validated
from cimcs.solvers.regression.table import Table
from cimcs.utils.optional_imports import require_extra
from cimcs.utils.validation import to_dense_array
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import Machine

with require_extra("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_selection import SelectorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data


class _UnpicklableMachine:
    """Replaces an opened machine in a pickled estimator, which can then predict but not fit."""


class _MachineRegressor(MultiOutputMixin, RegressorMixin, SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """A sparse linear model and feature selector, whose `machine` can be an opened device."""

    # Not a parameter. By default `SelectFromModel` compares |coef_| with 1e-5 if this is "l1", and
    # otherwise with its mean. An estimator can supply neither another threshold nor other scores,
    # so `transform` is the selection that holds in any units.
    penalty = "l1"

    machine: Machine | str | None
    options: Mapping[str, Any] | None

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return X coef_ᵀ + intercept_, shape (n_samples[, n_targets])."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
        return np.asarray(X @ self.coef_.T + self.intercept_)

    def _get_support_mask(self) -> NDArray[np.bool_]:
        """Return the columns that any target uses, for `SelectorMixin`."""
        check_is_fitted(self)
        return np.asarray(np.atleast_2d(self.support_).any(axis=0))

    def __sklearn_clone__(self) -> Self:
        """`clone` deep-copies parameters, but a machine is a shared device."""
        template = object.__new__(type(self))
        template.__dict__ = self.__dict__ | {"machine": None}
        cloned: Self = BaseEstimator.__sklearn_clone__(template)
        cloned.machine = self.machine
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        try:
            pickle.dumps(self.machine)
        except TypeError:  # It holds a lock, a socket or a memory map.
            state["machine"] = _UnpicklableMachine()
        except (pickle.PicklingError, AttributeError):  # joblib's cloudpickle takes local classes.
            pass
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_table(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Table, tuple[int, ...]]:
        """Return the data, and the shape of one row of `y`."""
        if isinstance(self.machine, _UnpicklableMachine):
            raise InputError(
                "machine: an opened machine cannot be pickled or sent to another process; use "
                "n_jobs=1, or set machine again (None gives each fit its own emulator)"
            )
        X, targets = validate_data(
            self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True
        )
        targets = np.asarray(to_dense_array(targets), np.float64)
        weights = None if sample_weight is None else as_weights(sample_weight, len(targets))
        return Table(X, targets.reshape(len(targets), -1), weights), targets.shape[1:]

    def _build_options(self, **parameters: Any) -> dict[str, Any]:
        """Return the options of `reconstruct`: the shared parameters, `parameters`, `options`."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        parameters |= {"intercept": self.fit_intercept, "nonnegative": self.positive, "seed": seed}
        options = dict(self.options or {})
        if duplicates := sorted(options.keys() & parameters):
            raise InputError(
                f"options cannot contain {duplicates[0]}: a parameter of {type(self).__name__} "
                "sets it"
            )
        return parameters | options

    def _set_model(
        self, coefficients: ArrayLike, intercepts: ArrayLike, target_shape: tuple[int, ...]
    ) -> None:
        self.coef_ = np.reshape(coefficients, (*target_shape, -1))
        self.intercept_ = np.reshape(intercepts, target_shape)[()]
        self.support_ = self.coef_ != 0


class L0Regression(_MachineRegressor):
    """Least squares on a few columns, chosen on a coherent Ising machine.

    Columns need no scaling. With none of `sparsity`, `eta` and `noise`, the data set the size.

    Parameters
    ----------
    sparsity : the number of non-zero coefficients.
    eta : the threshold, in the units of y for unit-norm columns.
    noise : the standard deviation of the noise in y.
    l2 : a ridge penalty, relative to the squared norm of each column.
    fit_intercept : whether to fit a free constant.
    positive : whether to keep the coefficients non-negative.
    method, machine, profile : as for `cimcs.reconstruct`. Clones share an opened machine, which
        runs one fit at a time and stays in its process: use it with `n_jobs=1`.
    options : any other options of `cimcs.reconstruct`, as a dict.
    random_state : an int, a `RandomState`, or None for NumPy's global one.

    Attributes
    ----------
    coef_ : shape (n_features,), or (n_targets, n_features).
    intercept_ : a float, or shape (n_targets,).
    support_ : where `coef_` is not zero.
    eta_ : the threshold that was used.
    result_ : the whole `cimcs.Result`.
    """

    def __init__(
        self,
        sparsity: int | None = None,
        *,
        eta: float | None = None,
        noise: float | None = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        positive: bool = False,
        method: str = "auto",
        machine: Machine | str | None = None,
        profile: ProfileSource | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.sparsity = sparsity
        self.eta = eta
        self.noise = noise
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.method = method
        self.machine = machine
        self.profile = profile
        self.options = options
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X, shape (n_samples, n_features), to y, shape (n_samples[, n_targets]).

        `sample_weight`, shape (n_samples,), multiplies each row's squared residual.
        """
        table, target_shape = self._validate_table(X, y, sample_weight)
        X, y, weights = merge_repeated_rows(*table)
        names = ("sparsity", "eta", "noise", "l2", "method", "machine", "profile")
        parameters = {name: getattr(self, name) for name in names}
        options = self._build_options(sample_weight=weights, **parameters)
        self.result_ = result = reconstruct(X, y, **options)
        self._set_model(result.x.T, result.intercept, target_shape)
        self.eta_ = result.eta
        if result.search_failed:
            warnings.warn(f"L0Regression: {result.verdict}", ConvergenceWarning, stacklevel=2)
        return self


class L0RegressionCV(_MachineRegressor):
    """A sparse linear model for prediction, with its size and shrinkage set by cross-validation.

    The host averages forward-selection and Lasso fits by their held-out errors. The machine then
    selects the support of a sparse model that predicts like that average.

    Parameters
    ----------
    cv : a number of consecutive folds, a splitter, or an iterable of (train, test) indices.
    fit_intercept, positive, machine, profile, random_state : as for `L0Regression`.
    options : the machine's options of `cimcs.reconstruct`, as a dict.

    Attributes
    ----------
    coef_, intercept_, support_ : as for `L0Regression`.
    averaged_coef_ : the average of the candidates, with the shape of `coef_`.
    eta_ : the threshold, in the units of y for unit-norm columns; shape (n_targets,) for a 2-D y.
    cv_results_ : a dict of arrays with one element per candidate; a list of them for a 2-D y.
    """

    def __init__(
        self,
        *,
        cv: Any = 5,
        fit_intercept: bool = True,
        positive: bool = False,
        machine: Machine | str | None = None,
        profile: ProfileSource | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.machine = machine
        self.profile = profile
        self.options = options
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit as `L0Regression.fit` does. `groups`, shape (n_samples,), is passed to `cv`."""
        table, target_shape = self._validate_table(X, y, sample_weight)
        for name in self.options or {}:
            if name not in AnnealSettings.__struct_fields__:
                raise InputError(f"L0RegressionCV takes only the machine's options, not {name}")
        options = parse_options(self._build_options(), "L0RegressionCV")
        splits = list(check_cv(self.cv).split(table.X, table.y.reshape(-1, *target_shape), groups))
        fits = fit_cross_validated(table, splits, options, self.machine, self.profile)
        coefficients, intercepts, averages, etas, failures, candidates = zip(*fits, strict=True)
        self._set_model(coefficients, intercepts, target_shape)
        self.averaged_coef_ = np.reshape(averages, self.coef_.shape)
        self.eta_ = np.reshape(etas, target_shape)[()]
        self.cv_results_ = list(candidates) if target_shape else candidates[0]
        if any(failures):
            message = "L0RegressionCV: the search failed: excluded columns have fields above eta_"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self
