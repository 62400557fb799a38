"""Proofs that `cim_core` makes its outputs safe, whatever its bus and its datapath do."""

import pytest

# The outputs of these instances become unconstrained, which only adds behaviours.
CUT_MODULES = "bus_bridge measurement eq6 feedback eq5_drive ram ring_timing event_counter"
PROBED_NETS = """
    start abort_run feed_watchdog acknowledge_interlock busy marker_good watchdog_clocks
    idle_drive_word idle_pump_word reserved_pump_word link_was_reset out_of_order underflow
"""
ABSTRACTION = f"""
    cutpoint {" ".join(f"t:*cim_{name}*" for name in CUT_MODULES.split())}
    expose {" ".join(f"cim_core/w:{name}" for name in PROBED_NETS.split())}
"""
SMALL_CORE = {"PULSES": 8, "LANES": 8, "SAMPLES_PER_CLOCK": 1}
DENSE_CORE = SMALL_CORE | {"SAMPLES_PER_CLOCK": 2, "MOMENTUM": 1, "DENSE_LANES": 8}
CLOCKING = {"fault_properties": "async2sync", "interlock_properties": "clk2fflogic"}

# fmt: off
FAULT_MUTATIONS = {
    "abort": ("cim_fault_monitor", " || abort_run_i", ""),
    "reset": ("cim_core", "reset || link_was_reset", "link_was_reset"),
    "bus_reset": ("cim_core", "reset || link_was_reset", "reset"),
    "lock": ("cim_sequencer", "adc_armed_o, playing_o, driven_o,", "adc_armed_o, playing_o,"),
    "start_without_lock": ("cim_fault_monitor", "!locked_i", "1'b0"),
    "interlock": ("cim_fault_monitor", "was_reset_o || interlock_opened_o", "was_reset_o"),
    "marker": ("cim_fault_monitor", "!marker_good_i", "1'b0"),
    "order": ("cim_core", "out_of_order || underflow", "underflow"),
    "underflow": ("cim_core", "out_of_order || underflow", "out_of_order"),
    "watchdog": ("cim_fault_monitor", "watchdog_count - 1'b1", "watchdog_count"),
}
INTERLOCK_MUTATIONS = {
    "deadline": (
        "cim_core", "(!interlock_ok), .data_i(1'b1)", "(1'b0), .data_i(interlock_ok)"
    ),
    "latch": ("cim_fault_monitor", "!acknowledge_interlock_i", "!start_i"),
}
# fmt: on


@pytest.fixture
def build_core(build_model):
    def build_properties(top, parameters, mutation=None):
        options = {"clocking": CLOCKING[top], "parameters": parameters, "mutation": mutation}
        return build_model(top, "cim_core", ABSTRACTION, **options)

    return build_properties


@pytest.mark.parametrize("parameters", [SMALL_CORE, DENSE_CORE], ids=["sign", "dense"])
@pytest.mark.parametrize("top", CLOCKING)
def test_core_any_input_sequence_meets_safety_properties(build_core, top, parameters):
    build_core(top, parameters).check_properties()


@pytest.mark.parametrize("name", FAULT_MUTATIONS)
def test_fault_proof_mutated_core_finds_counterexample(build_core, name):
    model = build_core("fault_properties", SMALL_CORE, FAULT_MUTATIONS[name])
    assert model.is_reachable(f"violates_{name}")


@pytest.mark.parametrize("name", INTERLOCK_MUTATIONS)
def test_interlock_proof_mutated_core_finds_counterexample(build_core, name):
    model = build_core("interlock_properties", SMALL_CORE, INTERLOCK_MUTATIONS[name])
    assert model.is_reachable(f"violates_{name}")
