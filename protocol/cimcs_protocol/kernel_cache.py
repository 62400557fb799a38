"""The disk cache of the host's and the emulator's numba kernels.

A cache fault costs a compilation and never fails a solve. numba's own cache raises if its directory
is read-only or full, loads damaged files, and ignores changes to a callee in another file.
"""

import hashlib
import pickle
import sys
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_BYTES = 32


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the machine code of a `numba.njit` function, if any cache directory is writable."""
    if numba.config.DISABLE_JIT:
        return
    with suppress(RuntimeError):  # numba found no writable directory: compile in each process.
        dispatcher._cache = _KernelCache(dispatcher.py_func)


@cache
def _hash_module(module_name: str) -> bytes:
    """Hash all that a module's kernels can compile in: its source, and what it has imported.

    Called as the module's first kernel is defined, so that it hashes the source that is running.
    """
    module = sys.modules[module_name]
    digest = hashlib.sha256(Path(module.__file__ or "").read_bytes())
    for value in list(vars(module).values()):
        if isinstance(value, Number):
            digest.update(repr(value).encode())
        elif (origin := _find_kernel_module(value)) not in (None, module_name):
            digest.update(_hash_module(origin))
    return digest.digest()


def _find_kernel_module(value: object) -> str | None:
    """Return the project module that defines a kernel, intrinsic or named tuple, or is `value`."""
    if isinstance(value, ModuleType) and not hasattr(value, "__path__"):  # Packages hold cycles.
        name = value.__name__
    elif type(value).__module__.startswith("numba.") or hasattr(value, "_fields"):
        name = value.__module__
    else:
        return None
    return name if name.startswith("cimcs") else None


class _KernelFiles:
    """One file for each signature: a SHA-256 digest, then the pickled machine code.

    The digest covers the source hash too, so a stale file and a damaged one are both misses.
    """

    def __init__(self, directory: Path, stem: str, source_hash: bytes) -> None:
        self._directory = directory
        self._stem = stem
        self._source_hash = source_hash

    def load(self, key: object) -> Any:
        contents = self._get_path(key).read_bytes()
        payload = contents[_DIGEST_BYTES:]
        is_valid = contents[:_DIGEST_BYTES] == self._compute_digest(payload)
        return pickle.loads(payload) if is_valid else None

    def save(self, key: object, data: object) -> None:
        # The digest also rejects a partial or interleaved write, so no rename is needed.
        payload = serialize.dumps(data)
        self._get_path(key).write_bytes(self._compute_digest(payload) + payload)

    def _get_path(self, key: object) -> Path:
        key_hash = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{self._stem}.{key_hash}.nbc"

    def _compute_digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_hash + payload).digest()


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_hash = numba.__version__.encode() + _hash_module(function.__module__)
        self._cache_file = _KernelFiles(
            Path(self.cache_path), self._impl.filename_base, source_hash
        )

    def _guard_against_spurious_io_errors(self) -> suppress:
        """numba wraps each load and save in this; a failed load is then a miss."""
        return suppress(OSError)
