"""The top level under Yosys: its resources, and a netlist that the harness can simulate."""

from pathlib import Path

from cimcs_fpga.boards.red_pitaya.export import PARAMETER_FILE, TOP_MODULE, build_rtl_files
from cimcs_fpga.synthesis import read_xilinx_resources, run_yosys_script
from cimcs_protocol.spec import ControllerSpec

_SYNTHESIS = f"synth_xilinx -family xc7 -top {TOP_MODULE}"
_LUTS_PER_RAM_CELL = 4  # RAM32M and RAM64M take a whole slice.


def run_yosys(spec: ControllerSpec, output_directory: Path, *steps: str) -> None:
    """Write the sources for `spec` to `output_directory`, read them, and run `steps`."""
    files = build_rtl_files(spec)
    for name, content in files.items():
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    sources = " ".join(name for name in files if name != PARAMETER_FILE)
    run_yosys_script([f"read_verilog -sv -defer {sources}", *steps], output_directory)


def estimate_resources(spec: ControllerSpec, output_directory: Path) -> dict[str, float]:
    """Return the counts of `read_xilinx_resources`, and "LUTs": those for logic and for memory."""
    run_yosys(spec, output_directory, _SYNTHESIS, "flatten", "tee -o cells.json stat -json")
    counts = read_xilinx_resources(output_directory / "cells.json")
    return counts | {"LUTs": counts["logic LUTs"] + _LUTS_PER_RAM_CELL * counts["LUT RAM cells"]}


def synthesise_netlist(spec: ControllerSpec, output_directory: Path) -> dict[str, bytes]:
    """Return a netlist of Xilinx cells, and Yosys's models of them, for `build_harness_library`.

    The memories stay as Yosys has inferred them, since it has no model of a block RAM.
    """
    options = "-flatten -noiopad -noclkbuf"
    run_yosys(
        spec,
        output_directory,
        f"{_SYNTHESIS} {options} -run begin:map_memory",
        "opt -fast -full",
        f"{_SYNTHESIS} {options} -run fine:",
        "splitnets",
        "opt_clean -purge",
        "write_verilog -noattr netlist.v",
        "write_file cells_sim.v +/xilinx/cells_sim.v",
    )
    return {name: (output_directory / name).read_bytes() for name in ("netlist.v", "cells_sim.v")}
