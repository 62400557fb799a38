// For the dense laws, outputs each column j with its value r_j |u_j - reference_j|, one per cycle
// and once for each row of LANES pulses. u_j is the amplitude, scaled and clamped to [0, 1].
//
// The outputs have the format of cim_flip_arbiter's. They start DenseColumnLatency cycles after
// `start_i`, which comes with the train's first beat, so a column never precedes its amplitude.
// The comment after each register gives its cycle, counted from `column`.
module cim_dense_columns #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int LANES = 8,
    parameter int VALUE_BITS = 18
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [                  14:0] amplitude_gain_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [        VALUE_BITS-1:0] host_value_i,
    input logic                          write_values_i,
    input logic                          write_reference_i,

    input logic                          start_i,
    input logic [cim_pkg::IndexBits-1:0] amplitude_pulse_i,
    input logic                          amplitude_valid_i,
    input logic [        SAMPLES*16-1:0] amplitudes_i,

    output logic                          valid_o,  // low if r_j = 0: the column may not be loaded
    output logic [cim_pkg::IndexBits-1:0] column_o,
    output logic                          subtract_o,
    output logic [        VALUE_BITS-1:0] value_o,  // RamReadLatency cycles after the others
    output logic [cim_pkg::IndexBits-1:0] row_o,
    output logic                          row_first_o,
    output logic                          row_last_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int PhaseBits = cim_pkg::PhaseBits;
  localparam int RamLatency = cim_pkg::RamReadLatency;
  localparam int LookupTap = RamLatency + cim_pkg::MultiplierLatency;
  localparam int FractionTap = LookupTap + RamLatency;
  localparam int OutputTap = cim_pkg::DenseColumnLatency - 1;
  localparam int ProductBits = VALUE_BITS + 16;
  localparam logic [14:0] UnitFraction = 15'd1 << 14;

  logic [IndexBits-1:0] column, row, last_column, last_row, lookup_column;
  logic is_stepping = 1'b0, is_last_column;

  assign is_last_column = column == last_column;

  always_ff @(posedge clk_i) begin
    last_column <= run_pulses_i - 1'b1;
    last_row <= last_column >> $clog2(LANES);
    if (start_i) begin
      {column, row} <= '0;
      is_stepping <= 1'b1;
    end else if (is_stepping && is_last_column) begin
      column <= '0;
      row <= row + 1'b1;
      is_stepping <= row != last_row;
    end else if (is_stepping) begin
      column <= column + 1'b1;
    end
    if (!enable_i) is_stepping <= 1'b0;
  end

  logic [SAMPLES*16-1:0] amplitudes;  // 2
  logic [PhaseBits-1:0] sample;  // 2
  logic [15:0] amplitude;  // 2
  logic signed [31:0] scaled;  // 5
  logic [19:0] unclamped;  // 6, signed
  logic [14:0] fraction, distance;  // 7, 8
  logic [VALUE_BITS-1:0] stored_value, value;  // 7, 8
  logic signed [ProductBits-1:0] product;  // 11
  logic reference, is_column, ends_row;  // 7

  cim_ram #(.WIDTH(SAMPLES * 16), .DEPTH((PULSES + SAMPLES - 1) / SAMPLES)) amplitude_ram (
      .clk_i(clk_i), .write_i(amplitude_valid_i), .write_word_i(amplitudes_i),
      .write_address_i(amplitude_pulse_i >> $clog2(SAMPLES)),
      .read_address_i(column >> $clog2(SAMPLES)), .read_i(1'b1), .read_word_o(amplitudes)
  );
  cim_delay #(.WIDTH(PhaseBits), .CYCLES(RamLatency)) sample_delay (
      .clk_i(clk_i), .data_i(column[PhaseBits-1:0]), .data_o(sample)
  );
  cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(16)) amplitude_mux (
      .words_i(amplitudes), .index_i(sample), .word_o(amplitude)
  );
  cim_multiplier amplitude_multiplier (
      .clk_i(clk_i), .left_i(amplitude), .right_i({1'b0, amplitude_gain_i}), .product_o(scaled)
  );

  cim_delay #(.WIDTH(IndexBits), .CYCLES(LookupTap)) lookup_delay (
      .clk_i(clk_i), .data_i(column), .data_o(lookup_column)
  );
  cim_ram #(.WIDTH(VALUE_BITS), .DEPTH(PULSES)) value_ram (
      .clk_i(clk_i), .write_i(write_values_i), .write_word_i(host_value_i),
      .write_address_i(host_index_i), .read_address_i(lookup_column), .read_i(1'b1),
      .read_word_o(stored_value)
  );
  cim_ram #(.WIDTH(1), .DEPTH(PULSES)) reference_ram (
      .clk_i(clk_i), .write_i(write_reference_i), .write_word_i(host_value_i[0]),
      .write_address_i(host_index_i), .read_address_i(lookup_column), .read_i(1'b1),
      .read_word_o(reference)
  );
  cim_multiplier #(.LEFT_BITS(VALUE_BITS)) value_multiplier (
      .clk_i(clk_i), .left_i(value), .right_i({1'b0, distance}), .product_o(product)
  );

  always_ff @(posedge clk_i) begin
    value_o <= VALUE_BITS'((product + ProductBits'(1 << 13)) >> 14);
    value <= stored_value;
    distance <= reference ? UnitFraction - fraction : fraction;
    if (unclamped[19]) fraction <= '0;
    else fraction <= unclamped[18:14] == '0 ? unclamped[14:0] : UnitFraction;
    unclamped <= 20'((scaled + (32'sd1 << 25) + 32'sd2048) >> 12);  // adds 1/2, and rounds
  end

  // A row's accumulators restart at its first column with r != 0, or else at its last column.
  logic is_valid, has_restarted;
  assign is_valid = is_column && stored_value != '0;
  always_ff @(posedge clk_i) has_restarted <= is_column && !ends_row && (has_restarted || is_valid);

  cim_delay #(.WIDTH(2), .CYCLES(FractionTap)) step_delay (
      .clk_i(clk_i), .data_i({is_stepping, is_stepping && is_last_column}),
      .data_o({is_column, ends_row})
  );
  cim_delay #(.WIDTH(4), .CYCLES(OutputTap - FractionTap)) flag_delay (
      .clk_i(clk_i),
      .data_i({is_valid, !reference, (is_valid || ends_row) && !has_restarted, ends_row}),
      .data_o({valid_o, subtract_o, row_first_o, row_last_o})
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(OutputTap - LookupTap)) column_delay (
      .clk_i(clk_i), .data_i(lookup_column), .data_o(column_o)
  );

  always_ff @(posedge clk_i) begin
    if (row_last_o) row_o <= row_o == last_row ? '0 : row_o + 1'b1;
    if (!enable_i) row_o <= '0;
  end
endmodule
