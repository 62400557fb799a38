// The board's registers, in `aclk` so that they respond without the external clock.
//
// They occupy 4 KiB at 0x10000, a gap in the core's map. Accesses to the rest of the 64 MiB at
// 0x40000000 go to the core; outside it, reads return 0 and writes are ignored.
// The master must keep `lite_address` stable until the response, and assert AWVALID with WVALID.
module red_pitaya_registers (
    input logic aclk,
    input logic aresetn,

    input  logic [31:2] lite_address,
    input  logic        lite_awvalid,
    output logic        lite_awready,
    input  logic [31:0] lite_wdata,
    input  logic [ 3:0] lite_wstrb,
    input  logic        lite_wvalid,
    output logic        lite_wready,
    output logic [ 1:0] lite_bresp,
    output logic        lite_bvalid,
    input  logic        lite_bready,
    input  logic        lite_arvalid,
    output logic        lite_arready,
    output logic [31:0] lite_rdata,
    output logic [ 1:0] lite_rresp,
    output logic        lite_rvalid,
    input  logic        lite_rready,

    output logic        core_awvalid,
    input  logic        core_awready,
    output logic        core_wvalid,
    input  logic        core_wready,
    input  logic [ 1:0] core_bresp,
    input  logic        core_bvalid,
    output logic        core_arvalid,
    input  logic        core_arready,
    input  logic [31:0] core_rdata,
    input  logic [ 1:0] core_rresp,
    input  logic        core_rvalid,

    // Like the core's idle words, the settings are cleared by configuration only.
    output logic        enable_o = 1'b0,
    output logic        use_external_marker_o = 1'b0,
    output logic [23:0] last_slot_index_o = '0,
    output logic [ 5:0] last_sample_index_o = '0,
    output logic [ 5:0] adc_phase_o = '0,
    output logic [ 5:0] dac_phase_o = '0,

    input logic        pll_locked_i,
    input logic        is_active_i,
    input logic [15:0] sample_count_i,
    input logic [29:0] marker_period_samples_i,
    input logic [13:0] adc_word_a_i,
    input logic [13:0] adc_word_b_i
);
  localparam logic [31:0] Identity = 32'h5250_3134;  // "RP14"
  localparam logic [31:0] Version = 1;
  localparam logic [1:0] Okay = 2'b00, SlaveError = 2'b10;

  logic [31:0] read_word;
  logic [11:0] offset;
  logic is_board, is_core, is_write, is_read, write_response_valid, read_response_valid;

  assign offset = {lite_address[11:2], 2'b00};
  assign is_board = lite_address[31:12] == 20'h40010;
  assign is_core = lite_address[31:26] == 6'h10 && !is_board;
  assign is_write = !is_core && lite_awvalid && lite_wvalid;
  assign is_read = !is_core && lite_arvalid;

  assign core_awvalid = is_core && lite_awvalid;
  assign core_wvalid = is_core && lite_wvalid;
  assign core_arvalid = is_core && lite_arvalid;
  assign lite_awready = !is_core || core_awready;
  assign lite_wready = !is_core || core_wready;
  assign lite_arready = !is_core || core_arready;
  assign lite_bvalid = write_response_valid || core_bvalid;
  assign lite_rvalid = read_response_valid || core_rvalid;
  assign lite_bresp = is_core ? core_bresp : &lite_wstrb || lite_wstrb == '0 ? Okay : SlaveError;
  assign lite_rresp = is_core ? core_rresp : Okay;
  assign lite_rdata = is_core ? core_rdata : read_word;

  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) {write_response_valid, read_response_valid} <= '0;
    else begin
      write_response_valid <= is_write || (write_response_valid && !lite_bready);
      read_response_valid <= is_read || (read_response_valid && !lite_rready);
    end
  end

  // The sample clock's rate, as its count in each window of 4096 cycles of `aclk`.
  logic [15:0] window_start_count = '0, samples_per_window = '0;
  logic [11:0] window_cycle = '0;
  always_ff @(posedge aclk) begin
    window_cycle <= window_cycle + 1'b1;
    if (window_cycle == '0) begin
      window_start_count <= sample_count_i;
      samples_per_window <= sample_count_i - window_start_count;
    end
  end

  logic [7:0] unused_data;
  assign unused_data = lite_wdata[31:24];

  always_ff @(posedge aclk) begin
    if (is_write && is_board && &lite_wstrb) begin
      case (offset)
        12'h008: {use_external_marker_o, enable_o} <= lite_wdata[1:0];
        12'h010: last_slot_index_o <= lite_wdata[23:0];
        12'h014: last_sample_index_o <= lite_wdata[5:0];
        12'h018: adc_phase_o <= lite_wdata[5:0];
        12'h01C: dac_phase_o <= lite_wdata[5:0];
        default: ;
      endcase
    end
    if (is_read) begin
      case (offset)
        12'h000: read_word <= Identity;
        12'h004: read_word <= Version;
        12'h008: read_word <= 32'({use_external_marker_o, enable_o});
        12'h00C: read_word <= 32'({is_active_i, pll_locked_i});
        12'h010: read_word <= 32'(last_slot_index_o);
        12'h014: read_word <= 32'(last_sample_index_o);
        12'h018: read_word <= 32'(adc_phase_o);
        12'h01C: read_word <= 32'(dac_phase_o);
        12'h020: read_word <= 32'(samples_per_window);
        12'h024: read_word <= 32'(marker_period_samples_i);
        12'h028: read_word <= {2'b00, adc_word_b_i, 2'b00, adc_word_a_i};
        default: read_word <= '0;
      endcase
      if (!is_board) read_word <= '0;
    end
  end
endmodule
