// One multiply-accumulate lane of Eq. 6. It sums a row's flips for one pulse, then loads the sum
// into a shift register that runs through the lanes while the next row accumulates.
// Each group of inputs is one cycle later than the group above it.
module cim_lane #(
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int CHANGE_BITS = 31
) (
    input logic clk_i,

    input logic                            multiply_i,
    input logic signed [COUPLING_BITS-1:0] coupling_i,
    input logic signed [   VALUE_BITS-1:0] value_i,

    input logic accumulate_i,
    input logic restart_i,
    input logic subtract_i,

    input  logic                   load_i,
    input  logic                   shift_i,
    input  logic [CHANGE_BITS-1:0] shift_in_i,
    output logic [CHANGE_BITS-1:0] change_o
);
  logic signed [COUPLING_BITS+VALUE_BITS-1:0] product;
  logic [CHANGE_BITS-1:0] accumulator;

  always_ff @(posedge clk_i) begin
    if (load_i || shift_i) change_o <= load_i ? accumulator : shift_in_i;
    // One adder adds and subtracts: an extra low bit supplies the two's complement carry-in.
    if (accumulate_i) begin
      accumulator <= CHANGE_BITS'(({restart_i ? CHANGE_BITS'(0) : accumulator, 1'b1} +
                             ({CHANGE_BITS'(product), 1'b0} ^ {(CHANGE_BITS+1){subtract_i}})) >> 1);
    end
    if (multiply_i) product <= coupling_i * value_i;
  end
endmodule
