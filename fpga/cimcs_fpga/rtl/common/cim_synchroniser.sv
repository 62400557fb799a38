// Two-stage synchroniser for levels or a Gray code. Every clock domain crossing ends in one.
module cim_synchroniser #(
    parameter int WIDTH = 1
) (
    input  logic             clk_i,
    input  logic             clear_i,  // asynchronous
    input  logic [WIDTH-1:0] data_i,
    output logic [WIDTH-1:0] data_o
);
  (* ASYNC_REG = "TRUE" *) logic [WIDTH-1:0] first_stage = '0;
  (* ASYNC_REG = "TRUE" *) logic [WIDTH-1:0] second_stage = '0;

  always_ff @(posedge clk_i or posedge clear_i) begin
    if (clear_i) {second_stage, first_stage} <= '0;
    else {second_stage, first_stage} <= {first_stage, data_i};
  end
  assign data_o = second_stage;
endmodule
