// Merges AXI4-Lite and the upload stream into one ordered request queue in the core's clock domain.
//
// Writes are posted. An upload packet is a byte address and then words for consecutive addresses,
// one per cycle. If the core's clock stops, writes are dropped and reads return NoClockWord,
// because a stalled bus would hang the processor. The AXI ports keep their standard names.
module cim_bus_bridge #(
    parameter int ADDRESS_BITS = 26
) (
    input logic aclk,
    input logic aresetn,

    /* verilator lint_off UNUSEDSIGNAL */  // Words are aligned, so bits 1:0 are ignored.
    input logic [ADDRESS_BITS-1:0] s_axi_awaddr,
    input logic [ADDRESS_BITS-1:0] s_axi_araddr,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic        s_axi_awvalid,
    output logic        s_axi_awready,
    input  logic [31:0] s_axi_wdata,
    input  logic [ 3:0] s_axi_wstrb,
    input  logic        s_axi_wvalid,
    output logic        s_axi_wready,
    output logic [ 1:0] s_axi_bresp,
    output logic        s_axi_bvalid,
    input  logic        s_axi_bready,
    input  logic        s_axi_arvalid,
    output logic        s_axi_arready,
    output logic [31:0] s_axi_rdata,
    output logic [ 1:0] s_axi_rresp,
    output logic        s_axi_rvalid,
    input  logic        s_axi_rready,

    input  logic [31:0] s_axis_tdata,
    input  logic        s_axis_tlast,
    input  logic        s_axis_tvalid,
    output logic        s_axis_tready,

    input  logic                            clk_i,
    output logic                            link_was_reset_o,
    output logic                            bus_write_o,
    output logic                            bus_read_o,
    output logic [cim_pkg::AddressBits-1:0] bus_address_o,  // in words
    output logic [                    31:0] bus_data_o,
    input  logic                            reply_valid_i,  // at most 6 cycles after `bus_read_o`
    input  logic [                    31:0] reply_data_i
);
  localparam int AddressBits = cim_pkg::AddressBits;
  localparam int WordBits = ADDRESS_BITS - 2;
  localparam logic [1:0] Okay = 2'b00, SlaveError = 2'b10;

  // Clock monitor: `clk_i` counts as stopped if `ping` is not echoed within 1024 cycles of `aclk`.
  logic [10:0] timeout_count;
  logic [3:0] pending_reads;
  logic ping, ping_synced, echo, clock_stopped, clock_stopped_next, link_reset;

  cim_synchroniser ping_synchroniser (
      .clk_i(clk_i), .clear_i(1'b0), .data_i(ping), .data_o(ping_synced)
  );
  cim_synchroniser echo_synchroniser (
      .clk_i(aclk), .clear_i(1'b0), .data_i(ping_synced), .data_o(echo)
  );

  assign clock_stopped_next =
      timeout_count[10] || (clock_stopped && (pending_reads != '0 || s_axi_arready));

  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) begin
      {ping, timeout_count, clock_stopped} <= '0;
      link_reset <= 1'b1;
    end else begin
      ping <= !echo;
      if (ping == echo) timeout_count <= '0;
      else if (!timeout_count[10]) timeout_count <= timeout_count + 1'b1;
      clock_stopped <= clock_stopped_next;
      link_reset <= clock_stopped_next;
    end
  end

  // The core's side stays in reset until the replies in flight have drained.
  (* ASYNC_REG = "TRUE" *) logic [7:0] reset_chain;
  logic core_link_reset;
  always_ff @(posedge clk_i or posedge link_reset) begin
    if (link_reset) {core_link_reset, reset_chain} <= '1;
    else {core_link_reset, reset_chain} <= {reset_chain, 1'b0};
  end
  assign link_was_reset_o = reset_chain[7];

  // One `ready` is high at a time, and each is a register: AXI allows no path from input to output.
  logic [WordBits-1:0] upload_address, head_address;
  logic [WordBits+32:0] request;
  logic [31:0] head_data, reply;
  logic stream_transfer, in_packet, full_strobe, push, almost_full, can_accept;
  logic write_requested, read_requested;
  logic head_valid, head_is_read, reply_available, send_reply, unused_almost_full;

  assign s_axi_wready = s_axi_awready;
  assign s_axi_rresp = Okay;
  assign full_strobe = &s_axi_wstrb;
  assign can_accept = !almost_full || clock_stopped;
  assign write_requested = s_axi_awvalid && s_axi_wvalid && !s_axi_awready && !s_axi_bvalid;
  assign read_requested = s_axi_arvalid && !s_axi_arready && !pending_reads[3];
  assign stream_transfer = s_axis_tready && s_axis_tvalid;
  assign push = (s_axi_awready && full_strobe) || s_axi_arready || (stream_transfer && in_packet);
  assign request = s_axi_awready ? {1'b0, s_axi_awaddr[ADDRESS_BITS-1:2], s_axi_wdata} : {
    s_axi_arready, s_axi_arready ? s_axi_araddr[ADDRESS_BITS-1:2] : upload_address, s_axis_tdata
  };
  assign send_reply =
      (clock_stopped ? pending_reads != '0 : reply_available) && (!s_axi_rvalid || s_axi_rready);

  // AXI's reset may fall between clock edges, and no `valid` may be high while it is low.
  always_ff @(posedge aclk or negedge aresetn) begin
    if (!aresetn) begin
      {s_axi_awready, s_axi_arready, s_axis_tready, s_axi_bvalid, s_axi_rvalid} <= '0;
      {pending_reads, in_packet} <= '0;
    end else begin
      s_axi_awready <= can_accept && write_requested;
      s_axi_arready <= can_accept && read_requested && !write_requested;
      s_axis_tready <= can_accept && !read_requested && !write_requested;
      s_axi_bvalid <= s_axi_awready || (s_axi_bvalid && !s_axi_bready);
      s_axi_rvalid <= send_reply || (s_axi_rvalid && !s_axi_rready);
      pending_reads <= pending_reads + 4'(s_axi_arready) - 4'(send_reply);
      if (stream_transfer) in_packet <= !s_axis_tlast;
    end
  end

  always_ff @(posedge aclk) begin
    // An interconnect may send a write with no strobes, which is a valid no-op.
    if (s_axi_awready) s_axi_bresp <= full_strobe || s_axi_wstrb == '0 ? Okay : SlaveError;
    if (send_reply) s_axi_rdata <= clock_stopped ? cim_pkg::NoClockWord : reply;
    if (stream_transfer) begin
      upload_address <= in_packet ? upload_address + 1'b1 : s_axis_tdata[ADDRESS_BITS-1:2];
    end
  end

  cim_async_fifo #(.WIDTH(WordBits + 33)) request_fifo (
      .write_clk_i(aclk), .write_reset_i(link_reset), .push_i(push), .push_word_i(request),
      .almost_full_o(almost_full), .read_clk_i(clk_i), .read_reset_i(core_link_reset),
      .pop_i(head_valid), .head_o({head_is_read, head_address, head_data}),
      .head_valid_o(head_valid)
  );
  // At most eight reads are pending, so this FIFO never fills.
  cim_async_fifo #(.WIDTH(32)) reply_fifo (
      .write_clk_i(clk_i), .write_reset_i(core_link_reset), .push_i(reply_valid_i),
      .push_word_i(reply_data_i), .almost_full_o(unused_almost_full), .read_clk_i(aclk),
      .read_reset_i(link_reset), .pop_i(send_reply), .head_o(reply), .head_valid_o(reply_available)
  );

  // A reset clears the FIFO's pointer bits at slightly different times, so an edge can sample a
  // false `head_valid` with a stale word. The same reset clears `popped` before the next edge. That
  // clear is asynchronous, so a synchroniser follows, and the word is delayed to match.
  logic [1:0] popped = '0;  // {write, read}
  logic [AddressBits+31:0] popped_request;

  always_ff @(posedge clk_i or posedge core_link_reset) begin
    if (core_link_reset) popped <= '0;
    else popped <= {head_valid && !head_is_read, head_valid && head_is_read};
  end
  always_ff @(posedge clk_i) begin
    if (head_valid) popped_request <= {AddressBits'(head_address), head_data};
  end
  cim_synchroniser #(.WIDTH(2)) strobe_synchroniser (
      .clk_i(clk_i), .clear_i(1'b0), .data_i(popped), .data_o({bus_write_o, bus_read_o})
  );
  cim_delay #(.WIDTH(AddressBits + 32), .CYCLES(2)) request_delay (
      .clk_i(clk_i), .data_i(popped_request), .data_o({bus_address_o, bus_data_o})
  );
endmodule
