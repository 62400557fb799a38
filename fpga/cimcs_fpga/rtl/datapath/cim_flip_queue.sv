// Accepts a beat's pending flips in one cycle, and outputs one per cycle, lowest pulse first.
//
// It stores the first DEPTH beats that have a flip, the most that a trip can use. A flip is
// output two cycles after its push.
module cim_flip_queue #(
    parameter int SAMPLES = 4,
    parameter int DEPTH   = 32
) (
    input logic clk_i,
    input logic clear_i,

    input logic [cim_pkg::IndexBits-1:0] pulse_index_i,
    input logic [           SAMPLES-1:0] pending_i,
    input logic [           SAMPLES-1:0] signs_i,

    input  logic                          pop_i,
    output logic                          flip_valid_o,
    output logic [cim_pkg::IndexBits-1:0] flip_pulse_o,
    output logic                          flip_up_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int PointerBits = DEPTH > 2 ? $clog2(DEPTH) : 1;

  // `head_is_single` marks a beat with one flip left. It is precomputed to shorten the pop path.
  (* no_rw_check *) logic [IndexBits+2*SAMPLES:0] beats[0:(1<<PointerBits)-1];
  logic [PointerBits:0] write_pointer, read_pointer;
  logic [IndexBits-1:0] head_pulse;
  logic [SAMPLES-1:0] head_pending, head_signs, remaining;
  logic [cim_pkg::PhaseBits-1:0] sample;
  logic head_is_single;

  // Bit by bit, since x & (x - 1) would become a carry chain.
  function automatic logic [SAMPLES-1:0] clear_lowest_bit(input logic [SAMPLES-1:0] mask);
    for (int s = 0; s < SAMPLES; s++) begin
      clear_lowest_bit[s] = mask[s] && (mask & SAMPLES'((1 << s) - 1)) != '0;
    end
  endfunction

  cim_priority_encoder #(.WIDTH(SAMPLES)) priority_encoder (
      .bits_i(head_pending), .index_o(sample)
  );

  assign remaining = clear_lowest_bit(head_pending);
  assign flip_pulse_o = head_pulse | IndexBits'(sample);
  assign flip_up_o = (head_signs & head_pending & ~remaining) != '0;

  always_ff @(posedge clk_i) begin
    if (!flip_valid_o || (pop_i && head_is_single)) begin
      {head_pulse, head_pending, head_signs, head_is_single} <=
          beats[read_pointer[PointerBits-1:0]];
      flip_valid_o <= read_pointer != write_pointer;
      if (read_pointer != write_pointer) read_pointer <= read_pointer + 1'b1;
    end else if (pop_i) begin
      head_pending <= remaining;
      head_is_single   <= clear_lowest_bit(remaining) == '0;
    end
    if (pending_i != '0 && !write_pointer[PointerBits]) begin
      beats[write_pointer[PointerBits-1:0]] <=
          {pulse_index_i, pending_i, signs_i, clear_lowest_bit(pending_i) == '0};
      write_pointer <= write_pointer + 1'b1;
    end
    if (clear_i) {write_pointer, read_pointer, flip_valid_o} <= '0;
  end
endmodule
