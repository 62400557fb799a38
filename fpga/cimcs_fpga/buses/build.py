"""Compile the RTL and its shim into a shared library, once for each set of parameters."""

import hashlib
import logging
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock

from cimcs_fpga.core import TOP_MODULE, rtl_sources
from cimcs_protocol.errors import MachineError

_SHIM = Path(__file__).with_name("shim.cpp")
EXCHANGE_HEADER = _SHIM.with_name("exchange.h")
_SHIM_PARAMETERS = ("SAMPLES_PER_CLOCK", "ADC_BITS", "DAC_BITS")
_LIBRARY = "core.so"
_log = logging.getLogger(__name__)


def build_library(parameters: dict[str, int]) -> Path:
    """Return the cached library for these `cim_core` parameters, compiling it if it is absent."""
    sources = {path.name: path.read_bytes() for path in (*rtl_sources(), EXCHANGE_HEADER, _SHIM)}
    options = [
        *("-CFLAGS", " ".join(f"-D{name}={parameters[name]}" for name in _SHIM_PARAMETERS)),
        *(f"-G{name}={value}" for name, value in parameters.items()),
    ]
    return build_cached_library(TOP_MODULE, sources, options)


def build_cached_library(top_module: str, sources: dict[str, bytes], options: list[str]) -> Path:
    """Return the library of `sources` (contents by file name), with extra Verilator `options`."""
    command = [
        *("verilator", "--cc", "--exe", "--build", "-j", "2"),
        *("--top-module", top_module, "-O3", "--x-assign", "fast", "--x-initial", "fast"),
        *("-Wno-fatal", "--unroll-count", "1024", "-o", _LIBRARY),
        *("-CFLAGS", "-fPIC", "-LDFLAGS", "-shared"),
        *("-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0"),  # shortest build time
        *options,
        *(name for name in sources if not name.endswith((".h", ".svh"))),
    ]
    cache_key = repr((platform.system(), platform.machine(), command, sources)).encode()
    cache_directory = platformdirs.user_cache_path("cimcs") / "rtl"
    library = cache_directory / f"{hashlib.sha256(cache_key).hexdigest()[:20]}.so"
    if not library.exists():
        try:
            cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(library.with_suffix(".lock")):
                if not library.exists():  # Another process may have built it meanwhile.
                    _compile_library(command, sources, library)
        except OSError as error:
            raise MachineError(f"cannot build the RTL in {cache_directory}: {error}") from None
    return library


def _compile_library(command: list[str], sources: dict[str, bytes], library: Path) -> None:
    if shutil.which("verilator") is None:
        raise MachineError(
            "the RTL machine needs Verilator 5, a C++ compiler and make: `apt install verilator "
            "g++ make`, `dnf install verilator gcc-c++ make` or `brew install verilator`"
        )
    _log.warning("Building the RTL with Verilator, once for this profile.")
    # Verilator's makefiles cannot take a path with spaces, so the sources are copied here.
    with tempfile.TemporaryDirectory(prefix="cimcs-rtl-") as build_directory:
        for name, text in sources.items():
            Path(build_directory, name).write_bytes(text)
        log_path = library.with_suffix(".log")
        with log_path.open("wb") as output:
            build = subprocess.run(command, cwd=build_directory, stdout=output, stderr=output)
        if build.returncode:
            raise MachineError(f"Verilator could not build the RTL: see {log_path}")
        partial_path = library.with_suffix(".partial")
        shutil.copy(Path(build_directory, "obj_dir", _LIBRARY), partial_path)
        partial_path.replace(library)
        log_path.unlink()
