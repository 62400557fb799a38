// The schedules and flags of the feedback laws. They are held from one ADC train to the next.
module cim_trip_schedule #(
    parameter int PUMP_TABLE_WORDS = 16
) (
    input logic                         clk_i,
    input logic                         extended_i,
    input logic [cim_pkg::TripBits-1:0] first_update_trip_i,
    input logic [                  7:0] error_mask_i,

    input logic                          write_schedule_table_i,
    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [                  31:0] host_word_i,

    input logic                          train_begins_i,
    input logic [ cim_pkg::TripBits-1:0] trip_i,
    input logic [cim_pkg::IndexBits-1:0] pump_index_i,

    output logic [15:0] gain_word_o,
    output logic [15:0] target_word_o,
    output logic        updates_drive_o,  // This trip updates the weights and the self terms.
    output logic        updates_error_o,
    output logic        has_history_o     // An earlier trip of this run has updated them.
);
  logic [31:0] table_word;
  logic is_first_update, is_after_first_update, period_ends;

  cim_ram #(.WIDTH(32), .DEPTH(PUMP_TABLE_WORDS)) schedule_table (
      .clk_i(clk_i), .write_i(write_schedule_table_i), .write_word_i(host_word_i),
      .write_address_i(host_index_i), .read_address_i(pump_index_i), .read_i(1'b1),
      .read_word_o(table_word)
  );

  always_ff @(posedge clk_i) begin
    is_first_update <= extended_i && trip_i == first_update_trip_i;
    is_after_first_update <= extended_i && trip_i > first_update_trip_i;
    period_ends <= (trip_i[7:0] & error_mask_i) == error_mask_i;
    if (train_begins_i) begin
      {target_word_o, gain_word_o} <= table_word;
      updates_drive_o <= is_first_update || is_after_first_update;
      updates_error_o <= (is_first_update || is_after_first_update) && period_ends;
      has_history_o <= is_after_first_update;
    end
  end
endmodule
