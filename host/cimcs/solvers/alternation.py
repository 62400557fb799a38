"""The loop common to all methods: an anneal (Eq. 5-6), then a fit (Eq. 7)."""

from collections.abc import Iterable, Iterator

import numpy as np

from cimcs.annealing.annealer import Annealer
from cimcs.linalg.arrays import Vector, are_bitwise_equal
from cimcs.problems.base import Problem
from cimcs.solvers.result import Step


def run_alternations(
    problem: Problem,
    annealer: Annealer,
    x: Vector,
    thresholds: Iterable[float],
    stage: str,
    coupling_scale: float = 1.0,
) -> Iterator[tuple[Vector, Step]]:
    """Anneal and fit once per threshold, and yield each estimate with its history step.

    `x` is the start, shape (N,). It and `thresholds` have the units of y. The couplings of
    `problem` are `coupling_scale` times those that `annealer` loads.
    """
    fields: Vector | None = None
    is_fitted = False
    for eta in thresholds:
        if fields is None:
            fields = problem.compute_field(x)
        selection = annealer.choose_support(x, fields, eta, coupling_scale)
        previous_support = x != 0
        if not (is_fitted and are_bitwise_equal(selection.support, previous_support)):
            x = problem.fit(selection.support, annealer.settings.nonnegative)
            residual_norm = problem.compute_residual_norm(x)
            fields = None
            is_fitted = True
        step = Step(
            stage=stage,
            eta=float(eta),
            support_size=int(np.count_nonzero(x)),
            changes=int(np.count_nonzero((x != 0) != previous_support)),
            residual_norm=residual_norm,
            flips=selection.flips,
            saturations=selection.saturations,
        )
        yield x, step
