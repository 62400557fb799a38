// The fields h of Eq. 6. Each pass adds the rows' changes, stores the sums, and streams them out.
//
// The host rejects a run whose sums could overflow, so the adders do not saturate.
module cim_eq6_fields #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int LANES = 8,
    parameter int CHANGE_BITS = 31,
    parameter int SUM_BITS = 36,
    parameter int WRITE_BACK = 1  // 0: every pass adds to the fields that the host wrote
) (
    input logic                          clk_i,
    input logic                          enable_i,
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,

    input logic                          write_fields_i,
    input logic [cim_pkg::IndexBits-1:0] field_index_i,
    input logic [          SUM_BITS-1:0] host_field_i,

    input logic                           start_i,
    input logic                           row_last_i,
    input logic [SAMPLES*CHANGE_BITS-1:0] changes_i,  // Eq6ChangeLatency after `row_last_i`

    // Eq6FieldLatency cycles after `changes_i`.
    output logic [cim_pkg::IndexBits-1:0] pulse_index_o,
    output logic [           SAMPLES-1:0] valid_o,
    output logic                          last_o,
    output logic [  SAMPLES*SUM_BITS-1:0] fields_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int RamLatency = cim_pkg::RamReadLatency;

  logic [IndexBits-1:0] read_pulse;
  logic [SAMPLES-1:0] read_valid;
  logic row_ready, read_last, draining = 1'b0, writes_back;

  assign writes_back = WRITE_BACK != 0 && enable_i;

  // The stored fields must arrive with `changes_i`: one cycle for `draining`, then the RAM read.
  cim_delay #(.CYCLES(cim_pkg::Eq6ChangeLatency - RamLatency - 1)) row_delay (
      .clk_i(clk_i), .data_i(row_last_i), .data_o(row_ready)
  );

  always_ff @(posedge clk_i) begin
    if (row_ready) draining <= 1'b1;
    else if (read_last || (read_pulse & IndexBits'(LANES - 1)) == IndexBits'(LANES - SAMPLES))
      draining <= 1'b0;
    if (!enable_i) draining <= 1'b0;
  end

  cim_pulse_index_counter #(.SAMPLES(SAMPLES)) index_counter (
      .clk_i(clk_i), .enable_i(enable_i), .start_i(start_i), .advance_i(draining),
      .pulse_count_i(run_pulses_i), .pulse_index_o(read_pulse), .valid_o(read_valid),
      .last_o(read_last)
  );
  cim_delay #(
      .WIDTH(IndexBits + SAMPLES + 1), .CYCLES(RamLatency + cim_pkg::Eq6FieldLatency)
  ) beat_delay (
      .clk_i(clk_i), .data_i({read_pulse, read_valid, read_last}),
      .data_o({pulse_index_o, valid_o, last_o})
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic signed [CHANGE_BITS-1:0] change;
    logic [SUM_BITS-1:0] stored, field;
    logic host_write;

    assign change = changes_i[s*CHANGE_BITS+:CHANGE_BITS];
    assign host_write =
        write_fields_i && (field_index_i & IndexBits'(SAMPLES - 1)) == IndexBits'(s);

    cim_ram #(.WIDTH(SUM_BITS), .DEPTH((PULSES + SAMPLES - 1) / SAMPLES)) field_ram (
        .clk_i(clk_i), .write_i(writes_back ? valid_o[s] : host_write),
        .write_word_i(writes_back ? field : host_field_i),
        .write_address_i((writes_back ? pulse_index_o : field_index_i) >> $clog2(SAMPLES)),
        .read_address_i(read_pulse >> $clog2(SAMPLES)), .read_i(1'b1), .read_word_o(stored)
    );

    always_ff @(posedge clk_i) field <= stored + SUM_BITS'(change);
    assign fields_o[s*SUM_BITS+:SUM_BITS] = field;
  end
endmodule
