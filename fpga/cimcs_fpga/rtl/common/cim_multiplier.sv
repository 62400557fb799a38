// Signed multiplier with a latency of MultiplierLatency cycles.
//
// It may be placed far from the adders, so its operands and its product are registered.
module cim_multiplier #(
    parameter int LEFT_BITS  = 16,
    parameter int RIGHT_BITS = 16
) (
    input  logic                                   clk_i,
    input  logic signed [           LEFT_BITS-1:0] left_i,
    input  logic signed [          RIGHT_BITS-1:0] right_i,
    output logic signed [LEFT_BITS+RIGHT_BITS-1:0] product_o
);
  logic signed [LEFT_BITS-1:0] left;
  logic signed [RIGHT_BITS-1:0] right;
  logic signed [LEFT_BITS+RIGHT_BITS-1:0] raw_product;

  // `keep` stops multipliers with a common operand from sharing its register.
  (* keep *) always_ff @(posedge clk_i) {left, right} <= {left_i, right_i};

  always_ff @(posedge clk_i) begin
    product_o   <= raw_product;
    raw_product <= left * right;
  end
endmodule
