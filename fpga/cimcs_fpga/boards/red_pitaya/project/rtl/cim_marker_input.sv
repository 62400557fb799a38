// Detects rising edges of the marker pin, and measures their period in samples.
module cim_marker_input (
    input  logic        sample_clk_i,
    input  logic        marker_in_i,
    output logic        marker_edge_o = 1'b0,
    output logic [29:0] period_samples_o = '0  // 0 before the second edge, or after a timeout
);
  logic [29:0] sample_count = '0;  // stops at 0 when it overflows
  logic marker, previous_marker = 1'b0;

  cim_synchroniser synchroniser (
      .clk_i(sample_clk_i), .clear_i(1'b0), .data_i(marker_in_i), .data_o(marker)
  );

  always_ff @(posedge sample_clk_i) begin
    previous_marker <= marker;
    marker_edge_o <= marker && !previous_marker;
    if (marker_edge_o) sample_count <= 30'd1;
    else if (sample_count != '0) sample_count <= sample_count + 1'b1;
    if (marker_edge_o || sample_count == '0) period_samples_o <= sample_count;
  end
endmodule
