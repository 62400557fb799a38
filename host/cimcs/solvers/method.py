"""The interface between a solver session and an L0 method."""

from abc import ABC, abstractmethod
from typing import ClassVar

from cimcs.annealing.annealer import OffSupportRule
from cimcs.linalg.arrays import Vector
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.options import Options
from cimcs.solvers.verdict import Verdict

Solution = tuple[Estimate, Verdict]


class MethodSolver(ABC):
    """One method applied to one right-hand side. Call `run_shared_stages` first.

    The static members configure the machine, before any right-hand side is solved.
    """

    # Whether the method makes enough fits for cached rows of the Gram matrix to be worthwhile.
    uses_gram_cache: ClassVar[bool]

    def __init__(self, context: SolveContext, options: Options, start: Vector | None) -> None:
        """`start` is the user's first x, with one element per pulse, in the units of y."""
        self._context = context
        self._options = options
        self._start = start

    @staticmethod
    @abstractmethod
    def choose_pulse_count(size: int, can_share_upload: bool) -> int:
        """Return the default working set size for a problem of `size` pulses.

        `can_share_upload` is true if the whole problem fits the machine and several solves use it.
        """

    @staticmethod
    @abstractmethod
    def choose_off_support_rule(
        options: Options, pulse_count: int, is_real: bool
    ) -> OffSupportRule:
        """Return the rule for the value r of an inactive entry during an anneal."""

    @abstractmethod
    def run_shared_stages(self) -> Vector:
        """Do the work that is common to all thresholds, and return the x that it ends with."""

    @abstractmethod
    def find_default_estimate(self) -> Estimate:
        """Return the estimate at the threshold that is inferred from the data."""

    @abstractmethod
    def solve_at_threshold(self, eta: float) -> Solution:
        """Return a local minimum of Eq. 3 at `eta`, in the units of y."""

    @abstractmethod
    def solve_with_options(self) -> Solution:
        """Return the solution for the options' `eta` or `sparsity`, or for neither."""
