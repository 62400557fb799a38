// An ADC channel with its inverting amplifier. The code changes at the falling edge of `clk_i`.
module red_pitaya_adc_model #(
    parameter int LATENCY_CLOCKS = 6
) (
    input  logic        clk_i,
    input  logic [13:0] level_i,  // two's complement
    output logic [13:0] code_o = 14'd8191
);
  logic [14*LATENCY_CLOCKS-1:0] pipeline = '0;  // the newest level in the high bits

  always_ff @(posedge clk_i) pipeline <= {level_i, pipeline[14*LATENCY_CLOCKS-1:14]};
  always_ff @(negedge clk_i) code_o <= 14'd8191 - pipeline[13:0];
endmodule
