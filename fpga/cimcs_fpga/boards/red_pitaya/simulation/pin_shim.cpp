// Clocks `red_pitaya_harness` behind the C interface of buses/shim.cpp: an AXI3 master on one side,
// the SMA connectors and E1 on the other. The connectors go to the optics, or to loopback cables.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <random>

#include "Vred_pitaya_harness.h"
#include "exchange.h"

// The same layout as the ctypes structure in machine.py, which may change it between jobs.
struct Bench {
  // The cables, without optics. The gains are OUT1 and OUT2 to IN1, then OUT1 and OUT2 to IN2.
  float gains[4] = {1, 0, 0, 1};
  int32_t offset_words = 0, noise_words = 0, stuck_bits = 0, cable_delay_samples = 0;
  int32_t has_optics = 0, has_clock = 1;
  int32_t samples_per_slot = 1, pulse_phase = 0;
  int32_t marker_period_samples = 0;  // 0: no marker
  // The master. A job is single beats, as from the UIO bus, or else one burst of this AxBURST.
  int32_t burst_type = -1, has_stalls = 0;
  // Measurements. The peaks are the maximum magnitudes since they were last cleared.
  int32_t axi_error_count = 0, out1_word = 0, out2_word = 0, out1_peak = 0, out2_peak = 0;
};

namespace {

constexpr uint32_t BASE_ADDRESS = 0x40000000, INCREMENTING_BURST = 1;
constexpr int32_t WORD_MASK = 0x3FFF, FULL_SCALE = 0x1FFF;
constexpr uint32_t MARKER_DELAY_SAMPLES = 5;  // IN1 takes 8 clocks to the sampler, the marker 3
constexpr int EDGE_STEPS[] = {0, 3, 4, 7, 8, 11, 12, 15};

int16_t extend_sign(uint16_t word) { return int16_t(word << 2) >> 2; }

struct Simulation {
  Exchange &io;
  Bench bench;
  VerilatedContext context;
  Vred_pitaya_harness board{&context};
  std::minstd_rand generator;
  int16_t cable_words[256][2] = {};
  uint8_t cable_index = 0;
  uint32_t input_sample = 0, output_sample = 0;
  uint32_t completed_count = 0, beat_count = 0, sent_beat_count = 0, received_beat_count = 0;
  bool in_run = false, previous_marker = false;

  // Configuration: it runs until the PLL has locked and the core has left its reset.
  explicit Simulation(Exchange &exchange) : io(exchange) {
    board.axi_awsize = board.axi_arsize = 2;
    board.axi_wstrb = 0xF;
    for (int k = 0; k < 64; k++) {
      board.aresetn = k >= 16;
      step_sample();
    }
  }

  // `aclk` has the sample clock's rate. The inputs change in the last step, between clock edges.
  void step_sample() {
    board.clock_present = bench.has_clock;
    board.eval();
    for (const int step : EDGE_STEPS) {
      board.clock_phase = step;
      board.aclk = step < 8;
      board.eval();
    }
    bench.out1_word = extend_sign(board.out1);
    bench.out2_word = extend_sign(board.out2);
    bench.out1_peak = std::max(bench.out1_peak, std::abs(bench.out1_word));
    bench.out2_peak = std::max(bench.out2_peak, std::abs(bench.out2_word));
  }

  uint32_t count_slots_between(uint32_t first_slot, uint32_t slot) const {
    return (slot + io.slots - first_slot) % io.slots;
  }

  uint16_t read_cable(int input) {
    const int16_t *words = cable_words[uint8_t(cable_index - bench.cable_delay_samples)];
    const int32_t noise = int32_t(generator() % (2 * bench.noise_words + 1)) - bench.noise_words;
    const int32_t word = bench.gains[2 * input] * words[0] + bench.gains[2 * input + 1] * words[1];
    const int32_t level = word + bench.offset_words + noise;
    return (std::min(std::max(level, ~FULL_SCALE), FULL_SCALE) | bench.stuck_bits) & WORD_MASK;
  }

  void drive_inputs() {
    const uint32_t samples = bench.samples_per_slot, period = bench.marker_period_samples;
    input_sample = (input_sample + 1) % (period ? period : samples);
    board.marker_in = input_sample == samples - 1 + MARKER_DELAY_SAMPLES;
    if (bench.has_optics) {
      // Every sample but the one at a pulse's peak is at full scale, to expose a wrong phase.
      const uint32_t pulse = count_slots_between(io.adc_slot, input_sample / samples);
      const bool is_peak = pulse < io.pulses && input_sample % samples == bench.pulse_phase;
      board.in1 = is_peak ? io.adc_words[pulse] & WORD_MASK : FULL_SCALE;
    } else {
      cable_words[++cable_index][0] = bench.out1_word;
      cable_words[cable_index][1] = bench.out2_word;
      board.in1 = read_cable(0);
      board.in2 = read_cable(1);
    }
  }

  // The outputs are framed by `marker_out`, as on an oscilloscope. The E1 outputs lead OUT1 and
  // OUT2 by one sample. Returns true if a trip's last drive word was output.
  bool sample_outputs(bool marker, bool trigger, bool phase) {
    output_sample = marker && !previous_marker ? 0 : output_sample + 1;
    previous_marker = marker;
    if (output_sample % bench.samples_per_slot) return false;
    const uint32_t slot = output_sample / bench.samples_per_slot;
    if (slot == io.adc_slot) {
      in_run = trigger;
      io.pump_word = bench.out2_word;
    }
    const uint32_t drive_delay = count_slots_between(io.pump_slot, io.drive_slot);
    const uint32_t pulse = count_slots_between((io.adc_slot + drive_delay) % io.slots, slot);
    if (!in_run || pulse >= io.pulses) return false;
    io.drive_words[pulse] = phase ? ~bench.out1_word : bench.out1_word;
    return pulse + 1 == io.pulses && trigger;
  }

  bool is_stalled() { return bench.has_stalls && generator() % 2; }

  void drive_bus() {
    if (!beat_count) {
      const bool is_burst = bench.burst_type >= 0;
      beat_count = is_burst ? io.count : 1;
      sent_beat_count = received_beat_count = 0;
      board.axi_awaddr = board.axi_araddr = BASE_ADDRESS + io.address + 4 * completed_count;
      board.axi_awburst = board.axi_arburst = is_burst ? bench.burst_type : INCREMENTING_BURST;
      board.axi_awlen = board.axi_arlen = beat_count - 1;
      board.axi_awid = board.axi_arid = generator() & 0xFFF;
      board.axi_awvalid = io.job == WRITE;
      board.axi_arvalid = io.job == READ;
    }
    if (io.job == WRITE && !board.axi_wvalid && sent_beat_count < beat_count && !is_stalled()) {
      board.axi_wvalid = 1;
      board.axi_wdata = io.bus_words[completed_count + sent_beat_count++];
    }
    board.axi_bready = board.axi_rready = !is_stalled();
  }

  // Every VALID of the slave is a register, so it shows what the next edge transfers.
  void receive_response() {
    bool is_complete = board.axi_bvalid && board.axi_bready;
    bench.axi_error_count += is_complete && (board.axi_bid != board.axi_awid || board.axi_bresp);
    if (board.axi_rvalid && board.axi_rready) {
      io.bus_words[completed_count + received_beat_count++] = board.axi_rdata;
      is_complete = received_beat_count == beat_count;
      bench.axi_error_count +=
          board.axi_rid != board.axi_arid || board.axi_rresp || board.axi_rlast != is_complete;
    }
    if (is_complete) {
      completed_count += beat_count;
      beat_count = 0;
    }
  }

  bool advance() {
    board.lock_good = io.lock_good;
    while (completed_count < io.count) {
      if (io.job != WAIT) {
        drive_bus();
        receive_response();
      }
      const bool awready = board.axi_awready, wready = board.axi_wready;
      const bool arready = board.axi_arready;
      const bool marker = board.marker_out, trigger = board.trigger_out, phase = board.phase_out;
      drive_inputs();
      step_sample();
      board.axi_awvalid &= !awready;
      board.axi_wvalid &= !wready;
      board.axi_arvalid &= !arready;
      completed_count += io.job == WAIT && input_sample % bench.samples_per_slot == 0;
      if (bench.has_optics && sample_outputs(marker, trigger, phase)) return true;
    }
    io.count = completed_count = 0;
    return false;
  }
};

Simulation &get_simulation(void *pointer) { return *static_cast<Simulation *>(pointer); }

}  // namespace

extern "C" {
void *create(Exchange *exchange) { return new Simulation(*exchange); }
void destroy(void *simulation) { delete &get_simulation(simulation); }
Bench *get_bench(void *simulation) { return &get_simulation(simulation).bench; }
void set_interlock(void *simulation, bool is_closed) {
  get_simulation(simulation).board.interlock_ok = is_closed;
  get_simulation(simulation).board.eval();
}
// Runs the current job. Returns true if the optics must step before the job continues.
bool advance(void *simulation) { return get_simulation(simulation).advance(); }
}
