"""What the array readers share: lazy loading, selection by name, and read errors."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError

HEADER_READ_BYTES = 1 << 16  # NumPy accepts a header of up to 10,000 bytes.


class StoredMatrix(NamedTuple):
    """An array in a file, described by its header. Its data is not read until `load`."""

    path: Path
    shape: tuple[int, ...]
    size_bytes: int  # the memory that loading it needs
    read_data: Callable[[], Any]
    variable: str | None = None  # its name in a file that can hold several

    def load(self) -> Any:
        """Read the data as a NumPy or SciPy sparse array, if `size_bytes` of memory are free."""
        require_memory(f"{self.path}: loading its array of shape {self.shape}", self.size_bytes)
        with wrap_read_errors(self.path):
            return self.read_data()


def find_name(candidate_names: Sequence[str], names: Iterable[str], subject: str) -> str:
    """Return the entry of `names` that matches the earliest of `candidate_names`.

    An exact match takes precedence over a case-insensitive one. If there is no match, or more than
    one, raise an `InputError` whose message starts with `subject`.
    """
    names = list(names)
    for name in candidate_names:
        case_matches = [other for other in names if other.casefold() == name.strip().casefold()]
        matches = [other for other in case_matches if other == name] or case_matches
        if len(matches) > 1:
            raise InputError(f"{subject} {name!r} appears {len(matches)} times")
        if matches:
            return matches[0]
    listed_names = names if len(names) <= 12 else [*names[:6], "...", *names[-5:]]
    reason = (
        f"{' or '.join(map(repr, candidate_names))} was not found"
        if candidate_names
        else "must be named"
    )
    raise InputError(
        f"{subject} {reason}; there are: {', '.join(map(repr, listed_names)) or 'none'}"
    )


def select_variable(
    path: Path, names: list[str], variable: str | None, default_names: Sequence[str]
) -> str:
    """Return the match of `variable`, or else the only name, or else that of `default_names`."""
    if variable is None and len(names) == 1:
        return names[0]
    return find_name([variable] if variable else default_names, names, f"{path}: the variable")


def estimate_array_bytes(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    """Count the array and, for an integer or boolean `dtype`, its float64 copy."""
    return math.prod(shape) * (dtype.itemsize + (8 if dtype.kind in "biu" else 0))


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Re-raise any exception from the block as an `InputError` that names `path`.

    Libraries raise many exception types for a corrupt file, and most omit the path.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from error
