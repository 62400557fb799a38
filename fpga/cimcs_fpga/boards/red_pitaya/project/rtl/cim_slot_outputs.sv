// Holds the core's outputs for a slot, and disables the converters' outputs.
//
// The core's latch takes some slots to act. `outputs_enabled_o` follows the interlock pin in sample
// clocks, so the response to an open interlock does not depend on the samples per slot.
module cim_slot_outputs #(
    parameter int WIDTH = 1
) (
    input  logic             sample_clk_i,
    input  logic             enable_i,
    input  logic             interlock_ok_i,  // asynchronous
    input  logic             load_outputs_i,
    input  logic [WIDTH-1:0] core_outputs_i,
    output logic [WIDTH-1:0] held_outputs_o = '0,
    output logic             outputs_enabled_o
);
  logic [3:0] closed_slot_count = '0;
  logic interlock_closed;

  cim_synchroniser synchroniser (
      .clk_i(sample_clk_i), .clear_i(1'b0), .data_i(interlock_ok_i), .data_o(interlock_closed)
  );
  assign outputs_enabled_o = enable_i && interlock_closed && closed_slot_count[3];

  always_ff @(posedge sample_clk_i) begin
    if (load_outputs_i) held_outputs_o <= core_outputs_i;
    // After a short opening the outputs stay off for 8 slots, until the core's latch has acted.
    if (!interlock_closed) closed_slot_count <= '0;
    else if (load_outputs_i && !closed_slot_count[3]) closed_slot_count <= closed_slot_count + 1'b1;
  end
endmodule
