// The controller of a measurement-feedback coherent Ising machine: Eq. 5-6 of Aonishi et al.
//
// Each stream carries SAMPLES_PER_CLOCK slots per cycle, the earliest in the low bits, with no
// back-pressure. docs/fpga.md has the timing, and register_map.py the registers.
module cim_core #(
    parameter int PULSES = 256,
    parameter int SAMPLES_PER_CLOCK = 4,
    parameter int LANES = 32,
    parameter int FLIPS_PER_TRIP = 32,
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int SUM_BITS = 36,
    parameter int GAIN_BITS = 16,
    parameter int ADC_BITS = 14,
    parameter int DAC_BITS = 14,
    parameter int PUMP_TABLE_WORDS = 1024,
    parameter int CAPTURE_WORDS = 16384,
    parameter int PUSH_PULL = 0,
    parameter int MOMENTUM = 0,  // 1: "momentum", schedules, the random start and the best state
    parameter int DENSE_LANES = 0,  // above 0: also "amplitude" and "amplitude-control"
    parameter int ULTRA_RAM_BANKS = 0,  // of the couplings' 64-bit banks; the rest use block RAM
    parameter int ADDRESS_BITS = 26
) (
    input logic clk,
    input logic reset,  // synchronous

    input  logic [SAMPLES_PER_CLOCK*ADC_BITS-1:0] adc_words,
    input  logic [         SAMPLES_PER_CLOCK-1:0] adc_marker,    // the sample in slot 0
    output logic [SAMPLES_PER_CLOCK*DAC_BITS-1:0] drive_words,   // intensity, or push-pull
    output logic [         SAMPLES_PER_CLOCK-1:0] drive_phases,  // 1: phase pi
    output logic [SAMPLES_PER_CLOCK*DAC_BITS-1:0] pump_words,
    output logic [         SAMPLES_PER_CLOCK-1:0] dac_marker,
    output logic                                  trigger,       // high from a run's first pulse

    // Asynchronous. Low is a fault, so that a disconnected input is also a fault.
    input logic lock_good,
    input logic interlock_ok,

    input logic aclk,
    input logic aresetn,

    input  logic [ADDRESS_BITS-1:0] s_axi_awaddr,
    input  logic                    s_axi_awvalid,
    output logic                    s_axi_awready,
    input  logic [            31:0] s_axi_wdata,
    input  logic [             3:0] s_axi_wstrb,
    input  logic                    s_axi_wvalid,
    output logic                    s_axi_wready,
    output logic [             1:0] s_axi_bresp,
    output logic                    s_axi_bvalid,
    input  logic                    s_axi_bready,
    input  logic [ADDRESS_BITS-1:0] s_axi_araddr,
    input  logic                    s_axi_arvalid,
    output logic                    s_axi_arready,
    output logic [            31:0] s_axi_rdata,
    output logic [             1:0] s_axi_rresp,
    output logic                    s_axi_rvalid,
    input  logic                    s_axi_rready,

    input  logic [31:0] s_axis_tdata,
    input  logic        s_axis_tlast,
    input  logic        s_axis_tvalid,
    output logic        s_axis_tready
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int AddressBits = cim_pkg::AddressBits;
  localparam int Samples = SAMPLES_PER_CLOCK;
  localparam int Flips = FLIPS_PER_TRIP < PULSES ? FLIPS_PER_TRIP : PULSES;
  localparam int MaxLanes = DENSE_LANES > LANES ? DENSE_LANES : LANES;
  localparam int ColumnWords = PULSES > MaxLanes ? 1 << $clog2(PULSES) : MaxLanes;
  localparam int CouplingEntries = PULSES * (ColumnWords / (COUPLING_BITS > 8 ? 4 : 8));

  cim_parameter_checks #(
      .PULSES(PULSES), .SAMPLES_PER_CLOCK(SAMPLES_PER_CLOCK), .LANES(LANES),
      .FLIPS_PER_TRIP(FLIPS_PER_TRIP), .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS),
      .SUM_BITS(SUM_BITS), .GAIN_BITS(GAIN_BITS), .ADC_BITS(ADC_BITS), .DAC_BITS(DAC_BITS),
      .PUMP_TABLE_WORDS(PUMP_TABLE_WORDS), .CAPTURE_WORDS(CAPTURE_WORDS), .PUSH_PULL(PUSH_PULL),
      .MOMENTUM(MOMENTUM), .DENSE_LANES(DENSE_LANES), .ADDRESS_BITS(ADDRESS_BITS),
      .COUPLING_ENTRIES(CouplingEntries)
  ) parameter_checks ();

  // Host interface. The registers' signals have the names of register_map.py.

  logic link_was_reset, bus_write, bus_read, reply_valid;
  logic [AddressBits-1:0] bus_address, host_address, coupling_index;
  logic [31:0] bus_data, reply_data, readout_word, capture_word, watchdog_clocks;
  /* verilator lint_off UNUSEDSIGNAL */  // Each table uses only the low bits.
  logic [31:0] host_word;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [63:0] host_pair;
  logic write_values, write_reference, write_fields, write_gains, write_drive_offsets;
  logic write_adc_offsets, write_slot_signs, write_pump_table, write_modulator_table;
  logic write_couplings;

  logic start, abort_run, feed_watchdog, acknowledge_reset, acknowledge_interlock;
  logic busy, done, locked, interlock_closed, marker_good;
  logic overrun, marker_lost, lock_lost, interlock_opened, watchdog_expired, was_reset;
  logic [cim_pkg::CountBits-1:0] flips, saturations, adc_clips;

  logic [cim_pkg::SlotBits-1:0] slots, first_slot, reserved_slots;
  logic [cim_pkg::SlotBits-1:0] output_offset_slots, drive_delay_slots;
  logic [DAC_BITS-1:0] idle_drive_word, idle_pump_word, reserved_pump_word;
  logic [IndexBits-1:0] run_pulses, flip_limit, capture_first_pulse, capture_pulses, host_index;
  logic [cim_pkg::TripBits-1:0] erase_trips, round_trips, hold_off_trips, trips_per_pump_word;
  logic [cim_pkg::TripBits-1:0] drive_start_trip, drive_stop_trip, capture_every_trips;
  logic [SUM_BITS-1:0] threshold;
  logic [5:0] gain_shift;
  logic signed_source, open_loop;

  logic [63:0] best_energy;
  logic [cim_pkg::TripBits-1:0] best_trip;
  /* verilator lint_off UNUSEDSIGNAL */  // if MOMENTUM is 0
  logic write_self_gains, write_initial_drive, write_linear_fields, write_schedule_table;
  logic extended, dense;
  logic [SUM_BITS-1:0] uniform_coupling, coupled_threshold;
  logic [cim_pkg::TripBits-1:0] first_update_trip;
  logic [23:0] error_min, error_max;
  logic [15:0] integrator_limit;
  logic [14:0] amplitude_gain;
  logic [11:0] error_rate;
  logic [7:0] error_mask;
  logic [4:0] self_shift, error_shift;
  /* verilator lint_on UNUSEDSIGNAL */

  cim_bus_bridge #(.ADDRESS_BITS(ADDRESS_BITS)) bus_bridge (
      .aclk(aclk), .aresetn(aresetn), .s_axi_awaddr(s_axi_awaddr), .s_axi_araddr(s_axi_araddr),
      .s_axi_awvalid(s_axi_awvalid), .s_axi_awready(s_axi_awready), .s_axi_wdata(s_axi_wdata),
      .s_axi_wstrb(s_axi_wstrb), .s_axi_wvalid(s_axi_wvalid), .s_axi_wready(s_axi_wready),
      .s_axi_bresp(s_axi_bresp), .s_axi_bvalid(s_axi_bvalid), .s_axi_bready(s_axi_bready),
      .s_axi_arvalid(s_axi_arvalid), .s_axi_arready(s_axi_arready), .s_axi_rdata(s_axi_rdata),
      .s_axi_rresp(s_axi_rresp), .s_axi_rvalid(s_axi_rvalid), .s_axi_rready(s_axi_rready),
      .s_axis_tdata(s_axis_tdata), .s_axis_tlast(s_axis_tlast), .s_axis_tvalid(s_axis_tvalid),
      .s_axis_tready(s_axis_tready), .clk_i(clk), .link_was_reset_o(link_was_reset),
      .bus_write_o(bus_write), .bus_read_o(bus_read), .bus_address_o(bus_address),
      .bus_data_o(bus_data), .reply_valid_i(reply_valid), .reply_data_i(reply_data)
  );

  cim_registers #(
      .IDENTITY(cim_pkg::IdentityWord), .VERSION(cim_pkg::CoreVersion), .PULSES(PULSES),
      .SAMPLES_PER_CLOCK(SAMPLES_PER_CLOCK), .LANES(LANES), .FLIPS_PER_TRIP(FLIPS_PER_TRIP),
      .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .SUM_BITS(SUM_BITS),
      .GAIN_BITS(GAIN_BITS), .ADC_BITS(ADC_BITS), .DAC_BITS(DAC_BITS),
      .PUMP_TABLE_WORDS(PUMP_TABLE_WORDS), .CAPTURE_WORDS(CAPTURE_WORDS), .PUSH_PULL(PUSH_PULL),
      .MOMENTUM(MOMENTUM), .DENSE_LANES(DENSE_LANES), .COUPLING_ENTRIES(CouplingEntries)
  ) registers (
      .clk_i(clk), .bus_write_i(bus_write), .bus_read_i(bus_read), .bus_address_i(bus_address),
      .bus_data_i(bus_data), .reply_valid_o(reply_valid), .reply_data_o(reply_data),
      .host_address_o(host_address), .host_word_o(host_word), .host_pair_o(host_pair),
      .start_o(start), .abort_run_o(abort_run), .feed_watchdog_o(feed_watchdog),
      .acknowledge_reset_o(acknowledge_reset), .acknowledge_interlock_o(acknowledge_interlock),
      .busy_i(busy), .done_i(done), .locked_i(locked), .interlock_closed_i(interlock_closed),
      .marker_good_i(marker_good), .overrun_i(overrun), .marker_lost_i(marker_lost),
      .lock_lost_i(lock_lost), .interlock_opened_i(interlock_opened),
      .watchdog_expired_i(watchdog_expired), .was_reset_i(was_reset), .flips_i(flips),
      .saturations_i(saturations), .adc_clips_i(adc_clips), .slots_o(slots),
      .first_slot_o(first_slot), .reserved_slots_o(reserved_slots),
      .output_offset_slots_o(output_offset_slots), .drive_delay_slots_o(drive_delay_slots),
      .idle_drive_word_o(idle_drive_word), .idle_pump_word_o(idle_pump_word),
      .reserved_pump_word_o(reserved_pump_word), .watchdog_clocks_o(watchdog_clocks),
      .run_pulses_o(run_pulses), .signed_source_o(signed_source), .open_loop_o(open_loop),
      .threshold_o(threshold), .gain_shift_o(gain_shift), .flip_limit_o(flip_limit),
      .erase_trips_o(erase_trips), .round_trips_o(round_trips), .hold_off_trips_o(hold_off_trips),
      .trips_per_pump_word_o(trips_per_pump_word), .drive_start_trip_o(drive_start_trip),
      .drive_stop_trip_o(drive_stop_trip), .capture_first_pulse_o(capture_first_pulse),
      .capture_pulses_o(capture_pulses), .capture_every_trips_o(capture_every_trips),
      .best_energy_i(best_energy), .best_trip_i(best_trip), .extended_o(extended), .dense_o(dense),
      .uniform_coupling_o(uniform_coupling), .coupled_threshold_o(coupled_threshold),
      .first_update_trip_o(first_update_trip), .self_shift_o(self_shift),
      .integrator_limit_o(integrator_limit), .amplitude_gain_o(amplitude_gain),
      .error_rate_o(error_rate), .error_shift_o(error_shift), .error_mask_o(error_mask),
      .error_min_o(error_min), .error_max_o(error_max), .write_self_gains_o(write_self_gains),
      .write_initial_drive_o(write_initial_drive), .write_linear_fields_o(write_linear_fields),
      .write_schedule_table_o(write_schedule_table),
      .write_values_o(write_values), .write_reference_o(write_reference),
      .write_fields_o(write_fields), .write_gains_o(write_gains),
      .write_drive_offsets_o(write_drive_offsets), .write_adc_offsets_o(write_adc_offsets),
      .write_slot_signs_o(write_slot_signs), .write_pump_table_o(write_pump_table),
      .write_modulator_table_o(write_modulator_table), .write_couplings_o(write_couplings),
      .readout_word_i(readout_word), .capture_word_i(capture_word)
  );

  assign host_index = host_address[IndexBits-1:0];
  assign coupling_index = (host_address - AddressBits'(cim_pkg::CouplingsAddress)) >> 1;

  // Control.

  logic [Samples-1:0] adc_begin, frame_begin, pump_begin, drive_begin, in_pulses, in_reserved;
  logic halt, run_begins, start_pass, out_of_order, underflow, adc_armed;
  logic playing, driven, measuring, flipping, capturing, train_ends, drive_ready, flips_selected;
  logic [DAC_BITS-1:0] pump_word;
  /* verilator lint_off UNUSEDSIGNAL */  // if MOMENTUM is 0
  logic [cim_pkg::TripBits-1:0] trip;
  logic [IndexBits-1:0] pump_index;
  logic is_last_trip;
  /* verilator lint_on UNUSEDSIGNAL */

  cim_ring_timing #(.PULSES(PULSES), .SAMPLES(Samples)) ring_timing (
      .clk_i(clk), .adc_marker_i(adc_marker), .slots_i(slots), .first_slot_i(first_slot),
      .reserved_slots_i(reserved_slots), .output_offset_slots_i(output_offset_slots),
      .drive_delay_slots_i(drive_delay_slots), .run_pulses_i(run_pulses),
      .marker_good_o(marker_good), .adc_begin_o(adc_begin), .frame_begin_o(frame_begin),
      .pump_begin_o(pump_begin), .drive_begin_o(drive_begin), .in_pulses_o(in_pulses),
      .in_reserved_o(in_reserved)
  );

  // Captures an opening that no edge of `clk` samples: a short one, or one while `clk` is stopped.
  logic interlock_stretched;
  cim_synchroniser interlock_stretcher (
      .clk_i(clk), .clear_i(!interlock_ok), .data_i(1'b1), .data_o(interlock_stretched)
  );
  cim_synchroniser #(.WIDTH(2)) safety_synchroniser (
      .clk_i(clk), .clear_i(1'b0), .data_i({lock_good, interlock_stretched}),
      .data_o({locked, interlock_closed})
  );
  cim_fault_monitor fault_monitor (
      .clk_i(clk), .reset_i(reset || link_was_reset), .busy_i(busy), .start_i(start),
      .abort_run_i(abort_run), .feed_watchdog_i(feed_watchdog),
      .acknowledge_reset_i(acknowledge_reset), .acknowledge_interlock_i(acknowledge_interlock),
      .watchdog_clocks_i(watchdog_clocks), .timing_error_i(out_of_order || underflow),
      .marker_good_i(marker_good), .locked_i(locked), .interlock_closed_i(interlock_closed),
      .overrun_o(overrun), .marker_lost_o(marker_lost), .lock_lost_o(lock_lost),
      .interlock_opened_o(interlock_opened), .watchdog_expired_o(watchdog_expired),
      .was_reset_o(was_reset), .halt_o(halt)
  );

  cim_sequencer #(.DAC_BITS(DAC_BITS), .PUMP_TABLE_WORDS(PUMP_TABLE_WORDS)) sequencer (
      .clk_i(clk), .start_i(start), .halt_i(halt), .erase_trips_i(erase_trips),
      .round_trips_i(round_trips), .hold_off_trips_i(hold_off_trips),
      .trips_per_pump_word_i(trips_per_pump_word), .capture_every_trips_i(capture_every_trips),
      .drive_start_trip_i(drive_start_trip), .drive_stop_trip_i(drive_stop_trip),
      .open_loop_i(open_loop), .write_pump_table_i(write_pump_table), .host_index_i(host_index),
      .host_word_i(host_word[DAC_BITS-1:0]), .trip_begins_i(pump_begin != '0),
      .train_begins_i(adc_begin != '0), .train_ends_i(train_ends),
      .flips_selected_i(flips_selected), .drive_ready_i(drive_ready), .busy_o(busy), .done_o(done),
      .run_begins_o(run_begins), .start_pass_o(start_pass), .out_of_order_o(out_of_order),
      .adc_armed_o(adc_armed), .playing_o(playing), .driven_o(driven), .measuring_o(measuring),
      .flipping_o(flipping), .capturing_o(capturing), .pump_word_o(pump_word), .trip_o(trip),
      .pump_index_o(pump_index), .is_last_trip_o(is_last_trip)
  );

  // Datapath: ADC words to signs, signs to fields, fields to DAC words.

  logic [IndexBits-1:0] word_pulse, flip_pulse, field_pulse;
  logic [Samples-1:0] signs, pending, clipped, field_valid, saturated;
  logic [Samples*SUM_BITS-1:0] fields;
  logic flipped, flip_up, field_last;

  // The inputs of Eq. 5, and the other signals to and from the feedback section.
  logic [IndexBits-1:0] eq5_pulse;
  logic [Samples-1:0] eq5_valid;
  logic [Samples*SUM_BITS-1:0] eq5_fields, thresholds;
  logic [Samples*15-1:0] weights, error_words;
  logic [Samples*(DAC_BITS+1)-1:0] self_levels;
  logic eq5_last, best_sign;
  /* verilator lint_off UNUSEDSIGNAL */  // if MOMENTUM is 0
  logic [IndexBits-1:0] adc_pulse;
  logic [Samples*(ADC_BITS+1)-1:0] differences;
  logic [Samples*(DAC_BITS+1)-1:0] played_levels;
  logic [Samples-1:0] enabled;
  logic adc_valid;
  /* verilator lint_on UNUSEDSIGNAL */

  cim_measurement #(
      .PULSES(PULSES), .SAMPLES(Samples), .ADC_BITS(ADC_BITS), .CAPTURE_WORDS(CAPTURE_WORDS),
      .MOMENTUM(MOMENTUM)
  ) measurement (
      .clk_i(clk), .enable_i(busy), .run_pulses_i(run_pulses),
      .capture_first_pulse_i(capture_first_pulse), .capture_pulses_i(capture_pulses),
      .host_index_i(host_index), .host_word_i(host_word[ADC_BITS-1:0]),
      .value_is_zero_i(host_word[VALUE_BITS-1:0] == '0), .write_adc_offsets_i(write_adc_offsets),
      .write_slot_signs_i(write_slot_signs), .write_reference_i(write_reference),
      .write_values_i(write_values), .capture_index_i(host_address[cim_pkg::CaptureBits-1:0]),
      .readout_word_o(readout_word), .capture_word_o(capture_word), .adc_words_i(adc_words),
      .adc_begin_i(adc_begin), .adc_armed_i(adc_armed), .measuring_i(measuring),
      .capturing_i(capturing), .flipped_i(flipped), .flip_pulse_i(flip_pulse), .flip_up_i(flip_up),
      .word_pulse_o(word_pulse), .signs_o(signs), .pending_o(pending), .clipped_o(clipped),
      .train_ends_o(train_ends), .adc_pulse_o(adc_pulse), .adc_valid_o(adc_valid),
      .differences_o(differences), .enabled_o(enabled), .error_words_i(error_words),
      .best_sign_i(best_sign)
  );

  cim_eq6 #(
      .PULSES(PULSES), .SAMPLES(Samples), .LANES(LANES), .COLUMN_WORDS(ColumnWords), .FLIPS(Flips),
      .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .SUM_BITS(SUM_BITS),
      .ULTRA_RAM_BANKS(ULTRA_RAM_BANKS)
  ) eq6 (
      .clk_i(clk), .enable_i(busy), .run_pulses_i(run_pulses), .flip_limit_i(flip_limit),
      .host_index_i(host_index), .coupling_index_i(coupling_index),
      .host_value_i(host_word[VALUE_BITS-1:0]), .host_pair_i(host_pair),
      .write_values_i(write_values), .write_fields_i(write_fields),
      .write_couplings_i(write_couplings), .train_begins_i(adc_begin != '0), .flipping_i(flipping),
      .start_pass_i(start_pass), .word_pulse_i(word_pulse), .signs_i(signs), .pending_i(pending),
      .flipped_o(flipped), .flip_pulse_o(flip_pulse), .flip_up_o(flip_up),
      .flips_selected_o(flips_selected), .field_pulse_o(field_pulse), .field_valid_o(field_valid),
      .field_last_o(field_last), .fields_o(fields)
  );

  if (MOMENTUM != 0) begin : g_feedback
    cim_feedback #(
        .PULSES(PULSES), .SAMPLES(Samples), .DENSE_LANES(DENSE_LANES), .COLUMN_WORDS(ColumnWords),
        .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .SUM_BITS(SUM_BITS),
        .ADC_BITS(ADC_BITS), .DAC_BITS(DAC_BITS), .PUMP_TABLE_WORDS(PUMP_TABLE_WORDS)
    ) feedback (
        .clk_i(clk), .enable_i(busy), .extended_i(extended), .threshold_i(threshold),
        .uniform_coupling_i(uniform_coupling), .coupled_threshold_i(coupled_threshold),
        .first_update_trip_i(first_update_trip), .self_shift_i(self_shift),
        .integrator_limit_i(integrator_limit), .error_rate_i(error_rate),
        .error_shift_i(error_shift), .error_mask_i(error_mask), .error_min_i(error_min),
        .error_max_i(error_max), .host_index_i(host_index), .host_word_i(host_word),
        .write_values_i(write_values), .write_reference_i(write_reference),
        .write_self_gains_i(write_self_gains), .write_initial_drive_i(write_initial_drive),
        .write_linear_fields_i(write_linear_fields), .write_schedule_table_i(write_schedule_table),
        .dense_i(dense), .run_pulses_i(run_pulses), .amplitude_gain_i(amplitude_gain),
        .coupling_index_i(coupling_index), .host_pair_i(host_pair), .write_fields_i(write_fields),
        .write_couplings_i(write_couplings), .start_pass_i(start_pass), .flipping_i(flipping),
        .is_last_trip_i(is_last_trip), .train_begins_i(adc_begin != '0), .trip_i(trip),
        .pump_index_i(pump_index), .adc_pulse_i(adc_pulse), .adc_valid_i(adc_valid),
        .differences_i(differences), .enabled_i(enabled), .error_words_o(error_words),
        .flipped_i(flipped), .flip_pulse_i(flip_pulse), .flip_up_i(flip_up),
        .field_pulse_i(field_pulse), .field_valid_i(field_valid), .field_last_i(field_last),
        .fields_i(fields), .field_pulse_o(eq5_pulse), .field_valid_o(eq5_valid),
        .field_last_o(eq5_last), .fields_o(eq5_fields), .thresholds_o(thresholds),
        .weights_o(weights), .self_levels_o(self_levels), .played_levels_i(played_levels),
        .best_energy_o(best_energy), .best_trip_o(best_trip), .best_sign_o(best_sign)
    );
  end else begin : g_sign_law
    assign {eq5_pulse, eq5_valid, eq5_last} = {field_pulse, field_valid, field_last};
    assign eq5_fields = fields;
    assign thresholds = {Samples{threshold}};
    assign {weights, self_levels, error_words, best_energy, best_trip, best_sign} = '0;
  end

  cim_output #(
      .PULSES(PULSES), .SAMPLES(Samples), .SUM_BITS(SUM_BITS), .GAIN_BITS(GAIN_BITS),
      .DAC_BITS(DAC_BITS), .PUSH_PULL(PUSH_PULL), .MOMENTUM(MOMENTUM)
  ) dac_output (
      .clk_i(clk), .enable_i(busy), .outputs_off_i(interlock_opened), .run_pulses_i(run_pulses),
      .open_loop_i(open_loop), .signed_source_i(signed_source),
      .gain_shift_i(gain_shift), .idle_drive_word_i(idle_drive_word),
      .idle_pump_word_i(idle_pump_word), .reserved_pump_word_i(reserved_pump_word),
      .host_index_i(host_index), .host_gain_i(host_word[GAIN_BITS-1:0]),
      .host_word_i(host_word[DAC_BITS-1:0]), .write_gains_i(write_gains),
      .write_drive_offsets_i(write_drive_offsets), .write_modulator_table_i(write_modulator_table),
      .frame_begin_i(frame_begin), .drive_begin_i(drive_begin), .in_pulses_i(in_pulses),
      .in_reserved_i(in_reserved), .start_pass_i(start_pass), .playing_i(playing),
      .driven_i(driven), .pump_word_i(pump_word), .field_pulse_i(eq5_pulse),
      .field_valid_i(eq5_valid), .field_last_i(eq5_last), .fields_i(eq5_fields),
      .thresholds_i(thresholds), .weights_i(weights), .self_levels_i(self_levels),
      .played_levels_o(played_levels),
      .drive_ready_o(drive_ready), .underflow_o(underflow), .saturated_o(saturated),
      .drive_words_o(drive_words), .drive_phases_o(drive_phases), .pump_words_o(pump_words),
      .dac_marker_o(dac_marker), .trigger_o(trigger)
  );

  cim_event_counter #(.EVENTS(1)) flip_counter (
      .clk_i(clk), .clear_i(run_begins), .events_i(flipped), .count_o(flips)
  );
  cim_event_counter #(.EVENTS(Samples)) saturation_counter (
      .clk_i(clk), .clear_i(run_begins), .events_i(saturated), .count_o(saturations)
  );
  cim_event_counter #(.EVENTS(Samples)) clip_counter (
      .clk_i(clk), .clear_i(run_begins), .events_i(clipped), .count_o(adc_clips)
  );
endmodule
