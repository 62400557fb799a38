// Do not edit: `python -m cimcs_fpga.generate` writes this from register_map.py and latencies.py.
package cim_pkg;
  localparam int IndexBits = 17;  // index of a pulse or a table entry
  localparam int SlotBits = 24;
  localparam int TripBits = 24;
  localparam int CountBits = 41;
  localparam int PhaseBits = 4;  // index of a sample within a beat
  localparam int CaptureBits = 22;
  localparam int AddressBits = 30;  // word address

  localparam logic [31:0] IdentityWord = 32'h43494D43;
  localparam logic [31:0] NoClockWord = 32'h4E4F434B;
  localparam int CoreVersion = 2;
  localparam int CouplingsAddress = 'h800000;

  // Pipeline latencies, in cycles.
  /* verilator lint_off UNUSEDPARAM */  // No delay line runs parallel to some of the stages.
  localparam int RamReadLatency = 2;  // cim_ram: read address to word
  localparam int HostReadLatency = 3;  // cim_readout, cim_capture: index to word
  localparam int Eq5OffsetLatency = 9;  // cim_eq5_level: field to the offset's adder
  localparam int Eq5LevelLatency = 11;  // cim_eq5_level: field to magnitude
  localparam int AdcAlignLatency = 2;  // cim_adc_aligner: ADC port to aligned beat
  localparam int SignLatency = 1;  // cim_sign_reader: aligned beat to signs
  localparam int PassStartLatency = 1;  // cim_sequencer: last signs to start of the pass
  localparam int ArbiterLatency = 1;  // cim_flip_arbiter: start to end of row 0, minus FLIPS
  localparam int Eq6ChangeLatency = 7;  // cim_eq6_changes: end of a row to changes
  localparam int Eq6FieldLatency = 1;  // cim_eq6_fields: changes to fields
  localparam int Eq5DriveLatency = 14;  // cim_eq5_drive: fields to words
  localparam int DacOutputLatency = 4;  // cim_drive_output, cim_pump_output: strobe to DAC port
  localparam int MultiplierLatency = 3;  // cim_multiplier: operands to product
  localparam int ShifterLatency = 3;  // cim_rounding_shifter: input to output
  localparam int SelfTermLatency = 9;  // cim_self_term: amplitude to self term
  localparam int ErrorUpdateLatency = 19;  // cim_error_update: amplitude to new error
  localparam int FieldSelectLatency = 1;  // cim_feedback: fields of Eq. 6 to those of Eq. 5
  localparam int Eq5WeightLatency = 3;  // cim_eq5_level: added by MOMENTUM
  localparam int AmplitudeLatency = 4;  // cim_pulse_state: ADC port to amplitude
  localparam int DenseColumnLatency = 11;  // cim_dense_columns: amplitude to its column
  /* verilator lint_on UNUSEDPARAM */
endpackage
