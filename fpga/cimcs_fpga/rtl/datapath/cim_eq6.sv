// Eq. 6 section: selects up to `flip_limit_i` pending flips per trip and streams the updated
// fields.
module cim_eq6 #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int LANES = 8,
    parameter int COLUMN_WORDS = 16,
    parameter int FLIPS = 4,
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int SUM_BITS = 36,
    parameter int ULTRA_RAM_BANKS = 0
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [cim_pkg::IndexBits-1:0] flip_limit_i,

    // Host access. `host_index_i` counts 32-bit words, and a field takes two.
    input logic [  cim_pkg::IndexBits-1:0] host_index_i,
    input logic [cim_pkg::AddressBits-1:0] coupling_index_i,
    input logic [          VALUE_BITS-1:0] host_value_i,
    input logic [                    63:0] host_pair_i,
    input logic                            write_values_i,
    input logic                            write_fields_i,
    input logic                            write_couplings_i,

    input logic                          train_begins_i,
    input logic                          flipping_i,
    input logic                          start_pass_i,
    input logic [cim_pkg::IndexBits-1:0] word_pulse_i,  // one cycle before the signs
    input logic [           SAMPLES-1:0] signs_i,
    input logic [           SAMPLES-1:0] pending_i,

    output logic                          flipped_o,
    output logic [cim_pkg::IndexBits-1:0] flip_pulse_o,
    output logic                          flip_up_o,
    output logic                          flips_selected_o,  // the last step of each row

    output logic [cim_pkg::IndexBits-1:0] field_pulse_o,
    output logic [           SAMPLES-1:0] field_valid_o,
    output logic                          field_last_o,
    output logic [  SAMPLES*SUM_BITS-1:0] fields_o
);
  localparam int ExactChangeBits = COUPLING_BITS + VALUE_BITS + $clog2(FLIPS);
  localparam int ChangeBits = ExactChangeBits < SUM_BITS ? ExactChangeBits : SUM_BITS;

  logic [cim_pkg::IndexBits-1:0] row;
  logic [SAMPLES*ChangeBits-1:0] changes;
  logic [VALUE_BITS-1:0] flip_value;
  logic flip_valid, row_first, row_last;

  assign flips_selected_o = row_last;

  cim_flip_arbiter #(.SAMPLES(SAMPLES), .LANES(LANES), .FLIPS(FLIPS)) flip_arbiter (
      .clk_i(clk_i), .enable_i(enable_i), .run_pulses_i(run_pulses_i), .flip_limit_i(flip_limit_i),
      .new_trip_i(train_begins_i), .pulse_index_i(word_pulse_i),
      .pending_i(flipping_i ? pending_i : '0), .signs_i(signs_i), .start_i(start_pass_i),
      .flip_valid_o(flip_valid), .flip_pulse_o(flip_pulse_o), .flip_up_o(flip_up_o),
      .flipped_o(flipped_o), .row_o(row), .row_first_o(row_first), .row_last_o(row_last)
  );
  cim_ram #(.WIDTH(VALUE_BITS), .DEPTH(PULSES)) value_ram (
      .clk_i(clk_i), .write_i(write_values_i), .write_word_i(host_value_i),
      .write_address_i(host_index_i), .read_address_i(flip_pulse_o), .read_i(flip_valid),
      .read_word_o(flip_value)
  );
  cim_eq6_changes #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(LANES), .COLUMN_WORDS(COLUMN_WORDS),
      .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .CHANGE_BITS(ChangeBits),
      .ULTRA_RAM_BANKS(ULTRA_RAM_BANKS)
  ) eq6_changes (
      .clk_i(clk_i), .write_couplings_i(write_couplings_i), .coupling_index_i(coupling_index_i),
      .host_couplings_i(host_pair_i), .flip_valid_i(flip_valid), .flip_pulse_i(flip_pulse_o),
      .flip_up_i(flip_up_o), .flip_value_i(flip_value), .row_i(row), .row_first_i(row_first),
      .row_last_i(row_last), .changes_o(changes)
  );
  cim_eq6_fields #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(LANES), .CHANGE_BITS(ChangeBits),
      .SUM_BITS(SUM_BITS)
  ) eq6_fields (
      .clk_i(clk_i), .enable_i(enable_i), .run_pulses_i(run_pulses_i),
      .write_fields_i(write_fields_i), .field_index_i(host_index_i >> 1),
      .host_field_i(host_pair_i[SUM_BITS-1:0]), .start_i(start_pass_i), .row_last_i(row_last),
      .changes_i(changes), .pulse_index_o(field_pulse_o), .valid_o(field_valid_o),
      .last_o(field_last_o), .fields_o(fields_o)
  );
endmodule
