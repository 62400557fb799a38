// Delay line: `data_o` is `data_i` delayed by CYCLES cycles.
module cim_delay #(
    parameter int WIDTH  = 1,
    parameter int CYCLES = 1
) (
    input  logic             clk_i,
    input  logic [WIDTH-1:0] data_i,
    output logic [WIDTH-1:0] data_o
);
  for (genvar k = 0; k < CYCLES; k++) begin : g_stage
    logic [WIDTH-1:0] word = '0;
    if (k == 0) begin : g_first
      always_ff @(posedge clk_i) word <= data_i;
    end else begin : g_next
      always_ff @(posedge clk_i) word <= g_stage[k-1].word;
    end
  end
  assign data_o = g_stage[CYCLES-1].word;
endmodule
