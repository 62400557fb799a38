// Amplitude control of one sample: e <- clamp(e (1 - beta (X^2 / a - 1))), and the weight
// e K(t) / K of the field term, which uses e before its update.
//
// The comment after each register gives its cycle, counted from the per-pulse inputs.
module cim_error_update (
    input logic        clk_i,
    input logic [11:0] error_rate_i,
    input logic [ 4:0] error_shift_i,
    input logic [23:0] error_min_i,
    input logic [23:0] error_max_i,

    // Constant during a trip.
    input logic [15:0] gain_word_i,    // K(t) / K, with 15 fraction bits
    input logic [15:0] target_word_i,  // beta / a(t)

    input  logic               update_i,  // If low, `error_o` equals `error_i`.
    input  logic signed [15:0] amplitude_i,
    input  logic        [23:0] error_i,   // 20 fraction bits
    output logic        [14:0] weight_o,  // SelfTermLatency; 11 fraction bits
    output logic        [23:0] error_o    // ErrorUpdateLatency
);
  localparam int WeightTap = cim_pkg::SelfTermLatency - cim_pkg::MultiplierLatency - 1;
  localparam int StepTap = 2 * cim_pkg::MultiplierLatency + 4;
  localparam int SumTap = StepTap + cim_pkg::MultiplierLatency + cim_pkg::ShifterLatency;

  logic [23:0] weight_error, step_error, sum_error;  // `error_i` at each tap
  logic update;  // 9

  cim_delay #(.WIDTH(24), .CYCLES(WeightTap)) weight_delay (
      .clk_i(clk_i), .data_i(error_i), .data_o(weight_error)
  );
  cim_delay #(.WIDTH(24), .CYCLES(StepTap - WeightTap)) step_delay (
      .clk_i(clk_i), .data_i(weight_error), .data_o(step_error)
  );
  cim_delay #(.WIDTH(24), .CYCLES(SumTap - StepTap)) sum_delay (
      .clk_i(clk_i), .data_i(step_error), .data_o(sum_error)
  );
  cim_delay #(.CYCLES(StepTap - 1)) update_delay (
      .clk_i(clk_i), .data_i(update_i), .data_o(update)
  );

  logic signed [31:0] square, raw_step, step, sum;  // 3, 13, 16, 17
  logic signed [32:0] raw_ratio, raw_weight;  // 7, 8
  logic [14:0] power, ratio;  // 4, 9
  logic [19:0] wide_ratio;  // 8
  logic signed [15:0] deviation;  // 10
  logic [23:0] unclamped;  // 18
  logic is_below, is_above;  // 18

  cim_multiplier #(.RIGHT_BITS(17)) weight_multiplier (
      .clk_i(clk_i), .left_i({1'b0, weight_error[23:9]}), .right_i({1'b0, gain_word_i}),
      .product_o(raw_weight)
  );
  cim_multiplier square_multiplier (
      .clk_i(clk_i), .left_i(amplitude_i), .right_i(amplitude_i), .product_o(square)
  );
  cim_multiplier #(.RIGHT_BITS(17)) ratio_multiplier (
      .clk_i(clk_i), .left_i({1'b0, power}), .right_i({1'b0, target_word_i}), .product_o(raw_ratio)
  );
  cim_multiplier step_multiplier (
      .clk_i(clk_i), .left_i({1'b0, step_error[23:9]}), .right_i(deviation), .product_o(raw_step)
  );
  cim_rounding_shifter shifter (
      .clk_i(clk_i), .shift_i(error_shift_i), .data_i(raw_step), .data_o(step)
  );

  always_ff @(posedge clk_i) begin
    weight_o <= 15'((raw_weight + 33'sd16384) >> 15);

    error_o <= is_below ? error_min_i : is_above ? error_max_i : unclamped;
    is_below <= sum < $signed(32'(error_min_i));
    is_above <= sum > $signed(32'(error_max_i));
    unclamped <= sum[23:0];
    sum <= step + 32'(sum_error);
    deviation <= update ? 16'(error_rate_i) - 16'(ratio) : '0;
    ratio <= wide_ratio[19:15] == '0 ? wide_ratio[14:0] : '1;
    wide_ratio <= 20'((raw_ratio + 33'sd2048) >> 12);
    power <= 15'((square + 32'sd16384) >> 15);
  end
endmodule
