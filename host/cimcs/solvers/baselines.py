"""The L1 baselines: LASSO and L1 minimisation."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.linalg.arrays import Matrix, Vector, compute_norm
from cimcs.problems.dense import DenseColumns
from cimcs.solvers.coordinate_descent import (
    CoordinateDescentParameters,
    DenseCoordinateDescent,
    select_largest_violators,
)
from cimcs.utils.validation import as_matrix, as_vector, require_finite
from cimcs_protocol.errors import InputError

# Tolerances on the optimality conditions, as fractions of the penalty.
_TOLERANCE = 1e-9
_ILL_CONDITIONED_TOLERANCE = 1e-6
_CORRELATION_ROUNDING_ERROR = 1e-13  # fraction of ‖y‖
# The penalty decays to its target by this factor per round, so that few columns enter needlessly.
_PENALTY_DECAY = 0.3
# Target reduction of the optimality error per round: modest while columns still enter, and then
# as much as the quantised matrix allows.
_EARLY_ERROR_REDUCTION = 3e-2
_LATE_ERROR_REDUCTION = 1e-3
_MIN_QUANTISED_RESIDUAL = 1e-2  # fraction of ‖y‖; a smaller residual is computed in float64
_MAX_ROUNDS = 200
_MAX_SLOW_ROUNDS = 8
# A degenerate vertex of the linear programme has M basic entries, most of them below this.
_VERTEX_ROUNDING_ERROR = 1e-8


def validate_real_system(A: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.float64], Vector]:
    """Return A, shape (M, N), and y, shape (M,), as float64. A is not checked for finiteness."""
    A = as_matrix("A", A)
    y = as_vector("y", y, A.shape[0], f"A has {A.shape[0]} rows")
    if np.iscomplexobj(A) or np.iscomplexobj(y):
        raise InputError("A and y must be real for LASSO, extended Lasso and L1 minimisation")
    return A.astype(np.float64, copy=False), y


def lasso(A: ArrayLike, y: ArrayLike, penalty: float, *, nonnegative: bool = False) -> Vector:
    """Return the x, shape (N,), that minimises ½‖y − A x‖² + penalty ‖x‖₁.

    A has shape (M, N) and y has shape (M,); both are real. `nonnegative` imposes x ≥ 0.
    """
    A, y = validate_real_system(A, y)
    if not 0 < penalty < np.inf:
        raise InputError(f"penalty must be positive and finite, not {penalty}")
    columns = DenseColumns(A, drop_negligible=True)
    scales = columns.inverse_norms
    penalties = penalty * np.where(scales, scales, 1)
    return solve_normalised_lasso(columns, y, penalties, nonnegative) * scales


def solve_normalised_lasso(
    columns: DenseColumns, y: Vector, penalties: Vector, nonnegative: bool
) -> Vector:
    """Solve LASSO on unit-norm columns. `penalties` has shape (N,) and the units of y.

    Each round adds the columns that most violate the optimality conditions, and runs coordinate
    descent on the quantised matrix. The last rounds start from float64 correlations, so the result
    is exact. Slow descent indicates ill-conditioning, and an active-set method then takes over.
    """
    x = np.zeros(columns.size)
    descent = DenseCoordinateDescent(columns)
    scale = compute_norm(y) or 1.0
    y, penalties = y / scale, penalties / scale
    residual, correlations = columns.compute_residual_and_correlations(x, y)
    penalty_factor = float(np.max(np.abs(correlations) / (penalties + _CORRELATION_ROUNDING_ERROR)))
    is_exact = is_converging = is_ill_conditioned = False
    max_error = np.inf
    slow_round_count = 0
    for _ in range(_MAX_ROUNDS):
        penalty_factor = 1.0 if is_ill_conditioned else max(_PENALTY_DECAY * penalty_factor, 1.0)
        thresholds = penalty_factor * penalties
        active = np.flatnonzero(x != 0)
        errors = (correlations if nonnegative else np.abs(correlations)) - thresholds
        errors[active] = np.abs(correlations[active] - np.copysign(thresholds[active], x[active]))
        relative_tolerance = _ILL_CONDITIONED_TOLERANCE if is_ill_conditioned else _TOLERANCE
        tolerances = relative_tolerance * penalties + _CORRELATION_ROUNDING_ERROR
        if is_exact and penalty_factor == 1 and (errors <= tolerances).all():
            return x * scale
        previous_max_error, max_error = max_error, max(errors.max(), 0)
        if is_converging and max_error > _EARLY_ERROR_REDUCTION * previous_max_error:
            slow_round_count += 1
        reduction = _LATE_ERROR_REDUCTION if is_converging else _EARLY_ERROR_REDUCTION
        parameters = CoordinateDescentParameters(
            thresholds,
            slope=1.0,
            nonnegative=nonnegative,
            tolerance=reduction * max_error,
            max_passes=200 + 10 * active.size,
        )
        entering = select_largest_violators(x, correlations, parameters, max(64, active.size // 2))
        is_converging = penalty_factor == 1 and entering.size <= active.size // 20
        if is_ill_conditioned:
            selected = np.concatenate([active, entering])
            signs = np.sign(np.concatenate([x[active], correlations[entering]]))
            x[selected] = signs * _solve_by_nnls(
                columns.get_columns(selected).T * signs, y, penalties[selected]
            )
        else:
            has_converged = descent.run_passes(x, residual, correlations, entering, parameters)
            is_ill_conditioned = not has_converged or slow_round_count == _MAX_SLOW_ROUNDS
        is_exact = (
            is_ill_conditioned or is_converging or compute_norm(residual) < _MIN_QUANTISED_RESIDUAL
        )
        if is_exact:
            residual = y - columns.matvec(x)
            correlations = columns.correlate(residual[None])[0]
        else:
            residual, correlations = columns.compute_residual_and_correlations(x, y)
    raise InputError(
        f"LASSO did not converge in {_MAX_ROUNDS} rounds: A is too ill-conditioned for this "
        "penalty; increase the penalty"
    )


def _solve_by_nnls(columns: Matrix, y: Vector, penalties: Vector) -> Vector:
    """Solve non-negative LASSO on columns that are too ill-conditioned for coordinate descent.

    The dual is a least-distance problem, which NNLS solves (Lawson and Hanson, chapter 23).
    """
    from scipy.optimize import nnls

    excess = y @ columns - penalties
    last_unit_vector = np.append(np.zeros(y.size), 1.0)
    dual, _ = nnls(np.vstack([columns, excess]), last_unit_vector, maxiter=50 * excess.size)
    weights: Vector = dual / (1 - excess @ dual)
    return weights


def l1_minimisation(A: ArrayLike, y: ArrayLike, *, nonnegative: bool = False) -> Vector:
    """Basis pursuit: return the x, shape (N,), that minimises ‖x‖₁ subject to A x = y.

    A has shape (M, N) and y has shape (M,); both are real. `nonnegative` imposes x ≥ 0.
    """
    from scipy.optimize import linprog

    A, y = validate_real_system(A, y)
    require_finite("A", A)
    # linprog's tolerances are absolute, so A and y are normalised.
    matrix_scale = np.abs(A).max() or 1.0
    y_scale = np.abs(y).max() or 1.0
    columns = (A if nonnegative else np.hstack([A, -A])) / matrix_scale
    result = linprog(
        np.ones(columns.shape[1]), A_eq=columns, b_eq=y / y_scale, options={"presolve": False}
    )
    if not result.success:
        raise InputError(f"L1 minimisation found no x with A x = y: {result.message}")
    x: Vector = result.x if nonnegative else np.subtract(*np.split(result.x, 2))
    x[np.abs(x) < _VERTEX_ROUNDING_ERROR] = 0
    return x * float(y_scale / matrix_scale)
