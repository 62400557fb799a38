"""The exported project, read by each tool that needs neither Vivado nor a board."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from litex.build.generic_platform import IOStandard, Pins, Subsignal
from litex_boards.platforms import redpitaya

from cimcs_emulator.profile import load_profile
from cimcs_fpga.boards.red_pitaya import simulation
from cimcs_fpga.boards.red_pitaya.export import DEFAULT_PROFILE, TOP_MODULE, build_rtl_files
from cimcs_fpga.boards.red_pitaya.synthesis import run_yosys
from cimcs_fpga.core import compute_address_space_bytes

SPEC = load_profile(DEFAULT_PROFILE).controller
MODEL_PATHS = sorted(Path(simulation.__file__).parent.glob("*.sv"))
SLANG = """
import sys, pyslang
driver = pyslang.driver.Driver()
driver.addStandardArgs()
assert driver.parseCommandLine(" ".join(["slang", *sys.argv[1:]])) and driver.processOptions()
assert driver.parseAllSources() and driver.runFullCompilation()
"""
E1_PINS = {
    **{"marker_in": 3, "trigger_out": 4, "interlock_ok": 7},
    **{"lock_good": 9, "marker_out": 13, "phase_out": 15},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, run_cli):
    directory = tmp_path_factory.mktemp("export") / "project"
    assert run_cli("board", "export", "red-pitaya", "-o", directory).exit_code == 0
    return directory


@pytest.fixture(scope="module")
def harness_arguments(project):
    sources = [project / name for name in build_rtl_files(SPEC) if name.endswith(".sv")]
    return [f"-I{project / 'rtl'}", *map(str, sources + MODEL_PATHS)]


def run_tool(directory, *command):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_pin_constraints(project):
    """Return the properties of each constrained port bit, by names such as `dac_data[3]`."""
    text = (project / "constraints" / "pins.xdc").read_text()
    constraints = re.findall(r"^set_property -dict \{(.*)\} \[get_ports \{(.*)\}\]$", text, re.M)
    assert len(constraints) == text.count("set_property") == len({c[1] for c in constraints})
    return {port: dict(re.findall(r"(\w+) (\w+)", properties)) for properties, port in constraints}


def list_bit_names(port, width):
    return [port] if width == 1 else [f"{port}[{bit}]" for bit in range(width)]


def read_litex_pins(name, index=0, signal=None):
    """Return the pins and the I/O standard of a resource in LiteX's list for the board."""
    (items,) = (r[2:] for r in redpitaya._io + redpitaya._io_14 if r[:2] == (name, index))
    if signal:
        (subsignal,) = (i for i in items if isinstance(i, Subsignal) and i.name == signal)
        items = (*subsignal.constraints, *items)
    standard = next(item.name for item in items if isinstance(item, IOStandard))
    pins = next(item.identifiers for item in items if isinstance(item, Pins))
    return [(pin, standard) for pin in pins]


def test_pin_constraints_equal_the_boards_pin_list(project):
    e1_pins = dict(redpitaya._connectors)["E1"].split()
    pins = {
        **{f"adc_clk_{side}": read_litex_pins("clk125", signal=side) for side in "pn"},
        **{f"adc_data_{side}": read_litex_pins("adc", signal=f"data_{side}") for side in "ab"},
        "adc_duty_stabiliser": read_litex_pins("adc", signal="cdcs"),
        "dac_data": read_litex_pins("dac", signal="data"),
        "dac_write": read_litex_pins("dac", signal="wrt"),
        "dac_select": read_litex_pins("dac", signal="sel"),
        "dac_clk": read_litex_pins("dac", signal="clk"),
        "dac_reset": read_litex_pins("dac", signal="rst"),
        "leds": read_litex_pins("user_led", 0) + read_litex_pins("user_led", 1),
        **{port: [(e1_pins[number - 1], "LVCMOS33")] for port, number in E1_PINS.items()},
    }
    expected = {
        bit: pin
        for port, port_pins in pins.items()
        for bit, pin in zip(list_bit_names(port, len(port_pins)), port_pins, strict=True)
    }
    assert expected == {
        bit: (properties["PACKAGE_PIN"], properties["IOSTANDARD"])
        for bit, properties in read_pin_constraints(project).items()
    }


def test_pin_constraints_cover_every_port_and_pull_down_the_e1_inputs(
    project, create_spec, tmp_path
):
    run_yosys(
        create_spec(),
        tmp_path,
        "read_verilog -lib +/xilinx/cells_sim.v +/xilinx/cells_xtra.v",
        f"hierarchy -check -top {TOP_MODULE}",  # This also checks the primitives' port names.
        "proc",
        f"json -o ports.json {TOP_MODULE}",
    )
    ports = json.loads((tmp_path / "ports.json").read_text())["modules"][TOP_MODULE]["ports"]
    bits = [bit for name, port in ports.items() for bit in list_bit_names(name, len(port["bits"]))]
    constraints = read_pin_constraints(project)
    assert sorted(constraints) == sorted(bits)
    for port in ("interlock_ok", "lock_good", "marker_in"):
        assert constraints[port]["PULLTYPE"] == "PULLDOWN"


def test_slang_on_the_harness_reports_no_error(project, harness_arguments):
    run_tool(project, sys.executable, "-c", SLANG, "--top red_pitaya_harness", *harness_arguments)


def test_verilator_lint_on_the_harness_reports_no_warning(project, harness_arguments):
    options = ["--lint-only", "-Wall", "--top-module", "red_pitaya_harness"]
    run_tool(project, "verilator", *options, *harness_arguments)


def test_fusesoc_writes_a_vivado_script_with_every_source(project, tmp_path):
    fusesoc = sys.executable, "-m", "fusesoc.main", "--cores-root", project
    run_tool(tmp_path, *fusesoc, "run", "--setup", "cimcs:boards:red_pitaya")
    name = "cimcs_boards_red_pitaya_1"
    build_directory = tmp_path / "build" / name / "default"
    script = (build_directory / f"{name}.tcl").read_text()
    sources = re.findall(rf"read_verilog -sv \{{src/{name}/(.*)\}}", script)
    assert sources == [source for source in build_rtl_files(SPEC) if source.endswith(".sv")]
    for expected in ("xc7z010clg400-1", "pins.xdc", "timing.xdc", "include_dirs", TOP_MODULE):
        assert expected in script
    assert f"{name}.bit" in (build_directory / "bitstream.bif").read_text()
    readme = (project / "README.md").read_text()
    assert f"build/{name}/default" in readme
    assert f"cp {name}.bit.bin " in readme  # With -process_bitstream, bootgen ignores -o.


def test_device_tree_overlay_compiles_and_maps_the_whole_core(project, tmp_path):
    run_tool(tmp_path, "dtc", "-@", "-O", "dtb", "-o", "cimcs.dtbo", project / "linux/cimcs.dts")
    node = "/fragment@1/__overlay__/cimcs@40000000"
    address, size = map(int, run_tool(tmp_path, "fdtget", "cimcs.dtbo", node, "reg").split())
    assert address == 0x40000000
    assert size >= compute_address_space_bytes(SPEC)


def test_export_with_a_profile_passes_its_parameters_to_the_core(run_cli, tmp_path):
    profile_text = DEFAULT_PROFILE.read_text().replace("pulses = 256", "pulses = 100  # Ø")
    (tmp_path / "ring.toml").write_text(profile_text, encoding="utf-8")
    output = tmp_path / "project"
    run_cli("board", "export", "red-pitaya", "-o", output, "--profile", tmp_path / "ring.toml")
    assert ".PULSES(100)" in (output / "rtl" / "core_parameters.svh").read_text()
    assert (output / "profile.toml").read_text(encoding="utf-8") == profile_text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pulses = 256", "pulses = 512", "block RAMs, but a Red Pitaya has 60"),
        ("lanes = 32", "lanes = 128", "at least 135 DSP slices, but a Red Pitaya has 80"),
        ("slots = 625", "slots = 300", "loop is too short"),
        ("samples_per_clock = 1", "", "samples_per_clock must be 1"),
        ("clock_mhz = 125", "clock_mhz = 80", "must be 100 to 125 MHz"),
    ],
)
def test_export_with_an_unusable_profile_writes_nothing(run_cli, tmp_path, old, new, message):
    (tmp_path / "ring.toml").write_text(DEFAULT_PROFILE.read_text().replace(old, new))
    output = tmp_path / "project"
    result = run_cli(
        "board", "export", "red-pitaya", "-o", output, "--profile", tmp_path / "ring.toml"
    )
    assert (result.exit_code, output.exists()) == (1, False)
    assert message in result.output


def test_export_to_a_used_directory_is_rejected(project, run_cli):
    assert "is not empty" in run_cli("board", "export", "red-pitaya", "-o", project).output
