"""Unbounded model checking: Yosys compiles a property module to AIGER, and ABC's PDR decides it.

A property module instantiates the real RTL. Its inputs are unconstrained, and so is the initial
value of a register that declares none. An output `violates_*` must be unreachable, and an output
`covers_*` must be reachable.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from cimcs_fpga.boards import red_pitaya
from cimcs_fpga.core import rtl_sources

PROPERTY_DIRECTORY = Path(__file__).parent / "properties"
CONVERTER_PATH = Path(red_pitaya.__file__).parent / "project" / "rtl" / "cim_axi3_to_lite.sv"
TIMEOUT_S = 600


def run_tool(directory, *command):
    process = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@dataclass(frozen=True)
class Model:
    directory: Path
    outputs: dict[str, int]

    def is_reachable(self, output):
        """Return whether `output` can ever be high. An undecided result fails the test."""
        script = f"read reduced.aig; cone -s -O {self.outputs[output]}; scleanup; pdr"
        log = run_tool(self.directory, "yosys-abc", "-c", script)
        is_reached = "was asserted in frame" in log
        assert is_reached != ("Property proved" in log), log
        return is_reached

    def check_properties(self):
        """Assert that each `covers_*` output is reachable, and that no other output is."""
        expected = {output: output.startswith("covers_") for output in self.outputs}
        assert set(expected.values()) == {False, True}
        assert {output: self.is_reachable(output) for output in self.outputs} == expected


@pytest.fixture
def build_model(tmp_path):
    def compile_properties(
        top, module, abstraction="", *, clocking="async2sync", parameters=(), mutation=None
    ):
        """Compile the property module `top` around the RTL's `module`.

        `abstraction` has Yosys commands that cut or expose nets of the elaborated `module`.
        `clocking` is `async2sync` for one clock, or ends in `clk2fflogic` for unrelated clocks.
        `mutation` is (module, old text, new text), and is applied to a copy of that module.
        """
        paths = {path.stem: path for path in [*rtl_sources(), CONVERTER_PATH]}
        if mutation:
            name, old_text, new_text = mutation
            text = paths[name].read_text("utf-8")
            assert text.count(old_text) == 1, f"{old_text!r} must occur once in {name}"
            paths[name] = tmp_path / paths[name].name
            paths[name].write_text(text.replace(old_text, new_text), "utf-8")
        (tmp_path / "properties").symlink_to(PROPERTY_DIRECTORY)
        settings = "".join(f" -set {name} {value}" for name, value in dict(parameters).items())
        macros = "".join(f" -D{name}={value}" for name, value in dict(parameters).items())
        # No `opt` pass: it would choose values for the uninitialised registers.
        script = f"""
            {f"chparam{settings} {module}" if settings else ""}
            hierarchy -top {module}
            rename -top {module}
            {abstraction}
            read_verilog -sv -formal {macros} properties/handshake_monitor.sv properties/{top}.sv
            hierarchy -check -top {top}
            proc; flatten; memory_collect; memory_map; opt_clean; check -assert
            {clocking}
            setundef -anyseq; opt_clean; techmap; dffunmap; aigmap; opt_clean
            write_aiger -zinit -map model.map model.aig
        """
        (tmp_path / "model.ys").write_text(script, "utf-8")
        reader = "verilog -sv -defer"
        run_tool(tmp_path, "yosys", "-q", "-f", reader, "-s", "model.ys", *paths.values())
        # Retiming moves the comparisons of words before their registers, which PDR needs.
        reduction = "read model.aig; scleanup; dretime; strash; scorr; write reduced.aig"
        run_tool(tmp_path, "yosys-abc", "-c", reduction)
        symbols = re.findall(r"^output (\d+) 0 (\w+)$", (tmp_path / "model.map").read_text(), re.M)
        return Model(tmp_path, {name: int(index) for index, name in symbols})

    return compile_properties
