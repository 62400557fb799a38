"""The whole core under cocotb. CIMCS_PROFILE=FILE.toml runs the benches on that profile alone."""

import os

import msgspec
import pytest

from cimcs_emulator.profile import load_profile
from cimcs_fpga.core import (
    TOP_MODULE,
    compute_ring_timing,
    get_core_laws,
    latency_clocks,
    rtl_parameters,
)
from cimcs_protocol.spec import FEEDBACK_LAWS, ControllerSpec

RUN_TESTS = ["test_core_random_runs_match_model", "test_core_closed_loop_matches_model"]
TIMING_TESTS = [
    "test_core_one_cycle_early_reports_overrun",
    "test_core_output_during_adc_train_reports_overrun",
]
LAW_TESTS = ["test_core_every_law_matches_model", TIMING_TESTS[0]]
SHORT_LAW_TESTS = ["test_core_one_run_per_law_matches_model"]
FAULT_TESTS = [
    "test_core_abort_halts_run",
    "test_core_reset_halts_run",
    "test_core_lost_lock_halts_run",
    "test_core_lost_marker_halts_run",
    "test_core_watchdog_timeout_halts_run",
    "test_core_stopped_clock_reports_no_clock",
]


def make_small_spec(law_count=1, **fields):
    """A narrow DAC shortens the modulator table, which each bench uploads."""
    sizes = {"dac_bits": 7, "capture_words": 200, "pump_table_words": 20}
    return ControllerSpec(**{**sizes, "feedback_laws": FEEDBACK_LAWS[:law_count], **fields})


# The spec, the bus clock period in ps (the core's is 4000), its stall fraction, and the tests.
CASES = {
    "typical": (
        make_small_spec(pulses=32, flips_per_trip=4, reserved_slots=5),
        3100, 0, RUN_TESTS + TIMING_TESTS,
    ),
    "faults": (
        make_small_spec(4, pulses=11, flips_per_trip=2, reserved_slots=3),
        4000, 0, FAULT_TESTS,
    ),
    "unaligned": (
        make_small_spec(
            pulses=37, lanes=8, flips_per_trip=7, slots=301, first_slot=203, reserved_slots=61,
            erase_trips=2, output_delay_slots=6, modulator="push_pull", coupling_bits=5,
        ),
        2300, 0.4, RUN_TESTS + TIMING_TESTS[:1],
    ),
    "narrow": (
        make_small_spec(
            pulses=9, samples_per_clock=1, flips_per_trip=1, coupling_bits=2, value_bits=4,
            sum_bits=8, gain_bits=4, adc_bits=4, dac_bits=4, max_drive_delay_slots=0,
            capture_words=7, pump_table_words=1,
        ),
        9000, 0.2, RUN_TESTS + TIMING_TESTS,
    ),
    "wide": (
        make_small_spec(
            pulses=19, samples_per_clock=2, flips_per_trip=65536, coupling_bits=16, value_bits=32,
            sum_bits=52, gain_bits=10, adc_bits=16, erase_trips=1, slots=141,
        ),
        4000, 0, RUN_TESTS[:1] + TIMING_TESTS[:1],
    ),
    "eight_samples": (
        make_small_spec(
            pulses=43, samples_per_clock=8, flips_per_trip=3, gain_bits=24, slots=349, lanes=32,
        ),
        4000, 0, RUN_TESTS[:1] + TIMING_TESTS[:1],
    ),
    "default_words": (
        ControllerSpec(pulses=20, flips_per_trip=8, capture_words=200),
        4000, 0, RUN_TESTS[1:] + SHORT_LAW_TESTS,
    ),
    # The shortest latency, so the weights and self terms have the least time.
    "laws_momentum": (
        make_small_spec(
            2, pulses=8, samples_per_clock=8, flips_per_trip=1, max_drive_delay_slots=0
        ),
        4000, 0, LAW_TESTS,
    ),
    # Three rows of dense lanes, in a ring that is not a whole number of cycles.
    "laws_rows": (
        make_small_spec(
            4, pulses=21, samples_per_clock=2, flips_per_trip=5, dense_lanes=8, slots=231,
            first_slot=17, erase_trips=1, modulator="push_pull", dac_bits=10, adc_bits=11,
        ),
        3100, 0, LAW_TESTS,
    ),
    # The ring is only as long as the dense pass, and the dense lanes take narrower rows.
    "laws_back_to_back": (
        make_small_spec(
            4, pulses=49, samples_per_clock=1, flips_per_trip=2, lanes=16, dense_lanes=8,
            max_drive_delay_slots=0,
        ),
        4000, 0, SHORT_LAW_TESTS,
    ),
    "laws_narrow": (
        make_small_spec(
            4, pulses=7, samples_per_clock=1, flips_per_trip=1, coupling_bits=2, value_bits=4,
            sum_bits=8, gain_bits=4, adc_bits=4, dac_bits=4, max_drive_delay_slots=0,
            capture_words=30, pump_table_words=1, dense_lanes=16,
        ),
        4000, 0, LAW_TESTS,
    ),
    # The flips take longer than the dense pass.
    "laws_wide": (
        make_small_spec(
            4, pulses=12, samples_per_clock=1, flips_per_trip=65536, coupling_bits=16,
            value_bits=32, sum_bits=52, gain_bits=10, adc_bits=16, dac_bits=11,
        ),
        4000, 0, SHORT_LAW_TESTS,
    ),
}  # fmt: skip
INTERLOCK_TESTS = [
    "test_interlock_opened_when_idle_disables_every_slot",
    "test_interlock_opened_in_run_disables_every_slot",
    "test_interlock_unacknowledged_keeps_outputs_off",
    "test_interlock_opened_between_edges_is_latched",
]
INTERLOCK_CASES = {
    "im_pm": (
        make_small_spec(pulses=11, flips_per_trip=2, reserved_slots=3), 4000, 0,
        # Only the first test sees power-up.
        ["test_interlock_power_up_disables_outputs", *INTERLOCK_TESTS],
    ),
    "push_pull": (
        make_small_spec(
            4, pulses=5, samples_per_clock=2, flips_per_trip=1, first_slot=3, reserved_slots=7,
            modulator="push_pull", dac_bits=5,
        ),
        2300, 0.2, INTERLOCK_TESTS[:2],
    ),
}  # fmt: skip
LATENCY_SPECS = [make_small_spec(pulses=64, flips_per_trip=8, lanes=lanes) for lanes in (8, 32)]
LATENCY_SPECS += [make_small_spec(2, pulses=24, flips_per_trip=4)]
if profile := os.environ.get("CIMCS_PROFILE"):
    profile_spec = load_profile(profile).controller
    CASES = {"profile": (profile_spec, 4000, 0, RUN_TESTS + TIMING_TESTS[:1])}
    if "momentum" in get_core_laws(profile_spec):
        CASES["profile_laws"] = (profile_spec, 4000, 0, LAW_TESTS[:1])
    LATENCY_SPECS = [msgspec.structs.replace(profile_spec, output_delay_slots=0)]


@pytest.fixture
def run_core(run_bench):
    def run_tests(spec, bus_period_ps, stall_fraction, tests, bench="core_bench"):
        run_bench(
            TOP_MODULE,
            rtl_parameters(spec),
            bench,
            tests,
            BENCH_SPEC=msgspec.json.encode(spec).decode(),
            BENCH_BUS_PS=str(bus_period_ps),
            BENCH_STALLS=str(stall_fraction),
        )

    return run_tests


@pytest.mark.parametrize("case", CASES)
def test_core_each_case_passes_its_benches(run_core, case):
    run_core(*CASES[case])


@pytest.mark.parametrize("case", INTERLOCK_CASES)
def test_interlock_open_disables_outputs(run_core, case):
    run_core(*INTERLOCK_CASES[case], bench="interlock_bench")


@pytest.mark.parametrize("spec", LATENCY_SPECS)
def test_latency_any_flip_count_matches_formula(run_core, spec):
    run_core(spec, 4000, 0, ["test_core_any_flip_count_has_same_latency"])


def test_latency_with_momentum_at_2048_pulses_fits_ntt_loop():
    """The benches above and the 2048-pulse RTL machines check the RTL against this formula."""
    spec = ControllerSpec(pulses=2048, slots=5000, feedback_laws=FEEDBACK_LAWS[:2])
    assert latency_clocks(spec) <= 100
    assert compute_ring_timing(spec).slots == 5000
