// The Zynq's processing system: M_AXI_GP0, clocked by FCLK0 so that it needs no external clock.
// The boot loader configures the DDR and MIO pins, which are dedicated and need no connection.
module red_pitaya_processor (
    output logic aclk,
    output logic aresetn,

    output logic [11:0] axi_awid,
    output logic [31:0] axi_awaddr,
    output logic [ 3:0] axi_awlen,
    output logic [ 1:0] axi_awsize,
    output logic [ 1:0] axi_awburst,
    output logic        axi_awvalid,
    input  logic        axi_awready,
    output logic [31:0] axi_wdata,
    output logic [ 3:0] axi_wstrb,
    output logic        axi_wvalid,
    input  logic        axi_wready,
    input  logic [11:0] axi_bid,
    input  logic [ 1:0] axi_bresp,
    input  logic        axi_bvalid,
    output logic        axi_bready,
    output logic [11:0] axi_arid,
    output logic [31:0] axi_araddr,
    output logic [ 3:0] axi_arlen,
    output logic [ 1:0] axi_arsize,
    output logic [ 1:0] axi_arburst,
    output logic        axi_arvalid,
    input  logic        axi_arready,
    input  logic [11:0] axi_rid,
    input  logic [31:0] axi_rdata,
    input  logic [ 1:0] axi_rresp,
    input  logic        axi_rlast,
    input  logic        axi_rvalid,
    output logic        axi_rready
);
  logic [2:0] unused_clocks;
  logic fabric_clk, port_resetn;

  BUFG clock_buffer (.I(fabric_clk), .O(aclk));
  cim_synchroniser reset_synchroniser (
      .clk_i(aclk), .clear_i(!port_resetn), .data_i(1'b1), .data_o(aresetn)
  );

  PS7 processing_system (
      .FCLKCLK({unused_clocks, fabric_clk}), .MAXIGP0ACLK(aclk), .MAXIGP0ARESETN(port_resetn),
      .MAXIGP0AWID(axi_awid), .MAXIGP0AWADDR(axi_awaddr), .MAXIGP0AWLEN(axi_awlen),
      .MAXIGP0AWSIZE(axi_awsize), .MAXIGP0AWBURST(axi_awburst), .MAXIGP0AWVALID(axi_awvalid),
      .MAXIGP0AWREADY(axi_awready), .MAXIGP0WDATA(axi_wdata), .MAXIGP0WSTRB(axi_wstrb),
      .MAXIGP0WVALID(axi_wvalid), .MAXIGP0WREADY(axi_wready), .MAXIGP0BID(axi_bid),
      .MAXIGP0BRESP(axi_bresp), .MAXIGP0BVALID(axi_bvalid), .MAXIGP0BREADY(axi_bready),
      .MAXIGP0ARID(axi_arid), .MAXIGP0ARADDR(axi_araddr), .MAXIGP0ARLEN(axi_arlen),
      .MAXIGP0ARSIZE(axi_arsize), .MAXIGP0ARBURST(axi_arburst), .MAXIGP0ARVALID(axi_arvalid),
      .MAXIGP0ARREADY(axi_arready), .MAXIGP0RID(axi_rid), .MAXIGP0RDATA(axi_rdata),
      .MAXIGP0RRESP(axi_rresp), .MAXIGP0RLAST(axi_rlast), .MAXIGP0RVALID(axi_rvalid),
      .MAXIGP0RREADY(axi_rready)
  );
endmodule
