"""Module benches. The smallest modules, such as cim_ram, are tested through their parents."""

import pytest

CASES = [
    ("stream_bench", "ring_timing", {}),
    ("stream_bench", "adc_aligner", {}),
    ("stream_bench", "drive_output", {"PULSES": 13}),
    ("stream_bench", "pump_output", {}),
    ("stream_bench", "capture", {"CAPTURE_WORDS": 32}),
    ("stream_bench", "readout", {"PULSES": 13}),
    ("datapath_bench", "sign_reader", {"PULSES": 23}),
    ("datapath_bench", "flip_arbiter", {"FLIPS": 6}),
    (
        "datapath_bench",
        "eq6_changes",
        {"PULSES": 32, "COLUMN_WORDS": 32, "LANES": 16, "CHANGE_BITS": 28},
    ),
    ("datapath_bench", "eq6_fields", {"PULSES": 21}),
    ("datapath_bench", "eq5_drive", {"PULSES": 30, "DAC_BITS": 9}),
    ("feedback_bench", "self_term", {}),
    ("feedback_bench", "error_update", {}),
    ("control_bench", "sequencer", {}),
    ("control_bench", "fault_monitor", {}),
    ("control_bench", "event_counter", {}),
    ("control_bench", "registers", {}),
]


@pytest.mark.parametrize(("bench", "module", "parameters"), CASES, ids=[c[1] for c in CASES])
def test_module_standalone_passes_its_bench(run_bench, bench, module, parameters):
    run_bench(f"cim_{module}", parameters, bench, [f"test_{module}_.*"])


@pytest.mark.parametrize(("period_ps", "stall_fraction"), [(700, 0), (4100, 0.5), (19000, 0.2)])
def test_bus_bridge_any_clock_ratio_passes_its_benches(run_bench, period_ps, stall_fraction):
    environment = {"BENCH_BUS_PS": str(period_ps), "BENCH_STALLS": str(stall_fraction)}
    tests = [
        "test_bus_bridge_stopped_clock_returns_no_clock_word",
        "test_bus_bridge_worst_case_master_meets_axi_rules",
    ]
    run_bench("cim_bus_bridge", {}, "bus_bench", tests, **environment)
