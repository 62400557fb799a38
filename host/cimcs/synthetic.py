"""The paper's random model (Eq. 15), for studies, tests and benchmarks."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Source = Literal["gaussian", "half-gaussian", "gamma", "bilateral-gamma"]
NONNEGATIVE_SOURCES = ("half-gaussian", "gamma")
GAMMA_SHAPE = 2.0
GAMMA_SCALE = 0.4


class Instance(NamedTuple):
    """A of shape (M, N), the measurements y, shape (M,), and the true x, shape (N,)."""

    A: NDArray[np.float64]
    y: NDArray[np.float64]
    x: NDArray[np.float64]

    def rmse(self, estimate: NDArray[np.float64]) -> float:
        """Return the root-mean-square error of `estimate` over all N entries."""
        return float(np.sqrt(np.mean(np.abs(estimate - self.x) ** 2)))


def random_instance(
    size: int,
    alpha: float,
    sparseness: float,
    beta: float = 0.0,
    source: Source = "gaussian",
    correlation: float = 0.0,
    seed: int = 0,
) -> Instance:
    """Generate y = A x + noise, with N = `size`, M = round(`alpha` × N) and A from N(0, 1/M).

    Each entry of x is non-zero with probability `sparseness`, and is then drawn from `source`.
    `beta` is the noise's standard deviation. The columns of A form an AR(1) sequence with
    coefficient `correlation`.
    """
    rng = np.random.default_rng(seed)
    row_count = max(1, round(alpha * size))
    A = rng.standard_normal((row_count, size))
    A /= np.sqrt(row_count)
    if correlation:
        for j in range(1, size):
            A[:, j] = correlation * A[:, j - 1] + np.sqrt(1 - correlation**2) * A[:, j]
    if source in ("gamma", "bilateral-gamma"):
        x = rng.gamma(GAMMA_SHAPE, GAMMA_SCALE, size) * rng.choice([-1, 1], size)
    else:
        x = rng.standard_normal(size)
    x *= rng.random(size) < sparseness
    if source in NONNEGATIVE_SOURCES:
        x = np.abs(x)
    return Instance(A, A @ x + beta * rng.standard_normal(row_count), x)
