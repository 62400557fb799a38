// Feedback section: all that the laws other than "sign" add between Eq. 6 and Eq. 5.
//
// docs/protocol.md has the arithmetic. The settings have the names of register_map.py.
module cim_feedback #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int DENSE_LANES = 0,
    /* verilator lint_off UNUSEDPARAM */  // if DENSE_LANES is 0
    parameter int COLUMN_WORDS = 16,
    parameter int COUPLING_BITS = 8,
    /* verilator lint_on UNUSEDPARAM */
    parameter int VALUE_BITS = 18,
    parameter int SUM_BITS = 36,
    parameter int ADC_BITS = 14,
    parameter int DAC_BITS = 14,
    parameter int PUMP_TABLE_WORDS = 16
) (
    input logic                         clk_i,
    input logic                         enable_i,  // low between runs
    input logic                         extended_i,
    input logic [         SUM_BITS-1:0] threshold_i,
    input logic [         SUM_BITS-1:0] uniform_coupling_i,
    input logic [         SUM_BITS-1:0] coupled_threshold_i,
    input logic [cim_pkg::TripBits-1:0] first_update_trip_i,
    input logic [                  4:0] self_shift_i,
    input logic [                 15:0] integrator_limit_i,
    input logic [                 11:0] error_rate_i,
    input logic [                  4:0] error_shift_i,
    input logic [                  7:0] error_mask_i,
    input logic [                 23:0] error_min_i,
    input logic [                 23:0] error_max_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [                  31:0] host_word_i,
    input logic                          write_values_i,
    input logic                          write_reference_i,
    input logic                          write_self_gains_i,
    input logic                          write_initial_drive_i,
    input logic                          write_linear_fields_i,
    input logic                          write_schedule_table_i,

    /* verilator lint_off UNUSEDSIGNAL */  // if DENSE_LANES is 0
    input logic                            dense_i,
    input logic [  cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [                    14:0] amplitude_gain_i,
    input logic [cim_pkg::AddressBits-1:0] coupling_index_i,
    input logic [                    63:0] host_pair_i,
    input logic                            write_fields_i,
    input logic                            write_couplings_i,
    input logic                            start_pass_i,
    input logic                            flipping_i,
    input logic                            is_last_trip_i,
    /* verilator lint_on UNUSEDSIGNAL */

    input logic                          train_begins_i,
    input logic [ cim_pkg::TripBits-1:0] trip_i,
    input logic [cim_pkg::IndexBits-1:0] pump_index_i,

    // The ADC train, timed as in cim_pulse_state.
    input  logic [  cim_pkg::IndexBits-1:0] adc_pulse_i,
    input  logic                            adc_valid_i,
    input  logic [SAMPLES*(ADC_BITS+1)-1:0] differences_i,
    input  logic [             SAMPLES-1:0] enabled_i,
    output logic [          SAMPLES*15-1:0] error_words_o,

    // From Eq. 6.
    input logic                          flipped_i,
    input logic [cim_pkg::IndexBits-1:0] flip_pulse_i,
    input logic                          flip_up_i,
    input logic [cim_pkg::IndexBits-1:0] field_pulse_i,
    input logic [           SAMPLES-1:0] field_valid_i,
    input logic                          field_last_i,
    input logic [  SAMPLES*SUM_BITS-1:0] fields_i,

    // To Eq. 5, FieldSelectLatency cycles later. The last three are timed as in cim_eq5_drive.
    output logic [  cim_pkg::IndexBits-1:0] field_pulse_o,
    output logic [             SAMPLES-1:0] field_valid_o = '0,
    output logic                            field_last_o = 1'b0,
    output logic [    SAMPLES*SUM_BITS-1:0] fields_o,
    output logic [    SAMPLES*SUM_BITS-1:0] thresholds_o,
    output logic [          SAMPLES*15-1:0] weights_o,
    output logic [SAMPLES*(DAC_BITS+1)-1:0] self_levels_o,

    input logic [SAMPLES*(DAC_BITS+1)-1:0] played_levels_i,  // with Eq. 5's drive words

    output logic [                 63:0] best_energy_o,
    output logic [cim_pkg::TripBits-1:0] best_trip_o,
    output logic                         best_sign_o  // HostReadLatency after `host_index_i`
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int StreamBits = IndexBits + 1 + SAMPLES * (SUM_BITS + 1);
  localparam int DriveTap = cim_pkg::Eq5OffsetLatency - cim_pkg::RamReadLatency;
  localparam int PlayedTap = cim_pkg::Eq5DriveLatency + cim_pkg::Eq5WeightLatency;

  logic [IndexBits-1:0] drive_pulse, played_pulse;
  logic [15:0] gain_word, target_word;
  logic updates_drive, updates_error, has_history, played_valid, best_sign;
  /* verilator lint_off UNUSEDSIGNAL */  // if DENSE_LANES is 0
  logic [IndexBits-1:0] amplitude_pulse;
  logic [SAMPLES*16-1:0] amplitudes;
  logic amplitude_valid;
  /* verilator lint_on UNUSEDSIGNAL */

  cim_trip_schedule #(.PUMP_TABLE_WORDS(PUMP_TABLE_WORDS)) trip_schedule (
      .clk_i(clk_i), .extended_i(extended_i), .first_update_trip_i(first_update_trip_i),
      .error_mask_i(error_mask_i), .write_schedule_table_i(write_schedule_table_i),
      .host_index_i(host_index_i), .host_word_i(host_word_i), .train_begins_i(train_begins_i),
      .trip_i(trip_i), .pump_index_i(pump_index_i), .gain_word_o(gain_word),
      .target_word_o(target_word), .updates_drive_o(updates_drive), .updates_error_o(updates_error),
      .has_history_o(has_history)
  );

  cim_delay #(.WIDTH(IndexBits), .CYCLES(DriveTap)) drive_pulse_delay (
      .clk_i(clk_i), .data_i(field_pulse_o), .data_o(drive_pulse)
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(PlayedTap - DriveTap)) played_pulse_delay (
      .clk_i(clk_i), .data_i(drive_pulse), .data_o(played_pulse)
  );
  cim_delay #(.CYCLES(PlayedTap)) played_valid_delay (
      .clk_i(clk_i), .data_i(field_valid_o[0]), .data_o(played_valid)
  );
  cim_pulse_state #(
      .PULSES(PULSES), .SAMPLES(SAMPLES), .ADC_BITS(ADC_BITS), .DAC_BITS(DAC_BITS)
  ) pulse_state (
      .clk_i(clk_i), .extended_i(extended_i), .self_shift_i(self_shift_i),
      .integrator_limit_i(integrator_limit_i), .error_rate_i(error_rate_i),
      .error_shift_i(error_shift_i), .error_min_i(error_min_i), .error_max_i(error_max_i),
      .host_index_i(host_index_i), .host_word_i(host_word_i),
      .write_self_gains_i(write_self_gains_i), .write_initial_drive_i(write_initial_drive_i),
      .gain_word_i(gain_word), .target_word_i(target_word), .updates_drive_i(updates_drive),
      .updates_error_i(updates_error), .has_history_i(has_history), .adc_pulse_i(adc_pulse_i),
      .adc_valid_i(adc_valid_i), .error_words_o(error_words_o), .differences_i(differences_i),
      .enabled_i(enabled_i), .amplitudes_o(amplitudes), .amplitude_pulse_o(amplitude_pulse),
      .amplitude_valid_o(amplitude_valid), .played_pulse_i(played_pulse),
      .played_valid_i(played_valid), .played_levels_i(played_levels_i),
      .drive_pulse_i(drive_pulse), .weights_o(weights_o), .self_levels_o(self_levels_o)
  );

  cim_best_state #(.PULSES(PULSES), .SAMPLES(SAMPLES), .SUM_BITS(SUM_BITS)) best_state (
      .clk_i(clk_i), .enable_i(enable_i), .host_index_i(host_index_i),
      .host_sign_i(host_word_i[0]), .host_field_i(host_pair_i[SUM_BITS-1:0]),
      .write_reference_i(write_reference_i), .write_linear_fields_i(write_linear_fields_i),
      .flipped_i(flipped_i), .flip_pulse_i(flip_pulse_i), .flip_up_i(flip_up_i),
      .field_pulse_i(field_pulse_i), .field_valid_i(field_valid_i),
      .field_last_i(field_last_i && extended_i), .fields_i(fields_i),
      .best_energy_o(best_energy_o), .best_trip_o(best_trip_o), .best_sign_o(best_sign)
  );
  assign best_sign_o = best_sign && extended_i;

  // Eq. 5 takes the fields of the signs, or those of the amplitudes after a dense trip.
  logic [StreamBits-1:0] sign_stream, selected_stream;
  assign sign_stream = {field_pulse_i, field_valid_i, field_last_i, fields_i};

  if (DENSE_LANES > 0) begin : g_dense
    logic [IndexBits-1:0] field_pulse;
    logic [SAMPLES-1:0] field_valid;
    logic [SAMPLES*SUM_BITS-1:0] fields;
    logic field_last, was_amplitude_valid, is_dense_trip, is_dense_pass = 1'b0;

    always_ff @(posedge clk_i) begin
      was_amplitude_valid <= amplitude_valid;
      // No drive follows the last trip, so a pass after it could only miscount saturations.
      if (train_begins_i) is_dense_trip <= dense_i && flipping_i && !is_last_trip_i;
      if (start_pass_i) is_dense_pass <= is_dense_trip;
      if (!enable_i) is_dense_trip <= 1'b0;
    end

    cim_dense_fields #(
        .PULSES(PULSES), .SAMPLES(SAMPLES), .LANES(DENSE_LANES), .COLUMN_WORDS(COLUMN_WORDS),
        .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .SUM_BITS(SUM_BITS)
    ) dense_fields (
        .clk_i(clk_i), .enable_i(enable_i), .run_pulses_i(run_pulses_i),
        .amplitude_gain_i(amplitude_gain_i), .host_index_i(host_index_i),
        .coupling_index_i(coupling_index_i), .host_value_i(host_word_i[VALUE_BITS-1:0]),
        .host_pair_i(host_pair_i), .write_values_i(write_values_i),
        .write_reference_i(write_reference_i), .write_fields_i(write_fields_i),
        .write_couplings_i(write_couplings_i),
        .start_i(is_dense_trip && amplitude_valid && !was_amplitude_valid),
        .amplitude_pulse_i(amplitude_pulse), .amplitude_valid_i(amplitude_valid),
        .amplitudes_i(amplitudes), .field_pulse_o(field_pulse), .field_valid_o(field_valid),
        .field_last_o(field_last), .fields_o(fields)
    );
    assign selected_stream =
        is_dense_pass ? {field_pulse, field_valid, field_last, fields} : sign_stream;
  end else begin : g_signs_only
    assign selected_stream = sign_stream;
  end

  always_ff @(posedge clk_i) begin
    {field_pulse_o, field_valid_o, field_last_o, fields_o} <= selected_stream;
  end

  cim_uniform_coupling #(.PULSES(PULSES), .SAMPLES(SAMPLES), .SUM_BITS(SUM_BITS)) uniform_coupling (
      .clk_i(clk_i), .enable_i(enable_i), .extended_i(extended_i), .threshold_i(threshold_i),
      .uniform_coupling_i(uniform_coupling_i), .coupled_threshold_i(coupled_threshold_i),
      .host_index_i(host_index_i), .write_values_i(write_values_i),
      .value_is_zero_i(host_word_i[VALUE_BITS-1:0] == '0), .flipped_i(flipped_i),
      .flip_up_i(flip_up_i), .pulse_index_i(selected_stream[StreamBits-1-:IndexBits]),
      .thresholds_o(thresholds_o)
  );
endmodule
