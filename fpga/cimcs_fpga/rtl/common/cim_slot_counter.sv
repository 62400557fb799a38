// The slot index of each sample of a stream, LOOKAHEAD cycles before that sample.
//
// A marker flags the sample in slot 0 and loads the count; without markers the count free-runs.
// Each sample has its own counter because a round trip need not be a whole number of cycles.
module cim_slot_counter #(
    parameter int SAMPLES = 4,
    parameter int LOOKAHEAD   = 3
) (
    input  logic                                 clk_i,
    input  logic [        cim_pkg::SlotBits-1:0] slots_i,
    input  logic [                  SAMPLES-1:0] marker_i,
    output logic [SAMPLES*cim_pkg::SlotBits-1:0] slot_o
);
  localparam int SlotBits = cim_pkg::SlotBits;

  logic [cim_pkg::PhaseBits-1:0] phase;
  cim_priority_encoder #(.WIDTH(SAMPLES)) marker_encoder (.bits_i(marker_i), .index_o(phase));

  logic [SlotBits-1:0] wrap_threshold = '0, wrapping_step = '0;
  always_ff @(posedge clk_i) begin
    wrap_threshold   <= slots_i - SlotBits'(2 * SAMPLES);
    wrapping_step <= SlotBits'(SAMPLES) - slots_i;
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic [SlotBits-1:0] count = '0;
    logic wraps = 1'b0;  // in this cycle
    always_ff @(posedge clk_i) begin
      wraps <= marker_i == '0 && !wraps && count >= wrap_threshold;
      if (marker_i != '0) count <= SlotBits'((LOOKAHEAD + 1) * SAMPLES + s) - SlotBits'(phase);
      else count <= count + (wraps ? wrapping_step : SlotBits'(SAMPLES));
    end
    assign slot_o[s*SlotBits+:SlotBits] = count;
  end
endmodule
