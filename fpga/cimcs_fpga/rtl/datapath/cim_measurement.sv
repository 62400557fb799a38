// Measurement section: ADC words to signs and pending flips, with the readout and capture buffers.
module cim_measurement #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int ADC_BITS = 14,
    parameter int CAPTURE_WORDS = 64,
    parameter int MOMENTUM = 0
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [cim_pkg::IndexBits-1:0] capture_first_pulse_i,
    input logic [cim_pkg::IndexBits-1:0] capture_pulses_i,

    // Host access. A read takes HostReadLatency cycles.
    input  logic [  cim_pkg::IndexBits-1:0] host_index_i,
    input  logic [            ADC_BITS-1:0] host_word_i,
    input  logic                            value_is_zero_i,
    input  logic                            write_adc_offsets_i,
    input  logic                            write_slot_signs_i,
    input  logic                            write_reference_i,
    input  logic                            write_values_i,
    input  logic [cim_pkg::CaptureBits-1:0] capture_index_i,
    output logic [                    31:0] readout_word_o,
    output logic [                    31:0] capture_word_o,

    input logic [SAMPLES*ADC_BITS-1:0] adc_words_i,
    input logic [         SAMPLES-1:0] adc_begin_i,
    input logic                        adc_armed_i,
    input logic                        measuring_i,
    input logic                        capturing_i,

    // To and from cim_feedback, timed as in cim_pulse_state.
    output logic [  cim_pkg::IndexBits-1:0] adc_pulse_o,
    output logic                            adc_valid_o,  // in a measured trip
    output logic [SAMPLES*(ADC_BITS+1)-1:0] differences_o,
    output logic [             SAMPLES-1:0] enabled_o,
    input  logic [          SAMPLES*15-1:0] error_words_i,
    input  logic                            best_sign_i,  // HostReadLatency after `host_index_i`

    // Flips that Eq. 6 has applied.
    input logic                          flipped_i,
    input logic [cim_pkg::IndexBits-1:0] flip_pulse_i,
    input logic                          flip_up_i,

    output logic [cim_pkg::IndexBits-1:0] word_pulse_o,  // SignLatency cycles before the others
    output logic [           SAMPLES-1:0] signs_o,
    output logic [           SAMPLES-1:0] pending_o,
    output logic [           SAMPLES-1:0] clipped_o,
    output logic                          train_ends_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int AlignLatency = cim_pkg::AdcAlignLatency;
  localparam int SignLatency = cim_pkg::SignLatency;
  localparam int EntryBits = ADC_BITS + 15 * MOMENTUM;  // of the capture buffer

  logic [IndexBits-1:0] sign_pulse;
  logic [SAMPLES-1:0] adc_valid;
  logic [SAMPLES*ADC_BITS-1:0] pulse_words;
  logic signed [ADC_BITS-1:0] last_word, captured_word;
  logic [SAMPLES*EntryBits-1:0] entries;
  logic [EntryBits-1:0] captured_entry;
  logic adc_last, signs_valid, last_sign;

  assign adc_valid_o = measuring_i && adc_valid[0];

  cim_adc_aligner #(.SAMPLES(SAMPLES), .ADC_BITS(ADC_BITS)) adc_aligner (
      .clk_i(clk_i), .enable_i(enable_i), .adc_words_i(adc_words_i),
      .adc_begin_i(adc_armed_i ? adc_begin_i : '0), .run_pulses_i(run_pulses_i),
      .pulse_index_o(adc_pulse_o), .valid_o(adc_valid), .last_o(adc_last), .words_o(pulse_words)
  );
  cim_sign_reader #(.PULSES(PULSES), .SAMPLES(SAMPLES), .ADC_BITS(ADC_BITS)) sign_reader (
      .clk_i(clk_i), .host_index_i(host_index_i), .host_word_i(host_word_i),
      .write_adc_offsets_i(write_adc_offsets_i), .write_slot_signs_i(write_slot_signs_i),
      .write_reference_i(write_reference_i), .write_values_i(write_values_i),
      .value_is_zero_i(value_is_zero_i), .flipped_i(flipped_i), .flip_pulse_i(flip_pulse_i),
      .flip_up_i(flip_up_i), .pulse_index_i(adc_pulse_o), .valid_i(measuring_i ? adc_valid : '0),
      .words_i(pulse_words), .signs_o(signs_o), .pending_o(pending_o), .clipped_o(clipped_o),
      .enabled_o(enabled_o), .differences_o(differences_o)
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(AlignLatency)) word_pulse_delay (
      .clk_i(clk_i), .data_i(adc_pulse_o), .data_o(word_pulse_o)
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(SignLatency)) sign_pulse_delay (
      .clk_i(clk_i), .data_i(word_pulse_o), .data_o(sign_pulse)
  );
  cim_delay #(.WIDTH(2), .CYCLES(AlignLatency + SignLatency)) flag_delay (
      .clk_i(clk_i), .data_i({adc_valid[0], adc_last}), .data_o({signs_valid, train_ends_o})
  );

  cim_readout #(.PULSES(PULSES), .SAMPLES(SAMPLES), .ADC_BITS(ADC_BITS)) readout (
      .clk_i(clk_i), .write_i(signs_valid), .pulse_index_i(sign_pulse), .words_i(pulse_words),
      .signs_i(signs_o), .read_pulse_i(host_index_i), .read_word_o(last_word),
      .read_sign_o(last_sign)
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    assign entries[s*EntryBits+:EntryBits] =
        EntryBits'({error_words_i[s*15+:15], pulse_words[s*ADC_BITS+:ADC_BITS]});
  end
  cim_capture #(.SAMPLES(SAMPLES), .WIDTH(EntryBits), .CAPTURE_WORDS(CAPTURE_WORDS)) capture (
      .clk_i(clk_i), .enable_i(enable_i), .capture_first_pulse_i(capture_first_pulse_i),
      .capture_pulses_i(capture_pulses_i), .capturing_i(capturing_i), .pulse_index_i(adc_pulse_o),
      .valid_i(adc_valid[0]), .last_i(adc_last), .words_i(entries),
      .read_index_i(capture_index_i), .read_word_o(captured_entry)
  );

  assign captured_word  = captured_entry[ADC_BITS-1:0];
  assign readout_word_o = {14'b0, best_sign_i, last_sign, 16'(last_word)};
  assign capture_word_o = {16'(32'(captured_entry) >> ADC_BITS), 16'(captured_word)};
endmodule
