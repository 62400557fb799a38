"""The compiler of the host's and the emulator's numba kernels.

numba optimises every function, emits its machine code, and does both again in each caller. Here a
helper is only translated to LLVM IR, and a kernel is optimised once, with its helpers inlined.
"""

import gc
import sys
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler, typed_passes, untyped_passes

from cimcs_protocol.kernel_cache import enable_disk_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels have no closures or comprehensions, and no array expressions that are worth fusing.
_UNUSED_PASSES = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def define_kernel(function: Function, **options: Any) -> Function:
    """Compile `function` at its first call from Python, and cache it on disk.

    A kernel should call only helpers: two kernels would each hold a differently optimised copy of
    the callee, and a cached and a fresh run could link different ones.
    """
    python_function = getattr(function, "py_func", function)  # A helper can be a kernel too.
    decorator = numba.njit(nogil=True, pipeline_class=_KernelCompiler, **_OPTIONS, **options)
    dispatcher = decorator(python_function)
    enable_disk_cache(dispatcher)
    return cast(Function, dispatcher)


def define_helper(function: Function, **options: Any) -> Function:
    """Compile `function` as part of each kernel that calls it. Python must not call it."""
    options |= {"no_cpython_wrapper": True, "forceinline": True, "pipeline_class": _HelperCompiler}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Omit the passes over single functions, which the passes over the module repeat."""
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """LLVM IR that is only linked into other libraries. It has no machine code or environment."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    library_class = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _UNUSED_PASSES]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        _announce_compilation()
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        # The collector would traverse numba's many small objects repeatedly, for 6% of the time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _HelperCompiler(_KernelCompiler):
    library_class = _HelperLibrary


@cache
def _announce_compilation() -> None:
    """Explain the delay once in each process, on a terminal or in a notebook."""
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        print("Compiling kernels for this CPU. Later runs reuse them.", file=sys.stderr, flush=True)
