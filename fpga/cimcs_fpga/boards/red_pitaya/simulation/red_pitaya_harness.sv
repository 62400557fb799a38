// The top level with models of the board's converters. It has no delays: the caller advances
// `clock_phase` through the 16 steps of a sample. Steps 0, 3, 4, 7, 8, 11, 12 and 15 have edges.
module red_pitaya_harness (
    input logic [3:0] clock_phase,
    input logic       clock_present,
    input logic       aclk,
    input logic       aresetn,

    // The SMA connectors, in two's complement: 8191 is +1 V.
    input  logic [13:0] in1,
    input  logic [13:0] in2,
    output logic [13:0] out1,
    output logic [13:0] out2,

    input  logic       interlock_ok,
    input  logic       lock_good,
    input  logic       marker_in,
    output logic       marker_out,
    output logic       trigger_out,
    output logic       phase_out,
    output logic [1:0] leds,

    input  logic [11:0] axi_awid,
    input  logic [31:0] axi_awaddr,
    input  logic [ 3:0] axi_awlen,
    input  logic [ 1:0] axi_awsize,
    input  logic [ 1:0] axi_awburst,
    input  logic        axi_awvalid,
    output logic        axi_awready,
    input  logic [31:0] axi_wdata,
    input  logic [ 3:0] axi_wstrb,
    input  logic        axi_wvalid,
    output logic        axi_wready,
    output logic [11:0] axi_bid,
    output logic [ 1:0] axi_bresp,
    output logic        axi_bvalid,
    input  logic        axi_bready,
    input  logic [11:0] axi_arid,
    input  logic [31:0] axi_araddr,
    input  logic [ 3:0] axi_arlen,
    input  logic [ 1:0] axi_arsize,
    input  logic [ 1:0] axi_arburst,
    input  logic        axi_arvalid,
    output logic        axi_arready,
    output logic [11:0] axi_rid,
    output logic [31:0] axi_rdata,
    output logic [ 1:0] axi_rresp,
    output logic        axi_rlast,
    output logic        axi_rvalid,
    input  logic        axi_rready
);
  logic [13:0] adc_data_a, adc_data_b, dac_data;
  logic adc_clk, dac_select, dac_write, dac_clk, dac_reset, unused_duty_stabiliser;

  assign adc_clk = clock_present && !clock_phase[3];

  red_pitaya_adc_model adc_a (.clk_i(adc_clk), .level_i(in1), .code_o(adc_data_a));
  red_pitaya_adc_model adc_b (.clk_i(adc_clk), .level_i(in2), .code_o(adc_data_b));
  red_pitaya_dac_model dac (
      .dac_data_i(dac_data), .dac_select_i(dac_select), .dac_write_i(dac_write),
      .dac_clk_i(dac_clk), .dac_reset_i(dac_reset), .out1_o(out1), .out2_o(out2)
  );
  red_pitaya_top fpga (
      .adc_clk_p(adc_clk), .adc_clk_n(!adc_clk), .adc_duty_stabiliser(unused_duty_stabiliser),
      .adc_data_a(adc_data_a), .adc_data_b(adc_data_b), .dac_data(dac_data),
      .dac_select(dac_select), .dac_write(dac_write), .dac_clk(dac_clk), .dac_reset(dac_reset),
      .interlock_ok(interlock_ok), .lock_good(lock_good), .marker_in(marker_in),
      .marker_out(marker_out), .trigger_out(trigger_out), .phase_out(phase_out), .leds(leds)
  );
endmodule
