// One ADC channel as two's complement, two clocks after its pins.
// The code is offset binary with a negative slope: 0x0000 is +8191 and 0x1FFF is 0.
module red_pitaya_adc (
    input  logic        sample_clk_i,
    input  logic [13:0] code_i,
    output logic [13:0] word_o = '0
);
  localparam logic [13:0] ZeroCode = 14'h1FFF;

  (* IOB = "TRUE" *) logic [13:0] registered_code = ZeroCode;

  always_ff @(posedge sample_clk_i) begin
    registered_code <= code_i;
    word_o <= registered_code ^ ZeroCode;
  end
endmodule
