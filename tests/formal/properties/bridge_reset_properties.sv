// A reset at any time never makes cim_bus_bridge issue a request that its master did not send.
// The clocks are unrelated, and the FIFOs are real. The master sends one write, at any time.
module bridge_reset_properties (
    input logic aclk, clk_i, reset_request, write_request,
    output logic violates_no_stray_request, covers_reset_after_write
);
  logic aresetn = 1'b0, is_valid = 1'b0, was_sent = 1'b0;
  logic s_axi_awready, link_was_reset_o, bus_write_o, bus_read_o;
  logic [31:0] bus_data_o;

  cim_bus_bridge bridge (
      .aclk, .aresetn, .clk_i, .s_axi_awvalid(is_valid), .s_axi_wvalid(is_valid), .s_axi_awready,
      .s_axi_awaddr(26'd0), .s_axi_wdata(32'd1), .s_axi_wstrb(4'hF), .s_axi_bready(1'b1),
      .s_axi_arvalid(1'b0), .s_axi_araddr(26'd0), .s_axi_rready(1'b1), .s_axis_tvalid(1'b0),
      .s_axis_tlast(1'b0), .s_axis_tdata(32'd0), .reply_valid_i(1'b0), .reply_data_i(32'd0),
      .link_was_reset_o, .bus_write_o, .bus_read_o, .bus_data_o
  );

  always_ff @(posedge aclk or posedge reset_request) begin
    if (reset_request) {aresetn, is_valid} <= '0;
    else {aresetn, is_valid} <= {1'b1, (is_valid || write_request) && !s_axi_awready && !was_sent};
  end
  always_ff @(posedge aclk) if (is_valid && s_axi_awready) was_sent <= 1'b1;

  logic was_received = 1'b0;
  always_ff @(posedge clk_i) if (bus_write_o) was_received <= 1'b1;

  assign violates_no_stray_request =
      bus_read_o || (bus_write_o && (!was_sent || was_received || !bus_data_o[0]));
  assign covers_reset_after_write = was_received && link_was_reset_o;
endmodule
