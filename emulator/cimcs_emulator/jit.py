"""Compilation options of the emulator's kernels. Fast-math is off, for equal bits on every CPU."""

from typing import Any

from cimcs_protocol.kernel_compiler import Function, define_helper, define_kernel

# Reference counting and passing whole states between calls cost more than simulating a small ring.
# Kernels therefore must not allocate or return arrays, and helpers are inlined into their callers.
_OPTIONS: dict[str, Any] = {"_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return define_kernel(function, **_OPTIONS)


def inlined(function: Function) -> Function:
    """Compile a helper that only kernels call."""
    return define_helper(function, **_OPTIONS)
