// A glitch-free clock gate: `CE` before a rising edge of `I` determines whether that pulse passes.
module BUFGCE (
    input  logic I,
    input  logic CE,
    output logic O
);
  logic is_enabled = 1'b0;
  always_ff @(negedge I) is_enabled <= CE;
  assign O = I && is_enabled;
endmodule
