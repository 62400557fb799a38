"""Reduce the penalty of a constraint on a sum of spins, such as "choose k of n" or one-hot.

Such a penalty is (c / 2)(Σ s − B)² over a group of spins. A pulse does not couple to itself, so
each spin sees a barrier of c against every flip, and a c far above the objective freezes the
search. A smaller c changes the energy of all states that meet the constraint equally.
"""

import numpy as np
from numpy.typing import NDArray

from cimcs.ising.model import IsingModel, SparseRows

# The mean local field in a spin glass's ground state over that at random spins: twice the
# magnitude of the Sherrington-Kirkpatrick energy per spin.
_ORDERED_FIELD_RATIO = 1.53
_MIN_RELATIVE_FIELD = 1e-9


def reduce_penalties(model: IsingModel) -> IsingModel:
    """Return `model` with each group's c lowered to the largest field of the other terms in it.

    Groups must be disjoint. Overlapping ones can be frustrated, so that no flip repairs a violated
    constraint and a lower c would move the minimum.
    """
    weights = model.weights
    is_penalty = weights.entries > weights.entries.max(initial=0) / 2
    groups = _find_cliques(weights, is_penalty) if is_penalty.any() else None
    if groups is None:
        return model
    group_sizes = np.bincount(groups)[groups]

    def average_groups(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(groups, values)[groups] / group_sizes)

    penalty_sums = weights.reduce_rows(np.add, weights.entries * is_penalty)
    penalties = average_groups(penalty_sums) / np.maximum(group_sizes - 1, 1)  # c of each spin
    balances = -np.rint(average_groups(model.fields) / np.where(penalties, penalties, np.inf))  # B
    other_weights = weights.entries - is_penalty * penalties[weights.columns]
    other_fields = model.fields + penalties * balances
    rms_fields = np.sqrt(weights.reduce_rows(np.add, other_weights**2) + other_fields**2)
    limits = np.zeros(groups.size)
    np.maximum.at(limits, groups, _ORDERED_FIELD_RATIO * rms_fields)
    limits = limits[groups]
    # A group with no other term, up to rounding, must keep a penalty that the words can hold.
    is_resolved = limits > _MIN_RELATIVE_FIELD * penalties
    limits[~is_resolved] = limits[is_resolved].max(initial=0) or np.inf
    reductions = (penalties - limits).clip(min=0)
    entries = weights.entries - is_penalty * reductions[weights.columns]
    return model._replace(
        weights=weights._replace(entries=entries), fields=model.fields + reductions * balances
    )


def _find_cliques(weights: SparseRows, is_edge: NDArray[np.bool_]) -> NDArray[np.intp] | None:
    """Return the lowest spin of each spin's clique, or None unless the edges form disjoint ones."""
    size = weights.row_starts.size - 1
    edge_indices = np.flatnonzero(is_edge)
    degrees = np.diff(np.searchsorted(edge_indices, weights.row_starts))
    neighbours = weights.columns[edge_indices]
    groups = np.arange(size)
    has_edge = degrees > 0
    groups[has_edge] = np.minimum(
        groups[has_edge], neighbours[(degrees.cumsum() - degrees)[has_edge]]
    )
    is_complete = np.array_equal(np.bincount(groups)[groups], degrees + 1)
    if is_complete and np.array_equal(groups[neighbours], np.repeat(groups, degrees)):
        return groups
    return None
