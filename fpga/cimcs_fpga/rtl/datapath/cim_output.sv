// Output section: Eq. 5 from fields to drive words, and the drive and pump streams of the DACs.
module cim_output #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int SUM_BITS = 36,
    parameter int GAIN_BITS = 16,
    parameter int DAC_BITS = 14,
    parameter int PUSH_PULL = 0,
    parameter int MOMENTUM = 0
) (
    input logic                          clk_i,
    input logic                          enable_i,       // low between runs
    input logic                          outputs_off_i,  // Zeroes all output words.
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic                          open_loop_i,
    input logic                          signed_source_i,
    input logic [                   5:0] gain_shift_i,
    input logic [          DAC_BITS-1:0] idle_drive_word_i,
    input logic [          DAC_BITS-1:0] idle_pump_word_i,
    input logic [          DAC_BITS-1:0] reserved_pump_word_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [         GAIN_BITS-1:0] host_gain_i,
    input logic [          DAC_BITS-1:0] host_word_i,
    input logic                          write_gains_i,
    input logic                          write_drive_offsets_i,
    input logic                          write_modulator_table_i,

    // Ring strobes, DacOutputLatency cycles before the DAC ports.
    input logic [SAMPLES-1:0] frame_begin_i,
    input logic [SAMPLES-1:0] drive_begin_i,
    input logic [SAMPLES-1:0] in_pulses_i,
    input logic [SAMPLES-1:0] in_reserved_i,

    input logic                start_pass_i,
    input logic                playing_i,
    input logic                driven_i,
    input logic [DAC_BITS-1:0] pump_word_i,

    input logic [cim_pkg::IndexBits-1:0] field_pulse_i,
    input logic [           SAMPLES-1:0] field_valid_i,
    input logic                          field_last_i,
    input logic [  SAMPLES*SUM_BITS-1:0] fields_i,

    // Timed as in cim_eq5_drive.
    input  logic [    SAMPLES*SUM_BITS-1:0] thresholds_i,
    input  logic [          SAMPLES*15-1:0] weights_i,
    input  logic [SAMPLES*(DAC_BITS+1)-1:0] self_levels_i,
    output logic [SAMPLES*(DAC_BITS+1)-1:0] played_levels_o,

    output logic               drive_ready_o,  // The last beat of the pass is being written.
    output logic               underflow_o,
    output logic [SAMPLES-1:0] saturated_o,

    output logic [SAMPLES*DAC_BITS-1:0] drive_words_o,
    output logic [         SAMPLES-1:0] drive_phases_o,
    output logic [SAMPLES*DAC_BITS-1:0] pump_words_o,
    output logic [         SAMPLES-1:0] dac_marker_o,
    output logic                        trigger_o
);
  localparam int DriveLatency = cim_pkg::Eq5DriveLatency + MOMENTUM * cim_pkg::Eq5WeightLatency;

  logic [SAMPLES*DAC_BITS-1:0] words;
  logic words_valid;

  cim_eq5_drive #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .SUM_BITS(SUM_BITS), .GAIN_BITS(GAIN_BITS),
      .DAC_BITS(DAC_BITS), .PUSH_PULL(PUSH_PULL), .MOMENTUM(MOMENTUM)
  ) eq5_drive (
      .clk_i(clk_i), .open_loop_i(open_loop_i), .signed_source_i(signed_source_i),
      .gain_shift_i(gain_shift_i), .host_index_i(host_index_i),
      .host_gain_i(host_gain_i), .host_word_i(host_word_i), .write_gains_i(write_gains_i),
      .write_drive_offsets_i(write_drive_offsets_i),
      .write_modulator_table_i(write_modulator_table_i), .field_pulse_i(field_pulse_i),
      .field_valid_i(field_valid_i), .fields_i(fields_i), .thresholds_i(thresholds_i),
      .weights_i(weights_i), .self_levels_i(self_levels_i), .words_o(words),
      .played_levels_o(played_levels_o), .saturated_o(saturated_o)
  );
  cim_delay #(.WIDTH(2), .CYCLES(DriveLatency)) flag_delay (
      .clk_i(clk_i), .data_i({field_valid_i[0], field_last_i}),
      .data_o({words_valid, drive_ready_o})
  );

  cim_drive_output #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .DAC_BITS(DAC_BITS), .PUSH_PULL(PUSH_PULL)
  ) drive_output (
      .clk_i(clk_i), .outputs_off_i(outputs_off_i), .run_pulses_i(run_pulses_i),
      .idle_drive_word_i(idle_drive_word_i), .invalidate_i(start_pass_i), .write_i(words_valid),
      .words_i(words), .enable_i(enable_i), .driven_i(driven_i), .drive_begin_i(drive_begin_i),
      .underflow_o(underflow_o), .drive_words_o(drive_words_o), .drive_phases_o(drive_phases_o)
  );
  cim_pump_output #(.SAMPLES(SAMPLES), .DAC_BITS(DAC_BITS)) pump_output (
      .clk_i(clk_i), .outputs_off_i(outputs_off_i), .idle_pump_word_i(idle_pump_word_i),
      .reserved_pump_word_i(reserved_pump_word_i), .frame_begin_i(frame_begin_i),
      .in_pulses_i(in_pulses_i), .in_reserved_i(in_reserved_i), .playing_i(playing_i),
      .pump_word_i(pump_word_i), .pump_words_o(pump_words_o), .dac_marker_o(dac_marker_o),
      .trigger_o(trigger_o)
  );
endmodule
