// The state that verilated.py shares with a shim.
#pragma once

#include <cstdint>

enum Job { WAIT, WRITE, READ };

// The same layout as the ctypes structure in verilated.py.
struct Exchange {
  int16_t *adc_words, *drive_words;  // one for each pulse
  uint32_t *bus_words;
  uint32_t slots, pulses, adc_slot, pump_slot, drive_slot;  // pulse 0, from the ADC's marker
  uint32_t lock_good, pump_word;
  uint32_t job, address, count;
};
