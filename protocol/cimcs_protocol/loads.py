"""Split a `Load` into smaller ones, and send a sparse one to any machine."""

from collections.abc import Iterator
from itertools import pairwise
from typing import cast

import numpy as np
from msgspec.structs import replace

from cimcs_protocol import checks
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Load
from cimcs_protocol.schema import validate_record

_DENSE_CHUNK_BYTES = 1 << 24


def load_couplings(machine: Machine, request: Load) -> int:
    """Call `machine.load`, with dense columns if `request` is sparse and the machine needs them."""
    if request.rows is None or (description := machine.describe()).sparse_loads:
        return machine.load(request)
    request = validate_record(request)
    checks.check_load(request, description.controller)
    couplings_id = request.couplings_id
    column_bytes = request.pulses * request.words.itemsize
    for chunk in split_load(request, _DENSE_CHUNK_BYTES // column_bytes):
        couplings_id = machine.load(replace(to_dense_load(chunk), couplings_id=couplings_id))
    return cast(int, couplings_id)


def split_load(request: Load, max_column_count: int) -> Iterator[Load]:
    """Yield at least one request, each with up to `max_column_count` consecutive columns."""
    column_count = request.columns.size
    for start, stop in pairwise([*range(0, max(column_count, 1), max_column_count), column_count]):
        chunk = replace(request, columns=request.columns[start:stop])
        if request.rows is None or request.column_starts is None:
            yield replace(chunk, words=request.words[start:stop])
        else:
            column_starts = request.column_starts[start : stop + 1]
            entries = slice(column_starts[0], column_starts[-1])
            yield replace(
                chunk,
                words=request.words[entries],
                rows=request.rows[entries],
                column_starts=column_starts - column_starts[0],
            )


def to_dense_load(request: Load) -> Load:
    """Return a validated request with `words` of shape (columns, pulses)."""
    if request.rows is None or request.column_starts is None:
        return request
    column_count = request.columns.size
    words = np.zeros((column_count, request.pulses), request.words.dtype)
    positions = np.repeat(np.arange(column_count), np.diff(request.column_starts))
    words[positions, request.rows] = request.words
    return replace(request, words=words, rows=None, column_starts=None)
