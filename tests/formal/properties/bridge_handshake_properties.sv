// The AXI4-Lite port of cim_bus_bridge follows AXI's rules, if its master does.
// The FIFOs and the clock monitor are unconstrained, except that a reply needs an unanswered read.
module bridge_handshake_properties (
    input logic aclk, aresetn, clk_i,
    input logic s_axi_awvalid, s_axi_wvalid, s_axi_bready, s_axi_arvalid, s_axi_rready,
    input logic s_axis_tvalid, s_axis_tlast,
    input logic [25:0] s_axi_awaddr, s_axi_araddr,
    input logic [31:0] s_axi_wdata, s_axis_tdata,
    input logic [3:0] s_axi_wstrb,
    output logic violates_stability, violates_response_count, violates_progress,
    output logic covers_stalled_responses, covers_eight_pending_reads
);
  localparam int Deadline = 4;

  logic s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid;
  logic [1:0] s_axi_bresp, s_axi_rresp;
  logic [31:0] s_axi_rdata;
  logic [3:0] pending_reads;
  logic almost_full, reply_available;

  cim_bus_bridge bridge (
      .aclk, .aresetn, .clk_i, .s_axi_awvalid, .s_axi_awready, .s_axi_awaddr, .s_axi_wvalid,
      .s_axi_wready, .s_axi_wdata, .s_axi_wstrb, .s_axi_bvalid, .s_axi_bready, .s_axi_bresp,
      .s_axi_arvalid, .s_axi_arready, .s_axi_araddr, .s_axi_rvalid, .s_axi_rready, .s_axi_rdata,
      .s_axi_rresp, .s_axis_tvalid, .s_axis_tlast, .s_axis_tdata, .almost_full, .reply_available,
      .pending_reads
  );

  logic [2:0] master_errors;
  logic [1:0] slave_errors;
  handshake_monitor aw (aclk, aresetn, s_axi_awvalid, s_axi_awready, 1'b0, master_errors[0]);
  handshake_monitor w (aclk, aresetn, s_axi_wvalid, s_axi_wready, 1'b0, master_errors[1]);
  handshake_monitor ar (aclk, aresetn, s_axi_arvalid, s_axi_arready, 1'b0, master_errors[2]);
  handshake_monitor #(2) b (
      aclk, aresetn, s_axi_bvalid, s_axi_bready, s_axi_bresp, slave_errors[0]
  );
  handshake_monitor #(34) r (
      aclk, aresetn, s_axi_rvalid, s_axi_rready, {s_axi_rresp, s_axi_rdata}, slave_errors[1]
  );

  // Transfers without a response, and cycles for which a request has been waiting without cause.
  logic [1:0] addresses, words;
  logic [3:0] reads;
  logic [2:0] write_wait, read_wait;
  logic response;
  assign response = s_axi_bvalid && s_axi_bready;
  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) {addresses, words, reads, write_wait, read_wait} <= '0;
    else begin
      addresses <= addresses + 2'(s_axi_awvalid && s_axi_awready) - 2'(response);
      words <= words + 2'(s_axi_wvalid && s_axi_wready) - 2'(response);
      reads <= reads + 4'(s_axi_arvalid && s_axi_arready) - 4'(s_axi_rvalid && s_axi_rready);
      write_wait <= s_axi_awvalid && s_axi_wvalid && !s_axi_bvalid && !almost_full ?
          write_wait + 1'b1 : '0;
      read_wait <= s_axi_arvalid && !s_axi_arready && reads < 8 && !almost_full ?
          read_wait + 1'b1 : '0;
    end
  end

  logic is_first_cycle = 1'b1, was_legal = 1'b1, was_reply_available = 1'b0, is_legal;
  assign is_legal = was_legal && master_errors == '0 && !(is_first_cycle && aresetn) &&
      !(reply_available && reads == 4'(s_axi_rvalid));
  always_ff @(posedge aclk) begin
    {is_first_cycle, was_legal, was_reply_available} <= {1'b0, is_legal, reply_available};
  end

  assign violates_stability = is_legal && slave_errors != '0;
  assign violates_response_count = is_legal && (
      addresses != 2'(s_axi_bvalid) || words != 2'(s_axi_bvalid) || reads > 9 ||
      reads != 5'(pending_reads) + 5'(s_axi_rvalid));
  assign violates_progress = is_legal && (write_wait >= Deadline || read_wait >= Deadline ||
      (was_reply_available && aresetn && !s_axi_rvalid));

  assign covers_stalled_responses =
      is_legal && s_axi_bvalid && !s_axi_bready && s_axi_rvalid && !s_axi_rready;
  assign covers_eight_pending_reads = is_legal && reads == 8;
endmodule
