// sigma = (ADC word - slot offset) x slot sign > 0. `pending_o` marks each pulse with r != 0 whose
// sigma differs from the sign last applied.
//
// `words_i` lags `pulse_index_i` and `valid_i` by RamReadLatency cycles.
// The outputs lag `words_i` by SignLatency cycles.
module cim_sign_reader #(
    parameter int PULSES   = 16,
    parameter int SAMPLES  = 4,
    parameter int ADC_BITS = 14
) (
    input logic clk_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [          ADC_BITS-1:0] host_word_i,
    input logic                          write_adc_offsets_i,
    input logic                          write_slot_signs_i,
    input logic                          write_reference_i,
    input logic                          write_values_i,
    input logic                          value_is_zero_i,

    input logic                          flipped_i,
    input logic [cim_pkg::IndexBits-1:0] flip_pulse_i,
    input logic                          flip_up_i,

    input logic [cim_pkg::IndexBits-1:0] pulse_index_i,
    input logic [           SAMPLES-1:0] valid_i,
    input logic [  SAMPLES*ADC_BITS-1:0] words_i,

    output logic [SAMPLES-1:0] signs_o,
    output logic [SAMPLES-1:0] pending_o,
    output logic [SAMPLES-1:0] clipped_o,
    output logic [SAMPLES-1:0] enabled_o,  // a valid sample with r != 0

    output logic [SAMPLES*(ADC_BITS+1)-1:0] differences_o  // (word - offset) x slot sign
);
  localparam logic [ADC_BITS-1:0] MinWord = ADC_BITS'(1) << (ADC_BITS - 1);

  logic [SAMPLES*ADC_BITS-1:0] offsets;
  logic [SAMPLES-1:0] inverted, applied, is_zero, words_valid;

  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(ADC_BITS)) offset_table (
      .clk_i(clk_i), .write_i(write_adc_offsets_i), .write_pulse_i(host_index_i),
      .write_word_i(host_word_i), .read_pulse_i(pulse_index_i), .read_words_o(offsets)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(1)) inverted_table (
      .clk_i(clk_i), .write_i(write_slot_signs_i), .write_pulse_i(host_index_i),
      .write_word_i(host_word_i[0]), .read_pulse_i(pulse_index_i), .read_words_o(inverted)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(1)) zero_value_table (
      .clk_i(clk_i), .write_i(write_values_i), .write_pulse_i(host_index_i),
      .write_word_i(value_is_zero_i), .read_pulse_i(pulse_index_i), .read_words_o(is_zero)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(1)) applied_table (
      .clk_i(clk_i), .write_i(flipped_i || write_reference_i),
      .write_pulse_i(flipped_i ? flip_pulse_i : host_index_i),
      .write_word_i(flipped_i ? flip_up_i : host_word_i[0]), .read_pulse_i(pulse_index_i),
      .read_words_o(applied)
  );
  cim_delay #(.WIDTH(SAMPLES), .CYCLES(cim_pkg::RamReadLatency)) valid_delay (
      .clk_i(clk_i), .data_i(valid_i), .data_o(words_valid)
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic signed [ADC_BITS-1:0] word, offset;
    logic [ADC_BITS:0] difference;
    logic sign;
    assign word = words_i[s*ADC_BITS+:ADC_BITS];
    assign offset = offsets[s*ADC_BITS+:ADC_BITS];
    assign difference = inverted[s] ? (ADC_BITS + 1)'(offset) - (ADC_BITS + 1)'(word) :
                                      (ADC_BITS + 1)'(word) - (ADC_BITS + 1)'(offset);
    assign sign = inverted[s] ? word < offset : word > offset;

    always_ff @(posedge clk_i) begin
      signs_o[s]   <= sign;
      pending_o[s] <= words_valid[s] && !is_zero[s] && sign != applied[s];
      clipped_o[s] <= words_valid[s] && (word == MinWord || word == ~MinWord);
      enabled_o[s] <= words_valid[s] && !is_zero[s];
      differences_o[s*(ADC_BITS+1)+:ADC_BITS+1] <= difference;
    end
  end
endmodule
