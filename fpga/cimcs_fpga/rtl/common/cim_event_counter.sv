// Counts up to EVENTS events per cycle, with a latency of two cycles. No run can overflow
// `count_o`.
module cim_event_counter #(
    parameter int EVENTS = 4
) (
    input  logic                          clk_i,
    input  logic                          clear_i,
    input  logic [            EVENTS-1:0] events_i,
    output logic [cim_pkg::CountBits-1:0] count_o
);
  localparam int CountBits = cim_pkg::CountBits;
  localparam int SumBits = $clog2(EVENTS + 1);

  logic [SumBits-1:0] event_sum, increment;

  always_comb begin
    event_sum = '0;
    for (int k = 0; k < EVENTS; k++) event_sum = event_sum + SumBits'(events_i[k]);
  end

  always_ff @(posedge clk_i) begin
    increment <= event_sum;
    count_o  <= clear_i ? '0 : count_o + CountBits'(increment);
  end
endmodule
