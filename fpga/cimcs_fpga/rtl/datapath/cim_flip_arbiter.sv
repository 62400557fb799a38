// Round-robin arbiter: selects a trip's flips and outputs them once for each row of LANES pulses.
//
// A row takes RowCycles cycles for any number of flips, so the latency is fixed.
// The first row pops its flips from the queues, and later rows replay them from `grants`.
module cim_flip_arbiter #(
    parameter int SAMPLES = 4,
    parameter int LANES   = 8,
    parameter int FLIPS   = 4
) (
    input logic                          clk_i,
    input logic                          enable_i,  // low between runs
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,
    input logic [cim_pkg::IndexBits-1:0] flip_limit_i,

    input logic                          new_trip_i,     // discards the flips not granted
    input logic [cim_pkg::IndexBits-1:0] pulse_index_i,  // one cycle before `pending_i`
    input logic [           SAMPLES-1:0] pending_i,
    input logic [           SAMPLES-1:0] signs_i,
    input logic                          start_i,        // in a cycle after the last `pending_i`

    output logic                          flip_valid_o,
    output logic [cim_pkg::IndexBits-1:0] flip_pulse_o,
    output logic                          flip_up_o,
    output logic                          flipped_o,  // `flip_valid_o` in the first row
    output logic [cim_pkg::IndexBits-1:0] row_o,
    output logic                          row_first_o,
    output logic                          row_last_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int DrainCycles = LANES / SAMPLES > 2 ? LANES / SAMPLES : 2;
  localparam int RowCycles = FLIPS > DrainCycles ? FLIPS : DrainCycles;
  localparam int StepBits = $clog2(RowCycles);

  // Pulses after `last_flip_pulse` have priority; the others follow from pulse 0.
  logic [IndexBits-1:0] last_flip_pulse, beat_pulse, high_pulse, low_pulse;
  logic [SAMPLES-1:0] is_high_priority;
  logic granting, high_valid, high_up, low_valid, low_up;

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    always_ff @(posedge clk_i) begin
      is_high_priority[s] <= (pulse_index_i | IndexBits'(s)) > last_flip_pulse;
    end
  end

  cim_flip_queue #(.SAMPLES(SAMPLES), .DEPTH(FLIPS)) high_priority_queue (
      .clk_i(clk_i), .clear_i(new_trip_i || !enable_i), .pulse_index_i(beat_pulse),
      .pending_i(pending_i & is_high_priority), .signs_i(signs_i), .pop_i(granting),
      .flip_valid_o(high_valid), .flip_pulse_o(high_pulse), .flip_up_o(high_up)
  );
  cim_flip_queue #(.SAMPLES(SAMPLES), .DEPTH(FLIPS)) low_priority_queue (
      .clk_i(clk_i), .clear_i(new_trip_i || !enable_i), .pulse_index_i(beat_pulse),
      .pending_i(pending_i & ~is_high_priority), .signs_i(signs_i), .pop_i(granting && !high_valid),
      .flip_valid_o(low_valid), .flip_pulse_o(low_pulse), .flip_up_o(low_up)
  );

  (* no_rw_check *) logic [IndexBits+1:0] grants[0:(1<<StepBits)-1];
  logic [IndexBits-1:0] remaining_flips, next_row, last_row;
  logic [StepBits-1:0] step, store_step;
  logic stepping, first_row, store_grant, grant_valid;

  assign grant_valid = granting && (high_valid || low_valid);

  always_ff @(posedge clk_i) begin
    beat_pulse <= pulse_index_i;
    last_row <= (run_pulses_i - 1'b1) >> $clog2(LANES);

    if (first_row) begin
      flip_valid_o <= grant_valid;
      {flip_pulse_o, flip_up_o} <= high_valid ? {high_pulse, high_up} : {low_pulse, low_up};
    end else begin
      {flip_valid_o, flip_pulse_o, flip_up_o} <= grants[step];
    end
    if (!stepping) flip_valid_o <= 1'b0;
    if (store_grant) grants[store_step] <= {flip_valid_o, flip_pulse_o, flip_up_o};
    if (flipped_o) last_flip_pulse <= flip_pulse_o;
    flipped_o <= grant_valid;
    store_grant <= stepping && first_row;
    store_step <= step;
    row_o <= next_row;
    row_first_o <= stepping && step == '0;
    row_last_o <= stepping && step == StepBits'(FLIPS - 1);

    if (start_i) begin
      {stepping, first_row, granting} <= '1;
      {step, next_row} <= '0;
      remaining_flips <= flip_limit_i;
    end else if (stepping) begin
      step <= step + 1'b1;
      remaining_flips <= remaining_flips - 1'b1;
      if (remaining_flips == IndexBits'(1) || step == StepBits'(FLIPS - 1)) granting <= 1'b0;
      if (step == StepBits'(RowCycles - 1)) begin
        step <= '0;
        first_row <= 1'b0;
        next_row <= next_row + 1'b1;
        stepping <= next_row != last_row;
      end
    end

    if (!enable_i) begin
      {stepping, granting} <= '0;
      last_flip_pulse <= '1;
    end
  end
endmodule
