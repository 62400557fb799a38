// Arithmetic right shift that rounds half up, with a latency of ShifterLatency cycles.
//
// `shift_i` is constant during a run. `data_i` plus half of 2^`shift_i` must fit in WIDTH bits.
module cim_rounding_shifter #(
    parameter int WIDTH = 32
) (
    input  logic                    clk_i,
    input  logic        [      4:0] shift_i,
    input  logic signed [WIDTH-1:0] data_i,
    output logic signed [WIDTH-1:0] data_o
);
  logic signed [WIDTH-1:0] rounding_term, rounded, coarse;

  // `keep` gives each shifter a local copy of this register.
  logic [4:0] shift;
  (* keep *) always_ff @(posedge clk_i) shift <= shift_i;

  always_ff @(posedge clk_i) begin
    rounding_term <= (WIDTH'(1) << shift) >> 1;
    data_o <= coarse >>> shift[1:0];
    coarse <= rounded >>> {shift[4:2], 2'b0};
    rounded <= data_i + rounding_term;
  end
endmodule
