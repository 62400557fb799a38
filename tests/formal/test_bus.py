"""Proofs of the AXI handshakes, and of the bus bridge's reset."""

import pytest

CUT_FIFOS = """
    proc; cutpoint t:*cim_async_fifo* t:*cim_synchroniser* cim_bus_bridge/w:timeout_count
    expose cim_bus_bridge/w:almost_full cim_bus_bridge/w:reply_available
    expose cim_bus_bridge/w:pending_reads
"""
SKEWED_CLOCKING = """
    simplemap t:$adff
    select -set skewed w:*.core_link_reset %a %co:+[R] t:$_DFF_PP0_ %i
    select -assert-min 1 @skewed
    techmap -map properties/reset_skew_map.v @skewed
    clk2fflogic
"""
# The RTL module and the options of each property module.
PROOFS = {
    "bridge_handshake_properties": ("cim_bus_bridge", {"abstraction": CUT_FIFOS}),
    "bridge_reset_properties": ("cim_bus_bridge", {"clocking": SKEWED_CLOCKING}),
    "converter_properties": ("cim_axi3_to_lite", {}),
}

# fmt: off
MUTATIONS = [
    ("bridge_handshake", "stability", "if (send_reply) s_axi_rdata", "s_axi_rdata"),
    ("bridge_handshake", "response_count", "awvalid && s_axi_wvalid", "awvalid"),
    ("bridge_handshake", "progress", "!s_axi_rvalid || s_axi_rready", "s_axi_rready"),
    (
        "bridge_reset", "no_stray_request",
        " or posedge core_link_reset) begin\n    if (core_link_reset) popped <= '0;\n    else",
        ") begin",
    ),
    ("converter", "stability", "if (lite_wready) lite_wvalid", "lite_wvalid"),
    ("converter", "burst", "remaining_beats == '0", "remaining_beats <= 4'd1"),
]
# fmt: on


@pytest.mark.parametrize("top", PROOFS)
def test_bus_any_legal_input_sequence_meets_properties(build_model, top):
    module, options = PROOFS[top]
    build_model(top, module, **options).check_properties()


@pytest.mark.parametrize(
    ("proof", "name", "old_text", "new_text"),
    MUTATIONS,
    ids=[f"{proof}-{name}" for proof, name, *_ in MUTATIONS],
)
def test_bus_proof_mutated_module_finds_counterexample(
    build_model, proof, name, old_text, new_text
):
    top = f"{proof}_properties"
    module, options = PROOFS[top]
    model = build_model(top, module, **options, mutation=(module, old_text, new_text))
    assert model.is_reachable(f"violates_{name}")
