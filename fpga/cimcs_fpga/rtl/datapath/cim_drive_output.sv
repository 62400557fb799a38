// Buffers a trip's drive words and outputs them in their slots, DacOutputLatency cycles after
// `drive_begin_i`. All other slots get the idle word. Output may start before the last write.
module cim_drive_output #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int DAC_BITS = 14,
    parameter int PUSH_PULL = 0
) (
    input logic                          clk_i,
    input logic                          outputs_off_i,  // All words are 0 from the next cycle.
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [          DAC_BITS-1:0] idle_drive_word_i,

    input logic                        invalidate_i,  // discards the buffered words
    input logic                        write_i,       // appends one beat
    input logic [SAMPLES*DAC_BITS-1:0] words_i,

    input  logic               enable_i,
    input  logic               driven_i,
    input  logic [SAMPLES-1:0] drive_begin_i,
    output logic               underflow_o = 1'b0,  // A beat was read before it was written.

    output logic [SAMPLES*DAC_BITS-1:0] drive_words_o = '0,
    output logic [         SAMPLES-1:0] drive_phases_o = '0
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int BeatBits = SAMPLES * DAC_BITS;

  logic [IndexBits-1:0] written_beats, pulse_index, read_beat;
  logic [SAMPLES-1:0] valid, stored_valid;
  logic [SAMPLES-1:0] phase = SAMPLES'(1);  // one-hot: the sample on which a beat starts
  logic [BeatBits-1:0] stored, current_beat, aligned, previous_beat = '0;
  logic [2*BeatBits-1:0] beat_pair;
  logic unused_last;

  cim_pulse_index_counter #(.SAMPLES(SAMPLES)) index_counter (
      .clk_i(clk_i), .enable_i(enable_i), .start_i(drive_begin_i != '0), .advance_i(1'b1),
      .pulse_count_i(run_pulses_i), .pulse_index_o(pulse_index), .valid_o(valid),
      .last_o(unused_last)
  );
  cim_ram #(.WIDTH(BeatBits), .DEPTH((PULSES + SAMPLES - 1) / SAMPLES)) buffer (
      .clk_i(clk_i), .write_i(write_i), .write_word_i(words_i), .write_address_i(written_beats),
      .read_address_i(read_beat), .read_i(1'b1), .read_word_o(stored)
  );
  cim_delay #(.WIDTH(SAMPLES), .CYCLES(cim_pkg::RamReadLatency)) valid_delay (
      .clk_i(clk_i), .data_i(valid), .data_o(stored_valid)
  );

  assign read_beat = pulse_index >> $clog2(SAMPLES);
  assign beat_pair = {current_beat, previous_beat};

  always_comb begin
    aligned = current_beat;
    for (int s = 1; s < SAMPLES; s++) begin
      if (phase[s]) aligned = beat_pair[(SAMPLES-s)*DAC_BITS+:BeatBits];
    end
  end

  always_ff @(posedge clk_i) begin
    underflow_o <= valid[0] && driven_i && read_beat >= written_beats;
    if (invalidate_i) written_beats <= '0;
    else if (write_i) written_beats <= written_beats + 1'b1;
    if (drive_begin_i != '0) phase <= drive_begin_i;
    previous_beat <= current_beat;
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic phase_pi;
    assign current_beat[s*DAC_BITS+:DAC_BITS] =
        stored_valid[s] && driven_i ? stored[s*DAC_BITS+:DAC_BITS] : idle_drive_word_i;
    assign phase_pi = PUSH_PULL == 0 && aligned[(s+1)*DAC_BITS-1];

    always_ff @(posedge clk_i) begin
      drive_phases_o[s] <= phase_pi;
      drive_words_o[s*DAC_BITS+:DAC_BITS] <= aligned[s*DAC_BITS+:DAC_BITS] ^ {DAC_BITS{phase_pi}};
      if (outputs_off_i) {drive_phases_o[s], drive_words_o[s*DAC_BITS+:DAC_BITS]} <= '0;
    end
  end
endmodule
