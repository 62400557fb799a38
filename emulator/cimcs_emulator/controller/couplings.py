"""The coupling memory. Columns with few non-zeros are stored sparsely, for cheaper flips."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32 as i32
from numpy import uint64 as u64
from numpy.typing import NDArray

from cimcs_emulator.allocation import allocate_rows, round_up
from cimcs_emulator.jit import inlined, kernel
from cimcs_emulator.vectors import WIDE_LANES

Words = NDArray[np.signedinteger[Any]]

# Adding one sparse entry takes about as long as adding this many words of a dense column.
_WORDS_PER_ENTRY = 24
# Sparse columns are padded to a multiple of this, so that their loop can be unrolled.
GROUP_ENTRIES = 4
_SCAN_WORDS = 32
_INITIAL_POOL_WORDS = 1 << 26  # Address space only: a page is committed when it is written.
DENSE = -1


class Columns(NamedTuple):
    """Two pools of words. Column j has `spans[j]` = (start, stop), or (start, `DENSE`)."""

    spans: NDArray[np.int64]
    dense_words: Words  # Each column is zero-padded to `dense_length`.
    dense_length: int
    entry_words: Words
    entry_rows: NDArray[np.uint32]
    used_counts: NDArray[np.int64]  # of `dense_words` and of `entry_words`


class CouplingMemory:
    """A square matrix, whose memory is proportional to what has been stored in it."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    @classmethod
    def allocate(cls, pulse_count: int, dtype: type[np.signedinteger[Any]]) -> "CouplingMemory":
        """Return an all-zero matrix of coupling words of `dtype`."""
        dense_length = round_up(pulse_count, WIDE_LANES)
        word_count = min(pulse_count * dense_length, _INITIAL_POOL_WORDS)
        return cls(
            Columns(
                spans=np.zeros((pulse_count, 2), np.int64),
                dense_words=_allocate_pool(word_count, dtype),
                dense_length=dense_length,
                entry_words=np.empty(word_count // _WORDS_PER_ENTRY, dtype),
                entry_rows=np.empty(word_count // _WORDS_PER_ENTRY, np.uint32),
                used_counts=np.zeros(2, np.int64),
            )
        )

    @property
    def words(self) -> Words:
        """The pool of dense columns."""
        return self.columns.dense_words

    def store_columns(self, indices: NDArray[np.integer[Any]], words: Words) -> None:
        """Store `words`, of shape (len(indices), pulse_count), as the columns `indices`."""
        words = _to_read_only(words, self.words.dtype)
        self._store_with_growth(_store_dense_form, _to_read_only(indices, np.int32), words)

    def store_sparse_columns(
        self,
        indices: NDArray[np.int32],
        words: Words,
        rows: NDArray[np.int32],
        column_starts: NDArray[np.int64],
    ) -> None:
        """Store the columns `indices`, given in the sparse form of a `Load`."""
        self._store_with_growth(
            _store_sparse_form,
            _to_read_only(indices, np.int32),
            _to_read_only(words, self.words.dtype),
            _to_read_only(rows, np.int32),
            _to_read_only(column_starts, np.int64),
        )

    def _store_with_growth(self, store: Any, indices: NDArray[np.int32], *arrays: Any) -> None:
        stored_count = 0
        while (stored_count := store(self.columns, stored_count, indices, *arrays)) < indices.size:
            columns = self.columns
            dense_count, entry_count = columns.used_counts
            length = columns.dense_length
            self.columns = columns._replace(
                dense_words=_grow_pool(columns.dense_words, dense_count, length),
                entry_words=_grow_pool(columns.entry_words, entry_count, length),
                entry_rows=_grow_pool(columns.entry_rows, entry_count, length),
            )


def _allocate_pool(size: int, dtype: Any) -> NDArray[Any]:
    return allocate_rows(1, size, dtype, np.empty).ravel()


def _grow_pool(pool: NDArray[Any], used_count: int, min_free_count: int) -> NDArray[Any]:
    """Return `pool`, or a copy of about twice its size if it has too little free space."""
    if used_count + min_free_count <= pool.size:
        return pool
    grown = _allocate_pool(2 * used_count + min_free_count, pool.dtype)
    grown[:used_count] = pool[:used_count]
    return grown


def _to_read_only(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Return a contiguous, read-only view, so that a kernel is compiled for one array type."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@inlined
def _reserve_column(columns: Columns, j: int, nonzero_count: int) -> bool:
    """Set `spans[j]` for a new column j, and pad it if sparse. Return False if a pool is full.

    A reloaded column reuses its span or becomes dense, so reloading cannot exhaust the memory.
    """
    start, stop = columns.spans[j, 0], columns.spans[j, 1]
    entry_count = nonzero_count + -nonzero_count % GROUP_ENTRIES
    if stop != DENSE and entry_count > stop - start:
        if start == stop and entry_count * _WORDS_PER_ENTRY <= columns.dense_length:
            start = columns.used_counts[1]
            stop = start + entry_count
            if stop > columns.entry_words.size:
                return False
            columns.used_counts[1] = stop
        else:
            start, stop = columns.used_counts[0], DENSE
            if start + columns.dense_length > columns.dense_words.size:
                return False
            columns.used_counts[0] += columns.dense_length
        columns.spans[j, 0], columns.spans[j, 1] = start, stop
    for k in range(start + nonzero_count, stop):
        columns.entry_words[k] = 0
        columns.entry_rows[k] = k - start  # Distinct rows avoid a dependency chain.
    return True


@kernel
def _store_dense_form(
    columns: Columns, first: int, indices: NDArray[np.int32], words: Words
) -> int:
    """Store from `indices[first]` on. Returns the position at which it stopped."""
    for k in range(first, indices.size):
        column = words[k]
        prefix_size = column.size // 8  # Long enough to detect a dense column early
        nonzero_count = _count_nonzero(column, 0, prefix_size)
        if nonzero_count * _WORDS_PER_ENTRY <= columns.dense_length:
            nonzero_count += _count_nonzero(column, prefix_size, column.size)
        if not _reserve_column(columns, indices[k], nonzero_count):
            return k
        start, stop = columns.spans[indices[k], 0], columns.spans[indices[k], 1]
        if stop == DENSE:
            for i in range(column.size, columns.dense_length):
                columns.dense_words[u64(start + i)] = 0
            for i in range(column.size):
                columns.dense_words[u64(start + i)] = column[i]
            continue
        row = 0
        for entry in range(start, start + nonzero_count):
            while row + _SCAN_WORDS <= column.size and _is_group_zero(column, row):
                row += _SCAN_WORDS
            while column[u64(row)] == 0:
                row += 1
            columns.entry_words[entry], columns.entry_rows[entry] = column[row], row
            row += 1
    return indices.size


@kernel
def _store_sparse_form(
    columns: Columns,
    first: int,
    indices: NDArray[np.int32],
    words: Words,
    rows: NDArray[np.int32],
    column_starts: NDArray[np.int64],
) -> int:
    """Store from `indices[first]` on. Returns the position at which it stopped."""
    for k in range(first, indices.size):
        source = column_starts[k]
        entry_count = column_starts[k + 1] - source
        if not _reserve_column(columns, indices[k], entry_count):
            return k
        start, stop = columns.spans[indices[k], 0], columns.spans[indices[k], 1]
        if stop == DENSE:
            columns.dense_words[start : start + columns.dense_length].fill(0)
        for entry in range(entry_count):
            word, row = words[source + entry], rows[source + entry]
            if stop == DENSE:
                columns.dense_words[start + row] = word
            else:
                columns.entry_words[start + entry], columns.entry_rows[start + entry] = word, row
    return indices.size


@inlined
def _count_nonzero(words: Words, start: int, stop: int) -> int:
    nonzero_count = i32(0)
    for i in range(start, stop):
        nonzero_count = i32(nonzero_count + (words[u64(i)] != 0))
    return int(nonzero_count)


@inlined
def _is_group_zero(column: Words, first_row: int) -> bool:
    bits = 0
    for i in range(_SCAN_WORDS):
        bits |= column[u64(first_row + i)]
    return bits == 0
