// The ports of the processing system that the design uses, connected to the AXI ports of
// `red_pitaya_harness`.
module PS7 (
    output logic [ 3:0] FCLKCLK,
    input  logic        MAXIGP0ACLK,
    output logic        MAXIGP0ARESETN,
    output logic [11:0] MAXIGP0AWID,
    output logic [31:0] MAXIGP0AWADDR,
    output logic [ 3:0] MAXIGP0AWLEN,
    output logic [ 1:0] MAXIGP0AWSIZE,
    output logic [ 1:0] MAXIGP0AWBURST,
    output logic        MAXIGP0AWVALID,
    input  logic        MAXIGP0AWREADY,
    output logic [31:0] MAXIGP0WDATA,
    output logic [ 3:0] MAXIGP0WSTRB,
    output logic        MAXIGP0WVALID,
    input  logic        MAXIGP0WREADY,
    input  logic [11:0] MAXIGP0BID,
    input  logic [ 1:0] MAXIGP0BRESP,
    input  logic        MAXIGP0BVALID,
    output logic        MAXIGP0BREADY,
    output logic [11:0] MAXIGP0ARID,
    output logic [31:0] MAXIGP0ARADDR,
    output logic [ 3:0] MAXIGP0ARLEN,
    output logic [ 1:0] MAXIGP0ARSIZE,
    output logic [ 1:0] MAXIGP0ARBURST,
    output logic        MAXIGP0ARVALID,
    input  logic        MAXIGP0ARREADY,
    input  logic [11:0] MAXIGP0RID,
    input  logic [31:0] MAXIGP0RDATA,
    input  logic [ 1:0] MAXIGP0RRESP,
    input  logic        MAXIGP0RLAST,
    input  logic        MAXIGP0RVALID,
    output logic        MAXIGP0RREADY
);
  logic unused_clock;
  assign unused_clock = MAXIGP0ACLK;
  assign FCLKCLK = {3'b0, red_pitaya_harness.aclk};
  assign MAXIGP0ARESETN = red_pitaya_harness.aresetn;
  assign MAXIGP0AWID = red_pitaya_harness.axi_awid;
  assign MAXIGP0AWADDR = red_pitaya_harness.axi_awaddr;
  assign MAXIGP0AWLEN = red_pitaya_harness.axi_awlen;
  assign MAXIGP0AWSIZE = red_pitaya_harness.axi_awsize;
  assign MAXIGP0AWBURST = red_pitaya_harness.axi_awburst;
  assign MAXIGP0AWVALID = red_pitaya_harness.axi_awvalid;
  assign MAXIGP0WDATA = red_pitaya_harness.axi_wdata;
  assign MAXIGP0WSTRB = red_pitaya_harness.axi_wstrb;
  assign MAXIGP0WVALID = red_pitaya_harness.axi_wvalid;
  assign MAXIGP0BREADY = red_pitaya_harness.axi_bready;
  assign MAXIGP0ARID = red_pitaya_harness.axi_arid;
  assign MAXIGP0ARADDR = red_pitaya_harness.axi_araddr;
  assign MAXIGP0ARLEN = red_pitaya_harness.axi_arlen;
  assign MAXIGP0ARSIZE = red_pitaya_harness.axi_arsize;
  assign MAXIGP0ARBURST = red_pitaya_harness.axi_arburst;
  assign MAXIGP0ARVALID = red_pitaya_harness.axi_arvalid;
  assign MAXIGP0RREADY = red_pitaya_harness.axi_rready;
  assign red_pitaya_harness.axi_awready = MAXIGP0AWREADY;
  assign red_pitaya_harness.axi_wready = MAXIGP0WREADY;
  assign red_pitaya_harness.axi_bid = MAXIGP0BID;
  assign red_pitaya_harness.axi_bresp = MAXIGP0BRESP;
  assign red_pitaya_harness.axi_bvalid = MAXIGP0BVALID;
  assign red_pitaya_harness.axi_arready = MAXIGP0ARREADY;
  assign red_pitaya_harness.axi_rid = MAXIGP0RID;
  assign red_pitaya_harness.axi_rdata = MAXIGP0RDATA;
  assign red_pitaya_harness.axi_rresp = MAXIGP0RRESP;
  assign red_pitaya_harness.axi_rlast = MAXIGP0RLAST;
  assign red_pitaya_harness.axi_rvalid = MAXIGP0RVALID;
endmodule
