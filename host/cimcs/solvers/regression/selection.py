"""The machine's step: the sparse x that predicts most like the average of the candidates."""

import math
from typing import Any, NamedTuple

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.machines import MAX_EMBEDDED_PULSES, ProfileSource, open_machine
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.options import Options
from cimcs.solvers.penalised_search import PenalisedSearch
from cimcs.solvers.regression.averaging import Average, CrossValidation
from cimcs.solvers.regression.table import Splits, Table
from cimcs.solvers.session import SolverSession
from cimcs_protocol.interfaces import Machine

# η, in standard deviations of the held-out residual. Removing an entry then adds at most about
# 0.36 / M to the relative test error.
_RELATIVE_THRESHOLD = 0.6
# The loss gives equal weights to the sample's Gram matrix and the identity.
_L2 = 1.0


class CrossValidatedFit(NamedTuple):
    """The result for one target, in the user's units."""

    coefficients: Vector
    intercept: float
    averaged_coefficients: Vector
    eta: float
    search_failed: bool
    candidates: dict[str, Any]


def fit_cross_validated(
    table: Table,
    splits: Splits,
    options: Options,
    machine: Machine | str | None,
    profile: ProfileSource | None,
) -> list[CrossValidatedFit]:
    """Return a fit for each column of `table.y`."""
    system = table.build_system(options.intercept, options.nonnegative)
    cross_validation = CrossValidation(table, splits, system)
    session = SolverSession(system, options, start=None, is_path=False)
    pulse_count = min(session.requested_pulse_count, MAX_EMBEDDED_PULSES)
    fits = []
    with open_machine(machine, pulses=pulse_count, profile=profile) as opened_machine:
        session.attach_machine(opened_machine)
        for index, rhs in enumerate(system.build_right_hand_sides()):
            average = cross_validation.average_candidates(index, rhs.y)
            eta = _RELATIVE_THRESHOLD * average.noise
            x, is_stationary = _select_support(session, system, average, eta)
            fits.append(
                CrossValidatedFit(
                    *system.from_pulses(x, rhs),
                    averaged_coefficients=system.from_pulses(average.x, rhs)[0],
                    eta=eta,
                    search_failed=not is_stationary,
                    candidates=average.candidates,
                )
            )
    return fits


def _select_support(
    session: SolverSession, system: NormalisedSystem, average: Average, eta: float
) -> tuple[Vector, bool]:
    """Minimise (‖A d‖² + l2 ‖d‖²) / (1 + l2) + η² ‖x‖₀ for d = x − `average.x`.

    Return x, and whether its support is stationary.
    """
    if not average.x.any():
        return average.x, True
    context = session.create_context(0, y=system.columns.select_columns(None).matvec(average.x))
    search = PenalisedSearch(context, _L2, centre=average.x)
    start = np.where(np.abs(average.x) > eta, average.x, 0)
    estimate, is_stationary = search.solve_at_threshold(
        start, eta * math.sqrt(1 + _L2), use_exchanges=False
    )
    return estimate.x, is_stationary
