// Both ports of cim_axi3_to_lite follow AXI's rules, if its master and its slave do.
module converter_properties (
    input logic aclk, aresetn,
    input logic axi_awvalid, axi_wvalid, axi_bready, axi_arvalid, axi_rready,
    input logic [11:0] axi_awid, axi_arid,
    input logic [31:0] axi_awaddr, axi_araddr, axi_wdata, lite_rdata,
    input logic [3:0] axi_awlen, axi_arlen, axi_wstrb,
    input logic [1:0] axi_awsize, axi_arsize, axi_awburst, axi_arburst, lite_bresp, lite_rresp,
    input logic lite_awready, lite_wready, lite_bvalid, lite_arready, lite_rvalid,
    output logic violates_stability, violates_burst,
    output logic covers_write_burst, covers_read_burst
);
  logic axi_awready, axi_wready, axi_bvalid, axi_arready, axi_rvalid, axi_rlast;
  logic lite_awvalid, lite_wvalid, lite_bready, lite_arvalid, lite_rready;
  logic [11:0] axi_bid, axi_rid;
  logic [31:0] axi_rdata, lite_address, lite_wdata;
  logic [3:0] lite_wstrb;
  logic [1:0] axi_bresp, axi_rresp;

  cim_axi3_to_lite converter (.*);

  logic [1:0] master_errors;
  logic [4:0] errors;
  handshake_monitor aw (aclk, aresetn, axi_awvalid, axi_awready, 1'b0, master_errors[0]);
  handshake_monitor ar (aclk, aresetn, axi_arvalid, axi_arready, 1'b0, master_errors[1]);
  handshake_monitor #(14) b (
      aclk, aresetn, axi_bvalid, axi_bready, {axi_bid, axi_bresp}, errors[0]
  );
  handshake_monitor #(47) r (
      aclk, aresetn, axi_rvalid, axi_rready, {axi_rid, axi_rdata, axi_rresp, axi_rlast}, errors[1]
  );
  handshake_monitor #(32) lite_aw (
      aclk, aresetn, lite_awvalid, lite_awready, lite_address, errors[2]
  );
  handshake_monitor #(36) lite_w (
      aclk, aresetn, lite_wvalid, lite_wready, {lite_wdata, lite_wstrb}, errors[3]
  );
  handshake_monitor #(32) lite_ar (
      aclk, aresetn, lite_arvalid, lite_arready, lite_address, errors[4]
  );

  // The burst in progress, and the transfers that the slave has yet to answer.
  logic is_writing, is_reading, has_address, has_word, has_read;
  logic [11:0] burst_id;
  logic [4:0] remaining_beats;
  logic write_begins, read_begins, beat_ends;
  assign write_begins = axi_awvalid && axi_awready;
  assign read_begins = axi_arvalid && axi_arready;
  assign beat_ends = (axi_wvalid && axi_wready) || (axi_rvalid && axi_rready);
  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) {is_writing, is_reading, has_address, has_word, has_read} <= '0;
    else begin
      is_writing <= write_begins || (is_writing && !(axi_bvalid && axi_bready));
      is_reading <= read_begins || (is_reading && !(beat_ends && axi_rlast));
      if (lite_awvalid && lite_awready) has_address <= 1'b1;
      if (lite_wvalid && lite_wready) has_word <= 1'b1;
      if (lite_arvalid && lite_arready) has_read <= 1'b1;
      if (lite_bvalid && lite_bready) {has_address, has_word} <= '0;
      if (lite_rvalid && lite_rready) has_read <= 1'b0;
    end
  end
  always_ff @(posedge aclk) begin
    if (write_begins) {burst_id, remaining_beats} <= {axi_awid, 5'(axi_awlen) + 5'd1};
    else if (read_begins) {burst_id, remaining_beats} <= {axi_arid, 5'(axi_arlen) + 5'd1};
    else if (beat_ends) remaining_beats <= remaining_beats - 1'b1;
  end

  logic is_first_cycle = 1'b1, was_legal = 1'b1, is_legal, was_long_burst = 1'b0;
  assign is_legal = was_legal && master_errors == '0 && !(is_first_cycle && aresetn) &&
      (!lite_bvalid || (has_address && has_word)) && (!lite_rvalid || has_read);
  always_ff @(posedge aclk) begin
    {is_first_cycle, was_legal} <= {1'b0, is_legal};
    if (write_begins || read_begins) was_long_burst <= (write_begins ? axi_awlen : axi_arlen) != '0;
  end

  assign violates_stability = is_legal && errors != '0;
  assign violates_burst = is_legal && (
      ((write_begins || read_begins) && (is_writing || is_reading)) ||
      (axi_wready && !(is_writing && remaining_beats != '0)) ||
      (axi_bvalid && !(is_writing && remaining_beats == '0 && axi_bid == burst_id)) ||
      (axi_rvalid && !(is_reading && axi_rlast == (remaining_beats == 1) && axi_rid == burst_id)));
  assign covers_write_burst = is_legal && was_long_burst && axi_bvalid;
  assign covers_read_burst = is_legal && was_long_burst && axi_rvalid && axi_rlast;
endmodule
