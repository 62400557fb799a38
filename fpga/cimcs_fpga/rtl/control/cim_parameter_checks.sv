// Stops elaboration if a parameter of cim_core is out of range.

// Icarus 11 has no elaboration tasks, so a failed rule instantiates an undefined module.
`ifdef __ICARUS__
`define CIM_REQUIRE(rule, condition) if (!(condition)) begin : rule rule broken (); end
`else
`define CIM_REQUIRE(rule, condition) if (!(condition)) begin : rule $error(`"rule`"); end
`endif

module cim_parameter_checks #(
    parameter int PULSES = 256,
    parameter int SAMPLES_PER_CLOCK = 4,
    parameter int LANES = 32,
    parameter int FLIPS_PER_TRIP = 32,
    parameter int COUPLING_BITS = 8,
    parameter int VALUE_BITS = 18,
    parameter int SUM_BITS = 36,
    parameter int GAIN_BITS = 16,
    parameter int ADC_BITS = 14,
    parameter int DAC_BITS = 14,
    parameter int PUMP_TABLE_WORDS = 1024,
    parameter int CAPTURE_WORDS = 16384,
    parameter int PUSH_PULL = 0,
    parameter int MOMENTUM = 0,
    parameter int DENSE_LANES = 0,
    parameter int ADDRESS_BITS = 26,
    parameter int COUPLING_ENTRIES = 8192
) ();
  `CIM_REQUIRE(PULSES_must_be_1_to_32768, PULSES >= 1 && PULSES <= 32768)
  `CIM_REQUIRE(SAMPLES_PER_CLOCK_must_be_a_power_of_two_up_to_16,
               SAMPLES_PER_CLOCK == 1 << $clog2(SAMPLES_PER_CLOCK) && SAMPLES_PER_CLOCK <= 16)
  `CIM_REQUIRE(LANES_must_be_a_power_of_two_from_8_to_1024,
               LANES == 1 << $clog2(LANES) && LANES >= 8 && LANES <= 1024)
  `CIM_REQUIRE(LANES_must_be_at_least_SAMPLES_PER_CLOCK, LANES >= SAMPLES_PER_CLOCK)
  `CIM_REQUIRE(FLIPS_PER_TRIP_must_be_1_to_65536, FLIPS_PER_TRIP >= 1 && FLIPS_PER_TRIP <= 65536)
  `CIM_REQUIRE(COUPLING_BITS_must_be_2_to_16, COUPLING_BITS >= 2 && COUPLING_BITS <= 16)
  `CIM_REQUIRE(VALUE_BITS_must_be_2_to_32, VALUE_BITS >= 2 && VALUE_BITS <= 32)
  `CIM_REQUIRE(SUM_BITS_must_be_8_to_52, SUM_BITS >= 8 && SUM_BITS <= 52)
  `CIM_REQUIRE(SUM_BITS_must_hold_a_coupling_times_a_value, SUM_BITS >= COUPLING_BITS + VALUE_BITS)
  `CIM_REQUIRE(GAIN_BITS_must_be_4_to_24, GAIN_BITS >= 4 && GAIN_BITS <= 24)
  `CIM_REQUIRE(SUM_BITS_and_GAIN_BITS_must_total_62_or_less, SUM_BITS + GAIN_BITS <= 62)
  `CIM_REQUIRE(ADC_BITS_must_be_4_to_16, ADC_BITS >= 4 && ADC_BITS <= 16)
  `CIM_REQUIRE(DAC_BITS_must_be_4_to_16, DAC_BITS >= 4 && DAC_BITS <= 16)
  `CIM_REQUIRE(PUMP_TABLE_WORDS_must_be_1_to_65536,
               PUMP_TABLE_WORDS >= 1 && PUMP_TABLE_WORDS <= 65536)
  `CIM_REQUIRE(CAPTURE_WORDS_must_be_1_to_4194304,
               CAPTURE_WORDS >= 1 && CAPTURE_WORDS <= 1 << cim_pkg::CaptureBits)
  `CIM_REQUIRE(PUSH_PULL_must_be_0_or_1, PUSH_PULL == 0 || PUSH_PULL == 1)
  `CIM_REQUIRE(MOMENTUM_must_be_0_or_1, MOMENTUM == 0 || MOMENTUM == 1)
  `CIM_REQUIRE(DENSE_LANES_must_be_0_or_a_valid_value_of_LANES, DENSE_LANES == 0 ||
               (DENSE_LANES == 1 << $clog2(DENSE_LANES) && DENSE_LANES >= 8 &&
                DENSE_LANES >= SAMPLES_PER_CLOCK && DENSE_LANES <= 1024))
  `CIM_REQUIRE(DENSE_LANES_must_be_0_without_MOMENTUM, DENSE_LANES == 0 || MOMENTUM == 1)
  `CIM_REQUIRE(ADDRESS_BITS_must_reach_the_last_coupling, ADDRESS_BITS <= 32 &&
               ADDRESS_BITS >= 2 + $clog2(cim_pkg::CouplingsAddress + 2 * COUPLING_ENTRIES))
endmodule

`undef CIM_REQUIRE
