"""Eq. 7 with the constraint x ≥ 0."""

from collections.abc import Callable

import numpy as np

from cimcs.linalg.arrays import Indices, Mask, Vector


def fit_nonnegative(
    fit_signed: Callable[[Mask], Vector],
    compute_correlations: Callable[[Vector, Indices], Vector],
    support: Mask,
    initial_x: Vector,
) -> Vector:
    """Return the non-negative least-squares fit on `support`, shape (N,).

    This is Lawson and Hanson's active-set method from `initial_x`, releasing many variables per
    iteration. `fit_signed(mask)` returns the unconstrained fit on `mask`, and
    `compute_correlations(x, indices)` returns Aᵀ(y − A x) at `indices`.
    """
    x = np.where(support, np.maximum(initial_x, 0), 0)
    is_free = support.copy()
    visited_sets = set()  # Rounding errors can make the active set cycle.
    while True:
        signed_fit = fit_signed(is_free)
        while (negative_indices := np.flatnonzero(signed_fit < 0)).size:
            step_sizes = x[negative_indices] / (x[negative_indices] - signed_fit[negative_indices])
            x = np.maximum(x + step_sizes.min() * (signed_fit - x), 0)
            is_free[negative_indices[step_sizes == step_sizes.min()]] = False
            x[~is_free] = 0
            signed_fit = fit_signed(is_free)
        x = signed_fit
        is_free = signed_fit > 0
        bound_indices = np.flatnonzero(support & ~is_free)
        if bound_indices.size == 0 or is_free.tobytes() in visited_sets:
            return x
        visited_sets.add(is_free.tobytes())
        released_indices = bound_indices[compute_correlations(x, bound_indices) > 1e-12 * x.max()]
        if released_indices.size == 0:
            return x
        is_free[released_indices] = True
