// One word per pulse, written singly and read by beats. A write takes two cycles, and a read
// RamReadLatency cycles.
module cim_table #(
    parameter int PULSES  = 16,
    parameter int SAMPLES = 4,
    parameter int WIDTH   = 8
) (
    input  logic                          clk_i,
    input  logic                          write_i,
    input  logic [cim_pkg::IndexBits-1:0] write_pulse_i,
    input  logic [             WIDTH-1:0] write_word_i,
    input  logic [cim_pkg::IndexBits-1:0] read_pulse_i,  // the beat's first pulse
    output logic [     SAMPLES*WIDTH-1:0] read_words_o
);
  localparam int IndexBits = cim_pkg::IndexBits;

  // The write port is registered, to limit the fan-out of the host address.
  logic [SAMPLES-1:0] write_bank = '0;
  logic [IndexBits-1:0] write_address;
  logic [WIDTH-1:0] word;

  always_ff @(posedge clk_i) begin
    write_bank <= '0;
    if (write_i) begin
      write_bank <= SAMPLES'(1) << (write_pulse_i & IndexBits'(SAMPLES - 1));
      write_address <= write_pulse_i >> $clog2(SAMPLES);
      word <= write_word_i;
    end
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    cim_ram #(.WIDTH(WIDTH), .DEPTH((PULSES + SAMPLES - 1) / SAMPLES)) bank (
        .clk_i(clk_i), .write_i(write_bank[s]), .write_word_i(word),
        .write_address_i(write_address), .read_address_i(read_pulse_i >> $clog2(SAMPLES)),
        .read_i(1'b1), .read_word_o(read_words_o[s*WIDTH+:WIDTH])
    );
  end
endmodule
