"""The host's local search, which polishes the machine's samples."""

import numpy as np
from numpy.typing import NDArray

from cimcs.ising.model import IsingModel, Spins
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros

# A smaller decrease may be a rounding error, which could make the search cycle.
_MIN_RELATIVE_DECREASE = 1e-12


def find_local_minima(model: IsingModel, samples: Spins) -> Spins:
    """Return a polished copy of `samples`, shape (runs, n).

    No flip of one spin, or of two coupled spins, lowers a row's energy. Under a penalty on a sum of
    spins, only the flip of a pair keeps the constraint.
    """
    minima = np.array(samples, np.int8, order="C")
    weights = model.weights
    field_bounds = weights.reduce_rows(np.add, np.abs(weights.entries)) + np.abs(model.fields)
    _flip_until_converged(*weights, model.fields, _MIN_RELATIVE_DECREASE * field_bounds, minima)
    return minima


@kernel
def _flip_until_converged(
    row_starts: NDArray[np.int64],
    columns: NDArray[np.uint32],
    entries: NDArray[np.float64],
    fields: NDArray[np.float64],
    tolerances: NDArray[np.float64],
    samples: Spins,
) -> None:
    local_fields = allocate_zeros(fields.size, np.float64)
    for spins in samples:
        converged = False
        while not converged:
            converged = True
            for i in range(spins.size):  # Recomputed, so that rounding errors do not accumulate.
                local_field = fields[i]
                for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
                    local_field += entries[k] * spins[columns[k]]
                local_fields[i] = local_field
            for i in range(spins.size):
                # Decreases are half those of the energy, less their tolerance.
                decrease = best_decrease = spins[i] * local_fields[i] - tolerances[i]
                partner = i
                for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
                    j = columns[k]
                    partner_field = local_fields[j] - 2 * entries[k] * spins[i]
                    pair_decrease = decrease + spins[j] * partner_field - tolerances[j]
                    if pair_decrease > best_decrease:
                        best_decrease, partner = pair_decrease, j
                if best_decrease <= 0:
                    continue
                converged = False
                for flip_index in range(1 + (partner != i)):
                    j = partner if flip_index else i
                    spins[j] = -spins[j]
                    for k in range(np.uint64(row_starts[j]), np.uint64(row_starts[j + 1])):
                        local_fields[columns[k]] += 2 * entries[k] * spins[j]
