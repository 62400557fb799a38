// Priority encoder: the index of the lowest set bit, or 0 if no bit is set.
module cim_priority_encoder #(
    parameter int WIDTH = 4
) (
    input  logic [             WIDTH-1:0] bits_i,
    output logic [cim_pkg::PhaseBits-1:0] index_o
);
  localparam int PhaseBits = cim_pkg::PhaseBits;

  always_comb begin
    index_o = '0;
    for (int k = WIDTH - 1; k >= 0; k--) if (bits_i[k]) index_o = PhaseBits'(k);
  end
endmodule
