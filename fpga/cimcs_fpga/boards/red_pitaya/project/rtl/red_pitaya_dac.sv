// Two words a clock on the interleaved DAC bus: channel B while `dac_select_o` is high, then A.
//
// The code is offset binary with a negative slope, so all-zero pins are positive full scale.
// Every data register therefore starts at ZeroCode, and no ODDR uses its reset.
module red_pitaya_dac (
    input logic        sample_clk_i,
    input logic        dac_write_clk_i,
    input logic        dac_latch_clk_i,
    input logic        sample_reset_i,
    input logic        enable_i,  // low: both channels are at 0 V
    input logic [13:0] word_a_i,
    input logic [13:0] word_b_i,

    output logic [13:0] dac_data_o,
    output logic        dac_select_o,
    output logic        dac_write_o,
    output logic        dac_clk_o,
    output logic        dac_reset_o
);
  localparam logic [13:0] ZeroCode = 14'h1FFF;

  logic [13:0] code_a = ZeroCode, code_b = ZeroCode;
  logic delayed_reset = 1'b1;

  always_ff @(posedge sample_clk_i) begin
    code_a <= enable_i ? word_a_i ^ ZeroCode : ZeroCode;
    code_b <= enable_i ? word_b_i ^ ZeroCode : ZeroCode;
    delayed_reset <= sample_reset_i;
  end

  for (genvar k = 0; k < 14; k++) begin : g_data
    ODDR #(.DDR_CLK_EDGE("SAME_EDGE"), .INIT(ZeroCode[k])) data_register (
        .C(sample_clk_i), .CE(1'b1), .D1(code_b[k]), .D2(code_a[k]), .R(1'b0), .S(1'b0),
        .Q(dac_data_o[k])
    );
  end
  ODDR #(.DDR_CLK_EDGE("SAME_EDGE")) select_register (
      .C(sample_clk_i), .CE(1'b1), .D1(1'b1), .D2(1'b0), .R(1'b0), .S(1'b0), .Q(dac_select_o)
  );
  // The reset sets the phase of the DAC's clock divider. It ends as `dac_select_o` falls.
  ODDR #(.DDR_CLK_EDGE("SAME_EDGE"), .INIT(1'b1)) reset_register (
      .C(sample_clk_i), .CE(1'b1), .D1(delayed_reset), .D2(sample_reset_i), .R(1'b0), .S(1'b0),
      .Q(dac_reset_o)
  );
  // Inverted clocks, so that `dac_write_o` rises in the middle of each word.
  ODDR #(.DDR_CLK_EDGE("SAME_EDGE")) write_register (
      .C(dac_write_clk_i), .CE(1'b1), .D1(1'b0), .D2(1'b1), .R(1'b0), .S(1'b0), .Q(dac_write_o)
  );
  ODDR #(.DDR_CLK_EDGE("SAME_EDGE")) clock_register (
      .C(dac_latch_clk_i), .CE(1'b1), .D1(1'b0), .D2(1'b1), .R(1'b0), .S(1'b0), .Q(dac_clk_o)
  );
endmodule
