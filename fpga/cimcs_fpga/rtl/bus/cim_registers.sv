// Do not edit: `python -m cimcs_fpga.generate` writes this from register_map.py.
//
// Register file and address decoder. Settings are zero at power-up and are not reset, so the idle
// state persists. A memory returns its word HostReadLatency cycles after `host_address_o`.
module cim_registers #(
    parameter int IDENTITY = 8,
    parameter int VERSION = 8,
    parameter int PULSES = 8,
    parameter int SAMPLES_PER_CLOCK = 8,
    parameter int LANES = 8,
    parameter int FLIPS_PER_TRIP = 8,
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 8,
    parameter int SUM_BITS = 8,
    parameter int GAIN_BITS = 8,
    parameter int ADC_BITS = 8,
    parameter int DAC_BITS = 8,
    parameter int PUMP_TABLE_WORDS = 8,
    parameter int CAPTURE_WORDS = 8,
    parameter int PUSH_PULL = 8,
    parameter int MOMENTUM = 8,
    parameter int DENSE_LANES = 8,
    parameter int COUPLING_ENTRIES = 8
) (
    input  logic clk_i,
    input  logic bus_write_i,
    input  logic bus_read_i,
    input  logic [cim_pkg::AddressBits-1:0] bus_address_i,
    input  logic [31:0] bus_data_i,
    output logic reply_valid_o = 1'b0,
    output logic [31:0] reply_data_o,
    output logic [cim_pkg::AddressBits-1:0] host_address_o,
    output logic [31:0] host_word_o,
    output logic [63:0] host_pair_o,  // the last two words written, the later in the high half
    output logic start_o = '0,
    output logic abort_run_o = '0,
    output logic feed_watchdog_o = '0,
    output logic acknowledge_reset_o = '0,
    output logic acknowledge_interlock_o = '0,
    input  logic busy_i,
    input  logic done_i,
    input  logic locked_i,
    input  logic interlock_closed_i,
    input  logic marker_good_i,
    input  logic overrun_i,
    input  logic marker_lost_i,
    input  logic lock_lost_i,
    input  logic interlock_opened_i,
    input  logic watchdog_expired_i,
    input  logic was_reset_i,
    input  logic [40:0] flips_i,
    input  logic [40:0] saturations_i,
    input  logic [40:0] adc_clips_i,
    input  logic [63:0] best_energy_i,
    input  logic [23:0] best_trip_i,
    output logic [23:0] slots_o = '0,
    output logic [23:0] first_slot_o = '0,
    output logic [23:0] reserved_slots_o = '0,
    output logic [23:0] output_offset_slots_o = '0,
    output logic [23:0] drive_delay_slots_o = '0,
    output logic [DAC_BITS-1:0] idle_drive_word_o = '0,
    output logic [DAC_BITS-1:0] idle_pump_word_o = '0,
    output logic [DAC_BITS-1:0] reserved_pump_word_o = '0,
    output logic [31:0] watchdog_clocks_o = '0,
    output logic [16:0] run_pulses_o = '0,
    output logic signed_source_o = '0,
    output logic open_loop_o = '0,
    output logic extended_o = '0,
    output logic dense_o = '0,
    output logic [SUM_BITS-1:0] threshold_o = '0,
    output logic [5:0] gain_shift_o = '0,
    output logic [16:0] flip_limit_o = '0,
    output logic [23:0] erase_trips_o = '0,
    output logic [23:0] round_trips_o = '0,
    output logic [23:0] hold_off_trips_o = '0,
    output logic [23:0] trips_per_pump_word_o = '0,
    output logic [23:0] drive_start_trip_o = '0,
    output logic [23:0] drive_stop_trip_o = '0,
    output logic [16:0] capture_first_pulse_o = '0,
    output logic [16:0] capture_pulses_o = '0,
    output logic [23:0] capture_every_trips_o = '0,
    output logic [SUM_BITS-1:0] uniform_coupling_o = '0,
    output logic [SUM_BITS-1:0] coupled_threshold_o = '0,
    output logic [23:0] first_update_trip_o = '0,
    output logic [4:0] self_shift_o = '0,
    output logic [15:0] integrator_limit_o = '0,
    output logic [14:0] amplitude_gain_o = '0,
    output logic [11:0] error_rate_o = '0,
    output logic [4:0] error_shift_o = '0,
    output logic [7:0] error_mask_o = '0,
    output logic [23:0] error_min_o = '0,
    output logic [23:0] error_max_o = '0,
    output logic write_values_o = 1'b0,
    output logic write_reference_o = 1'b0,
    output logic write_fields_o = 1'b0,
    output logic write_gains_o = 1'b0,
    output logic write_drive_offsets_o = 1'b0,
    output logic write_adc_offsets_o = 1'b0,
    output logic write_slot_signs_o = 1'b0,
    output logic write_pump_table_o = 1'b0,
    output logic write_modulator_table_o = 1'b0,
    output logic write_self_gains_o = 1'b0,
    output logic write_initial_drive_o = 1'b0,
    output logic write_linear_fields_o = 1'b0,
    output logic write_schedule_table_o = 1'b0,
    output logic write_couplings_o = 1'b0,
    input  logic [31:0] readout_word_i,
    input  logic [31:0] capture_word_i
);
  localparam int AddressBits = cim_pkg::AddressBits;
  localparam int ReadLatency = cim_pkg::HostReadLatency;

  /* verilator lint_off UNUSEDSIGNAL */  // unassigned addresses
  logic [127:0] selected;  // one-hot: the register at `host_address_o`
  /* verilator lint_on UNUSEDSIGNAL */
  logic [31:0] previous_word, register_word, delayed_word, group_0, group_1, group_2, group_3, group_4;
  logic write_register = 1'b0, read_register, delayed_read;
  logic is_readout, from_readout;
  logic is_capture, from_capture;

  assign host_pair_o = {host_word_o, previous_word};

  always_ff @(posedge clk_i) begin
    if (bus_write_i) {host_word_o, previous_word} <= {bus_data_i, host_word_o};
    host_address_o <= bus_address_i;
    selected <= 128'(1) << bus_address_i[6:0];
    write_register <= bus_write_i && bus_address_i >> 7 == '0;
    read_register <= bus_read_i && bus_address_i >> 7 == '0;
    write_values_o <= bus_write_i && bus_address_i >= 'h20000 &&
        bus_address_i < AddressBits'('h20000 + PULSES);
    write_reference_o <= bus_write_i && bus_address_i >= 'h40000 &&
        bus_address_i < AddressBits'('h40000 + PULSES);
    write_fields_o <= bus_write_i && bus_address_i[0] && bus_address_i >= 'h60000 &&
        bus_address_i < AddressBits'('h60000 + 2 * PULSES);
    write_gains_o <= bus_write_i && bus_address_i >= 'h80000 &&
        bus_address_i < AddressBits'('h80000 + PULSES);
    write_drive_offsets_o <= bus_write_i && bus_address_i >= 'hA0000 &&
        bus_address_i < AddressBits'('hA0000 + PULSES);
    write_adc_offsets_o <= bus_write_i && bus_address_i >= 'hC0000 &&
        bus_address_i < AddressBits'('hC0000 + PULSES);
    write_slot_signs_o <= bus_write_i && bus_address_i >= 'hE0000 &&
        bus_address_i < AddressBits'('hE0000 + PULSES);
    write_pump_table_o <= bus_write_i && bus_address_i >= 'h100000 &&
        bus_address_i < AddressBits'('h100000 + PUMP_TABLE_WORDS);
    write_modulator_table_o <= bus_write_i && bus_address_i >= 'h120000 &&
        bus_address_i < AddressBits'('h120000 + 2 ** (DAC_BITS - 1));
    is_readout <= bus_address_i >= 'h140000 &&
        bus_address_i < AddressBits'('h140000 + PULSES);
    write_self_gains_o <= bus_write_i && bus_address_i >= 'h160000 &&
        bus_address_i < AddressBits'('h160000 + PULSES);
    write_initial_drive_o <= bus_write_i && bus_address_i >= 'h180000 &&
        bus_address_i < AddressBits'('h180000 + PULSES);
    write_linear_fields_o <= bus_write_i && bus_address_i[0] && bus_address_i >= 'h1A0000 &&
        bus_address_i < AddressBits'('h1A0000 + 2 * PULSES);
    write_schedule_table_o <= bus_write_i && bus_address_i >= 'h1C0000 &&
        bus_address_i < AddressBits'('h1C0000 + PUMP_TABLE_WORDS);
    is_capture <= bus_address_i >= 'h400000 &&
        bus_address_i < AddressBits'('h400000 + CAPTURE_WORDS);
    write_couplings_o <= bus_write_i && bus_address_i[0] && bus_address_i >= 'h800000 &&
        bus_address_i < AddressBits'('h800000 + 2 * COUPLING_ENTRIES);
  end

  always_ff @(posedge clk_i) begin
    {start_o, abort_run_o, feed_watchdog_o, acknowledge_reset_o, acknowledge_interlock_o} <= '0;
    if (write_register) begin
      if (selected[16]) {acknowledge_interlock_o, acknowledge_reset_o, feed_watchdog_o, abort_run_o, start_o} <= 5'(host_word_o);
      if (selected[32]) slots_o <= 24'(host_word_o);
      if (selected[33]) first_slot_o <= 24'(host_word_o);
      if (selected[34]) reserved_slots_o <= 24'(host_word_o);
      if (selected[35]) output_offset_slots_o <= 24'(host_word_o);
      if (selected[36]) drive_delay_slots_o <= 24'(host_word_o);
      if (selected[37]) idle_drive_word_o <= DAC_BITS'(host_word_o);
      if (selected[38]) idle_pump_word_o <= DAC_BITS'(host_word_o);
      if (selected[39]) reserved_pump_word_o <= DAC_BITS'(host_word_o);
      if (selected[40]) watchdog_clocks_o <= 32'(host_word_o);
      if (selected[48]) run_pulses_o <= 17'(host_word_o);
      if (selected[49]) {dense_o, extended_o, open_loop_o, signed_source_o} <= 4'(host_word_o);
      if (selected[51]) threshold_o <= SUM_BITS'(host_pair_o);
      if (selected[52]) gain_shift_o <= 6'(host_word_o);
      if (selected[53]) flip_limit_o <= 17'(host_word_o);
      if (selected[54]) erase_trips_o <= 24'(host_word_o);
      if (selected[55]) round_trips_o <= 24'(host_word_o);
      if (selected[56]) hold_off_trips_o <= 24'(host_word_o);
      if (selected[57]) trips_per_pump_word_o <= 24'(host_word_o);
      if (selected[58]) drive_start_trip_o <= 24'(host_word_o);
      if (selected[59]) drive_stop_trip_o <= 24'(host_word_o);
      if (selected[60]) capture_first_pulse_o <= 17'(host_word_o);
      if (selected[61]) capture_pulses_o <= 17'(host_word_o);
      if (selected[62]) capture_every_trips_o <= 24'(host_word_o);
      if (selected[65]) uniform_coupling_o <= SUM_BITS'(host_pair_o);
      if (selected[67]) coupled_threshold_o <= SUM_BITS'(host_pair_o);
      if (selected[68]) first_update_trip_o <= 24'(host_word_o);
      if (selected[69]) self_shift_o <= 5'(host_word_o);
      if (selected[70]) integrator_limit_o <= 16'(host_word_o);
      if (selected[71]) amplitude_gain_o <= 15'(host_word_o);
      if (selected[72]) error_rate_o <= 12'(host_word_o);
      if (selected[73]) error_shift_o <= 5'(host_word_o);
      if (selected[74]) error_mask_o <= 8'(host_word_o);
      if (selected[75]) error_min_o <= 24'(host_word_o);
      if (selected[76]) error_max_o <= 24'(host_word_o);
    end
  end

  always_ff @(posedge clk_i) begin
    register_word <= group_0 | group_1 | group_2 | group_3 | group_4;
    {group_0, group_1, group_2, group_3, group_4} <= '0;
    if (read_register) begin
      group_0 <=
          (selected[0] ? 32'(IDENTITY) : '0) |
          (selected[1] ? 32'(VERSION) : '0) |
          (selected[2] ? 32'(PULSES) : '0) |
          (selected[3] ? 32'(SAMPLES_PER_CLOCK) : '0) |
          (selected[4] ? 32'(LANES) : '0) |
          (selected[5] ? 32'(FLIPS_PER_TRIP) : '0) |
          (selected[6] ? 32'(COUPLING_BITS) : '0) |
          (selected[7] ? 32'(VALUE_BITS) : '0) |
          (selected[8] ? 32'(SUM_BITS) : '0) |
          (selected[9] ? 32'(GAIN_BITS) : '0) |
          (selected[10] ? 32'(ADC_BITS) : '0) |
          (selected[11] ? 32'(DAC_BITS) : '0) |
          (selected[12] ? 32'(PUMP_TABLE_WORDS) : '0) |
          (selected[13] ? 32'(CAPTURE_WORDS) : '0) |
          (selected[14] ? 32'(PUSH_PULL) : '0) |
          (selected[15] ? 32'(MOMENTUM) : '0);
      group_1 <=
          (selected[17] ? 32'({was_reset_i, watchdog_expired_i, interlock_opened_i, lock_lost_i, marker_lost_i, overrun_i, marker_good_i, interlock_closed_i, locked_i, done_i, busy_i}) : '0) |
          (selected[18] ? 32'(flips_i) : '0) |
          (selected[19] ? 32'(64'(flips_i) >> 32) : '0) |
          (selected[20] ? 32'(saturations_i) : '0) |
          (selected[21] ? 32'(64'(saturations_i) >> 32) : '0) |
          (selected[22] ? 32'(adc_clips_i) : '0) |
          (selected[23] ? 32'(64'(adc_clips_i) >> 32) : '0) |
          (selected[24] ? 32'(best_energy_i) : '0) |
          (selected[25] ? 32'(64'(best_energy_i) >> 32) : '0) |
          (selected[26] ? 32'(best_trip_i) : '0) |
          (selected[31] ? 32'(DENSE_LANES) : '0);
      group_2 <=
          (selected[32] ? 32'(slots_o) : '0) |
          (selected[33] ? 32'(first_slot_o) : '0) |
          (selected[34] ? 32'(reserved_slots_o) : '0) |
          (selected[35] ? 32'(output_offset_slots_o) : '0) |
          (selected[36] ? 32'(drive_delay_slots_o) : '0) |
          (selected[37] ? 32'(idle_drive_word_o) : '0) |
          (selected[38] ? 32'(idle_pump_word_o) : '0) |
          (selected[39] ? 32'(reserved_pump_word_o) : '0) |
          (selected[40] ? 32'(watchdog_clocks_o) : '0);
      group_3 <=
          (selected[48] ? 32'(run_pulses_o) : '0) |
          (selected[49] ? 32'({dense_o, extended_o, open_loop_o, signed_source_o}) : '0) |
          (selected[50] ? 32'(threshold_o) : '0) |
          (selected[51] ? 32'(64'(threshold_o) >> 32) : '0) |
          (selected[52] ? 32'(gain_shift_o) : '0) |
          (selected[53] ? 32'(flip_limit_o) : '0) |
          (selected[54] ? 32'(erase_trips_o) : '0) |
          (selected[55] ? 32'(round_trips_o) : '0) |
          (selected[56] ? 32'(hold_off_trips_o) : '0) |
          (selected[57] ? 32'(trips_per_pump_word_o) : '0) |
          (selected[58] ? 32'(drive_start_trip_o) : '0) |
          (selected[59] ? 32'(drive_stop_trip_o) : '0) |
          (selected[60] ? 32'(capture_first_pulse_o) : '0) |
          (selected[61] ? 32'(capture_pulses_o) : '0) |
          (selected[62] ? 32'(capture_every_trips_o) : '0);
      group_4 <=
          (selected[64] ? 32'(uniform_coupling_o) : '0) |
          (selected[65] ? 32'(64'(uniform_coupling_o) >> 32) : '0) |
          (selected[66] ? 32'(coupled_threshold_o) : '0) |
          (selected[67] ? 32'(64'(coupled_threshold_o) >> 32) : '0) |
          (selected[68] ? 32'(first_update_trip_o) : '0) |
          (selected[69] ? 32'(self_shift_o) : '0) |
          (selected[70] ? 32'(integrator_limit_o) : '0) |
          (selected[71] ? 32'(amplitude_gain_o) : '0) |
          (selected[72] ? 32'(error_rate_o) : '0) |
          (selected[73] ? 32'(error_shift_o) : '0) |
          (selected[74] ? 32'(error_mask_o) : '0) |
          (selected[75] ? 32'(error_min_o) : '0) |
          (selected[76] ? 32'(error_max_o) : '0);
    end
  end

  // The read multiplexer above takes two cycles.
  cim_delay #(.WIDTH(32), .CYCLES(ReadLatency - 2)) word_delay (
      .clk_i(clk_i), .data_i(register_word), .data_o(delayed_word)
  );
  cim_delay #(.CYCLES(ReadLatency + 1)) read_delay (
      .clk_i(clk_i), .data_i(bus_read_i), .data_o(delayed_read)
  );
  cim_delay #(.WIDTH(2), .CYCLES(ReadLatency)) source_delay (
      .clk_i(clk_i),
      .data_i({is_readout, is_capture}),
      .data_o({from_readout, from_capture})
  );

  always_ff @(posedge clk_i) begin
    reply_valid_o <= delayed_read;
    reply_data_o <= from_readout ? readout_word_i : from_capture ? capture_word_i : delayed_word;
  end
endmodule
