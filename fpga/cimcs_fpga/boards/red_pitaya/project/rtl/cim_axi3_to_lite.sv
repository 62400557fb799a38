// AXI3 to AXI4-Lite, one beat at a time. Reads and writes alternate when both are pending.
//
// `lite_address` serves both address channels, and is stable until the beat's response.
// Every output is a register or a function of the state, as AXI requires.
module cim_axi3_to_lite (
    input logic aclk,
    input logic aresetn,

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
    input  logic        axi_rready,

    output logic [31:0] lite_address,
    output logic        lite_awvalid,
    input  logic        lite_awready,
    output logic [31:0] lite_wdata,
    output logic [ 3:0] lite_wstrb,
    output logic        lite_wvalid,
    input  logic        lite_wready,
    input  logic [ 1:0] lite_bresp,
    input  logic        lite_bvalid,
    output logic        lite_bready,
    output logic        lite_arvalid,
    input  logic        lite_arready,
    input  logic [31:0] lite_rdata,
    input  logic [ 1:0] lite_rresp,
    input  logic        lite_rvalid,
    output logic        lite_rready
);
  localparam logic [2:0] Idle = 0, AcceptWrite = 1, AcceptData = 2, WriteBeat = 3;
  localparam logic [2:0] WriteResponse = 4, AcceptRead = 5, ReadBeat = 6, ReadResponse = 7;
  localparam logic [1:0] Increment = 2'b01, Wrap = 2'b10;

  logic [11:0] burst_mask, next_offset;
  logic [3:0] burst_length, remaining_beats;
  logic [2:0] state;
  logic [1:0] burst_size, burst_type;
  logic read_has_priority;

  assign axi_awready = state == AcceptWrite;
  assign axi_wready = state == AcceptData;
  assign lite_bready = state == WriteBeat;
  assign axi_bvalid = state == WriteResponse;
  assign axi_arready = state == AcceptRead;
  assign lite_rready = state == ReadBeat;
  assign axi_rvalid = state == ReadResponse;
  assign axi_rlast = remaining_beats == '0;
  assign axi_rid = axi_bid;

  // The address bits that change during the burst, which never crosses a 4 KiB boundary.
  assign burst_mask = burst_type == Wrap ? 12'(burst_length) << burst_size :
      {12{burst_type == Increment}};
  assign next_offset = (lite_address[11:0] & ~burst_mask) |
      ((lite_address[11:0] + (12'd1 << burst_size)) & burst_mask);

  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) begin
      state <= Idle;
      {lite_awvalid, lite_wvalid, lite_arvalid, read_has_priority} <= '0;
    end else begin
      if (lite_awready) lite_awvalid <= 1'b0;
      if (lite_wready) lite_wvalid <= 1'b0;
      if (lite_arready) lite_arvalid <= 1'b0;
      case (state)
        Idle: begin
          if (axi_arvalid && (read_has_priority || !axi_awvalid)) state <= AcceptRead;
          else if (axi_awvalid) state <= AcceptWrite;
        end
        AcceptWrite: {state, read_has_priority} <= {AcceptData, 1'b1};
        AcceptData: if (axi_wvalid) {state, lite_awvalid, lite_wvalid} <= {WriteBeat, 2'b11};
        WriteBeat: if (lite_bvalid) state <= axi_rlast ? WriteResponse : AcceptData;
        WriteResponse: if (axi_bready) state <= Idle;
        AcceptRead: {state, lite_arvalid, read_has_priority} <= {ReadBeat, 2'b10};
        ReadBeat: if (lite_rvalid) state <= ReadResponse;
        ReadResponse: begin
          if (axi_rready) {state, lite_arvalid} <= {axi_rlast ? Idle : ReadBeat, !axi_rlast};
        end
      endcase
    end
  end

  always_ff @(posedge aclk) begin
    if (axi_awready) begin
      {axi_bid, lite_address} <= {axi_awid, axi_awaddr};
      {burst_size, burst_type} <= {axi_awsize, axi_awburst};
      {burst_length, remaining_beats, axi_bresp} <= {axi_awlen, axi_awlen, 2'b00};
    end
    if (axi_arready) begin
      {axi_bid, lite_address} <= {axi_arid, axi_araddr};
      {burst_size, burst_type} <= {axi_arsize, axi_arburst};
      {burst_length, remaining_beats} <= {axi_arlen, axi_arlen};
    end
    if (axi_wready) {lite_wdata, lite_wstrb} <= {axi_wdata, axi_wstrb};
    if (lite_bready && lite_bvalid) axi_bresp <= axi_bresp | lite_bresp;
    if (lite_rready) {axi_rdata, axi_rresp} <= {lite_rdata, lite_rresp};
    if ((lite_bready && lite_bvalid) || (axi_rvalid && axi_rready)) begin
      lite_address[11:0] <= next_offset;
      remaining_beats <= remaining_beats - 1'b1;
    end
  end
endmodule
