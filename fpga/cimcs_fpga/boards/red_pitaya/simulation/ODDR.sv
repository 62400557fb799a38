// A DDR output register in SAME_EDGE mode, with CE high and no set or reset.
// The exclusive OR of two registers has no glitch, so `Q` may be a clock.
module ODDR #(
    parameter DDR_CLK_EDGE = "SAME_EDGE",
    parameter logic INIT = 1'b0
) (
    input  logic C,
    input  logic CE,
    input  logic D1,
    input  logic D2,
    input  logic R,
    input  logic S,
    output logic Q
);
  logic rising_state = INIT, falling_state = 1'b0, second_bit = INIT;

  always @(posedge C) begin
    if (DDR_CLK_EDGE != "SAME_EDGE" || !CE || R || S) begin
      $fatal(1, "the ODDR model supports only SAME_EDGE with CE = 1, R = 0 and S = 0");
    end
    {rising_state, second_bit} <= {D1 ^ falling_state, D2};
  end
  always_ff @(negedge C) falling_state <= second_bit ^ rising_state;
  assign Q = rising_state ^ falling_state;
endmodule
