"""A read-only, full, damaged or stale kernel cache costs a compilation, never a result."""

import importlib
import resource
import sys
import uuid

import pytest

from cimcs_protocol.kernel_cache import _hash_module

CALLEE_SOURCE = """
from {jit} import kernel
@kernel
def scale_value(value):
    return {factor} * value
"""
CALLER_SOURCE = """
from {jit} import kernel
from {name}_callee import scale_value
from {name}_constants import OFFSET
@kernel
def transform_value(value):
    return scale_value(value) + OFFSET
"""


@pytest.fixture(params=["cimcs.utils.jit", "cimcs_emulator.jit"])
def run_kernel(request, tmp_path, monkeypatch):
    """Import a kernel as a new process would; return its result and whether it was cached."""
    name = f"cimcs_test_{uuid.uuid4().hex}"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def import_and_run(factor=2, offset=1):
        _hash_module.cache_clear()
        sources = {
            f"{name}_constants": f"OFFSET = {offset}",
            f"{name}_callee": CALLEE_SOURCE.format(jit=request.param, factor=factor),
            name: CALLER_SOURCE.format(jit=request.param, name=name),
        }
        for module_name, source in sources.items():
            (tmp_path / f"{module_name}.py").write_text(source)
            sys.modules.pop(module_name, None)
        importlib.invalidate_caches()
        kernel = importlib.import_module(name).transform_value
        return kernel(10), bool(kernel.stats.cache_hits)

    return import_and_run


def test_cache_second_import_loads_from_disk(run_kernel):
    assert run_kernel() == (21, False)
    assert run_kernel() == (21, True)


def test_cache_changed_callee_or_imported_constant_recompiles(run_kernel):
    assert run_kernel() == (21, False)
    assert run_kernel(factor=3) == (31, False)
    assert run_kernel(factor=3, offset=2) == (32, False)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda contents: b"",
        lambda contents: contents[: len(contents) // 2],
        lambda contents: contents[:500] + bytes([contents[500] ^ 1]) + contents[501:],
    ],
    ids=["empty", "truncated", "flipped bit"],
)
def test_cache_damaged_file_is_recompiled_and_repaired(run_kernel, tmp_path, corrupt):
    run_kernel()
    paths = list(tmp_path.rglob("*.nbc"))
    assert paths
    for path in paths:
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_kernel() == (21, False)
    assert run_kernel() == (21, True)


def test_cache_full_disk_still_runs(run_kernel):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        result = run_kernel()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (21, False)
    assert run_kernel() == (21, False)  # The partial files are not loaded.


def test_cache_no_writable_directory_still_runs(run_kernel, tmp_path, monkeypatch):
    # A file where each directory would go is unwritable for root too.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert run_kernel() == (21, False)
    assert run_kernel() == (21, False)
