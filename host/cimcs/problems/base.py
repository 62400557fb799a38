"""The interfaces between solvers and data."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from cimcs.linalg.arrays import Float32Array, Indices, Mask, Matrix, Vector

Kind = Literal["dense", "sparse", "operator"]


class LinearMap(NamedTuple):
    """The maps x ↦ A x and z ↦ Aᵀz, for a subset of the columns of a real A."""

    matvec: Callable[[Vector], Vector]
    rmatvec: Callable[[Vector], Vector]


class CouplingSource(Protocol):
    """The Gram matrix G = AᵀA of real, unit-norm columns."""

    @property
    def size(self) -> int:
        """N, the number of real unknowns. Each is one pulse."""

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> Float32Array:
        """Return a new array whose row k is G[rows, columns[k]]. `rows=None` selects all N."""


class Problem(CouplingSource, Protocol):
    """A solver's view of A and y. Vectors x and h have shape (N,) and the units of y."""

    @property
    def equation_count(self) -> int:
        """M, the number of real measurements."""

    def compute_field(self, x: Vector) -> Vector:
        """Return h = x + Aᵀ(y − A x) (Eq. 6 and 8)."""

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        """Return the least-squares x on `support` (Eq. 7). A dependent column gets 0."""

    def compute_residual_norm(self, x: Vector) -> float:
        """Return ‖y − A x‖."""


class MatrixProblem(Problem, Protocol):
    """A `Problem` built from `Columns` and one right-hand side."""

    def set_initial_guess(self, x: Vector, component_count: int) -> None:
        """Declare that the next fit is close to `x` and that its columns are well-conditioned.

        Later fits may then have an error of a small fraction of the residual, which `refine_fit`
        removes. `component_count` is 2 if the entries of x are complex, and otherwise 1.
        """

    def refine_fit(self, x: Vector, nonnegative: bool) -> Vector:
        """Return the fit `x`, refined to full float64 precision."""


class Columns(CouplingSource, Protocol):
    """A as M x N real unit-norm columns. Warm starts need it; the machine does not."""

    kind: Kind
    row_count: int
    relative_error: float  # of a column in `compute_residual_and_correlations`
    inverse_norms: Vector  # of the original columns, shape (N,); 0 for an excluded column

    def get_columns(self, indices: Indices) -> Matrix:
        """Return the columns `indices` as rows, shape (indices.size, M), in float64."""

    def select_columns(self, indices: Indices | None) -> LinearMap:
        """Return the float64 map of the columns `indices`, or of all columns for None."""

    def correlate(self, vectors: Matrix) -> Matrix:
        """Return Aᵀv for each row v of `vectors`, in float64: shape (k, M) to (k, N)."""

    def compute_residual_and_correlations(self, x: Vector, target: Vector) -> tuple[Vector, Vector]:
        """Return z = target − A x, shape (M,), and Aᵀz, shape (N,), to `relative_error`."""

    def select_negative_gram(self, indices: Indices) -> Callable[[Vector], Vector]:
        """Return x ↦ −G x for the columns `indices`, to `relative_error`."""

    def create_problem(self, y: Vector) -> MatrixProblem:
        """Return the problem for the right-hand side `y`, shape (M,)."""
