"""Cholesky factor RᵀR = G of a support's Gram matrix, with column insertion and removal."""

from collections.abc import Iterator

import numpy as np

from cimcs.linalg.arrays import Indices, Mask, Matrix, Vector, find_true_indices
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros

# A unit column is treated as linearly dependent if its squared distance from the span of the other
# columns is below this.
_MIN_PIVOT = 1e-13
# Substitution with many right-hand sides is blocked at this width, so BLAS does the bulk of it.
_PANEL_WIDTH = 32
_BLOCK_COLUMNS = 128


class CholeskyFactor:
    """The factor for `members`: up to `max_rank` linearly independent unit columns of `size`."""

    def __init__(self, size: int, max_rank: int) -> None:
        self.members: Indices = np.zeros(0, np.intp)
        self.is_member = np.zeros(size, np.bool_)
        self.capacity = 0
        self._max_rank = max_rank
        self._upper = np.empty((0, 0))

    def remove_outside_support(self, support: Mask) -> None:
        """Remove the members outside `support`, a mask of shape (size,).

        If that is more than half of them, remove all: refactorising the rest is cheaper.
        """
        is_retained = support[self.members]
        positions = find_true_indices(~is_retained)
        if 2 * positions.size > is_retained.size:
            is_retained[:] = False
        elif positions.size:
            _remove_columns(self._upper, is_retained.size, positions)
        self.is_member[self.members] = is_retained
        self.members = self.members[is_retained]

    def iterate_new_blocks(self, support: Mask) -> Iterator[Indices]:
        """Grow `capacity` to fit `support`, and yield its non-members in blocks to append."""
        new_indices = find_true_indices(support & ~self.is_member)
        member_count = self.members.size
        required_capacity = member_count + new_indices.size
        if min(required_capacity, self._max_rank) > self.capacity:
            headroom = member_count // 2 + _BLOCK_COLUMNS
            self.capacity = min(self._max_rank, required_capacity + headroom)
            resized = np.empty((self.capacity, self.capacity))
            resized[:member_count, :member_count] = self._upper[:member_count, :member_count]
            self._upper = resized
        for start in range(0, new_indices.size, _BLOCK_COLUMNS):
            if self.members.size < self._max_rank:
                yield new_indices[start : start + _BLOCK_COLUMNS]

    def append_columns(self, indices: Indices, cross: Matrix, block: Matrix) -> Mask:
        """Append the k columns `indices`, and return the mask of those that were added.

        `cross` is G[indices, members], shape (k, members.size), and is overwritten. `block` is
        G[indices, indices], shape (k, k). A column that depends on earlier ones is skipped.
        """
        member_count = self.members.size
        panel_width = _PANEL_WIDTH if indices.size > 16 else max(member_count, 1)
        for start in range(0, member_count, panel_width):
            stop = min(start + panel_width, member_count)
            if start:
                cross[:, start:stop] -= cross[:, :start] @ self._upper[:start, start:stop]
            _solve_lower(self._upper, cross, start, stop)
        is_added = _extend_factor(self._upper, cross, block - cross @ cross.T, self._max_rank)
        self.is_member[indices] = is_added
        self.members = np.concatenate([self.members, indices[is_added]])
        return is_added

    def solve(self, projections: Vector) -> Vector:
        """Solve G x = `projections`. Both vectors are in the order of `members`."""
        solution = projections.copy()
        _solve_lower(self._upper, solution[None], 0, solution.size)
        _solve_upper(self._upper, solution)
        return solution

    def is_well_conditioned(self) -> bool:
        """Return False if the normal equations would lose several digits of precision."""
        return bool(self._upper.diagonal()[: self.members.size].min(initial=1.0) > 0.1)


@kernel
def _solve_lower(upper: Matrix, rows: Matrix, start: int, stop: int) -> None:
    """Solve Rᵀw = row in place, for each row, within one diagonal block of R."""
    for i in range(start, stop):
        inverse = 1 / upper[i, i]
        for row in range(rows.shape[0]):
            weight = rows[row, i] * inverse
            rows[row, i] = weight
            for j in range(np.uint64(i + 1), np.uint64(stop)):  # Unsigned indices vectorise.
                rows[row, j] -= weight * upper[i, j]


@kernel
def _solve_upper(upper: Matrix, vector: Vector) -> None:
    for i in range(vector.size - 1, -1, -1):
        row = upper[i, i + 1 : vector.size]
        solved = vector[i + 1 :]
        total = 0.0
        for j in range(solved.size):
            total += row[j] * solved[j]
        vector[i] = (vector[i] - total) / upper[i, i]


@kernel
def _extend_factor(upper: Matrix, solved: Matrix, schur: Matrix, max_rank: int) -> Mask:
    """Factor the Schur complement, skipping dependent columns, and write the new columns of R."""
    new_count, start = solved.shape
    is_added = allocate_zeros(new_count, np.bool_)
    added_positions = allocate_zeros(new_count, np.intp)
    rank = start
    for i in range(new_count):
        if rank < max_rank and schur[i, i] > _MIN_PIVOT:
            is_added[i] = True
            added_positions[rank - start] = i
            rank += 1
            pivot = np.sqrt(schur[i, i])
            for j in range(i, new_count):
                schur[i, j] /= pivot
            for j in range(i + 1, new_count):
                weight = schur[i, j]
                for k in range(np.uint64(j), np.uint64(new_count)):
                    schur[j, k] -= weight * schur[i, k]
    added_count = rank - start
    for row in range(start):
        for j in range(added_count):
            upper[row, start + j] = solved[added_positions[j], row]
    for i in range(added_count):
        for j in range(i, added_count):
            upper[start + i, start + j] = schur[added_positions[i], added_positions[j]]
    return is_added


@kernel
def _remove_columns(upper: Matrix, size: int, positions: Indices) -> None:
    """Delete the columns at `positions`, and restore triangular form by Givens rotations."""
    for index in range(positions.size - 1, -1, -1):
        position = positions[index]
        for i in range(size):
            row = upper[i, max(position, i - 1) : size]
            for j in range(row.size - 1):
                row[j] = row[j + 1]
        size -= 1
        for i in range(position, size):
            top = upper[i, i:size]
            bottom = upper[i + 1, i:size]
            radius = np.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
            cosine, sine = top[0] / radius, bottom[0] / radius
            for j in range(top.size):
                a, b = top[j], bottom[j]
                top[j] = cosine * a + sine * b
                bottom[j] = cosine * b - sine * a
