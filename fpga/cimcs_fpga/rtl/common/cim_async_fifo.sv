// Dual-clock FIFO of 16 words, with Gray-coded pointers.
// Both resets are asynchronous, and must be asserted together.
module cim_async_fifo #(
    parameter int WIDTH = 32
) (
    input  logic             write_clk_i,
    input  logic             write_reset_i,
    input  logic             push_i,
    input  logic [WIDTH-1:0] push_word_i,
    output logic             almost_full_o,  // at most four words are free

    input  logic             read_clk_i,
    input  logic             read_reset_i,
    input  logic             pop_i,
    output logic [WIDTH-1:0] head_o,
    output logic             head_valid_o
);
  localparam int IndexBits = 4;
  localparam int Depth = 1 << IndexBits;

  logic [WIDTH-1:0] words[0:Depth-1];
  logic [IndexBits:0] write_pointer, write_gray, write_gray_synced, write_next, fill_level;
  logic [IndexBits:0] read_pointer, read_gray, read_gray_synced, read_next, read_pointer_synced;

  cim_synchroniser #(.WIDTH(IndexBits + 1)) write_gray_synchroniser (
      .clk_i(read_clk_i), .clear_i(read_reset_i), .data_i(write_gray), .data_o(write_gray_synced)
  );
  cim_synchroniser #(.WIDTH(IndexBits + 1)) read_gray_synchroniser (
      .clk_i(write_clk_i), .clear_i(write_reset_i), .data_i(read_gray), .data_o(read_gray_synced)
  );

  for (genvar k = 0; k <= IndexBits; k++) begin : g_binary
    assign read_pointer_synced[k] = ^read_gray_synced[IndexBits:k];
  end

  assign write_next = write_pointer + 1'b1;
  assign read_next = read_pointer + 1'b1;
  assign fill_level = write_pointer - read_pointer_synced;
  assign head_o = words[read_pointer[IndexBits-1:0]];
  assign head_valid_o = read_gray != write_gray_synced;

  always_ff @(posedge write_clk_i) begin
    if (push_i) words[write_pointer[IndexBits-1:0]] <= push_word_i;
    almost_full_o <= fill_level >= (IndexBits + 1)'(Depth - 4);
  end

  always_ff @(posedge write_clk_i or posedge write_reset_i) begin
    if (write_reset_i) {write_pointer, write_gray} <= '0;
    else if (push_i) {write_pointer, write_gray} <= {write_next, write_next ^ (write_next >> 1)};
  end

  always_ff @(posedge read_clk_i or posedge read_reset_i) begin
    if (read_reset_i) {read_pointer, read_gray} <= '0;
    else if (pop_i) {read_pointer, read_gray} <= {read_next, read_next ^ (read_next >> 1)};
  end
endmodule
