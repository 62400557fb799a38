// Simple dual-port RAM. A read takes RamReadLatency cycles, and must not collide with a write.
module cim_ram #(
    parameter int WIDTH = 8,
    parameter int DEPTH = 16,
    parameter int ADDRESS_BITS = cim_pkg::IndexBits,
    /* verilator lint_off UNUSEDPARAM */
    parameter STYLE = "auto"  // a hint to synthesis only
    /* verilator lint_on UNUSEDPARAM */
) (
    input logic             clk_i,
    input logic             write_i,
    input logic [WIDTH-1:0] write_word_i,
    /* verilator lint_off UNUSEDSIGNAL */  // address bits beyond DEPTH
    input logic [ADDRESS_BITS-1:0] write_address_i,
    input logic [ADDRESS_BITS-1:0] read_address_i,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic             read_i,
    output logic [WIDTH-1:0] read_word_o
);
  localparam int Depth = DEPTH > 2 ? DEPTH : 2;
  localparam int IndexBits = $clog2(Depth);

  (* no_rw_check, ram_style = STYLE *) logic [WIDTH-1:0] words[0:Depth-1];
  logic [WIDTH-1:0] read_register;

  always_ff @(posedge clk_i) begin
    read_word_o <= read_register;
    if (read_i) read_register <= words[read_address_i[IndexBits-1:0]];
    if (write_i) words[write_address_i[IndexBits-1:0]] <= write_word_i;
  end
endmodule
