"""Compilation options of the host's kernels."""

from typing import Any

from cimcs_protocol.kernel_compiler import Function, define_helper, define_kernel

# Sums may be reordered, but NaN and infinity are preserved.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return define_kernel(function, **_OPTIONS)


def inlined(function: Function) -> Function:
    """Compile a helper that only kernels call."""
    return define_helper(function, **_OPTIONS)
