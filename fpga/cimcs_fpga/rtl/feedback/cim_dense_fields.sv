// Eq. 6 on amplitudes: each pass adds a full matrix-vector product to the reference fields.
//
// It has its own lanes and copy of the couplings, because the flips' lanes continue to compute the
// fields of the applied signs, from which cim_best_state sums the energy.
module cim_dense_fields #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int LANES = 8,
    parameter int COLUMN_WORDS = 16,
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int SUM_BITS = 36
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [                  14:0] amplitude_gain_i,

    // Host access. `host_index_i` counts 32-bit words, and a field takes two.
    input logic [  cim_pkg::IndexBits-1:0] host_index_i,
    input logic [cim_pkg::AddressBits-1:0] coupling_index_i,
    input logic [          VALUE_BITS-1:0] host_value_i,
    input logic [                    63:0] host_pair_i,
    input logic                            write_values_i,
    input logic                            write_reference_i,
    input logic                            write_fields_i,
    input logic                            write_couplings_i,

    input logic                          start_i,  // with the first beat of amplitudes
    input logic [cim_pkg::IndexBits-1:0] amplitude_pulse_i,
    input logic                          amplitude_valid_i,
    input logic [        SAMPLES*16-1:0] amplitudes_i,

    output logic [cim_pkg::IndexBits-1:0] field_pulse_o,
    output logic [           SAMPLES-1:0] field_valid_o,
    output logic                          field_last_o,
    output logic [  SAMPLES*SUM_BITS-1:0] fields_o
);
  localparam int ExactChangeBits = COUPLING_BITS + VALUE_BITS + $clog2(PULSES);
  localparam int ChangeBits = ExactChangeBits < SUM_BITS ? ExactChangeBits : SUM_BITS;

  logic [cim_pkg::IndexBits-1:0] column, row;
  logic [VALUE_BITS-1:0] value;
  logic [SAMPLES*ChangeBits-1:0] changes;
  logic column_valid, subtract, row_first, row_last, first_row_ends;

  cim_dense_columns #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(LANES), .VALUE_BITS(VALUE_BITS)
  ) dense_columns (
      .clk_i(clk_i), .enable_i(enable_i), .run_pulses_i(run_pulses_i),
      .amplitude_gain_i(amplitude_gain_i), .host_index_i(host_index_i), .host_value_i(host_value_i),
      .write_values_i(write_values_i), .write_reference_i(write_reference_i), .start_i(start_i),
      .amplitude_pulse_i(amplitude_pulse_i), .amplitude_valid_i(amplitude_valid_i),
      .amplitudes_i(amplitudes_i), .valid_o(column_valid), .column_o(column), .subtract_o(subtract),
      .value_o(value), .row_o(row), .row_first_o(row_first), .row_last_o(row_last)
  );
  cim_eq6_changes #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(LANES), .COLUMN_WORDS(COLUMN_WORDS),
      .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .CHANGE_BITS(ChangeBits)
  ) eq6_changes (
      .clk_i(clk_i), .write_couplings_i(write_couplings_i), .coupling_index_i(coupling_index_i),
      .host_couplings_i(host_pair_i), .flip_valid_i(column_valid), .flip_pulse_i(column),
      .flip_up_i(subtract), .flip_value_i(value), .row_i(row), .row_first_i(row_first),
      .row_last_i(row_last), .changes_o(changes)
  );

  // Not `start_i`: the previous pass may still be outputting its last row then.
  always_ff @(posedge clk_i) first_row_ends <= row_last && row == '0;

  cim_eq6_fields #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(LANES), .CHANGE_BITS(ChangeBits),
      .SUM_BITS(SUM_BITS), .WRITE_BACK(0)
  ) eq6_fields (
      .clk_i(clk_i), .enable_i(enable_i), .run_pulses_i(run_pulses_i),
      .write_fields_i(write_fields_i), .field_index_i(host_index_i >> 1),
      .host_field_i(host_pair_i[SUM_BITS-1:0]), .start_i(first_row_ends), .row_last_i(row_last),
      .changes_i(changes), .pulse_index_o(field_pulse_o), .valid_o(field_valid_o),
      .last_o(field_last_o), .fields_o(fields_o)
  );
endmodule
