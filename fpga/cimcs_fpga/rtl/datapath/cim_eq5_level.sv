// Eq. 5 for one sample: f = K (F(h) - eta) + offset, rounded half up and saturated.
// With MOMENTUM the first term is multiplied by `weight_i` and `self_level_i` is added, which
// delays the outputs by Eq5WeightLatency cycles.
//
// The comment after each port and register gives its cycle, counted from `field_i`.
module cim_eq5_level #(
    parameter int SUM_BITS  = 36,
    parameter int GAIN_BITS = 16,
    parameter int DAC_BITS  = 14,
    parameter int MOMENTUM  = 0
) (
    input logic       clk_i,
    input logic       signed_source_i,  // F(h) = |h|
    input logic [5:0] gain_shift_i,

    /* verilator lint_off UNUSEDSIGNAL */  // if MOMENTUM is 0
    input logic        [      14:0] weight_i,      // Eq5OffsetLatency; 11 fraction bits
    input logic signed [DAC_BITS:0] self_level_i,  // Eq5OffsetLatency
    /* verilator lint_on UNUSEDSIGNAL */

    input  logic signed [ SUM_BITS-1:0] field_i,      // 0
    input  logic signed [ SUM_BITS-1:0] threshold_i,  // 1
    input  logic signed [GAIN_BITS-1:0] gain_i,       // RamReadLatency
    input  logic signed [ DAC_BITS-1:0] offset_i,     // Eq5OffsetLatency
    output logic        [ DAC_BITS-2:0] magnitude_o,  // Eq5LevelLatency
    output logic                        negative_o,   // Eq5LevelLatency
    output logic                        saturated_o   // Eq5LevelLatency
);
  // The excess is split into limbs that fit any vendor's 18-bit multiplier.
  localparam int LimbBits = 17;
  localparam int Limbs = (SUM_BITS + LimbBits - 1) / LimbBits;
  localparam int LevelBits = DAC_BITS + (MOMENTUM != 0 ? 6 : 2);
  localparam int ExactBits = SUM_BITS + 1 + GAIN_BITS;
  localparam int ProductBits = ExactBits > LevelBits ? ExactBits : LevelBits;
  localparam logic signed [LevelBits-1:0] MaxLevel = LevelBits'((1 << (DAC_BITS - 1)) - 1);

  logic signed [SUM_BITS-1:0] rectified;  // 1
  logic signed [SUM_BITS:0] excess;  // 2
  logic signed [ProductBits-1:0] product, coarse_scaled, scaled;  // 6, 7, 8
  logic signed [DAC_BITS:0] limited;  // 9
  logic signed [LevelBits-1:0] level;  // 10, or 13 with MOMENTUM
  logic [ProductBits-1:0] rounding_term;

  // `keep` gives each sample's shifters a local copy of this register.
  logic [5:0] shift;
  (* keep *) always_ff @(posedge clk_i) shift <= gain_shift_i;

  for (genvar k = 0; k < Limbs; k++) begin : g_limb
    localparam int Bits = k < Limbs - 1 ? LimbBits : SUM_BITS - k * LimbBits;
    logic signed [Bits:0] limb;  // 3
    logic signed [GAIN_BITS-1:0] factor;  // 3
    logic signed [Bits+GAIN_BITS:0] raw_product, limb_product;  // 4, 5
    logic [ProductBits-1:0] shifted_product, sum;

    // A multiplier may be placed far from the adders, so its inputs and output are registered.
    always_ff @(posedge clk_i) begin
      limb_product <= raw_product;
      raw_product  <= limb * factor;
      // Only the top limb is signed.
      limb <= {k == Limbs - 1 && excess[SUM_BITS], excess[k*LimbBits+:Bits]};
    end
    (* keep *) always_ff @(posedge clk_i) factor <= gain_i;

    assign shifted_product = ProductBits'(limb_product) << (k * LimbBits);
    if (k == 0) begin : g_first
      assign sum = rounding_term + shifted_product;
    end else begin : g_next
      assign sum = g_limb[k-1].sum + shifted_product;
    end
  end

  if (MOMENTUM != 0) begin : g_weighted
    localparam int WeightedBits = LevelBits + 11;
    logic signed [LevelBits-1:0] addend, delayed_addend;  // 10, 12
    logic [WeightedBits-1:0] weighted;  // 12

    cim_multiplier #(.LEFT_BITS(DAC_BITS + 1)) weight_multiplier (
        .clk_i(clk_i), .left_i(limited), .right_i({1'b0, weight_i}), .product_o(weighted)
    );
    cim_delay #(.WIDTH(LevelBits), .CYCLES(cim_pkg::Eq5WeightLatency - 1)) addend_delay (
        .clk_i(clk_i), .data_i(addend), .data_o(delayed_addend)
    );
    always_ff @(posedge clk_i) begin
      level  <= LevelBits'((weighted + {delayed_addend, 11'd1024}) >> 11);
      addend <= LevelBits'(self_level_i) + LevelBits'(offset_i);
    end
  end else begin : g_unweighted
    always_ff @(posedge clk_i) level <= LevelBits'(limited) + LevelBits'(offset_i);
  end

  // Twice the DAC's range is enough to saturate for any offset.
  logic positive, in_range, out_of_range;
  assign positive = !scaled[ProductBits-1];
  assign in_range = scaled[ProductBits-1:DAC_BITS] == '0 || &scaled[ProductBits-1:DAC_BITS];
  assign out_of_range = level > MaxLevel || level < -MaxLevel;

  always_ff @(posedge clk_i) begin
    rounding_term <= (ProductBits'(1) << shift) >> 1;

    saturated_o <= out_of_range;
    negative_o <= level[LevelBits-1];
    magnitude_o <= out_of_range ? '1 : (DAC_BITS - 1)'(level[LevelBits-1] ? -level : level);
    limited <= {!positive, in_range ? scaled[DAC_BITS-1:0] : {DAC_BITS{positive}}};
    scaled <= coarse_scaled >>> shift[2:0];
    coarse_scaled <= product >>> {shift[5:3], 3'b0};
    product <= g_limb[Limbs-1].sum;
    excess <= (SUM_BITS + 1)'(rectified) - (SUM_BITS + 1)'(threshold_i);
    rectified <= signed_source_i && field_i[SUM_BITS-1] ? -field_i : field_i;
  end
endmodule
