"""Least squares on a subset, with the exact effect of adding, removing or exchanging any column.

An anneal evaluates columns at fixed values. Nearly collinear ones must be evaluated after a refit.
"""

import numpy as np

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import Indices, Vector
from cimcs.problems.base import Columns
from cimcs.solvers.subsets import moves
from cimcs.solvers.subsets.moves import Array

# The smallest pivot (a column's squared distance from the members' span), and the resolution of the
# RSS as a fraction of ‖y‖²: for G in float64, and for G from the quantised matrix.
_EXACT_RESOLUTIONS = (1e-11, 1e-13)
_QUANTISED_RESOLUTIONS = (1e-3, 1e-4)
_MAX_COLLINEAR_PIVOT = 0.02
_MIN_SEPARATED_PIVOT = 0.5  # sin² 45°
# A pass over A yields this many rows of G at almost the cost of one.
_PREFETCH_ROW_COUNT = 16
_MIN_BLOCK_SIZE = 24  # members; fewer are added one at a time


class Subset:
    """Holds G⁻¹ of the members, and every column's regression on them."""

    def __init__(
        self, columns: Columns, y: Vector, component_count: int, max_size: int, is_quantised: bool
    ) -> None:
        """With `is_quantised`, G is the couplings: faster, and precise enough for noisy data."""
        self._columns = columns
        self._component_count = component_count
        self.max_size = max_size
        self.is_quantised = is_quantised
        double, single = (
            (np.float64, np.float32) if component_count == 1 else (np.complex128, np.complex64)
        )
        self._projections = columns.correlate(y[None])[0].view(double)
        self.entry_count = self._projections.size
        self.energy = float(y @ y)
        self._pivot_resolution, rss_resolution = (
            _QUANTISED_RESOLUTIONS if is_quantised else _EXACT_RESOLUTIONS
        )
        self._min_pivot = self._pivot_resolution
        self.min_rss = rss_resolution * self.energy
        self._gram_rows: dict[int, Array] = {}
        # An operator's norms are estimates, so each element is corrected when its row is fetched.
        self._gram_diagonal = (columns.inverse_norms[::component_count] > 0).astype(np.float64)
        self._regressions = allocate_aligned(
            (max_size, self.entry_count), single if is_quantised else double
        )
        self._inverse = np.empty((max_size, max_size), double)
        self._values = np.empty(max_size, double)
        self._correlations = self._projections.copy()
        self._pivots = np.zeros(self.entry_count)
        self._members = np.empty(max_size, np.intp)
        self.member_count = 0
        self.rss = self.energy
        tables = self._regressions, self._inverse, self._values, self._correlations, self._pivots
        self._tables = *tables, self._members

    @property
    def members(self) -> Indices:
        """The members' entry indices, shape (member_count,)."""
        return self._members[: self.member_count]

    @property
    def values(self) -> Array:
        """The members' least-squares values, shape (member_count,), in the units of y."""
        return self._values[: self.member_count]

    @property
    def is_collinear(self) -> bool:
        """Whether the members nearly span another column, which causes local minima."""
        return self._has_pivot_below(_MAX_COLLINEAR_PIVOT)

    @property
    def is_well_separated(self) -> bool:
        """Whether every column that can be added is at least 45° from the members' span."""
        return not self._has_pivot_below(_MIN_SEPARATED_PIVOT)

    def prefetch_candidates(self) -> Indices:
        """Return the entries whose rows of G are cached, so that a restart needs no pass over A.

        If few besides the members are cached, rows are first fetched for the best additions and for
        the entries that are most correlated with y.
        """
        if len(self._gram_rows) < self.member_count + _PREFETCH_ROW_COUNT:
            gains = self._compute_gains(False)
            self._prefetch_gram_rows(self.members, gains, np.abs(self._projections))
        return np.array(sorted(self._gram_rows), np.intp)

    def set_min_pivot(self, min_pivot: float) -> None:
        """Require this squared distance from the members' span of every column added later."""
        self._min_pivot = max(min_pivot, self._pivot_resolution)

    def reset_members(self, members: Indices) -> None:
        """Rebuild the tables for `members`, which clears the rounding errors of earlier moves."""
        members = members[: self.max_size]
        self.member_count = 0
        self.rss = self.energy
        self._correlations[:] = self._projections
        self._pivots[:] = self._gram_diagonal
        self._fetch_gram_rows(members)
        if members.size < _MIN_BLOCK_SIZE or not self._add_block(members):
            for column in members.tolist():
                self.add_column(column)

    def find_best_addition(self, nonnegative: bool) -> tuple[int, float]:
        """Return a column and the RSS with it. The RSS is infinite if none can be added."""
        gains = self._compute_gains(nonnegative)
        column = int(gains.argmax())
        gain = gains.item(column)
        can_add = self.member_count < self.max_size and gain >= 0
        return column, self.rss - gain if can_add else np.inf

    def find_best_removal(self) -> tuple[int, float]:
        """Return a position in `members` and the RSS without it: infinite for an empty subset."""
        position, loss = moves.find_best_removal(self._inverse, self._values, self.member_count)
        return position, self.rss + loss

    def find_best_exchange(self, nonnegative: bool) -> tuple[int, int, float]:
        """Return a position to remove, a column to add, and the RSS after both."""
        position, column, gain = moves.find_best_exchange(
            *self._tables, self.member_count, self._min_pivot, nonnegative
        )
        return position, column, self.rss - gain

    def add_column(self, column: int) -> None:
        """Add `column`, unless the members already span it."""
        if column not in self._gram_rows:
            self._prefetch_gram_rows(np.array([column]), self._compute_gains(False))
        if self._pivots[column] <= self._min_pivot:
            return
        gram_row = self._gram_rows[column]
        self.rss -= moves.add_column(*self._tables, self.member_count, gram_row, column)
        self.member_count += 1

    def remove_member(self, position: int) -> None:
        """Remove `members[position]`. The last member moves to that position."""
        self.rss += moves.remove_member(*self._tables, self.member_count, position)
        self.member_count -= 1

    def _has_pivot_below(self, limit: float) -> bool:
        pivots = self._pivots
        return bool(np.count_nonzero(pivots[pivots < limit] > self._min_pivot))

    def _add_block(self, members: Indices) -> bool:
        """Fill an empty subset by matrix products. Return False if they are ill-conditioned."""
        rows = np.array([self._gram_rows[column] for column in members.tolist()])
        count = members.size
        try:
            inverse = np.linalg.inv(rows[:, members].astype(self._inverse.dtype))
        except np.linalg.LinAlgError:
            return False
        if not np.abs(inverse).max() < min(1e5, 1 / self._min_pivot):
            return False
        regressions = np.matmul(inverse.astype(rows.dtype), rows, out=self._regressions[:count])
        self._inverse[:count, :count] = inverse
        self._members[:count] = members
        self.member_count = count
        self._values[:count] = inverse @ self._projections[members]
        self.rss -= float(np.vdot(self.values, self._projections[members]).real)
        self._correlations -= (self.values.conj().astype(rows.dtype) @ rows).conj()
        self._pivots -= np.einsum("ij,ij->j", rows.conj(), regressions).real
        self._pivots[members] = -1
        return True

    def _compute_gains(self, nonnegative: bool) -> Vector:
        return moves.compute_gains(self._correlations, self._pivots, self._min_pivot, nonnegative)

    def _prefetch_gram_rows(self, required: Indices, *priorities: Vector) -> None:
        """Fetch the rows `required` and those of highest `priorities`, or all if G is small."""
        if self.entry_count <= 8 * _PREFETCH_ROW_COUNT:
            self._fetch_gram_rows(np.arange(self.entry_count))
        else:
            likely_entries = (np.argsort(-each)[:_PREFETCH_ROW_COUNT] for each in priorities)
            self._fetch_gram_rows(np.concatenate((required, *likely_entries)))

    def _fetch_gram_rows(self, entries: Indices) -> None:
        if missing := sorted(set(entries.tolist()) - self._gram_rows.keys()):
            columns = self._columns
            indices = np.array(missing)
            pulses = indices * self._component_count
            if self.is_quantised:
                rows: Array = columns.compute_couplings(pulses, None)
                rows[np.arange(pulses.size), pulses] = columns.inverse_norms[pulses] > 0
            else:
                rows = columns.correlate(columns.get_columns(pulses))
            diagonal = rows[np.arange(pulses.size), pulses]
            self._pivots[indices] += diagonal - self._gram_diagonal[indices]
            self._gram_diagonal[indices] = diagonal
            entry_rows = rows.view(self._regressions.dtype).conj()
            self._gram_rows.update(zip(missing, entry_rows, strict=True))
