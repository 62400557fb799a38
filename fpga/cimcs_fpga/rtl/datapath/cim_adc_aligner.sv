// Extracts the pulse train from the ADC stream, in beats that start at pulse 0.
//
// `pulse_index_o`, `valid_o` and `last_o` lead `words_o` by AdcAlignLatency cycles, the time of a
// table read.
module cim_adc_aligner #(
    parameter int SAMPLES  = 4,
    parameter int ADC_BITS = 14
) (
    input  logic                          clk_i,
    input  logic                          enable_i,
    input  logic [  SAMPLES*ADC_BITS-1:0] adc_words_i,
    input  logic [           SAMPLES-1:0] adc_begin_i,
    input  logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    output logic [cim_pkg::IndexBits-1:0] pulse_index_o,
    output logic [           SAMPLES-1:0] valid_o,
    output logic                          last_o,
    output logic [  SAMPLES*ADC_BITS-1:0] words_o
);
  cim_pulse_index_counter #(.SAMPLES(SAMPLES)) index_counter (
      .clk_i(clk_i), .enable_i(enable_i), .start_i(adc_begin_i != '0), .advance_i(1'b1),
      .pulse_count_i(run_pulses_i), .pulse_index_o(pulse_index_o), .valid_o(valid_o),
      .last_o(last_o)
  );

  logic [SAMPLES-1:0] phase;  // one-hot: the sample on which a beat ends
  logic [SAMPLES*ADC_BITS-1:0] current_beat, previous_beat;
  logic [2*SAMPLES*ADC_BITS-1:0] beat_pair;
  assign beat_pair = {current_beat, previous_beat};

  always_ff @(posedge clk_i) begin
    for (int s = 0; s < SAMPLES; s++) begin
      if (phase[s]) words_o <= beat_pair[(s+1)*ADC_BITS+:SAMPLES*ADC_BITS];
    end
    if (adc_begin_i != '0) phase <= adc_begin_i;
    previous_beat <= current_beat;
    current_beat <= adc_words_i;
  end
endmodule
