// Sticky fault flags and the watchdog. Any fault halts the run, which idles the outputs.
//
// `interlock_opened_o` also disables the outputs. It is set during and between runs, and at
// power-up, when its previous state is unknown. Only `acknowledge_interlock_i` clears it, and only
// while the input is closed.
module cim_fault_monitor (
    input logic clk_i,
    input logic reset_i,
    input logic busy_i,

    input logic        start_i,  // clears the previous run's faults
    input logic        abort_run_i,
    input logic        feed_watchdog_i,
    input logic        acknowledge_reset_i,
    input logic        acknowledge_interlock_i,
    input logic [31:0] watchdog_clocks_i,

    input logic timing_error_i,
    input logic marker_good_i,
    input logic locked_i,
    input logic interlock_closed_i,

    output logic overrun_o = 1'b0,
    output logic marker_lost_o = 1'b0,
    output logic lock_lost_o = 1'b0,
    output logic interlock_opened_o = 1'b1,
    output logic watchdog_expired_o = 1'b0,
    output logic was_reset_o = 1'b1,
    output logic halt_o = 1'b1
);
  logic [31:0] watchdog_count;
  logic [3:0] faults, new_faults;

  assign faults = {overrun_o, marker_lost_o, lock_lost_o, watchdog_expired_o};
  assign new_faults =
      busy_i ? {timing_error_i, !marker_good_i, !locked_i, watchdog_count == '0} : '0;

  always_ff @(posedge clk_i) begin
    watchdog_count <= feed_watchdog_i || !busy_i ? watchdog_clocks_i : watchdog_count - 1'b1;
    {overrun_o, marker_lost_o, lock_lost_o, watchdog_expired_o} <=
        (start_i && !busy_i ? '0 : faults) | new_faults;
    interlock_opened_o <= !interlock_closed_i || (interlock_opened_o && !acknowledge_interlock_i);
    was_reset_o <= reset_i || (was_reset_o && !acknowledge_reset_i);
    halt_o <= reset_i || was_reset_o || interlock_opened_o || abort_run_i || new_faults != '0;
  end
endmodule
