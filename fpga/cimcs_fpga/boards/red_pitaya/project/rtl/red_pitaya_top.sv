// `cim_core` on an externally clocked Red Pitaya STEMlab 125-14.
// IN1 is the detector, OUT1 the drive and OUT2 the pump. The core gets one clock edge per slot.
// `cimcs board export` writes core_parameters.svh from the profile.
module red_pitaya_top (
    input  logic        adc_clk_p,
    input  logic        adc_clk_n,
    input  logic [13:0] adc_data_a,
    input  logic [13:0] adc_data_b,
    output logic        adc_duty_stabiliser,

    output logic [13:0] dac_data,
    output logic        dac_select,
    output logic        dac_write,
    output logic        dac_clk,
    output logic        dac_reset,

    // Connector E1, 3.3 V. The inputs have pull-downs, so an unconnected pin reads as a fault.
    input  logic interlock_ok,
    input  logic lock_good,
    input  logic marker_in,
    output logic marker_out = 1'b0,
    output logic trigger_out = 1'b0,
    output logic phase_out = 1'b0,

    output logic [1:0] leds  // 0: the PLL is locked; 1: the board enables its outputs
);
  // The bus, in `aclk`.

  logic aclk, aresetn;
  logic [31:0] axi_awaddr, axi_wdata, axi_araddr, axi_rdata;
  logic [11:0] axi_awid, axi_bid, axi_arid, axi_rid;
  logic [3:0] axi_awlen, axi_wstrb, axi_arlen;
  logic [1:0] axi_awsize, axi_awburst, axi_bresp, axi_arsize, axi_arburst, axi_rresp;
  logic axi_awvalid, axi_awready, axi_wvalid, axi_wready, axi_bvalid, axi_bready, axi_arvalid;
  logic axi_arready, axi_rlast, axi_rvalid, axi_rready;
  logic [31:0] lite_address, lite_wdata, lite_rdata;
  logic [3:0] lite_wstrb;
  logic [1:0] lite_bresp, lite_rresp;
  logic lite_awvalid, lite_awready, lite_wvalid, lite_wready, lite_bvalid, lite_bready;
  logic lite_arvalid, lite_arready, lite_rvalid, lite_rready;
  logic [31:0] core_rdata;
  logic [1:0] core_bresp, core_rresp;
  logic core_awvalid, core_awready, core_wvalid, core_wready, core_bvalid, core_arvalid;
  logic core_arready, core_rvalid;

  red_pitaya_processor processor (
      .aclk(aclk), .aresetn(aresetn), .axi_awid(axi_awid), .axi_awaddr(axi_awaddr),
      .axi_awlen(axi_awlen), .axi_awsize(axi_awsize), .axi_awburst(axi_awburst),
      .axi_awvalid(axi_awvalid), .axi_awready(axi_awready), .axi_wdata(axi_wdata),
      .axi_wstrb(axi_wstrb), .axi_wvalid(axi_wvalid), .axi_wready(axi_wready), .axi_bid(axi_bid),
      .axi_bresp(axi_bresp), .axi_bvalid(axi_bvalid), .axi_bready(axi_bready), .axi_arid(axi_arid),
      .axi_araddr(axi_araddr), .axi_arlen(axi_arlen), .axi_arsize(axi_arsize),
      .axi_arburst(axi_arburst), .axi_arvalid(axi_arvalid), .axi_arready(axi_arready),
      .axi_rid(axi_rid), .axi_rdata(axi_rdata), .axi_rresp(axi_rresp), .axi_rlast(axi_rlast),
      .axi_rvalid(axi_rvalid), .axi_rready(axi_rready)
  );
  cim_axi3_to_lite protocol_converter (
      .aclk(aclk), .aresetn(aresetn), .lite_address(lite_address), .axi_awid(axi_awid),
      .axi_awaddr(axi_awaddr), .axi_awlen(axi_awlen), .axi_awsize(axi_awsize),
      .axi_awburst(axi_awburst), .axi_awvalid(axi_awvalid), .axi_awready(axi_awready),
      .axi_wdata(axi_wdata), .axi_wstrb(axi_wstrb), .axi_wvalid(axi_wvalid),
      .axi_wready(axi_wready), .axi_bid(axi_bid), .axi_bresp(axi_bresp), .axi_bvalid(axi_bvalid),
      .axi_bready(axi_bready), .axi_arid(axi_arid), .axi_araddr(axi_araddr), .axi_arlen(axi_arlen),
      .axi_arsize(axi_arsize), .axi_arburst(axi_arburst), .axi_arvalid(axi_arvalid),
      .axi_arready(axi_arready), .axi_rid(axi_rid), .axi_rdata(axi_rdata), .axi_rresp(axi_rresp),
      .axi_rlast(axi_rlast), .axi_rvalid(axi_rvalid), .axi_rready(axi_rready),
      .lite_awvalid(lite_awvalid), .lite_awready(lite_awready), .lite_wdata(lite_wdata),
      .lite_wstrb(lite_wstrb), .lite_wvalid(lite_wvalid), .lite_wready(lite_wready),
      .lite_bresp(lite_bresp), .lite_bvalid(lite_bvalid), .lite_bready(lite_bready),
      .lite_arvalid(lite_arvalid), .lite_arready(lite_arready), .lite_rdata(lite_rdata),
      .lite_rresp(lite_rresp), .lite_rvalid(lite_rvalid), .lite_rready(lite_rready)
  );

  // Names that start with `bus_` are the `aclk` copies of the `sample_clk` signals.
  logic [15:0] bus_sample_count, sample_count = '0;
  logic [29:0] bus_marker_period_samples, marker_period_samples;
  logic [23:0] bus_last_slot_index, last_slot_index;
  logic [13:0] bus_adc_word_a, bus_adc_word_b, adc_word_a, adc_word_b;
  logic [5:0] bus_last_sample_index, bus_adc_phase, bus_dac_phase;
  logic [5:0] last_sample_index, adc_phase, dac_phase;
  logic bus_enable, bus_use_external_marker, bus_is_active, enable, use_external_marker, is_active;
  logic sample_clk, slot_clk, dac_write_clk, dac_latch_clk;
  logic sample_reset, pll_locked, slot_clk_enable;

  red_pitaya_registers board_registers (
      .aclk(aclk), .aresetn(aresetn), .lite_address(lite_address[31:2]), .pll_locked_i(pll_locked),
      .lite_awvalid(lite_awvalid), .lite_awready(lite_awready), .lite_wdata(lite_wdata),
      .lite_wstrb(lite_wstrb), .lite_wvalid(lite_wvalid), .lite_wready(lite_wready),
      .lite_bresp(lite_bresp), .lite_bvalid(lite_bvalid), .lite_bready(lite_bready),
      .lite_arvalid(lite_arvalid), .lite_arready(lite_arready), .lite_rdata(lite_rdata),
      .lite_rresp(lite_rresp), .lite_rvalid(lite_rvalid), .lite_rready(lite_rready),
      .core_awvalid(core_awvalid), .core_awready(core_awready), .core_wvalid(core_wvalid),
      .core_wready(core_wready), .core_bresp(core_bresp), .core_bvalid(core_bvalid),
      .core_arvalid(core_arvalid), .core_arready(core_arready), .core_rdata(core_rdata),
      .core_rresp(core_rresp), .core_rvalid(core_rvalid), .enable_o(bus_enable),
      .use_external_marker_o(bus_use_external_marker), .last_slot_index_o(bus_last_slot_index),
      .last_sample_index_o(bus_last_sample_index), .adc_phase_o(bus_adc_phase),
      .dac_phase_o(bus_dac_phase), .is_active_i(bus_is_active), .sample_count_i(bus_sample_count),
      .marker_period_samples_i(bus_marker_period_samples), .adc_word_a_i(bus_adc_word_a),
      .adc_word_b_i(bus_adc_word_b)
  );
  cim_word_synchroniser #(.WIDTH(2 + 24 + 3 * 6)) settings_synchroniser (
      .source_clk_i(aclk), .destination_clk_i(sample_clk),
      .source_word_i({
        bus_enable, bus_use_external_marker, bus_last_slot_index, bus_last_sample_index,
        bus_adc_phase, bus_dac_phase
      }),
      .destination_word_o({
        enable, use_external_marker, last_slot_index, last_sample_index, adc_phase, dac_phase
      })
  );
  cim_word_synchroniser #(.WIDTH(1 + 16 + 30 + 2 * 14)) status_synchroniser (
      .source_clk_i(sample_clk), .destination_clk_i(aclk),
      .source_word_i({is_active, sample_count, marker_period_samples, adc_word_a, adc_word_b}),
      .destination_word_o({
        bus_is_active, bus_sample_count, bus_marker_period_samples, bus_adc_word_a, bus_adc_word_b
      })
  );

  // The inputs, in `sample_clk`.

  logic [13:0] slot_word;
  logic marker_edge, slot_marker, load_outputs;

  assign adc_duty_stabiliser = 1'b1;
  assign is_active = enable && !sample_reset;
  always_ff @(posedge sample_clk) sample_count <= sample_count + 1'b1;

  red_pitaya_clocks clocks (
      .adc_clk_p_i(adc_clk_p), .adc_clk_n_i(adc_clk_n), .aclk(aclk),
      .slot_clk_enable_i(slot_clk_enable), .sample_clk_o(sample_clk), .slot_clk_o(slot_clk),
      .dac_write_clk_o(dac_write_clk), .dac_latch_clk_o(dac_latch_clk),
      .sample_reset_o(sample_reset), .pll_locked_o(pll_locked)
  );
  red_pitaya_adc adc_a (.sample_clk_i(sample_clk), .code_i(adc_data_a), .word_o(adc_word_a));
  red_pitaya_adc adc_b (.sample_clk_i(sample_clk), .code_i(adc_data_b), .word_o(adc_word_b));
  cim_marker_input marker_input (
      .sample_clk_i(sample_clk), .marker_in_i(marker_in), .marker_edge_o(marker_edge),
      .period_samples_o(marker_period_samples)
  );
  cim_slot_sampler slot_sampler (
      .enable_i(is_active), .sample_word_i(adc_word_a), .sample_clk_i(sample_clk),
      .use_external_marker_i(use_external_marker), .last_slot_index_i(last_slot_index),
      .last_sample_index_i(last_sample_index), .adc_phase_i(adc_phase), .dac_phase_i(dac_phase),
      .marker_edge_i(marker_edge), .slot_clk_enable_o(slot_clk_enable), .slot_word_o(slot_word),
      .slot_marker_o(slot_marker), .load_outputs_o(load_outputs)
  );

  // The core, in `slot_clk`.

  logic [13:0] drive_word, pump_word;
  logic drive_phase, dac_marker, trigger, unused_upload_ready;

  cim_core #(
      `include "core_parameters.svh"
  ) core (
      .clk(slot_clk), .reset(sample_reset), .adc_words(slot_word), .adc_marker(slot_marker),
      .drive_words(drive_word), .drive_phases(drive_phase), .pump_words(pump_word),
      .dac_marker(dac_marker), .trigger(trigger), .lock_good(lock_good),
      .interlock_ok(interlock_ok), .aclk(aclk), .aresetn(aresetn),
      .s_axi_awaddr(lite_address[25:0]), .s_axi_araddr(lite_address[25:0]),
      .s_axi_wdata(lite_wdata), .s_axi_wstrb(lite_wstrb), .s_axi_bready(lite_bready),
      .s_axi_rready(lite_rready),
      .s_axi_awvalid(core_awvalid), .s_axi_awready(core_awready), .s_axi_wvalid(core_wvalid),
      .s_axi_wready(core_wready), .s_axi_bresp(core_bresp), .s_axi_bvalid(core_bvalid),
      .s_axi_arvalid(core_arvalid), .s_axi_arready(core_arready), .s_axi_rdata(core_rdata),
      .s_axi_rresp(core_rresp), .s_axi_rvalid(core_rvalid),
      .s_axis_tdata(32'b0), .s_axis_tlast(1'b0), .s_axis_tvalid(1'b0),
      .s_axis_tready(unused_upload_ready)
  );

  // The outputs, in `sample_clk`.

  logic [13:0] held_drive_word, held_pump_word;
  logic held_phase, held_marker, held_trigger, outputs_enabled;

  cim_slot_outputs #(.WIDTH(2 * 14 + 3)) slot_outputs (
      .sample_clk_i(sample_clk), .enable_i(is_active), .interlock_ok_i(interlock_ok),
      .load_outputs_i(load_outputs), .outputs_enabled_o(outputs_enabled),
      .core_outputs_i({drive_word, pump_word, drive_phase, dac_marker, trigger}),
      .held_outputs_o({held_drive_word, held_pump_word, held_phase, held_marker, held_trigger})
  );
  red_pitaya_dac dac (
      .enable_i(outputs_enabled), .word_a_i(held_drive_word), .word_b_i(held_pump_word),
      .sample_clk_i(sample_clk), .dac_write_clk_i(dac_write_clk), .dac_latch_clk_i(dac_latch_clk),
      .sample_reset_i(sample_reset), .dac_data_o(dac_data), .dac_select_o(dac_select),
      .dac_write_o(dac_write), .dac_clk_o(dac_clk), .dac_reset_o(dac_reset)
  );

  // Two registers, as for `dac_data`, so that all pins change in the same clock.
  logic [2:0] digital_outputs = '0;
  always_ff @(posedge sample_clk) begin
    digital_outputs <= {held_phase, held_marker, held_trigger} & {outputs_enabled, {2{is_active}}};
    {phase_out, marker_out, trigger_out} <= digital_outputs;
  end
  assign leds = {outputs_enabled, pll_locked};
endmodule
