// Sums the energy of the applied signs in each pass, and keeps the first state with the lowest.
//
// The energy is the sum of -+ (h_i + linear_i), with the minus for a pulse that is up. A pass
// writes its signs to the spare one of two banks, and a lower energy swaps the banks.
module cim_best_state #(
    parameter int PULSES   = 16,
    parameter int SAMPLES  = 4,
    parameter int SUM_BITS = 36
) (
    input logic clk_i,
    input logic enable_i,  // low between runs

    // Host access. `host_index_i` counts 32-bit words, and a field takes two.
    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic                          host_sign_i,
    input logic [          SUM_BITS-1:0] host_field_i,
    input logic                          write_reference_i,
    input logic                          write_linear_fields_i,

    input logic                          flipped_i,
    input logic [cim_pkg::IndexBits-1:0] flip_pulse_i,
    input logic                          flip_up_i,

    input logic [cim_pkg::IndexBits-1:0] field_pulse_i,
    input logic [           SAMPLES-1:0] field_valid_i,
    input logic                          field_last_i,
    input logic [  SAMPLES*SUM_BITS-1:0] fields_i,

    output logic [                 63:0] best_energy_o,
    output logic [cim_pkg::TripBits-1:0] best_trip_o = '0,
    output logic                         best_sign_o  // HostReadLatency after `host_index_i`
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int PhaseBits = cim_pkg::PhaseBits;
  localparam int RamLatency = cim_pkg::RamReadLatency;
  localparam int Shift = $clog2(SAMPLES);
  localparam int BeatSumBits = SUM_BITS + 2 + Shift;
  localparam int ExactBits = SUM_BITS + 2 + $clog2(PULSES);
  localparam int EnergyBits = ExactBits < 64 ? ExactBits : 64;

  logic [SAMPLES*SUM_BITS-1:0] fields, linear_fields;
  logic [SAMPLES-1:0] applied, valid;
  logic [IndexBits-1:0] pulse_index;
  logic beat_is_last;

  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(1)) applied_table (
      .clk_i(clk_i), .write_i(flipped_i || write_reference_i),
      .write_pulse_i(flipped_i ? flip_pulse_i : host_index_i),
      .write_word_i(flipped_i ? flip_up_i : host_sign_i), .read_pulse_i(field_pulse_i),
      .read_words_o(applied)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(SUM_BITS)) linear_field_table (
      .clk_i(clk_i), .write_i(write_linear_fields_i), .write_pulse_i(host_index_i >> 1),
      .write_word_i(host_field_i), .read_pulse_i(field_pulse_i), .read_words_o(linear_fields)
  );
  cim_delay #(.WIDTH(IndexBits + SAMPLES * (SUM_BITS + 1)), .CYCLES(RamLatency)) beat_delay (
      .clk_i(clk_i), .data_i({field_pulse_i, field_valid_i, fields_i}),
      .data_o({pulse_index, valid, fields})
  );
  cim_delay #(.CYCLES(RamLatency + 2 + Shift)) last_delay (
      .clk_i(clk_i), .data_i(field_last_i), .data_o(beat_is_last)
  );

  // A pipelined adder tree: node k sums nodes 2k and 2k + 1, and node SAMPLES + s is sample s.
  for (genvar k = 2 * SAMPLES - 1; k > 0; k--) begin : g_node
    logic signed [BeatSumBits-1:0] sum;
    if (k >= SAMPLES) begin : g_leaf
      logic signed [SUM_BITS-1:0] field, linear_field;
      logic signed [SUM_BITS:0] total;
      logic is_valid, is_up;
      assign field = fields[(k-SAMPLES)*SUM_BITS+:SUM_BITS];
      assign linear_field = linear_fields[(k-SAMPLES)*SUM_BITS+:SUM_BITS];
      always_ff @(posedge clk_i) begin
        if (!is_valid) sum <= '0;
        else sum <= is_up ? -(BeatSumBits'(total)) : BeatSumBits'(total);
        total <= (SUM_BITS + 1)'(field) + (SUM_BITS + 1)'(linear_field);
        {is_valid, is_up} <= {valid[k-SAMPLES], applied[k-SAMPLES]};
      end
    end else begin : g_adder
      always_ff @(posedge clk_i) sum <= g_node[2*k].sum + g_node[2*k+1].sum;
    end
  end

  logic signed [BeatSumBits-1:0] beat_sum;
  logic signed [EnergyBits-1:0] energy, best_energy = '0;
  logic [cim_pkg::TripBits-1:0] trip;
  logic is_summed, is_compared, is_lower, is_first, best_bank = 1'b0;

  assign beat_sum = g_node[1].sum;
  assign best_energy_o = 64'(best_energy);

  always_ff @(posedge clk_i) begin
    {is_compared, is_summed} <= {is_summed, beat_is_last};
    is_lower <= is_first || energy < best_energy;
    energy <= energy + EnergyBits'(beat_sum);
    if (is_compared) begin
      {energy, is_first} <= '0;
      trip <= trip + 1'b1;
      if (is_lower) {best_energy, best_trip_o, best_bank} <= {energy, trip, !best_bank};
    end
    if (!enable_i) begin
      {energy, trip} <= '0;
      is_first <= 1'b1;
    end
  end

  logic [SAMPLES-1:0] best_signs;
  logic [PhaseBits-1:0] read_sample;
  logic best_sign;

  cim_ram #(
      .WIDTH(SAMPLES), .DEPTH(2 * ((PULSES + SAMPLES - 1) / SAMPLES)), .ADDRESS_BITS(IndexBits + 1)
  ) sign_ram (
      .clk_i(clk_i), .write_i(valid[0]), .write_word_i(applied),
      .write_address_i({pulse_index >> Shift, !best_bank}),
      .read_address_i({host_index_i >> Shift, best_bank}), .read_i(1'b1), .read_word_o(best_signs)
  );
  cim_delay #(.WIDTH(PhaseBits), .CYCLES(RamLatency)) sample_delay (
      .clk_i(clk_i), .data_i(host_index_i[PhaseBits-1:0]), .data_o(read_sample)
  );
  cim_sample_mux #(.SAMPLES(SAMPLES), .WIDTH(1)) sign_mux (
      .words_i(best_signs), .index_i(read_sample), .word_o(best_sign)
  );
  always_ff @(posedge clk_i) best_sign_o <= best_sign;
endmodule
