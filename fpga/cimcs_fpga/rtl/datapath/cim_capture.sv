// Capture buffer: a range of pulses from each selected trip, stored contiguously.
//
// Word a is in bank a mod SAMPLES, so a beat can be written at any alignment.
module cim_capture #(
    parameter int SAMPLES = 4,
    parameter int WIDTH = 14,
    parameter int CAPTURE_WORDS = 64
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] capture_first_pulse_i,
    input logic [cim_pkg::IndexBits-1:0] capture_pulses_i,

    input logic                          capturing_i,  // in this trip
    input logic [cim_pkg::IndexBits-1:0] pulse_index_i,
    input logic                          valid_i,
    input logic                          last_i,
    input logic [     SAMPLES*WIDTH-1:0] words_i,      // AdcAlignLatency cycles later

    input  logic [cim_pkg::CaptureBits-1:0] read_index_i,
    output logic [               WIDTH-1:0] read_word_o  // HostReadLatency cycles later
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int CaptureBits = cim_pkg::CaptureBits;
  localparam int Shift = $clog2(SAMPLES);
  localparam int PhaseBits = cim_pkg::PhaseBits;

  logic [IndexBits-1:0] end_pulse;
  logic [CaptureBits-1:0] base_index;  // the buffer index that pulse 0 of this trip maps to
  logic [CaptureBits-1:0] beat_index;
  logic [PhaseBits-1:0] read_bank;
  logic [WIDTH-1:0] stored_word;
  logic [SAMPLES-1:0] selected;
  logic [SAMPLES*WIDTH-1:0] bank_words;

  always_ff @(posedge clk_i) begin
    end_pulse  <= capture_first_pulse_i + capture_pulses_i;
    beat_index <= base_index + CaptureBits'(pulse_index_i);
    if (!enable_i) base_index <= -(CaptureBits'(capture_first_pulse_i));
    else if (capturing_i && last_i) base_index <= base_index + CaptureBits'(capture_pulses_i);
    read_word_o <= stored_word;
  end

  cim_delay #(.WIDTH(PhaseBits), .CYCLES(cim_pkg::RamReadLatency)) read_bank_delay (
      .clk_i(clk_i), .data_i(read_index_i[PhaseBits-1:0]), .data_o(read_bank)
  );
  cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(WIDTH)) bank_mux (
      .words_i(bank_words), .index_i(read_bank), .word_o(stored_word)
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic [IndexBits-1:0] sample_pulse;
    assign sample_pulse = pulse_index_i | IndexBits'(s);
    always_ff @(posedge clk_i) begin
      selected[s] <= capturing_i && valid_i &&
          sample_pulse >= capture_first_pulse_i && sample_pulse < end_pulse;
    end
  end

  for (genvar b = 0; b < SAMPLES; b++) begin : g_bank
    logic [PhaseBits-1:0] sample, write_sample;
    logic [CaptureBits-1:0] write_address;
    logic [WIDTH-1:0] write_word;
    logic write = 1'b0;

    assign sample = (PhaseBits'(b) - beat_index[PhaseBits-1:0]) & PhaseBits'(SAMPLES - 1);
    always_ff @(posedge clk_i) begin
      write <= (selected & (SAMPLES'(1) << sample)) != '0;
      write_sample <= sample;
      write_address <= (beat_index + CaptureBits'(SAMPLES - 1 - b)) >> Shift;
    end

    cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(WIDTH)) sample_mux (
        .words_i(words_i), .index_i(write_sample), .word_o(write_word)
    );
    cim_ram #(
        .WIDTH(WIDTH), .DEPTH((CAPTURE_WORDS + SAMPLES - 1) / SAMPLES),
        .ADDRESS_BITS(CaptureBits)
    ) bank (
        .clk_i(clk_i), .write_i(write), .write_word_i(write_word), .write_address_i(write_address),
        .read_address_i(read_index_i >> Shift), .read_i(!enable_i),
        .read_word_o(bank_words[b*WIDTH+:WIDTH])
    );
  end
endmodule
