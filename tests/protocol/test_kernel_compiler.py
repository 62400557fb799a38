"""Kernels and helpers compile to the right code, and only a terminal is told about it."""

import gc
import sys

import numba
import pytest

from cimcs_protocol.kernel_compiler import _announce_compilation, define_helper, define_kernel


@pytest.fixture
def compile_kernel(tmp_path, monkeypatch):
    """Return a function that compiles a helper and its caller, as in a new process."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    _announce_compilation.cache_clear()

    def compile_and_call(value):
        @define_helper
        def check_value(value):
            if value < 0:
                raise ValueError("value is negative")
            return value

        @define_kernel
        def double_value(value):
            return 2 * check_value(value)

        return double_value(value)

    return compile_and_call


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compilation_is_announced_once_and_only_on_a_terminal(
    compile_kernel, capsys, monkeypatch, is_terminal
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert compile_kernel(4) == 8
    assert compile_kernel(1.5) == 3
    output = capsys.readouterr()
    assert (output.out, output.err.count("Compiling")) == ("", is_terminal)


def test_exception_in_helper_reaches_python(compile_kernel):
    with pytest.raises(ValueError, match="value is negative"):
        compile_kernel(-1)


def test_failed_compilation_leaves_garbage_collector_enabled(compile_kernel):
    with pytest.raises(numba.TypingError):
        compile_kernel(None)
    assert gc.isenabled()
