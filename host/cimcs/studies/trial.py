"""One run of a compressed sensing study: generate a problem, solve it, and score the estimate."""

import time
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta, structs

from cimcs.api import reconstruct
from cimcs.io.identity import select_identity
from cimcs.linalg.arrays import Vector
from cimcs.solvers.baselines import l1_minimisation, lasso
from cimcs.solvers.extended_lasso import extended_lasso
from cimcs.studies.run import Row, Run, compute_seed
from cimcs.synthetic import Instance, Source, random_instance
from cimcs_protocol.schema import Fraction, NonNegative, Positive, PositiveCount, Record

MACHINE_METHODS = ("auto", "paper")
_COUNTER_NAMES = ("anneals", "uploads", "discarded_runs")
MAX_MATRIX_ENTRIES = 2**31


class ProblemSettings(Record, frozen=True, kw_only=True):
    """The arguments of `random_instance`."""

    size: PositiveCount
    alpha: Annotated[float, Meta(gt=0, le=1e6)]
    sparseness: Fraction
    beta: NonNegative = 0.0
    source: Source = "gaussian"
    correlation: Annotated[float, Meta(gt=-1, lt=1)] = 0.0

    def __post_init__(self) -> None:
        if self.alpha * self.size**2 > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"size {self.size} makes an A of more than {MAX_MATRIX_ENTRIES} entries"
            )


class Start(Record, frozen=True, kw_only=True):
    start: Literal["zero", "truth", "lasso", "extended-lasso"] = "zero"
    start_dropped: Fraction = 0.0  # the fraction of the true entries that start at zero

    def __post_init__(self) -> None:
        if self.start_dropped and self.start != "truth":
            raise ValueError('start_dropped needs start = "truth"')


class L1(Record, frozen=True, kw_only=True):
    nonnegative: bool


class Lasso(L1, frozen=True, kw_only=True):
    eta: Positive


class ExtendedLasso(L1, frozen=True, kw_only=True):
    noise_bound: Positive | None = None  # by default the true norm of the noise
    penalty: Positive | None = None
    confidence: Annotated[float, Meta(gt=0, lt=1)] = 0.9


BASELINES: dict[str, type[L1]] = {"lasso": Lasso, "l1": L1, "extended-lasso": ExtendedLasso}


@dataclass(frozen=True)
class ReconstructionRun(Run):
    """`solver` always has the method. A baseline has no `profile`."""

    problem: ProblemSettings
    score_names: ClassVar = (
        "rmse",
        "start_rmse",
        "support_size",
        "missed",
        "spurious",
        "converged",
        *_COUNTER_NAMES,
    )

    @property
    def uses_machine(self) -> bool:
        return self.solver["method"] in MACHINE_METHODS

    @cached_property
    def seed(self) -> int:
        tables = {"problem": structs.asdict(self.problem)}
        identity = select_identity(tables, [{"problem": _get_defaults(type(self.problem))}])
        return compute_seed(self.study_seed, self.trial, identity["problem"])

    def compute_scores(self, machine: str | None = None) -> Row:
        problem = random_instance(**structs.asdict(self.problem), seed=self.seed)
        options = dict(self.solver)
        scores = {}
        start = options.pop("start", None)
        dropped_fraction = options.pop("start_dropped", 0.0)
        if start == "truth":
            start = problem.x * (
                np.random.default_rng([self.seed, 1]).random(problem.x.size) >= dropped_fraction
            )
            scores["start_rmse"] = problem.rmse(start)
        start_time_s = time.perf_counter()
        if self.uses_machine:
            with self.open_machine_options(machine) as machine_options:
                options |= machine_options
                result = reconstruct(problem.A, problem.y, start=start, seed=self.seed, **options)
            x = result.x
            scores |= {name: getattr(result, name) for name in _COUNTER_NAMES}
            scores["converged"] = bool(result.converged)
        else:
            x = _solve_baseline(problem, **options)
        return scores | {
            "seconds": round(time.perf_counter() - start_time_s, 6),
            "rmse": problem.rmse(x),
            "support_size": int(np.count_nonzero(x)),
            "missed": int(np.count_nonzero(problem.x[x == 0])),
            "spurious": int(np.count_nonzero(x[problem.x == 0])),
        }


@cache
def _get_defaults(record_type: type[Record]) -> Row:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in structs.fields(record_type)
    }


def _solve_baseline(problem: Instance, method: str, **options: Any) -> Vector:
    A, y, truth = problem
    if method == "l1":
        return l1_minimisation(A, y, **options)
    if method == "lasso":
        return lasso(A, y, options.pop("eta"), **options)
    # The bound must be positive, even without noise.
    true_bound = max(np.linalg.norm(y - A @ truth), 1e-4 * np.linalg.norm(y), 1e-12)
    return extended_lasso(A, y, options.pop("noise_bound", true_bound), **options).x
