"""HDF5 data sets, whose compressed or unwritten chunks let a small file describe any size."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.utils.validation import require_memory

MAX_CHUNK_COUNT = 1 << 22
_MAX_ITEM_BYTES = 32  # Extended-precision complex
# A resizable data set's chunks may be larger than the data set, and each is unpacked whole.
_MAX_CHUNK_EXCESS_BYTES = 1 << 26
# The library allocates several kilobytes for each chunk that one read covers.
_MAX_CHUNKS_PER_READ = 1 << 12


def read_dataset(dataset: Any) -> NDArray[Any]:
    """Read a numeric `h5py.Dataset`. Raise `ValueError` before allocating if it exceeds a limit."""
    if dataset.dtype.itemsize > _MAX_ITEM_BYTES or dataset.dtype.hasobject:
        raise ValueError(f"{dataset.name} must hold numbers, but its type is {dataset.dtype.str}")
    chunk_shape = dataset.chunks or ()
    chunk_bytes = math.prod(chunk_shape) * dataset.dtype.itemsize
    if chunk_bytes > dataset.nbytes + _MAX_CHUNK_EXCESS_BYTES:
        raise ValueError(f"{dataset.name} has shape {dataset.shape}, but chunks of {chunk_shape}")
    chunk_grid = [
        math.ceil(length / step) for length, step in zip(dataset.shape, chunk_shape, strict=False)
    ]
    if (chunk_count := math.prod(chunk_grid)) > MAX_CHUNK_COUNT:
        raise ValueError(
            f"{dataset.name} has {chunk_count} chunks, and the limit is {MAX_CHUNK_COUNT}: "
            "store it with larger chunks"
        )
    require_memory(f"{dataset.name} of shape {dataset.shape}", dataset.nbytes + chunk_bytes)
    if chunk_count <= _MAX_CHUNKS_PER_READ:
        return np.asarray(dataset[()])
    values = np.empty(dataset.shape, dataset.dtype)
    for selection in dataset.iter_chunks():
        values[selection] = dataset[selection]
    return values
