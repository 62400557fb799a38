"""Static checks of the RTL: lint, parameter checks, and agreement with the register map."""

import subprocess
from itertools import pairwise

import pytest

from cimcs_emulator.profile import list_shipped_profiles, load_profile
from cimcs_fpga.core import TOP_MODULE, compute_ring_timing, rtl_parameters, rtl_sources
from cimcs_fpga.generate import render_generated_files
from cimcs_fpga.register_map import REGISTERS
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import FEEDBACK_LAWS, ControllerSpec

EVERY_MODULE = {"LANES": 8, "MOMENTUM": 1, "DENSE_LANES": 8}
SHORT_RING = {
    "pulses": 108,
    "samples_per_clock": 1,
    "flips_per_trip": 6,
    "max_drive_delay_slots": 7,
}


def elaborate_core(tool, parameters, working_directory):
    sources = [str(source) for source in rtl_sources()]
    if tool == "verilator":
        command = ["verilator", "--lint-only", "-Wall", "--top-module", TOP_MODULE, *sources]
        command += [f"-G{name}={value}" for name, value in parameters.items()]
    elif tool == "icarus":
        command = ["iverilog", "-g2012", "-s", TOP_MODULE, *sources]
        command += [f"-P{TOP_MODULE}.{name}={value}" for name, value in parameters.items()]
    else:
        settings = "".join(f"chparam -set {n} {v} {TOP_MODULE}; " for n, v in parameters.items())
        steps = f"{settings} hierarchy -check -top {TOP_MODULE}; proc; check -assert"
        command = ["yosys", "-q", "-f", "verilog -sv -defer", "-p", steps, *sources]
    result = subprocess.run(command, cwd=working_directory, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_generated_files_in_checkout_are_current():
    stale = [p.name for p, text in render_generated_files().items() if p.read_text("utf-8") != text]
    assert not stale, "run `python -m cimcs_fpga.generate`"


def test_register_map_offsets_do_not_overlap():
    for lower, upper in pairwise(REGISTERS.values()):
        assert lower.offset + 4 + 4 * lower.wide <= upper.offset < 0x200


@pytest.mark.parametrize(
    "fields",
    [
        {"pulses": 2048, "slots": 5000},
        {"pulses": 64, "dense_lanes": 0},
        {"pulses": 1, "samples_per_clock": 1, "flips_per_trip": 1, "coupling_bits": 2}
        | {"value_bits": 2, "sum_bits": 8, "gain_bits": 4, "adc_bits": 4, "dac_bits": 4}
        | {"pump_table_words": 1, "capture_words": 1},
        {"pulses": 37, "samples_per_clock": 16, "flips_per_trip": 65536, "coupling_bits": 16}
        | {"value_bits": 32, "sum_bits": 52, "gain_bits": 10, "adc_bits": 16, "dac_bits": 16}
        | {"modulator": "push_pull", "lanes": 16},
    ],
    ids=["sign", "momentum", "narrowest", "widest"],
)
def test_verilator_lint_any_width_has_no_warnings(fields, tmp_path):
    assert elaborate_core("verilator", rtl_parameters(ControllerSpec(**fields)), tmp_path) == (
        0,
        "",
    )


def test_yosys_elaboration_has_no_warnings(tmp_path):
    assert elaborate_core("yosys", EVERY_MODULE, tmp_path) == (0, "")


@pytest.mark.parametrize(
    ("tool", "name", "value"),
    [
        ("verilator", "SAMPLES_PER_CLOCK", 3),
        ("verilator", "ADDRESS_BITS", 25),
        ("icarus", "LANES", 24),
        ("icarus", "DENSE_LANES", 8),
        ("yosys", "SUM_BITS", 20),
    ],
)
def test_elaboration_invalid_parameter_names_the_rule(tool, name, value, tmp_path):
    return_code, output = elaborate_core(tool, {name: value}, tmp_path)
    assert return_code != 0
    assert f"{name}_must" in output


@pytest.mark.parametrize("profile", list_shipped_profiles())
def test_ring_timing_shipped_profile_fits_its_slots(profile):
    spec = load_profile(profile).controller
    rtl_parameters(spec)
    assert spec.slots in (None, compute_ring_timing(spec).slots)


@pytest.mark.parametrize(
    ("fields", "parameters"),
    [
        ({}, (1, 32)),
        ({"dense_lanes": 0}, (1, 0)),
        ({"feedback_laws": ("sign",)}, (0, 0)),
        ({"slots": 160}, (0, 0)),
        ({"slots": 160, "feedback_laws": FEEDBACK_LAWS}, (1, 128)),
        ({"slots": 300, "feedback_laws": FEEDBACK_LAWS}, (1, 64)),
    ],
)
def test_rtl_parameters_follow_laws_and_slots(fields, parameters):
    actual = rtl_parameters(ControllerSpec(**SHORT_RING, lanes=64, **fields))
    assert (actual["MOMENTUM"], actual["DENSE_LANES"]) == parameters


@pytest.mark.parametrize(
    ("fields", "message", "remedy"),
    [
        ({"dense_lanes": 32}, "'amplitude-control' .* set dense_lanes = 128", {"dense_lanes": 128}),
        ({"slots": 158}, "needs 159 .* no value of dense_lanes", {"dense_lanes": 0}),
        (
            {"slots": 200, "flips_per_trip": 32, "lanes": 8, "dense_lanes": 0},
            "'momentum' .* set lanes = 32,",
            {"lanes": 32},
        ),
        (
            {"slots": 152},
            "'momentum' .* needs 155 .* no value of lanes .* feedback_laws",
            {"feedback_laws": ("sign",)},
        ),
    ],
)
def test_ring_timing_too_short_for_law_names_a_remedy_that_fits(fields, message, remedy):
    fields = {**SHORT_RING, "slots": 160, "feedback_laws": FEEDBACK_LAWS, **fields}
    with pytest.raises(InputError, match=message):
        compute_ring_timing(ControllerSpec(**fields))
    assert compute_ring_timing(ControllerSpec(**fields | remedy)).slots == fields["slots"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"samples_per_clock": 3}, "samples_per_clock must be"),
        ({"lanes": 48}, "lanes must be a power of two"),
        ({"lanes": 4}, "lanes must be a power of two"),
        ({"dense_lanes": 12}, "dense_lanes must be a power of two from 8"),
        ({"dense_lanes": 8, "slots": 99999}, "list all four in feedback_laws"),
        ({"pulses": 65536}, "1 GiB of couplings"),
    ],
)
def test_rtl_parameters_unsupported_spec_raises_input_error(fields, message):
    with pytest.raises(InputError, match=message):
        rtl_parameters(ControllerSpec(**fields))
