// The dual DAC in interleaved mode, with its inverting amplifiers.
// It starts at full scale, so that a design which does not write the zero code fails its tests.
module red_pitaya_dac_model (
    input  logic [13:0] dac_data_i,
    input  logic        dac_select_i,
    input  logic        dac_write_i,
    input  logic        dac_clk_i,
    input  logic        dac_reset_i,
    output logic [13:0] out1_o = 14'd8191,  // two's complement
    output logic [13:0] out2_o = 14'd8191
);
  logic [13:0] code_a = '0, code_b = '0;
  logic divider = 1'b0;

  always_ff @(posedge dac_write_i) begin
    if (dac_select_i) code_b <= dac_data_i;
    else code_a <= dac_data_i;
  end

  always_ff @(posedge dac_clk_i) begin
    divider <= !dac_reset_i && !divider;
    if (divider && !dac_reset_i) {out1_o, out2_o} <= {14'd8191 - code_a, 14'd8191 - code_b};
  end
endmodule
