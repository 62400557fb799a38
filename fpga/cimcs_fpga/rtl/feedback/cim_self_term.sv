// The self-feedback of one sample, g X + m (X - X'), plus the last drive level while |X| is below
// `integrator_limit_i`. It saturates at twice the DAC's range.
//
// The comment after each register gives its cycle, counted from the per-pulse inputs.
module cim_self_term #(
    parameter int DAC_BITS = 14
) (
    input logic        clk_i,
    input logic [ 4:0] self_shift_i,
    input logic [15:0] integrator_limit_i,

    input  logic signed [      15:0] amplitude_i,
    input  logic signed [      15:0] previous_amplitude_i,
    input  logic signed [      15:0] current_gain_i,   // g + m
    input  logic signed [      15:0] previous_gain_i,  // m
    input  logic signed [DAC_BITS:0] played_level_i,
    output logic        [DAC_BITS:0] self_level_o      // SelfTermLatency
);
  localparam int SumBits = 33;

  logic signed [31:0] current_term, previous_term;  // 3
  logic signed [SumBits-1:0] difference, scaled, total;  // 4, 7, 8
  logic signed [DAC_BITS:0] played_level, integral, delayed_integral;  // 1, 2, 7
  logic [15:0] magnitude;  // 1

  cim_multiplier current_multiplier (
      .clk_i(clk_i), .left_i(amplitude_i), .right_i(current_gain_i), .product_o(current_term)
  );
  cim_multiplier previous_multiplier (
      .clk_i(clk_i), .left_i(previous_amplitude_i), .right_i(previous_gain_i),
      .product_o(previous_term)
  );
  cim_rounding_shifter #(.WIDTH(SumBits)) shifter (
      .clk_i(clk_i), .shift_i(self_shift_i), .data_i(difference), .data_o(scaled)
  );
  cim_delay #(
      .WIDTH(DAC_BITS + 1), .CYCLES(cim_pkg::MultiplierLatency + cim_pkg::ShifterLatency - 1)
  ) integral_delay (
      .clk_i(clk_i), .data_i(integral), .data_o(delayed_integral)
  );

  logic positive, in_range;
  assign positive = !total[SumBits-1];
  assign in_range = total[SumBits-1:DAC_BITS] == '0 || &total[SumBits-1:DAC_BITS];

  always_ff @(posedge clk_i) begin
    self_level_o <= {!positive, in_range ? total[DAC_BITS-1:0] : {DAC_BITS{positive}}};
    total <= scaled + SumBits'(delayed_integral);
    difference <= SumBits'(current_term) - SumBits'(previous_term);
    integral <= magnitude < integrator_limit_i ? played_level : '0;
    played_level <= played_level_i;
    magnitude <= amplitude_i[15] ? -amplitude_i : amplitude_i;
  end
endmodule
