// A global clock buffer, without delay.
module BUFG (
    input  logic I,
    output logic O
);
  assign O = I;
endmodule
