"""Complex entries as pairs of real pulses, which enter and leave the support together."""

import numpy as np

from cimcs.linalg.arrays import Mask, Vector, compute_moduli
from cimcs.problems.base import Problem


class PairedProblem:
    """Gives both pulses of an entry the modulus of its field, so the phase has no effect."""

    def __init__(self, real_problem: Problem) -> None:
        self._real_problem = real_problem
        self.size = real_problem.size
        self.equation_count = real_problem.equation_count
        self.compute_couplings = real_problem.compute_couplings
        self.compute_residual_norm = real_problem.compute_residual_norm

    def compute_field(self, x: Vector) -> Vector:
        fields = self._real_problem.compute_field(x)
        return np.copysign(np.repeat(compute_moduli(fields, 2), 2), fields)

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        return self._real_problem.fit(np.repeat(support[::2] & support[1::2], 2), nonnegative)
