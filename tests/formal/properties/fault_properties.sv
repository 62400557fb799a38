// After a fault, the outputs of cim_core are safe within Deadline cycles and until the next start.
// There are no assumptions.
module fault_properties (
    input logic clk, reset, lock_good, interlock_ok,
    input logic [`SAMPLES_PER_CLOCK-1:0] adc_marker,
    output logic violates_abort, violates_reset, violates_bus_reset, violates_lock,
    output logic violates_interlock, violates_marker, violates_order, violates_underflow,
    output logic violates_watchdog, violates_start_without_lock,
    output logic covers_abort, covers_reset, covers_bus_reset, covers_lock,
    output logic covers_interlock, covers_marker, covers_order, covers_underflow,
    output logic covers_watchdog, covers_pump, covers_drive
);
  // Two cycles less than the 8 of the manual, for decoding a command or detecting a bad marker.
  localparam int Deadline = 6;
  localparam int Samples = `SAMPLES_PER_CLOCK, DacBits = 14, FaultCount = 9;

  logic [Samples*DacBits-1:0] drive_words, pump_words;
  logic [Samples-1:0] drive_phases;
  logic [DacBits-1:0] idle_drive_word, idle_pump_word, reserved_pump_word;
  logic [31:0] watchdog_clocks;
  logic trigger, start, abort_run, feed_watchdog, busy, marker_good;
  logic link_was_reset, out_of_order, underflow;

  cim_core core (
      .clk, .reset, .lock_good, .interlock_ok, .adc_marker, .drive_words, .drive_phases,
      .pump_words, .trigger, .idle_drive_word, .idle_pump_word, .reserved_pump_word,
      .watchdog_clocks, .start, .abort_run, .feed_watchdog, .busy, .marker_good, .link_was_reset,
      .out_of_order, .underflow
  );

  // The host may write an idle word at any time, and it reaches the ports in one or two cycles.
  logic [DacBits-1:0] idle_pump = '0, reserved_pump = '0, idle_drive = '0, older_idle_drive = '0;
  always_ff @(posedge clk) begin
    {idle_pump, reserved_pump} <= {idle_pump_word, reserved_pump_word};
    {older_idle_drive, idle_drive} <= {idle_drive, idle_drive_word};
  end

  logic [Samples-1:0] pump_is_idle, drive_is_idle;
  for (genvar s = 0; s < Samples; s++) begin : g_sample
    logic [DacBits-1:0] pump, drive;
    assign pump = pump_words[s*DacBits+:DacBits];
    assign drive = drive_words[s*DacBits+:DacBits] ^ {DacBits{drive_phases[s]}};
    assign pump_is_idle[s] = pump == idle_pump || pump == reserved_pump;
    assign drive_is_idle[s] = drive == idle_drive || drive == older_idle_drive;
  end

  logic is_off, is_safe;
  assign is_off = {pump_words, drive_words, drive_phases} == '0;
  assign is_safe = !trigger && (is_off || (&pump_is_idle && &drive_is_idle));

  logic [31:0] remaining_cycles = '0;  // until the watchdog must expire
  always_ff @(posedge clk) begin
    remaining_cycles <= busy && !feed_watchdog ? remaining_cycles - 1'b1 : watchdog_clocks;
  end

  logic [FaultCount-1:0] faults, violations, covers;
  assign faults = {
    abort_run, reset, link_was_reset, !lock_good, !interlock_ok, !marker_good, out_of_order,
    underflow, remaining_cycles == '0
  };
  assign {
    violates_abort, violates_reset, violates_bus_reset, violates_lock, violates_interlock,
    violates_marker, violates_order, violates_underflow, violates_watchdog
  } = violations;
  assign {
    covers_abort, covers_reset, covers_bus_reset, covers_lock, covers_interlock, covers_marker,
    covers_order, covers_underflow, covers_watchdog
  } = covers;

  for (genvar k = 0; k < FaultCount; k++) begin : g_fault
    logic [Deadline:1] elapsed = '0;  // bit n: at least n cycles since the fault
    logic was_unsafe = 1'b0;
    always_ff @(posedge clk) begin
      if (start && !busy) {elapsed, was_unsafe} <= '0;
      else begin
        elapsed <= {elapsed[Deadline-1:1], elapsed[1] || (busy && faults[k])};
        if (elapsed[1] && !is_safe) was_unsafe <= 1'b1;
      end
    end
    assign violations[k] = elapsed[Deadline] && !is_safe;
    assign covers[k] = elapsed[Deadline] && was_unsafe;
  end

  logic [Deadline:1] unlocked = '0;  // bit n: `lock_good` was low in each of the last n cycles
  always_ff @(posedge clk) unlocked <= lock_good ? '0 : {unlocked[Deadline-1:1], 1'b1};
  assign violates_start_without_lock = unlocked[Deadline] && !is_safe;

  assign covers_pump = !is_off && !(&pump_is_idle);
  assign covers_drive = !is_off && !(&drive_is_idle);
endmodule
