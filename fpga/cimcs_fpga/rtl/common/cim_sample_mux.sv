// Multiplexer: the word of a beat that the low bits of `index_i` select.
module cim_sample_mux #(
    parameter int SAMPLES = 4,
    parameter int WIDTH   = 14
) (
    input  logic [     SAMPLES*WIDTH-1:0] words_i,
    input  logic [cim_pkg::PhaseBits-1:0] index_i,
    output logic [             WIDTH-1:0] word_o
);
  localparam int PhaseBits = cim_pkg::PhaseBits;

  // Not words[index*WIDTH+:WIDTH], for which Yosys infers a multiplier.
  always_comb begin
    word_o = '0;
    for (int s = 0; s < SAMPLES; s++) begin
      if ((index_i & PhaseBits'(SAMPLES - 1)) == PhaseBits'(s)) word_o = words_i[s*WIDTH+:WIDTH];
    end
  end
endmodule
