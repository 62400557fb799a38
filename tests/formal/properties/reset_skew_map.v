// A Yosys techmap for reset skew: each flip-flop may see its asynchronous clear one step late, so
// a clock edge can sample a register of which only some bits have cleared.
module \$_DFF_PP0_ (input C, R, D, output Q);
  parameter _TECHMAP_WIREINIT_Q_ = 1'bx;
  wire _TECHMAP_REMOVEINIT_Q_ = 1'b1;
  (* init = 1'b1 *) wire was_reset;
  (* init = _TECHMAP_WIREINIT_Q_ *) wire state;
  wire is_early;

  \$anyseq #(.WIDTH(1)) choice (.Y(is_early));
  \$ff #(.WIDTH(1)) history (.D(R), .Q(was_reset));
  \$adff #(.WIDTH(1), .CLK_POLARITY(1), .ARST_POLARITY(1), .ARST_VALUE(1'b0)) flip_flop (
      .CLK(C), .ARST(R && (was_reset || is_early)), .D(D), .Q(state)
  );
  assign Q = state;
endmodule
