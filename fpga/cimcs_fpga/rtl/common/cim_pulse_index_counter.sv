// Counts through a run's pulses from the cycle after `start_i`, one beat per cycle with
// `advance_i`.
module cim_pulse_index_counter #(
    parameter int SAMPLES = 4
) (
    input  logic                          clk_i,
    input  logic                          enable_i,
    input  logic                          start_i,
    input  logic                          advance_i,
    input  logic [cim_pkg::IndexBits-1:0] pulse_count_i,
    output logic [cim_pkg::IndexBits-1:0] pulse_index_o,  // the beat's first pulse
    output logic [           SAMPLES-1:0] valid_o,        // the samples that hold a pulse
    output logic                          last_o
);
  localparam int IndexBits = cim_pkg::IndexBits;

  logic [IndexBits-1:0] remaining_count;
  logic [SAMPLES:0] has_pulse = '0;  // bit s: `pulse_index_o` + s is less than `pulse_count_i`

  for (genvar s = 0; s <= SAMPLES; s++) begin : g_sample
    always_ff @(posedge clk_i) begin
      if (!enable_i) has_pulse[s] <= 1'b0;
      else if (start_i) has_pulse[s] <= pulse_count_i > IndexBits'(s);
      else if (advance_i)
        has_pulse[s] <= has_pulse[SAMPLES] && remaining_count > IndexBits'(SAMPLES + s);
    end
  end

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      pulse_index_o <= '0;
      remaining_count <= pulse_count_i;
    end else if (valid_o[0]) begin
      pulse_index_o <= pulse_index_o + IndexBits'(SAMPLES);
      remaining_count <= remaining_count - IndexBits'(SAMPLES);
    end
  end

  assign valid_o = advance_i ? has_pulse[SAMPLES-1:0] : '0;
  assign last_o  = valid_o[0] && !has_pulse[SAMPLES];
endmodule
