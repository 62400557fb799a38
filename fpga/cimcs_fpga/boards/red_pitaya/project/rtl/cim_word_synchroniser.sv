// Copies a word between clock domains continuously and atomically, with a toggle handshake.
// `destination_word_o` keeps its value while either clock is stopped.
module cim_word_synchroniser #(
    parameter int WIDTH = 1
) (
    input  logic             source_clk_i,
    input  logic [WIDTH-1:0] source_word_i,
    input  logic             destination_clk_i,
    output logic [WIDTH-1:0] destination_word_o = '0
);
  logic [WIDTH-1:0] held_word = '0;
  logic request = 1'b0, acknowledge = 1'b0;
  logic synchronised_request, synchronised_acknowledge;

  cim_synchroniser request_synchroniser (
      .clk_i(destination_clk_i), .clear_i(1'b0), .data_i(request), .data_o(synchronised_request)
  );
  cim_synchroniser acknowledge_synchroniser (
      .clk_i(source_clk_i), .clear_i(1'b0), .data_i(acknowledge),
      .data_o(synchronised_acknowledge)
  );

  always_ff @(posedge source_clk_i) begin
    if (request == synchronised_acknowledge) {request, held_word} <= {!request, source_word_i};
  end

  always_ff @(posedge destination_clk_i) begin
    if (acknowledge != synchronised_request) destination_word_o <= held_word;
    acknowledge <= synchronised_request;
  end
endmodule
