// The sample clock, the gated slot clock and the DAC's strobe clocks, from the ADC's clock.
// The PLL multiplies by 8 and its VCO needs 800 MHz, so the input must be 100 to 125 MHz.
module red_pitaya_clocks (
    input logic adc_clk_p_i,
    input logic adc_clk_n_i,
    input logic aclk,
    input logic slot_clk_enable_i,  // in `sample_clk_o`: pass the next rising edge to `slot_clk_o`

    output logic sample_clk_o,
    output logic slot_clk_o,
    output logic dac_write_clk_o,  // twice the sample rate
    output logic dac_latch_clk_o,  // twice the sample rate, 45 degrees early
    output logic sample_reset_o,   // synchronous; ends 16 clocks after the PLL locks
    output logic pll_locked_o      // in `aclk`
);
  logic adc_clk, feedback_clk, pll_feedback, pll_sample, pll_write, pll_latch, raw_locked;
  logic [2:0] unused_clocks;
  logic pll_reset = 1'b0;

  IBUFDS input_buffer (.I(adc_clk_p_i), .IB(adc_clk_n_i), .O(adc_clk));
  PLLE2_BASE #(
      .CLKIN1_PERIOD(8.0), .CLKFBOUT_MULT(8), .CLKOUT0_DIVIDE(8), .CLKOUT1_DIVIDE(4),
      .CLKOUT2_DIVIDE(4), .CLKOUT2_PHASE(-45.0)
  ) pll (
      .CLKIN1(adc_clk), .CLKFBIN(feedback_clk), .CLKFBOUT(pll_feedback), .RST(pll_reset),
      .PWRDWN(1'b0), .LOCKED(raw_locked), .CLKOUT0(pll_sample), .CLKOUT1(pll_write),
      .CLKOUT2(pll_latch), .CLKOUT3(unused_clocks[0]), .CLKOUT4(unused_clocks[1]),
      .CLKOUT5(unused_clocks[2])
  );
  BUFG feedback_buffer (.I(pll_feedback), .O(feedback_clk));
  BUFG sample_buffer (.I(pll_sample), .O(sample_clk_o));
  BUFG write_buffer (.I(pll_write), .O(dac_write_clk_o));
  BUFG latch_buffer (.I(pll_latch), .O(dac_latch_clk_o));
  BUFGCE slot_buffer (.I(pll_sample), .CE(slot_clk_enable_i), .O(slot_clk_o));

  // A PLL that lost its input needs a reset. The retry period, 2^16 clocks, exceeds its lock time.
  logic [15:0] unlocked_clock_count = '0;
  cim_synchroniser locked_to_bus (
      .clk_i(aclk), .clear_i(1'b0), .data_i(raw_locked), .data_o(pll_locked_o)
  );
  always_ff @(posedge aclk) begin
    unlocked_clock_count <= pll_locked_o ? '0 : unlocked_clock_count + 1'b1;
    pll_reset <= &unlocked_clock_count[15:4];
  end

  // The asynchronous clear records a loss of lock during which `sample_clk_o` has no edge.
  logic stretched_locked, synchronised_locked;
  logic [4:0] locked_clock_count = '0;
  cim_synchroniser locked_stretcher (
      .clk_i(sample_clk_o), .clear_i(!raw_locked), .data_i(1'b1), .data_o(stretched_locked)
  );
  cim_synchroniser locked_to_samples (
      .clk_i(sample_clk_o), .clear_i(1'b0), .data_i(stretched_locked),
      .data_o(synchronised_locked)
  );
  always_ff @(posedge sample_clk_o) begin
    if (!synchronised_locked) locked_clock_count <= '0;
    else if (sample_reset_o) locked_clock_count <= locked_clock_count + 1'b1;
  end
  assign sample_reset_o = !locked_clock_count[4];
endmodule
