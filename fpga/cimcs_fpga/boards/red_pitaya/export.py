"""The files of the board's Vivado project, with a core for one profile."""

from pathlib import Path
from string import Template

from cimcs_fpga.boards.red_pitaya.sampling import validate_board_spec
from cimcs_fpga.core import (
    RTL_DIRECTORY,
    compute_column_stride_bytes,
    compute_ring_timing,
    rtl_parameters,
    rtl_sources,
)
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import ControllerSpec

PROJECT_DIRECTORY = Path(__file__).with_name("project")
DEFAULT_PROFILE = PROJECT_DIRECTORY / "profile.toml"
TOP_MODULE = "red_pitaya_top"
PARAMETER_FILE = "rtl/core_parameters.svh"
# Of the XC7Z010, with the names of `read_xilinx_resources`.
AVAILABLE_RESOURCES = {"LUTs": 17600, "flip-flops": 35200, "DSP slices": 80, "block RAMs": 60}
_BLOCK_RAM_BITS = 36 * 1024
# Beside the one in each lane: for the momentum law, and for the dense laws.
_MOMENTUM_MULTIPLIERS, _DENSE_MULTIPLIERS = 7, 2
_CORE_FILE = "red_pitaya.core"


def build_rtl_files(spec: ControllerSpec) -> dict[str, bytes]:
    """Return the top level's sources by relative path, in compile order.

    Raises `InputError` if the board cannot hold or run `spec`.
    """
    validate_board_spec(spec)
    parameters = rtl_parameters(spec)
    _validate_memory_size(spec)
    _validate_multiplier_count(parameters)
    compute_ring_timing(spec)
    assignments = ",\n".join(f".{name}({value})" for name, value in parameters.items())
    return {
        PARAMETER_FILE: f"// Written by `cimcs board export`.\n{assignments}\n".encode(),
        **_read_files(rtl_sources(), RTL_DIRECTORY, "rtl/core/"),
        **_read_files(sorted(PROJECT_DIRECTORY.glob("rtl/*.sv")), PROJECT_DIRECTORY),
    }


def build_project_files(spec: ControllerSpec, profile_path: Path) -> dict[str, bytes]:
    """Return every file of the project by relative path. `spec` is from `profile_path`."""
    rtl_files = build_rtl_files(spec)
    paths = [path for path in PROJECT_DIRECTORY.rglob("*") if path.is_file()]
    files = _read_files(paths, PROJECT_DIRECTORY) | rtl_files
    source_list = "\n      - ".join(name for name in rtl_files if name != PARAMETER_FILE)
    files[_CORE_FILE] = (
        Template(files[_CORE_FILE].decode()).substitute(sources=source_list).encode()
    )
    files[DEFAULT_PROFILE.name] = profile_path.read_bytes()
    return files


def _validate_memory_size(spec: ControllerSpec) -> None:
    """Reject a core whose two largest memories alone exceed the block RAM."""
    coupling_bits = 8 * spec.pulses * compute_column_stride_bytes(spec)
    block_count = -(-(coupling_bits + spec.adc_bits * spec.capture_words) // _BLOCK_RAM_BITS)
    if block_count > AVAILABLE_RESOURCES["block RAMs"]:
        raise InputError(
            f"pulses={spec.pulses} and capture_words={spec.capture_words} need at least "
            f"{block_count} block RAMs, but a Red Pitaya has {AVAILABLE_RESOURCES['block RAMs']}"
        )


def _validate_multiplier_count(parameters: dict[str, int]) -> None:
    """Reject a core whose lanes and feedback laws alone exceed the DSP slices."""
    lanes, dense_lanes = parameters["LANES"], parameters["DENSE_LANES"]
    count = lanes + _MOMENTUM_MULTIPLIERS * parameters["MOMENTUM"]
    count += dense_lanes + _DENSE_MULTIPLIERS if dense_lanes else 0
    if count > AVAILABLE_RESOURCES["DSP slices"]:
        raise InputError(
            f"lanes={lanes} and dense_lanes={dense_lanes} need at least {count} DSP slices, "
            f"but a Red Pitaya has {AVAILABLE_RESOURCES['DSP slices']}"
        )


def _read_files(paths: list[Path], root: Path, prefix: str = "") -> dict[str, bytes]:
    return {prefix + path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
