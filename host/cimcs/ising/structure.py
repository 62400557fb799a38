"""The measured properties of an Ising model from which its default settings follow."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from cimcs.ising.model import IsingModel, SparseRows

_LANCZOS_STEP_COUNT = 14
# The deviation of the row sums over the RMS field is 1 in a random graph. Well above that, the
# uniform vector is no eigenvector, and subtracting the mean weight would create false minima.
_MAX_ROW_SUM_DEVIATION = 1.6


class Structure(NamedTuple):
    """Fields and eigenvalues are in model units, and exclude a separable mean weight.

    A positive mean weight that all rows share only holds the sum of the spins at `balance`.
    """

    spin_count: int
    rms_field: float  # at random spins
    max_eigenvalue: float = 0.0  # of the weights
    min_eigenvalue: float = 0.0
    dominance: float = 0.0  # the highest eigenvalue's fraction of the sum of all squared ones
    degree: float = 1.0  # the effective number of couplings of a spin
    mean_eigenvalue: float = 0.0  # `spin_count` times that mean weight, or 0
    balance: float = 0.0


def measure_structure(model: IsingModel) -> Structure:
    """Measure `model`, in time proportional to the number of its couplings."""
    weights = model.weights
    spin_count = model.fields.size
    sum_of_squares = float(weights.entries @ weights.entries)
    if not sum_of_squares:
        return Structure(spin_count, float(np.abs(model.fields).mean()) or 1.0)
    row_sums = weights.reduce_rows(np.add, np.abs(weights.entries))
    fields = model.fields.clip(-row_sums, row_sums)  # A field above its row's sum fixes the spin.
    signed_row_sums = weights.reduce_rows(np.add, weights.entries)
    mean_eigenvalue = float(signed_row_sums.mean())
    centred_sum_of_squares = sum_of_squares - mean_eigenvalue**2
    if signed_row_sums.var() * spin_count > _MAX_ROW_SUM_DEVIATION**2 * centred_sum_of_squares:
        mean_eigenvalue = 0.0
        centred_sum_of_squares = sum_of_squares
    mean_eigenvalue = max(mean_eigenvalue, 0.0)
    balance = 0.0
    if mean_eigenvalue:
        balance = min(max(-float(fields.sum()) / mean_eigenvalue, -spin_count), spin_count)
        fields += mean_eigenvalue * balance / spin_count
    squared_field_sum = centred_sum_of_squares + fields @ fields
    lowest, highest = _estimate_extreme_eigenvalues(weights, mean_eigenvalue / spin_count)
    return Structure(
        spin_count=spin_count,
        rms_field=math.sqrt(squared_field_sum / np.count_nonzero(row_sums)),
        max_eigenvalue=highest,
        min_eigenvalue=lowest,
        dominance=max(highest, 0) ** 2 / centred_sum_of_squares,
        degree=float(row_sums @ row_sums) / sum_of_squares,
        mean_eigenvalue=mean_eigenvalue,
        balance=balance,
    )


def subtract_uniform_coupling(model: IsingModel, coupling: float, balance: float) -> IsingModel:
    """Return a dense model whose fields lack the term `coupling` x (sum of spins − `balance`)."""
    size = model.fields.size
    weights = scipy.sparse.csr_array(model.weights[::-1], shape=(size, size)).toarray() - coupling
    np.fill_diagonal(weights, 0)
    rows = SparseRows.from_csr(scipy.sparse.csr_array(weights))
    return model._replace(weights=rows, fields=model.fields + coupling * balance)


def _estimate_extreme_eigenvalues(weights: SparseRows, coupling: float) -> tuple[float, float]:
    """Return (lowest, highest) for `weights` less `coupling`, by the Lanczos method."""
    vector = np.sin(np.arange(1, weights.row_starts.size) ** 2)  # pseudorandom
    vector /= math.sqrt(vector @ vector)
    previous_vector = vector
    off_diagonal = 0.0
    tridiagonal = np.zeros((_LANCZOS_STEP_COUNT + 1,) * 2)
    for step in range(_LANCZOS_STEP_COUNT):
        product = weights.sum_weighted_rows(vector) - coupling * vector.sum()
        tridiagonal[step, step] = diagonal = product @ vector
        product -= diagonal * vector + off_diagonal * previous_vector
        tridiagonal[step + 1, step] = off_diagonal = math.sqrt(product @ product)
        if off_diagonal <= 1e-9 * abs(diagonal):  # The subspace is invariant.
            break
        previous_vector, vector = vector, product / off_diagonal
    eigenvalues = np.linalg.eigvalsh(tridiagonal[:-1, :-1])
    return float(eigenvalues[0]), float(eigenvalues[-1])
