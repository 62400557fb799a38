// Position in the round trip: derives the strobes and windows of all streams from the ADC marker.
//
// Each output has one bit per sample, and leads the ports by the latency of the module that uses
// it.
module cim_ring_timing #(
    parameter int PULSES  = 16,
    parameter int SAMPLES = 4
) (
    input logic                          clk_i,
    input logic [           SAMPLES-1:0] adc_marker_i,
    input logic [ cim_pkg::SlotBits-1:0] slots_i,
    input logic [ cim_pkg::SlotBits-1:0] first_slot_i,
    input logic [ cim_pkg::SlotBits-1:0] reserved_slots_i,
    input logic [ cim_pkg::SlotBits-1:0] output_offset_slots_i,
    input logic [ cim_pkg::SlotBits-1:0] drive_delay_slots_i,
    input logic [cim_pkg::IndexBits-1:0] run_pulses_i,

    output logic marker_good_o = 1'b0,  // The last marker received or expected was on time.

    // One cycle before the ADC ports.
    output logic [SAMPLES-1:0] adc_begin_o = '0,  // the last sample of the train's first beat

    // DacOutputLatency cycles before the DAC ports.
    output logic [SAMPLES-1:0] frame_begin_o = '0,  // slot 0
    output logic [SAMPLES-1:0] pump_begin_o = '0,
    output logic [SAMPLES-1:0] drive_begin_o = '0,
    output logic [SAMPLES-1:0] in_pulses_o = '0,
    output logic [SAMPLES-1:0] in_reserved_o = '0
);
  localparam int SlotBits = cim_pkg::SlotBits;
  localparam int AdcLookahead = 3;  // the `marker` and `adc_begin_o` registers, and the lead
  localparam int DacLookahead = cim_pkg::DacOutputLatency;

  logic [SAMPLES-1:0] marker = '0, dac_marker = '0, marker_expected;
  logic [SAMPLES*SlotBits-1:0] adc_slots, dac_slots;

  cim_slot_counter #(.SAMPLES(SAMPLES), .LOOKAHEAD(AdcLookahead)) adc_counter (
      .clk_i(clk_i), .slots_i(slots_i), .marker_i(marker), .slot_o(adc_slots)
  );
  cim_slot_counter #(.SAMPLES(SAMPLES), .LOOKAHEAD(DacLookahead)) dac_counter (
      .clk_i(clk_i), .slots_i(slots_i), .marker_i(dac_marker), .slot_o(dac_slots)
  );

  logic [SlotBits-1:0] first_beat_end = '0, drive_slot = '0, pulses_end = '0;
  logic [SlotBits-1:0] reserved_first = '0, reserved_end = '0;

  always_ff @(posedge clk_i) begin
    first_beat_end <= first_slot_i + SlotBits'(SAMPLES - 1);
    drive_slot <= first_slot_i + drive_delay_slots_i;
    pulses_end <= first_slot_i + SlotBits'(run_pulses_i);
    reserved_first <= first_slot_i + SlotBits'(PULSES);
    reserved_end <= reserved_first + reserved_slots_i;

    marker <= adc_marker_i;
    if ((marker | marker_expected) != '0) marker_good_o <= marker == marker_expected;
  end

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic [SlotBits-1:0] adc_slot, dac_slot;
    assign adc_slot = adc_slots[s*SlotBits+:SlotBits];
    assign dac_slot = dac_slots[s*SlotBits+:SlotBits];
    assign marker_expected[s] = adc_slot == SlotBits'(AdcLookahead * SAMPLES);

    always_ff @(posedge clk_i) begin
      adc_begin_o[s] <= adc_slot == first_beat_end;
      dac_marker[s] <= adc_slot == output_offset_slots_i;
      frame_begin_o[s] <= dac_slot == '0;
      pump_begin_o[s] <= dac_slot == first_slot_i;
      drive_begin_o[s] <= dac_slot == drive_slot;
      in_pulses_o[s] <= dac_slot >= first_slot_i && dac_slot < pulses_end;
      in_reserved_o[s] <= dac_slot >= reserved_first && dac_slot < reserved_end;
    end
  end
endmodule
