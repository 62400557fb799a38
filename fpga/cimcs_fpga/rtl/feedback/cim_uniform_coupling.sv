// The threshold of each sample: eta - mu M for a pulse with r != 0, and eta for the others.
//
// M is the sum of the applied signs. Each flip updates it, before the pass outputs its first field.
module cim_uniform_coupling #(
    parameter int PULSES   = 16,
    parameter int SAMPLES  = 4,
    parameter int SUM_BITS = 36
) (
    input logic                clk_i,
    input logic                enable_i,  // low between runs
    input logic                extended_i,
    input logic [SUM_BITS-1:0] threshold_i,
    input logic [SUM_BITS-1:0] uniform_coupling_i,   // mu
    input logic [SUM_BITS-1:0] coupled_threshold_i,  // eta - mu M at the reference support

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic                          write_values_i,
    input logic                          value_is_zero_i,

    input logic flipped_i,
    input logic flip_up_i,

    input  logic [cim_pkg::IndexBits-1:0] pulse_index_i,
    output logic [  SAMPLES*SUM_BITS-1:0] thresholds_o  // RamReadLatency cycles later
);
  logic [SUM_BITS-1:0] step, coupled_threshold;
  logic [SAMPLES-1:0] is_uncoupled;
  logic apply_step;

  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(1)) zero_value_table (
      .clk_i(clk_i), .write_i(write_values_i), .write_pulse_i(host_index_i),
      .write_word_i(value_is_zero_i), .read_pulse_i(pulse_index_i), .read_words_o(is_uncoupled)
  );

  always_ff @(posedge clk_i) begin
    step <= (flip_up_i ? -uniform_coupling_i : uniform_coupling_i) << 1;
    apply_step <= flipped_i && extended_i;
    if (!enable_i) coupled_threshold <= extended_i ? coupled_threshold_i : threshold_i;
    else if (apply_step) coupled_threshold <= coupled_threshold + step;
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    assign thresholds_o[s*SUM_BITS+:SUM_BITS] = is_uncoupled[s] ? threshold_i : coupled_threshold;
  end
endmodule
