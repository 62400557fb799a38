// The most recent trip's ADC words and signs, for the host to read.
module cim_readout #(
    parameter int PULSES   = 16,
    parameter int SAMPLES  = 4,
    parameter int ADC_BITS = 14
) (
    input logic clk_i,

    input logic                          write_i,
    input logic [cim_pkg::IndexBits-1:0] pulse_index_i,
    input logic [  SAMPLES*ADC_BITS-1:0] words_i,  // one cycle before `write_i`
    input logic [           SAMPLES-1:0] signs_i,

    input  logic [cim_pkg::IndexBits-1:0] read_pulse_i,
    output logic [          ADC_BITS-1:0] read_word_o,  // HostReadLatency cycles later
    output logic                          read_sign_o
);
  localparam int PhaseBits = cim_pkg::PhaseBits;

  logic [SAMPLES*ADC_BITS-1:0] write_words, stored_words;
  logic [SAMPLES-1:0] stored_signs;
  logic [PhaseBits-1:0] sample;
  logic [ADC_BITS-1:0] word;
  logic sign;

  cim_ram #(.WIDTH(SAMPLES * (ADC_BITS + 1)), .DEPTH((PULSES + SAMPLES - 1) / SAMPLES)) beat_ram (
      .clk_i(clk_i), .write_i(write_i), .write_word_i({signs_i, write_words}),
      .write_address_i(pulse_index_i >> $clog2(SAMPLES)),
      .read_address_i(read_pulse_i >> $clog2(SAMPLES)), .read_i(1'b1),
      .read_word_o({stored_signs, stored_words})
  );
  cim_delay #(.WIDTH(PhaseBits), .CYCLES(cim_pkg::RamReadLatency)) sample_delay (
      .clk_i(clk_i), .data_i(read_pulse_i[PhaseBits-1:0]), .data_o(sample)
  );
  cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(ADC_BITS)) word_mux (
      .words_i(stored_words), .index_i(sample), .word_o(word)
  );
  cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(1)) sign_mux (
      .words_i(stored_signs), .index_i(sample), .word_o(sign)
  );

  always_ff @(posedge clk_i) begin
    write_words <= words_i;
    {read_word_o, read_sign_o} <= {word, sign};
  end
endmodule
