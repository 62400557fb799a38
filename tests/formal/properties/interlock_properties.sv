// An open interlock zeroes every output word of cim_core until it has closed and is acknowledged.
// There are no assumptions: `clk` may stop, and `interlock_ok` may be low only between two edges.
module interlock_properties (
    input logic clk, reset, lock_good, interlock_ok,
    input logic [`SAMPLES_PER_CLOCK-1:0] adc_marker,
    output logic violates_deadline, violates_latch,
    output logic covers_opening_with_outputs_on, covers_latch_with_input_closed
);
  localparam int Deadline = 8, Samples = `SAMPLES_PER_CLOCK, DacBits = 14;
  localparam int SynchroniserCycles = 2;

  logic [Samples*DacBits-1:0] drive_words, pump_words;
  logic [Samples-1:0] drive_phases;
  logic acknowledge_interlock, is_off;

  cim_core core (
      .clk, .reset, .lock_good, .interlock_ok, .adc_marker, .drive_words, .drive_phases,
      .pump_words, .acknowledge_interlock
  );
  assign is_off = {pump_words, drive_words, drive_phases} == '0;

  logic is_opened = 1'b0;  // `interlock_ok` was low at any time since the last edge
  always_ff @(posedge clk or negedge interlock_ok) begin
    if (!interlock_ok) is_opened <= 1'b1;
    else is_opened <= 1'b0;
  end

  // Bit n: an opening was n cycles ago, and the outputs have been on ever since.
  logic [Deadline:1] still_on = '0;
  always_ff @(posedge clk) still_on <= is_off ? '0 : {still_on[Deadline-1:1], is_opened};
  assign violates_deadline = still_on[Deadline] && !is_off;
  assign covers_opening_with_outputs_on = still_on[1];

  // An acknowledgement applies to the input as it was SynchroniserCycles earlier.
  // Bit n of `latched`: at least n cycles since an unacknowledged opening, or since power-up.
  logic [SynchroniserCycles:1] was_opened = '1;
  logic [Deadline:1] latched = '1;
  always_ff @(posedge clk) begin
    was_opened <= {was_opened[SynchroniserCycles-1:1], is_opened};
    if (acknowledge_interlock && !was_opened[SynchroniserCycles]) begin
      latched <= Deadline'({was_opened[1], is_opened || was_opened[1]});
    end else latched <= {latched[Deadline-1:1], latched[1] || is_opened};
  end
  assign violates_latch = latched[Deadline] && !is_off;

  logic was_on = 1'b0;
  always_ff @(posedge clk) if (!is_off) was_on <= 1'b1;
  assign covers_latch_with_input_closed = was_on && latched[Deadline] && was_opened == '0;
endmodule
