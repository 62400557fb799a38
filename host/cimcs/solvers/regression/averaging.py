"""The mean of the candidate fits, weighted by their cross-validated errors."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.model_selection import create_criterion
from cimcs.solvers.regression.candidates import (
    CandidateFitter,
    CandidatePath,
    build_paths,
    estimate_fitter_bytes,
)
from cimcs.solvers.regression.table import Splits, Table, compress_table
from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError

# A weight is exp(−RSS / (T σ²)) for this T. With σ² integrated out, that is RSS^(−M/T).
_TEMPERATURE = 8
# A candidate is negligible if its weight is below this fraction of the best one's.
_MIN_RELATIVE_WEIGHT = 1e-4
# A forward path ends at a negligible candidate above this multiple of the best candidate's size.
_LOOKAHEAD_RATIO = 2


class Average(NamedTuple):
    """The result for one target."""

    x: Vector  # for unit columns, shape (N,)
    noise: float  # the held-out RMS residual of the average, for a row of weight 1
    candidates: dict[str, Any]  # one array for each column of `L0RegressionCV.cv_results_`


class _Fold:
    """A system of training rows, and the held-out rows."""

    def __init__(self, system: NormalisedSystem, test: Table) -> None:
        self._system = system
        self._right_hand_sides = system.build_right_hand_sides()
        self._X = np.asfortranarray(test.X) if isinstance(test.X, np.ndarray) else test.X.tocsc()
        self._y = test.y
        self.weights = np.ones(len(test.y)) if test.weights is None else test.weights

    def select_target(self, target_index: int) -> None:
        """Set the column of y that `generate_residuals` fits."""
        self._rhs = self._right_hand_sides[target_index]
        self._target = self._y[:, target_index]
        self._fitter = CandidateFitter(self._system, self._rhs.y)

    def generate_residuals(self, path: CandidatePath) -> Iterator[tuple[Vector, int]]:
        """Yield each fit's held-out residual, and its number of non-zeros."""
        for x in self._fitter.generate_fits(path):
            coefficients, intercept = self._system.from_pulses(x, self._rhs)
            support = np.flatnonzero(x != 0)
            prediction = self._X[:, support] @ coefficients[support] + intercept
            yield self._target - prediction, support.size


class CrossValidation:
    """The folds of one table. `system` holds all its rows."""

    def __init__(self, table: Table, splits: Splits, system: NormalisedSystem) -> None:
        shape, embedding = table.X.shape, system.embedding
        table, splits = compress_table(table, splits)
        require_memory(
            f"cross-validation of {shape[0]:,} x {shape[1]:,} with {len(splits):,} folds",
            len(splits) * (12 * table.X.size + estimate_fitter_bytes(*shape)),
        )
        model = embedding.centred, embedding.nonnegative
        self._system = system
        self._compressed_system = system if table.X.shape == shape else table.build_system(*model)
        self._right_hand_sides = self._compressed_system.build_right_hand_sides()
        self._folds = [
            _Fold(table.select_rows(train).build_system(*model), table.select_rows(test))
            for train, test in splits
        ]
        if not any(fold.weights.any() for fold in self._folds):
            raise InputError("cv holds out no row with a non-zero sample_weight")
        weights = np.concatenate([fold.weights for fold in self._folds])
        self._test_weights = weights / weights.sum()
        self._total_weight = float(np.sum(embedding.get_intercept_column(system.row_count) ** 2))
        self._paths = build_paths(system.row_count, system.size)

    def average_candidates(self, target_index: int, y: Vector) -> Average:
        """Return the average for one column of the table's y, which is `y` in `system`."""
        # Errors below this are rounding error, and count as equal.
        exact_norm = create_criterion(self._system, y, None).max_exact_residual_norm
        min_error = max(exact_norm**2 / self._total_weight, np.finfo(float).tiny)
        for fold in self._folds:
            fold.select_target(target_index)

        records = []
        log_total, mean_residual = -math.inf, np.zeros(self._test_weights.size)
        for path, step, residual, error, score in self._score_candidates(min_error):
            log_weight = score + math.log(path.prior)
            log_total = np.logaddexp(log_total, log_weight)
            mean_residual += math.exp(log_weight - log_total) * (residual - mean_residual)
            records.append((path.family, path.l2, step, error, log_weight))
        families, l2_values, steps, errors, log_weights = map(np.array, zip(*records, strict=True))
        weights = np.exp(log_weights - log_weights.max())
        weights[weights < _MIN_RELATIVE_WEIGHT] = 0
        weights /= weights.sum()

        x = np.zeros(self._system.size)
        fitter = CandidateFitter(self._compressed_system, self._right_hand_sides[target_index].y)
        for path in self._paths:
            path_weights = weights[(families == path.family) & (l2_values == path.l2)]
            fits = fitter.generate_fits(path)
            for weight in np.trim_zeros(path_weights, "b"):
                x += weight * next(fits)
        mean_weight = self._total_weight / self._system.row_count
        noise = math.sqrt(mean_weight * (self._test_weights @ mean_residual**2))
        candidates = {
            "family": families,
            "l2": l2_values,
            "step": steps,
            "mean_squared_error": errors,
            "weight": weights,
        }
        return Average(x, max(noise, exact_norm), candidates)

    def _score_candidates(
        self, min_error: float
    ) -> Iterator[tuple[CandidatePath, float, Vector, float, float]]:
        """Yield each path, step, held-out residual, mean squared error and log likelihood.

        All folds advance together, so that a path can end once its error is far above the best.
        A negligible forward path that is worse than the previous one has too large an L2 term, so
        the remaining paths, whose terms are larger still, are skipped.
        """
        row_count = self._system.row_count
        best_score, best_size = -math.inf, 0
        previous_path_score, margin = -math.inf, -math.log(_MIN_RELATIVE_WEIGHT)
        for path in self._paths:
            path_score = -math.inf
            generators = [fold.generate_residuals(path) for fold in self._folds]
            for step, *fold_results in zip(path.steps, *generators, strict=True):
                residuals, sizes = zip(*fold_results, strict=True)
                residual = np.concatenate(residuals)
                error = float(self._test_weights @ residual**2)
                score = -row_count / _TEMPERATURE * math.log(max(error, min_error))
                if score > best_score:
                    best_score, best_size = score, max(sizes)
                path_score = max(path_score, score)
                yield path, step, residual, error, score
                is_too_large = path.family == "forward" and step > _LOOKAHEAD_RATIO * best_size
                if is_too_large and score < best_score - margin:
                    break
            if path.family == "forward":
                if path_score < min(previous_path_score, best_score - margin):
                    return
                previous_path_score = path_score
