// Divides the sample clock into slots, selects one ADC sample of each, and generates the marker.
//
// While `enable_i` is low a slot is one sample and there is no marker, so the core stays
// accessible but cannot complete a run.
module cim_slot_sampler (
    input logic        sample_clk_i,
    input logic        enable_i,
    input logic        use_external_marker_i,
    input logic [23:0] last_slot_index_i,
    input logic [ 5:0] last_sample_index_i,
    input logic [ 5:0] adc_phase_i,
    input logic [ 5:0] dac_phase_i,
    input logic [13:0] sample_word_i,
    input logic        marker_edge_i,  // also aligns the slots, if `use_external_marker_i` is set

    output logic        slot_clk_enable_o = 1'b1,
    output logic [13:0] slot_word_o = '0,
    output logic        slot_marker_o = 1'b0,
    output logic        load_outputs_o = 1'b0
);
  logic [23:0] slot_index = '0;
  logic [13:0] selected_word = '0;
  logic [5:0] sample_index = '0;
  logic is_external_marker, is_last_sample, is_last_slot;

  assign is_external_marker = use_external_marker_i && marker_edge_i;
  assign is_last_sample = !enable_i || is_external_marker || sample_index >= last_sample_index_i;
  assign is_last_slot = slot_index >= last_slot_index_i;

  always_ff @(posedge sample_clk_i) begin
    sample_index <= is_last_sample ? '0 : sample_index + 1'b1;
    slot_clk_enable_o <= is_last_sample;
    // A slot that ends before `dac_phase_i` loads the outputs too, so they cannot become stale.
    load_outputs_o <= !enable_i || sample_index == dac_phase_i ||
        (is_last_sample && sample_index < dac_phase_i);
    if (sample_index == adc_phase_i) selected_word <= sample_word_i;
    if (is_last_sample) begin
      slot_word_o <= sample_index == adc_phase_i ? sample_word_i : selected_word;
      slot_index <= !enable_i || is_last_slot ? '0 : slot_index + 1'b1;
      slot_marker_o <= enable_i && (use_external_marker_i ? marker_edge_i : slot_index == '0);
    end
  end
endmodule
