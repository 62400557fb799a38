// Converts fields to DAC words in Eq5DriveLatency cycles: Eq. 5, then the modulator table.
// MOMENTUM delays every output by Eq5WeightLatency more cycles.
//
// A negative word is the ones' complement of the table entry, which keeps the sign for the phase
// modulator even at zero intensity, or its two's complement for a push-pull modulator.
module cim_eq5_drive #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int SUM_BITS = 36,
    parameter int GAIN_BITS = 16,
    parameter int DAC_BITS = 14,
    parameter int PUSH_PULL = 0,
    parameter int MOMENTUM = 0
) (
    input logic       clk_i,
    input logic       open_loop_i,  // Outputs the offsets unchanged.
    input logic       signed_source_i,
    input logic [5:0] gain_shift_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [         GAIN_BITS-1:0] host_gain_i,
    input logic [          DAC_BITS-1:0] host_word_i,
    input logic                          write_gains_i,
    input logic                          write_drive_offsets_i,
    input logic                          write_modulator_table_i,

    input logic [cim_pkg::IndexBits-1:0] field_pulse_i,
    input logic [           SAMPLES-1:0] field_valid_i,
    input logic [  SAMPLES*SUM_BITS-1:0] fields_i,

    input logic [    SAMPLES*SUM_BITS-1:0] thresholds_i,  // one cycle after `fields_i`
    input logic [          SAMPLES*15-1:0] weights_i,     // Eq5OffsetLatency after `fields_i`
    input logic [SAMPLES*(DAC_BITS+1)-1:0] self_levels_i,

    output logic [    SAMPLES*DAC_BITS-1:0] words_o,
    output logic [SAMPLES*(DAC_BITS+1)-1:0] played_levels_o,  // clamped, less their offsets
    output logic [             SAMPLES-1:0] saturated_o  // Eq5LevelLatency after `fields_i`
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int RamLatency = cim_pkg::RamReadLatency;
  localparam int OffsetLatency = cim_pkg::Eq5OffsetLatency;
  localparam int LevelLatency = cim_pkg::Eq5LevelLatency + MOMENTUM * cim_pkg::Eq5WeightLatency;

  logic [IndexBits-1:0] offset_pulse;
  logic [SAMPLES-1:0] level_valid;
  logic [SAMPLES*GAIN_BITS-1:0] gains;
  logic [SAMPLES*DAC_BITS-1:0] offsets, delayed_offsets;

  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(GAIN_BITS)) gain_table (
      .clk_i(clk_i), .write_i(write_gains_i), .write_pulse_i(host_index_i),
      .write_word_i(host_gain_i), .read_pulse_i(field_pulse_i), .read_words_o(gains)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(DAC_BITS)) offset_table (
      .clk_i(clk_i), .write_i(write_drive_offsets_i), .write_pulse_i(host_index_i),
      .write_word_i(host_word_i), .read_pulse_i(offset_pulse), .read_words_o(offsets)
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(OffsetLatency - RamLatency)) offset_pulse_delay (
      .clk_i(clk_i), .data_i(field_pulse_i), .data_o(offset_pulse)
  );
  cim_delay #(.WIDTH(SAMPLES), .CYCLES(LevelLatency)) valid_delay (
      .clk_i(clk_i), .data_i(field_valid_i), .data_o(level_valid)
  );
  cim_delay #(
      .WIDTH(SAMPLES * DAC_BITS), .CYCLES(LevelLatency + RamLatency - OffsetLatency)
  ) offset_delay (
      .clk_i(clk_i), .data_i(offsets), .data_o(delayed_offsets)
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic [DAC_BITS-2:0] magnitude, entry;
    logic signed [DAC_BITS-1:0] offset;
    logic signed [DAC_BITS:0] level;
    logic negative, clamped, entry_negative;

    cim_eq5_level #(
        .SUM_BITS(SUM_BITS), .GAIN_BITS(GAIN_BITS), .DAC_BITS(DAC_BITS), .MOMENTUM(MOMENTUM)
    ) eq5_level (
        .clk_i(clk_i), .signed_source_i(signed_source_i), .gain_shift_i(gain_shift_i),
        .weight_i(weights_i[s*15+:15]), .self_level_i(self_levels_i[s*(DAC_BITS+1)+:DAC_BITS+1]),
        .field_i(fields_i[s*SUM_BITS+:SUM_BITS]), .threshold_i(thresholds_i[s*SUM_BITS+:SUM_BITS]),
        .gain_i(gains[s*GAIN_BITS+:GAIN_BITS]), .offset_i(offsets[s*DAC_BITS+:DAC_BITS]),
        .magnitude_o(magnitude), .negative_o(negative), .saturated_o(clamped)
    );
    cim_ram #(.WIDTH(DAC_BITS - 1), .DEPTH(1 << (DAC_BITS - 1))) modulator_table (
        .clk_i(clk_i), .write_i(write_modulator_table_i), .write_word_i(host_word_i[DAC_BITS-2:0]),
        .write_address_i(host_index_i), .read_address_i(IndexBits'(magnitude)), .read_i(1'b1),
        .read_word_o(entry)
    );
    cim_delay #(.CYCLES(RamLatency)) sign_delay (
        .clk_i(clk_i), .data_i(negative), .data_o(entry_negative)
    );
    cim_delay #(.WIDTH(DAC_BITS + 1), .CYCLES(RamLatency)) level_delay (
        .clk_i(clk_i), .data_i(negative ? -{2'b0, magnitude} : {2'b0, magnitude}), .data_o(level)
    );

    assign offset = delayed_offsets[s*DAC_BITS+:DAC_BITS];
    assign saturated_o[s] = level_valid[s] && clamped && !open_loop_i;

    always_ff @(posedge clk_i) begin
      played_levels_o[s*(DAC_BITS+1)+:DAC_BITS+1] <= level - (DAC_BITS + 1)'(offset);
      if (open_loop_i) words_o[s*DAC_BITS+:DAC_BITS] <= offset;
      else if (!entry_negative) words_o[s*DAC_BITS+:DAC_BITS] <= {1'b0, entry};
      else words_o[s*DAC_BITS+:DAC_BITS] <= {1'b1, ~entry} + DAC_BITS'(PUSH_PULL);
    end
  end
endmodule
