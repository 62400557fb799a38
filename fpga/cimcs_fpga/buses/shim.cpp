// Clocks the Verilated core, with a bus master on one side and the converters on the other.
// verilated.py sets a job, then alternates `advance` and an optics step until the job completes.
#include <cstdint>
#include <cstring>

#include "Vcim_core.h"
#include "exchange.h"

namespace {

constexpr int16_t UNUSED_SLOT_WORD = (1 << (ADC_BITS - 1)) - 1;  // exposes a slot misalignment

// A port of any width, as words of BITS bits. Verilator stores it little-endian.
template <int BITS>
struct Beat {
  uint8_t bytes[SAMPLES_PER_CLOCK * 2 + 8] = {};

  template <class Port>
  static int16_t get(const Port &port, int sample) {
    Beat beat;
    uint32_t window;
    std::memcpy(beat.bytes, &port, sizeof port);
    std::memcpy(&window, beat.bytes + sample * BITS / 8, 4);
    return int32_t(window << (32 - BITS - sample * BITS % 8)) >> (32 - BITS);
  }

  void put(int sample, int16_t word) {
    const uint32_t window = (word & ((1 << BITS) - 1)) << (sample * BITS % 8);
    for (int k = 0; k < 3; k++) bytes[sample * BITS / 8 + k] |= window >> (8 * k);
  }
};

struct Simulation {
  Exchange &io;
  VerilatedContext context;
  Vcim_core core{&context};
  uint32_t slot = 0, issued_count = 0, completed_count = 0;
  bool in_run = false;

  explicit Simulation(Exchange &exchange) : io(exchange) {
    core.s_axi_rready = 1;
    core.interlock_ok = 0;
    for (int k = 0; k < 16; k++) step_clock(true);
    core.aresetn = 1;
    step_clock(true);  // AXI allows no `valid` until an edge has seen the reset end.
  }

  // `aclk` is gated while the bus is idle, which the core cannot observe.
  void step_clock(bool with_bus) {
    core.clk = core.aclk = 0;
    core.eval();
    core.clk = 1;
    core.aclk = with_bus;
    core.eval();
  }

  uint32_t count_slots_since(uint32_t first) const {
    return slot >= first ? slot - first : slot + io.slots - first;
  }

  // One cycle of the converter streams. Returns true if a trip's last drive word was output.
  bool step_converters() {
    Beat<ADC_BITS> adc;
    bool is_train_complete = false;
    core.adc_marker = 0;
    for (int s = 0; s < SAMPLES_PER_CLOCK; s++) {
      const uint32_t adc_pulse = count_slots_since(io.adc_slot);
      const uint32_t drive_pulse = count_slots_since(io.drive_slot);
      core.adc_marker |= (slot == 0) << s;
      adc.put(s, adc_pulse < io.pulses ? io.adc_words[adc_pulse] : UNUSED_SLOT_WORD);
      if (slot == io.pump_slot) {
        in_run = core.trigger;
        io.pump_word = Beat<DAC_BITS>::get(core.pump_words, s);
      }
      if (in_run && drive_pulse < io.pulses) {
        const int16_t word = Beat<DAC_BITS>::get(core.drive_words, s);
        io.drive_words[drive_pulse] = core.drive_phases >> s & 1 ? ~word : word;
        is_train_complete |= drive_pulse + 1 == io.pulses && core.trigger;
      }
      if (++slot >= io.slots) slot = 0;
    }
    std::memcpy(&core.adc_words, adc.bytes, sizeof core.adc_words);
    return is_train_complete;
  }

  // One cycle of the bus. Every `ready` is a register, so it shows whether the next edge transfers.
  void step_bus() {
    core.s_axis_tvalid = io.job == WRITE;
    core.s_axi_arvalid = io.job == READ && issued_count < io.count;
    if (io.job == WRITE) {
      core.s_axis_tdata = issued_count ? io.bus_words[issued_count - 1] : io.address;
      core.s_axis_tlast = issued_count == io.count;
      if (core.s_axis_tready) completed_count = issued_count++;
    } else if (io.job == READ) {
      core.s_axi_araddr = io.address + 4 * issued_count;
      issued_count += core.s_axi_arvalid && core.s_axi_arready;
      if (core.s_axi_rvalid) io.bus_words[completed_count++] = core.s_axi_rdata;
    } else {
      completed_count++;
    }
  }

  bool advance() {
    core.lock_good = io.lock_good;
    while (completed_count < io.count) {
      const bool is_train_complete = step_converters();
      step_bus();
      step_clock(io.job != WAIT);
      if (is_train_complete) return true;
    }
    io.count = issued_count = completed_count = 0;
    return false;
  }
};

}  // namespace

extern "C" {
void *create(Exchange *exchange) { return new Simulation(*exchange); }
void destroy(void *simulation) { delete static_cast<Simulation *>(simulation); }
// Takes effect with no clock edge, as the asynchronous input does.
void set_interlock(void *simulation, bool is_closed) {
  Vcim_core &core = static_cast<Simulation *>(simulation)->core;
  core.interlock_ok = is_closed;
  core.eval();
}
// Runs the current job. Returns true if the optics must step before the job continues.
bool advance(void *simulation) { return static_cast<Simulation *>(simulation)->advance(); }
}
