"""Mutation test of the benches: inject one fault at a time into a copy of the RTL.

WORDS are part of a fault's name.

Each fault runs only the bench that must catch it. Run `pytest tests/fpga` first: a bench that fails
on the unmodified RTL would count as catching every fault.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click
import pytest

from cimcs_fpga.core import RTL_DIRECTORY
from harness.tables import print_table

TEST_DIRECTORY = Path(__file__).parents[2] / "tests" / "fpga"


class Bench(NamedTuple):
    pytest_filter: str  # for `pytest -k`
    cocotb_test: str = ""  # by default, all those of the pytest case


class Fault(NamedTuple):
    name: str
    module: str  # without the prefix cim_
    original: str
    mutated: str
    bench: Bench | None = None  # by default, the module's own


EQ5_BENCH = Bench("eq5_drive")
AXI_BENCH = Bench("bus_bridge and 4100", "test_bus_bridge_worst_case_master_meets_axi_rules")
RANDOM_RUNS_TEST = "test_core_random_runs_match_model"
LAWS_BENCH = Bench("laws_rows", "test_core_every_law_matches_model")

# fmt: off
FAULTS = [
    Fault("Eq. 6 has the wrong sign", "eq6_changes", "subtract <= up_pipe", "subtract <= !up_pipe"),
    Fault(
        "subtraction is off by one", "lane", "accumulator, 1'b1}", "accumulator, 1'b0}",
        Bench("eq6_changes"),
    ),
    Fault("a change is not sign-extended", "eq6_fields", "logic signed [CH", "logic [CH"),
    Fault("the drive is not clamped", "eq5_level", "out_of_range ? '1 : ", "", EQ5_BENCH),
    Fault("a large product wraps", "eq5_level", "in_range ? scaled", "1'b1 ? scaled", EQ5_BENCH),
    Fault("truncation instead of rounding", "eq5_level", "rounding_term + ", "", EQ5_BENCH),
    Fault("F(h) = h for signed sources", "eq5_level", "? -field_i :", "? field_i :", EQ5_BENCH),
    Fault("a tie reads as up", "sign_reader", "word > offset", "word >= offset"),
    Fault("r = 0 consumes a flip", "sign_reader", "!is_zero[s] && ", ""),
    Fault("round robin is off by one", "flip_arbiter", "> last_flip_pulse", ">= last_flip_pulse"),
    Fault("one flip over the limit", "flip_arbiter", "flips == IndexBits'(1)", "flips == '0"),
    Fault("hold-off is one trip too long", "sequencer", "trip < hold_off", "trip <= hold_off"),
    Fault("capture stores an extra pulse", "capture", "< end_pulse", "<= end_pulse"),
    Fault("an extra reserved slot", "ring_timing", "< reserved_end", "<= reserved_end"),
    Fault("an underflow is not detected", "drive_output", ">= written_beats", "> written_beats"),
    Fault("the interlock is ignored", "fault_monitor", "<= !interlock_closed_i ||", "<="),
    Fault(
        "the interlock acts only in a run", "fault_monitor",
        "!interlock_closed_i", "(busy_i && !interlock_closed_i)",
    ),
    Fault(
        "the interlock is not latched", "fault_monitor",
        "(interlock_opened_o && !acknowledge_interlock_i)", "1'b0",
    ),
    Fault(
        "the interlock is clear at power-up", "fault_monitor", "opened_o = 1'b1", "opened_o = 1'b0",
    ),
    Fault("the interlock does not halt a run", "fault_monitor", "|| interlock_opened_o ||", "||"),
    Fault(
        "an open interlock can be acknowledged", "fault_monitor",
        "!interlock_closed_i || (interlock_opened_o && !acknowledge_interlock_i)",
        "(!interlock_closed_i || interlock_opened_o) && !acknowledge_interlock_i",
    ),
    *(
        Fault(
            f"{signal} clears the interlock", "fault_monitor",
            "!acknowledge_interlock_i", f"!acknowledge_interlock_i && !{signal}_i",
        )
        for signal in ("start", "abort_run", "reset")
    ),
    Fault(
        "the interlock leaves reserved slots pumped", "pump_output",
        "if (outputs_off_i)", "if (outputs_off_i && !reserved_slot[s])",
    ),
    Fault(
        "the interlock leaves the idle pump", "pump_output",
        "if (outputs_off_i)", "if (outputs_off_i && reserved_slot[s])",
    ),
    Fault(
        "the interlock leaves the idle drive", "drive_output",
        "if (outputs_off_i)", "if (outputs_off_i && driven_i)",
    ),
    Fault(
        "the interlock leaves the phase", "drive_output",
        "(outputs_off_i) {drive_phases_o[s], ", "(outputs_off_i) {",
    ),
    Fault(
        "the interlock misses a short opening", "core",
        "lock_good, interlock_stretched", "lock_good, interlock_ok",
        Bench("interlock and im_pm", "test_interlock_opened_between_edges_is_latched"),
    ),
    Fault(
        "the request FIFO overflows", "async_fifo", "Depth - 4", "Depth + 1",
        Bench("bus_bridge and 700"),
    ),
    Fault(
        "BVALID does not wait for BREADY", "bus_bridge",
        " || (s_axi_bvalid && !s_axi_bready)", "", AXI_BENCH,
    ),
    Fault(
        "RDATA changes while stalled", "bus_bridge",
        "if (send_reply) s_axi_rdata", "s_axi_rdata", AXI_BENCH,
    ),
    Fault(
        "RVALID waits for RREADY", "bus_bridge",
        "!s_axi_rvalid || s_axi_rready", "s_axi_rready", AXI_BENCH,
    ),
    Fault(
        "a write does not wait for W", "bus_bridge",
        "awvalid && s_axi_wvalid", "awvalid", AXI_BENCH,
    ),
    Fault(
        "RRESP depends combinationally on an input", "bus_bridge",
        "rresp = Okay", "rresp = s_axi_rvalid ? Okay : {2{s_axis_tlast}}", AXI_BENCH,
    ),
    Fault(
        "VALID stays high after ARESETn falls", "bus_bridge",
        " or negedge aresetn) begin\n    if (!aresetn) begin\n      {s_axi",
        ") begin\n    if (!aresetn) begin\n      {s_axi",
        AXI_BENCH,
    ),
    Fault(
        "push-pull uses ones' complement", "eq5_drive", " + DAC_BITS'(PUSH_PULL)", "",
        Bench("unaligned", RANDOM_RUNS_TEST),
    ),
    Fault(
        "a counter is not cleared between runs", "core",
        ".clear_i(run_begins), .events_i(sat", ".clear_i(reset), .events_i(sat",
        Bench("typical", RANDOM_RUNS_TEST),
    ),
    Fault(
        "flips that were not granted stay queued", "eq6",
        ".new_trip_i(train_begins_i)", ".new_trip_i(1'b0)", Bench("typical", RANDOM_RUNS_TEST),
    ),
    Fault(
        "reset does not halt a run", "core", "reset || link_was_reset", "link_was_reset",
        Bench("faults", "test_core_reset_halts_run"),
    ),
    Fault("laws: the self term wraps", "self_term", "in_range ? total", "1'b1 ? total"),
    Fault("laws: the integrator is never cleared", "self_term", "magnitude < int", "16'd0 < int"),
    Fault("laws: error_min is ignored", "error_update", "is_below ? error_min_i : ", ""),
    Fault("laws: the weight is truncated", "error_update", "weight + 33'sd16384", "weight"),
]
FAULTS += [
    Fault(f"laws: {name}", module, original, mutated, LAWS_BENCH)
    for name, module, original, mutated in [
        ("the weighted field is truncated", "eq5_level", "11'd1024", "11'd0"),
        ("the drive offset is integrated", "eq5_drive", "level - (DAC_BITS + 1)'(offset)", "level"),
        ("X ignores the slot sign", "sign_reader", "difference = inverted[s]", "difference = 1'b0"),
        ("r = 0 gets feedback terms", "sign_reader", "&& !is_zero[s];", ";"),
        ("X is not clamped", "pulse_state", "scaled > MaxAmplitude", "1'b0"),
        (
            "the first update uses an old X", "pulse_state",
            "(has_history_i ? stored_amplitudes", "(1'b1 ? stored_amplitudes",
        ),
        ("e is updated in every trip", "trip_schedule", " && period_ends", ""),
        ("the schedule does not advance", "trip_schedule", "(pump_index_i)", "(17'd0)"),
        ("r = 0 gets the uniform coupling", "uniform_coupling", "is_uncoupled[s] ?", "1'b0 ?"),
        ("a tie replaces the best state", "best_state", "energy < best", "energy <= best"),
        ("the energy omits a linear field", "best_state", " + (SUM_BITS + 1)'(linear_field)", ""),
        ("u is not clamped above", "dense_columns", "unclamped[18:14] == '0 ?", "1'b1 ?"),
        ("u ignores the reference", "dense_columns", "<= reference ?", "<= 1'b0 ?"),
        ("the dense fields accumulate", "dense_fields", "WRITE_BACK(0)", "WRITE_BACK(1)"),
        ("a dense law ignores the hold-off", "feedback", " && flipping_i", ""),
    ]
]
# fmt: on


def find_failing_test(fault):
    """Return the first cocotb test that fails with `fault`, or None, as for a compile error."""
    bench = fault.bench or Bench(fault.module)
    test_files = [str(TEST_DIRECTORY / name) for name in ("test_modules.py", "test_core.py")]
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        rtl_directory = Path(shutil.copytree(RTL_DIRECTORY, Path(directory, "rtl")))
        (source,) = rtl_directory.rglob(f"cim_{fault.module}.sv")
        text = source.read_text()
        if (match_count := text.count(fault.original)) != 1:
            sys.exit(f"{source.name}: `{fault.original}` occurs {match_count} times, expected 1")
        source.write_text(text.replace(fault.original, fault.mutated))
        patch.setenv("CIMCS_RTL", str(rtl_directory))
        patch.setenv("CIMCS_BENCH_TEST", bench.cocotb_test)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            pytest.main(["-x", "-k", bench.pytest_filter, *test_files])
    failure = re.search(r"(\w+_bench\.\w+) failed", output.getvalue())
    return failure and failure[1]


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
def main(words):
    faults = [fault for fault in FAULTS if " ".join(words) in fault.name]
    undetected_faults = []

    def generate_rows():
        for fault in faults:
            if not (failing_test := find_failing_test(fault)):
                undetected_faults.append(fault)
            yield fault.name, f"cim_{fault.module}", failing_test or "NOT CAUGHT"

    print_table(["fault", "module", "caught by"], generate_rows())
    print(f"{len(faults) - len(undetected_faults)} of {len(faults)} faults caught")
    sys.exit(bool(undetected_faults))
