// A PLL whose outputs are functions of `red_pitaya_harness.clock_phase`, 16 steps an input period.
// It locks after 8 input clocks. After a loss of the input it stays unlocked until a reset.
module PLLE2_BASE #(
    parameter real CLKIN1_PERIOD = 8.0,
    parameter int CLKFBOUT_MULT = 8,
    parameter int CLKOUT0_DIVIDE = 8,
    parameter int CLKOUT1_DIVIDE = 8,
    parameter int CLKOUT2_DIVIDE = 8,
    parameter real CLKOUT2_PHASE = 0.0
) (
    input  logic CLKIN1, CLKFBIN, RST, PWRDWN,
    output logic CLKFBOUT, LOCKED, CLKOUT0, CLKOUT1, CLKOUT2, CLKOUT3, CLKOUT4, CLKOUT5
);
  localparam real VcoMhz = 1000.0 * CLKFBOUT_MULT / CLKIN1_PERIOD;
  initial begin
    if (VcoMhz < 800.0 || VcoMhz > 1600.0) $fatal(1, "VCO is %f MHz, not 800 to 1600", VcoMhz);
  end

  function automatic logic get_level(input logic [3:0] step, input int divisor, input int degrees);
    int period_steps;
    period_steps = 16 * divisor / CLKFBOUT_MULT;
    get_level = (32'(step) + 16 - degrees * period_steps / 360) % period_steps < period_steps / 2;
  endfunction

  logic [3:0] step, input_clock_count = '0;
  logic input_was_lost = 1'b0;
  logic is_present, is_running, unused_feedback;

  assign step = red_pitaya_harness.clock_phase;
  assign is_present = red_pitaya_harness.clock_present;
  assign is_running = is_present && !RST && !PWRDWN && !input_was_lost;
  assign unused_feedback = CLKFBIN;

  always_ff @(negedge is_present or posedge RST) begin
    if (RST) input_was_lost <= 1'b0;
    else input_was_lost <= input_clock_count != '0;
  end
  always_ff @(negedge CLKIN1 or posedge RST) begin
    if (RST) input_clock_count <= '0;
    else if (!input_clock_count[3]) input_clock_count <= input_clock_count + 1'b1;
  end

  assign LOCKED = is_running && input_clock_count[3];
  assign CLKFBOUT = CLKIN1;
  assign CLKOUT0 = LOCKED && get_level(step, CLKOUT0_DIVIDE, 0);
  assign CLKOUT1 = LOCKED && get_level(step, CLKOUT1_DIVIDE, 0);
  assign CLKOUT2 = LOCKED && get_level(step, CLKOUT2_DIVIDE, $rtoi(CLKOUT2_PHASE));
  assign {CLKOUT3, CLKOUT4, CLKOUT5} = '0;
endmodule
