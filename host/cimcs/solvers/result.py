"""The result of a solve, and the steps of its history."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from cimcs.annealing.counters import AnnealCounters
from cimcs_protocol.messages import Description
from cimcs_protocol.schema import Record


class Step(Record, frozen=True, kw_only=True):
    """One alternation, or one stage of a warm start."""

    stage: str
    eta: float
    support_size: int
    changes: int  # entries that entered or left the support
    residual_norm: float
    flips: int = 0
    saturations: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """The solution `x`, shape (N,), and its diagnostics. docs/api.md describes each attribute.

    With K right-hand sides, `x` has shape (N, K) and the floats become arrays of shape (K,).
    """

    x: NDArray[Any]
    eta: float
    converged: bool
    history: tuple[Step, ...] = field(repr=False)
    verdict: str = ""  # the convergence message
    relative_error: float = math.nan  # an estimate of ‖x − true x‖/‖true x‖, for unit-norm columns
    search_failed: bool = False  # a better fit is known to exist
    intercept: complex = 0.0
    noise: float = math.nan  # standard deviation of one measurement, from the residual
    residual_norm: float = math.nan
    uploads: int = 0
    anneals: int = 0
    round_trips: int = 0
    discarded_runs: int = 0
    machine: Description | None = field(default=None, repr=False)
    trace: NDArray[np.float64] | None = None  # the last anneal's amplitudes: (rows, pulses)
    trace_every_trips: int = 1  # round trips per row; above 1 if the capture buffer is too small
    columns: tuple["Result", ...] = field(default=(), repr=False)  # one for each right-hand side

    @property
    def support(self) -> NDArray[np.bool_]:
        """σ: a mask of the non-zeros, with the shape of `x`."""
        return self.x.astype(np.bool_)

    @property
    def stages(self) -> dict[str, Step]:
        """The last step of each stage, with changes, flips and saturations summed over it."""
        totals: dict[str, Step] = {}
        for step in self.history:
            previous = totals.get(step.stage)
            summed_names = ("changes", "flips", "saturations") if previous else ()
            sums = {name: getattr(previous, name) + getattr(step, name) for name in summed_names}
            totals[step.stage] = structs.replace(step, **sums)
        return totals


def combine_results(results: Sequence[Result]) -> Result:
    """Merge the results of K right-hand sides: stack their values and sum their counters."""
    failed_indices = [index for index, result in enumerate(results) if not result.converged]
    merged: dict[str, Any] = {
        name: np.stack([getattr(result, name) for result in results], axis=-1)
        for name in ("x", "eta", "intercept", "noise", "residual_norm", "relative_error")
    }
    for name in AnnealCounters().to_dict():
        merged[name] = sum(getattr(result, name) for result in results)
    merged["search_failed"] = any(result.search_failed for result in results)
    verdict = "every right-hand side has converged; the largest estimated relative error is "
    verdict += f"{merged['relative_error'].max():.2g}"
    if failed_indices:
        verdict = f"{len(failed_indices)} of {len(results)} right-hand sides have not converged; "
        index = max(failed_indices, key=lambda index: results[index].search_failed)
        verdict += f"column {index}: {results[index].verdict}"
    return replace(
        results[-1],
        converged=not failed_indices,
        verdict=verdict,
        history=tuple(step for result in results for step in result.history),
        columns=tuple(results),
        **merged,
    )
