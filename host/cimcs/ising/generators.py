"""Seeded random instances of the usual Ising benchmark families. All weights are integers."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import scipy.sparse
from msgspec import Meta
from numpy.typing import NDArray

from cimcs_protocol.schema import Positive, Record, Seed, from_fields, normalise_options

Family = Literal["glass", "maxcut", "sparse", "toroidal", "planar", "wishart"]
Edges = tuple[NDArray[np.int64], NDArray[np.int64]]

MAX_EDGE_COUNT = 2**25
# The parameters of each family, with their defaults. Those of the sparse families are Gset's.
FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "glass": {},
    "maxcut": {"density": 0.5},
    "sparse": {"degree": 20.0, "signed": False},
    "toroidal": {"signed": True},
    "planar": {"signed": False},
    "wishart": {"alpha": 0.8},
}
_MIN_TORUS_SIDE = 3  # A shorter ring would join two vertices twice.


class IsingInstance(NamedTuple):
    """`weights` is a symmetric SciPy CSR array. Only a planted instance has a known optimum."""

    weights: Any
    planted_energy: float | None = None
    planted_spins: NDArray[np.int8] | None = None


class InstanceSettings(Record, frozen=True, kw_only=True):
    """The arguments of `generate_instance`. None selects the family's default."""

    family: Family
    size: Annotated[int, Meta(ge=3, le=MAX_EDGE_COUNT)]
    density: Annotated[float, Meta(gt=0, le=1)] | None = None
    degree: Positive | None = None
    signed: bool | None = None
    alpha: Annotated[float, Meta(gt=0, le=4)] | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__[2:]:
            if getattr(self, name) is not None and name not in FAMILY_DEFAULTS[self.family]:
                raise ValueError(f"family {self.family} takes no {name}")
        if self.family == "toroidal":
            _find_torus_shape(self.size)
        edge_count = self.count_edges()
        if edge_count > math.comb(self.size, 2) and self.family == "sparse":
            raise ValueError(
                f"degree={self.get_parameters()['degree']:g} must be less than size={self.size}"
            )
        if edge_count > MAX_EDGE_COUNT:
            raise ValueError(
                f"size={self.size} makes {edge_count} edges, and the limit is {MAX_EDGE_COUNT}"
            )

    def get_parameters(self) -> dict[str, Any]:
        """Return the family's parameters, with defaults for those that are None."""
        return {
            name: default if getattr(self, name) is None else getattr(self, name)
            for name, default in FAMILY_DEFAULTS[self.family].items()
        }

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `generate_instance`, with defaults filled in."""
        return {"family": self.family, "size": self.size, **self.get_parameters()}

    def count_edges(self) -> int:
        """Return the number of edges. For `planar` and `wishart` it is an upper bound."""
        parameters = self.get_parameters()
        degree = {"toroidal": 4, "planar": 12}.get(self.family, parameters.get("degree"))
        if degree is None:
            degree = (self.size - 1) * parameters.get("density", 1)
        return int(min(self.size * degree / 2 + 0.5, 2**62))


class _SeedOption(Record, frozen=True, kw_only=True):
    seed: Seed


def generate_instance(
    family: Family, size: int, *, seed: int = 0, **parameters: Any
) -> IsingInstance:
    """Return a random problem of `size` spins, for `solve_ising(instance.weights)`.

    - "glass": every pair has weight ±1 (Sherrington-Kirkpatrick).
    - "maxcut": a fraction `density` of the pairs has weight 1.
    - "sparse": a uniformly random graph of mean `degree`.
    - "toroidal": the periodic grid that is closest to square.
    - "planar": the union of two random maximal planar graphs, like Gset's G14.
    - "wishart": the planted ensemble of Hamze et al., with `alpha` · `size` constraints.

    With `signed`, an edge's weight is ±1, and otherwise 1. `FAMILY_DEFAULTS` has the defaults.
    """
    fields = normalise_options({"family": family, "size": size, **parameters})
    settings = from_fields(fields, InstanceSettings, "generate_instance")
    seed = from_fields(normalise_options({"seed": seed}), _SeedOption, "generate_instance").seed
    family, size = settings.family, settings.size
    parameters = settings.get_parameters()
    rng = np.random.default_rng(seed)
    if family == "wishart":
        return _generate_wishart(size, parameters["alpha"], rng)
    if family == "toroidal":
        rows, columns = _build_torus_edges(size)
    elif family == "planar":
        rows, columns = _generate_planar_union(size, rng)
    else:
        rows, columns = _generate_random_edges(size, settings.count_edges(), rng)
    is_signed = parameters.get("signed", family == "glass")
    values = rng.choice([-1.0, 1.0], rows.size) if is_signed else np.ones(rows.size)
    triangle = scipy.sparse.csr_array((values, (rows, columns)), shape=(size, size))
    return IsingInstance(triangle + triangle.T)


def _generate_random_edges(size: int, edge_count: int, rng: np.random.Generator) -> Edges:
    """Draw distinct pairs by their index in the lower triangle, read row by row."""
    pair_indices = np.sort(rng.choice(math.comb(size, 2), edge_count, replace=False, shuffle=False))
    row_starts = np.cumsum(np.arange(size)) - np.arange(size)
    rows = np.searchsorted(row_starts, pair_indices, side="right") - 1
    return rows, pair_indices - row_starts[rows]


def _find_torus_shape(size: int) -> tuple[int, int]:
    for side in range(math.isqrt(size), _MIN_TORUS_SIDE - 1, -1):
        if size % side == 0:
            return side, size // side
    raise ValueError(
        f"size={size} of a toroidal grid must have two factors of {_MIN_TORUS_SIDE} or more"
    )


def _build_torus_edges(size: int) -> Edges:
    grid = np.arange(size).reshape(_find_torus_shape(size))
    neighbours = [np.roll(grid, 1, axis).ravel() for axis in (0, 1)]
    return np.tile(grid.ravel(), 2), np.concatenate(neighbours)


def _generate_planar_union(size: int, rng: np.random.Generator) -> Edges:
    """Both graphs number their vertices in order of insertion, so their hubs coincide."""
    edges = np.unique(
        _generate_triangulation(size, rng) + _generate_triangulation(size, rng), axis=0
    )
    return edges[:, 0], edges[:, 1]


def _generate_triangulation(size: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Put each new vertex in a random face, and join it to the three corners."""
    edges = [(0, 1), (0, 2), (1, 2)]
    faces = [(0, 1, 2), (0, 1, 2)]
    face_indices = rng.integers(2 * np.arange(3, size) - 4).tolist()
    for vertex, face_index in enumerate(face_indices, start=3):
        a, b, c = faces[face_index]
        edges += (a, vertex), (b, vertex), (c, vertex)
        faces[face_index] = a, b, vertex
        faces += (a, c, vertex), (b, c, vertex)
    return edges


def _generate_wishart(size: int, alpha: float, rng: np.random.Generator) -> IsingInstance:
    """The energy is (‖Cs‖² − ‖C‖²) / 2, and each row of C is orthogonal to the planted spins.

    C is a ±1 matrix, projected and multiplied by `size`, so all sums are exact integers.
    """
    spins = rng.choice([-1.0, 1.0], size)
    signs = rng.choice([-1.0, 1.0], (max(round(alpha * size), 1), size))
    constraints = size * signs - np.outer(signs @ spins, spins)
    weights = constraints.T @ constraints
    planted_energy = -float(np.trace(weights)) / 2
    np.fill_diagonal(weights, 0)
    return IsingInstance(scipy.sparse.csr_array(weights), planted_energy, spins.astype(np.int8))
