// Eq. 6 in reference form: a row of fields changes by the sum of -+ r_j G_ij over the flips j.
//
// A row's changes are output at one beat per cycle, from Eq6ChangeLatency cycles after
// `row_last_i`.
module cim_eq6_changes #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int LANES = 8,
    parameter int COLUMN_WORDS = 16,  // the stride of the columns, in couplings
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int CHANGE_BITS = 31,
    parameter int ULTRA_RAM_BANKS = 0
) (
    input logic clk_i,

    // 64 bits of a column, one coupling per byte or pair of bytes.
    input logic                            write_couplings_i,
    input logic [cim_pkg::AddressBits-1:0] coupling_index_i,
    /* verilator lint_off UNUSEDSIGNAL */  // padding bits of narrow couplings
    input logic [63:0] host_couplings_i,
    /* verilator lint_on UNUSEDSIGNAL */

    input logic                          flip_valid_i,
    input logic [cim_pkg::IndexBits-1:0] flip_pulse_i,
    input logic                          flip_up_i,
    input logic [        VALUE_BITS-1:0] flip_value_i,  // RamReadLatency cycles after the others
    input logic [cim_pkg::IndexBits-1:0] row_i,
    input logic                          row_first_i,
    input logic                          row_last_i,

    output logic [SAMPLES*CHANGE_BITS-1:0] changes_o
);
  localparam int AddressBits = cim_pkg::AddressBits;
  localparam int HostBits = COUPLING_BITS > 8 ? 16 : 8;
  localparam int BankLanes = 64 / HostBits;
  localparam int Banks = LANES / BankLanes;
  localparam int RowBits = $clog2(COLUMN_WORDS / LANES);

  // Bit k of each shift register is its input k cycles later. A control passes one more register in
  // its bank, and a lane then takes one cycle each to multiply, accumulate and load.
  localparam int LoadTap = cim_pkg::Eq6ChangeLatency - 2;
  localparam int AccumulateTap = LoadTap - 1;
  localparam int MultiplyTap = AccumulateTap - 1;
  logic [AccumulateTap:1] valid_pipe = '0, up_pipe, first_pipe;
  logic [LoadTap:1] last_pipe = '0;
  logic any_flips = 1'b0;  // The lanes stay idle in a trip without flips.

  always_ff @(posedge clk_i) begin
    valid_pipe <= {valid_pipe[AccumulateTap-1:1], flip_valid_i};
    up_pipe <= {up_pipe[AccumulateTap-1:1], flip_up_i};
    first_pipe <= {first_pipe[AccumulateTap-1:1], row_first_i};
    last_pipe <= {last_pipe[LoadTap-1:1], row_last_i};
    if (row_first_i) any_flips <= flip_valid_i;
  end

  logic [VALUE_BITS-1:0] flip_value;
  cim_delay #(.WIDTH(VALUE_BITS), .CYCLES(MultiplyTap - cim_pkg::RamReadLatency)) value_delay (
      .clk_i(clk_i), .data_i(flip_value_i), .data_o(flip_value)
  );

  // The write port is registered, because it fans out to every bank.
  logic [Banks-1:0] write_bank = '0;
  logic [AddressBits-1:0] write_address;
  logic [BankLanes*COUPLING_BITS-1:0] write_word;

  always_ff @(posedge clk_i) begin
    write_bank <= '0;
    if (write_couplings_i) begin
      write_bank <= Banks'(1) << (coupling_index_i & AddressBits'(Banks - 1));
      write_address <= coupling_index_i >> $clog2(Banks);
      for (int k = 0; k < BankLanes; k++) begin
        write_word[k*COUPLING_BITS+:COUPLING_BITS] <= host_couplings_i[k*HostBits+:COUPLING_BITS];
      end
    end
  end

  for (genvar b = 0; b < Banks; b++) begin : g_bank
    logic [BankLanes*COUPLING_BITS-1:0] stored, couplings;
    logic [VALUE_BITS-1:0] value;
    logic [AddressBits-1:0] read_address;
    logic read, multiply, accumulate, restart, subtract, load, shift;

    // Without `keep`, synthesis merges the banks' copies into nets that cross the whole chip.
    (* keep *) always_ff @(posedge clk_i) begin
      {load, shift} <= {any_flips && last_pipe[LoadTap], any_flips};
      accumulate <= valid_pipe[AccumulateTap];
      restart <= first_pipe[AccumulateTap];
      subtract <= up_pipe[AccumulateTap];
      {multiply, value} <= {valid_pipe[MultiplyTap], flip_value};
      read <= flip_valid_i;
      read_address <= (AddressBits'(flip_pulse_i) << RowBits) | AddressBits'(row_i);
    end

    cim_ram #(
        .WIDTH(BankLanes * COUPLING_BITS), .DEPTH(PULSES << RowBits), .ADDRESS_BITS(AddressBits),
        .STYLE(b < ULTRA_RAM_BANKS ? "ultra" : "block")
    ) coupling_ram (
        .clk_i(clk_i), .write_i(write_bank[b]), .write_word_i(write_word),
        .write_address_i(write_address), .read_address_i(read_address), .read_i(read),
        .read_word_o(stored)
    );

    always_ff @(posedge clk_i) couplings <= stored;
  end

  for (genvar k = 0; k < LANES; k++) begin : g_lane
    logic [CHANGE_BITS-1:0] shift_in, change;

    cim_lane #(
        .COUPLING_BITS(COUPLING_BITS), .VALUE_BITS(VALUE_BITS), .CHANGE_BITS(CHANGE_BITS)
    ) lane (
        .clk_i(clk_i), .multiply_i(g_bank[k/BankLanes].multiply),
        .coupling_i(g_bank[k/BankLanes].couplings[(k%BankLanes)*COUPLING_BITS+:COUPLING_BITS]),
        .value_i(g_bank[k/BankLanes].value), .accumulate_i(g_bank[k/BankLanes].accumulate),
        .restart_i(g_bank[k/BankLanes].restart), .subtract_i(g_bank[k/BankLanes].subtract),
        .load_i(g_bank[k/BankLanes].load), .shift_i(g_bank[k/BankLanes].shift),
        .shift_in_i(shift_in), .change_o(change)
    );
  end

  for (genvar k = 0; k < LANES; k++) begin : g_chain
    if (k + SAMPLES < LANES) begin : g_link
      assign g_lane[k].shift_in = g_lane[k+SAMPLES].change;
    end else begin : g_end
      assign g_lane[k].shift_in = '0;
    end
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    assign changes_o[s*CHANGE_BITS+:CHANGE_BITS] = any_flips ? g_lane[s].change : '0;
  end
endmodule
