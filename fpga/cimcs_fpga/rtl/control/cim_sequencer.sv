// Run state machine: erase trips, then round trips with their pump word, hold-off and capture.
//
// A trip is its output train, then its ADC train, then the pass that computes the next drive words.
// Any other order means that the loop is too short for the core, and sets `out_of_order_o`.
module cim_sequencer #(
    parameter int DAC_BITS = 14,
    parameter int PUMP_TABLE_WORDS = 16
) (
    input logic clk_i,
    input logic start_i,
    input logic halt_i,

    input logic [cim_pkg::TripBits-1:0] erase_trips_i,
    input logic [cim_pkg::TripBits-1:0] round_trips_i,
    input logic [cim_pkg::TripBits-1:0] hold_off_trips_i,
    input logic [cim_pkg::TripBits-1:0] trips_per_pump_word_i,
    input logic [cim_pkg::TripBits-1:0] capture_every_trips_i,
    input logic [cim_pkg::TripBits-1:0] drive_start_trip_i,
    input logic [cim_pkg::TripBits-1:0] drive_stop_trip_i,
    input logic                         open_loop_i,

    input logic                          write_pump_table_i,
    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [          DAC_BITS-1:0] host_word_i,

    input logic trip_begins_i,
    input logic train_begins_i,
    input logic train_ends_i,
    input logic flips_selected_i,
    input logic drive_ready_i,

    output logic busy_o = 1'b0,
    output logic done_o = 1'b0,
    output logic run_begins_o = 1'b0,  // the first cycle of a run
    output logic start_pass_o = 1'b0,
    output logic out_of_order_o = 1'b0,
    output logic adc_armed_o = 1'b0,   // The next ADC train belongs to the run.

    // These advance at the end of each measured ADC train.
    output logic [ cim_pkg::TripBits-1:0] trip_o,
    output logic [cim_pkg::IndexBits-1:0] pump_index_o,
    output logic                          is_last_trip_o,

    // Controls for the current trip.
    output logic                playing_o = 1'b0,
    output logic                driven_o = 1'b0,
    output logic                measuring_o = 1'b0,
    output logic                flipping_o = 1'b0,
    output logic                capturing_o = 1'b0,
    output logic [DAC_BITS-1:0] pump_word_o
);
  localparam int TripBits = cim_pkg::TripBits;
  localparam logic [2:0] Idle = 0, Prepare = 1, AwaitTrip = 2, AwaitTrain = 3, Measure = 4;
  localparam logic [2:0] Finish = 5;

  logic [2:0] state = Idle;
  logic [TripBits-1:0] remaining_erase_trips, trip, last_trip;
  logic [TripBits-1:0] trips_on_pump_word, trips_since_capture;
  logic [cim_pkg::IndexBits-1:0] pump_index;
  logic [DAC_BITS-1:0] table_word;

  cim_ram #(.WIDTH(DAC_BITS), .DEPTH(PUMP_TABLE_WORDS)) pump_table (
      .clk_i(clk_i), .write_i(write_pump_table_i), .write_word_i(host_word_i),
      .write_address_i(host_index_i), .read_address_i(pump_index), .read_i(1'b1),
      .read_word_o(table_word)
  );

  // The counters change once per trip, so their comparisons can be registered.
  logic erase_done, in_drive_window, in_hold_off, is_last_trip, pump_word_ends, capture_gap_ends;
  assign {trip_o, pump_index_o, is_last_trip_o} = {trip, pump_index, is_last_trip};

  always_ff @(posedge clk_i) begin
    erase_done <= remaining_erase_trips == '0;
    in_drive_window <= trip >= drive_start_trip_i && trip < drive_stop_trip_i;
    in_hold_off <= trip < hold_off_trips_i;
    last_trip <= round_trips_i - 1'b1;
    is_last_trip <= trip == last_trip;
    pump_word_ends <= trips_on_pump_word >= trips_per_pump_word_i;
    capture_gap_ends <= trips_since_capture >= capture_every_trips_i;
  end

  always_ff @(posedge clk_i) begin
    if (run_begins_o) begin
      remaining_erase_trips <= erase_trips_i;
      {trip, pump_index} <= '0;
      trips_on_pump_word <= TripBits'(1);
      trips_since_capture <= capture_every_trips_i;
    end else if (train_ends_i && !measuring_o) begin
      remaining_erase_trips <= remaining_erase_trips - 1'b1;
    end else if (train_ends_i) begin
      trip <= trip + 1'b1;
      trips_on_pump_word <= pump_word_ends ? TripBits'(1) : trips_on_pump_word + 1'b1;
      trips_since_capture <= capture_gap_ends ? TripBits'(1) : trips_since_capture + 1'b1;
      if (pump_word_ends) pump_index <= pump_index + 1'b1;
    end
  end

  always_ff @(posedge clk_i) begin
    {run_begins_o, start_pass_o, out_of_order_o} <= '0;
    case (state)
      Idle:
      if (start_i) begin
        state <= Prepare;
        {busy_o, run_begins_o, done_o} <= 3'b110;
      end
      Prepare: begin
        start_pass_o <= run_begins_o;
        if (drive_ready_i) state <= AwaitTrip;
      end
      AwaitTrip: begin
        out_of_order_o <= playing_o && train_begins_i;
        if (trip_begins_i) begin
          state <= AwaitTrain;
          {playing_o, adc_armed_o} <= '1;
          measuring_o <= erase_done;
          driven_o <= erase_done && (!open_loop_i || in_drive_window);
          flipping_o <= erase_done && !in_hold_off;
          capturing_o <= erase_done && capture_gap_ends;
          pump_word_o <= erase_done ? table_word : '0;
        end
      end
      AwaitTrain: if (train_begins_i) {state, adc_armed_o} <= {Measure, 1'b0};
      Measure: begin
        out_of_order_o <= trip_begins_i;
        start_pass_o <= train_ends_i && measuring_o;
        if (train_ends_i) state <= measuring_o && is_last_trip ? Finish : AwaitTrip;
      end
      default: ;  // Finish: the last trip's flips are still counted.
    endcase

    if (halt_i || (state == Finish && flips_selected_i)) begin
      state <= Idle;
      {busy_o, adc_armed_o, playing_o, driven_o, measuring_o, flipping_o, capturing_o} <= '0;
      if (busy_o || start_i) done_o <= !halt_i;
    end
  end
endmodule
