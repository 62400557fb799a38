"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from cimcs_protocol.errors import InputError


class MissingExtraError(InputError, ImportError):
    """The feature needs a package that is not installed."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this feature needs {error.name}, which is not installed: "
            f"in the cimcs source directory, run pip install '.[{extra}]'"
        ) from None
