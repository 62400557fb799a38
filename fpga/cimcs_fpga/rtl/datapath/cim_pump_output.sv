// The pump stream, the DAC marker and the trigger, DacOutputLatency cycles after the ring strobes.
module cim_pump_output #(
    parameter int SAMPLES  = 4,
    parameter int DAC_BITS = 14
) (
    input logic                clk_i,
    input logic                outputs_off_i,  // All words are 0 from the next cycle.
    input logic [DAC_BITS-1:0] idle_pump_word_i,
    input logic [DAC_BITS-1:0] reserved_pump_word_i,

    input logic [SAMPLES-1:0] frame_begin_i,
    input logic [SAMPLES-1:0] in_pulses_i,
    input logic [SAMPLES-1:0] in_reserved_i,

    // One cycle after the strobes.
    input logic                playing_i,
    input logic [DAC_BITS-1:0] pump_word_i,

    output logic [SAMPLES*DAC_BITS-1:0] pump_words_o = '0,
    output logic [         SAMPLES-1:0] dac_marker_o,
    output logic                        trigger_o = 1'b0
);
  localparam int Latency = cim_pkg::DacOutputLatency;

  logic [SAMPLES-1:0] pulse_slot, reserved_slot;

  cim_delay #(.WIDTH(2 * SAMPLES), .CYCLES(Latency - 1)) slot_delay (
      .clk_i(clk_i), .data_i({in_pulses_i, in_reserved_i}), .data_o({pulse_slot, reserved_slot})
  );
  cim_delay #(.WIDTH(SAMPLES), .CYCLES(Latency)) marker_delay (
      .clk_i(clk_i), .data_i(frame_begin_i), .data_o(dac_marker_o)
  );

  // `active` rises with the run's first pulse, but falls without the pipeline delay.
  logic playing_delayed, active;
  cim_delay #(.CYCLES(Latency - 2)) playing_delay (
      .clk_i(clk_i), .data_i(playing_i), .data_o(playing_delayed)
  );
  assign active = playing_i && playing_delayed;
  always_ff @(posedge clk_i) trigger_o <= active;

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    always_ff @(posedge clk_i) begin
      if (outputs_off_i) pump_words_o[s*DAC_BITS+:DAC_BITS] <= '0;
      else if (reserved_slot[s]) pump_words_o[s*DAC_BITS+:DAC_BITS] <= reserved_pump_word_i;
      else if (active && pulse_slot[s]) pump_words_o[s*DAC_BITS+:DAC_BITS] <= pump_word_i;
      else pump_words_o[s*DAC_BITS+:DAC_BITS] <= idle_pump_word_i;
    end
  end
endmodule
