// Each pulse's amplitude X, error variable e, weight and self term, updated from the ADC train.
//
// This runs in parallel with Eq. 6, so it adds nothing to the loop's latency. No memory is cleared
// between runs: until `has_history_i`, e reads as 1 and the previous amplitude as the current one.
module cim_pulse_state #(
    parameter int PULSES = 16,
    parameter int SAMPLES = 4,
    parameter int ADC_BITS = 14,
    parameter int DAC_BITS = 14
) (
    input logic        clk_i,
    input logic        extended_i,  // If low, every weight is 1 and every self term 0.
    input logic [ 4:0] self_shift_i,
    input logic [15:0] integrator_limit_i,
    input logic [11:0] error_rate_i,
    input logic [ 4:0] error_shift_i,
    input logic [23:0] error_min_i,
    input logic [23:0] error_max_i,

    input logic [cim_pkg::IndexBits-1:0] host_index_i,
    input logic [                  31:0] host_word_i,
    input logic                          write_self_gains_i,
    input logic                          write_initial_drive_i,

    // From cim_trip_schedule.
    input logic [15:0] gain_word_i,
    input logic [15:0] target_word_i,
    input logic        updates_drive_i,
    input logic        updates_error_i,
    input logic        has_history_i,

    // The ADC train. Each comment gives the delay from `adc_pulse_i`.
    input  logic [  cim_pkg::IndexBits-1:0] adc_pulse_i,
    input  logic                            adc_valid_i,
    output logic [          SAMPLES*15-1:0] error_words_o,  // AdcAlignLatency
    input  logic [SAMPLES*(ADC_BITS+1)-1:0] differences_i,  // AmplitudeLatency - 1
    input  logic [             SAMPLES-1:0] enabled_i,      // AmplitudeLatency - 1
    output logic [          SAMPLES*16-1:0] amplitudes_o,   // AmplitudeLatency
    output logic [  cim_pkg::IndexBits-1:0] amplitude_pulse_o,
    output logic                            amplitude_valid_o,

    // The levels that Eq. 5 has computed, less their offsets.
    input logic [  cim_pkg::IndexBits-1:0] played_pulse_i,
    input logic                            played_valid_i,
    input logic [SAMPLES*(DAC_BITS+1)-1:0] played_levels_i,

    input  logic [  cim_pkg::IndexBits-1:0] drive_pulse_i,
    output logic [          SAMPLES*15-1:0] weights_o,  // RamReadLatency after `drive_pulse_i`
    output logic [SAMPLES*(DAC_BITS+1)-1:0] self_levels_o
);
  localparam int IndexBits = cim_pkg::IndexBits;
  localparam int RamLatency = cim_pkg::RamReadLatency;
  localparam int Shift = $clog2(SAMPLES);
  localparam int Beats = (PULSES + SAMPLES - 1) / SAMPLES;
  localparam int LevelBits = DAC_BITS + 1;
  localparam logic [23:0] UnitError = 24'd1 << 20;
  localparam logic [14:0] UnitWeight = 15'd1 << 11;
  localparam logic signed [16:0] MaxAmplitude = 17'sd32767;

  logic [IndexBits-1:0] read_pulse, term_pulse, error_pulse;
  logic [SAMPLES-1:0] enabled, write_terms;
  logic write_errors;

  cim_delay #(.WIDTH(IndexBits), .CYCLES(cim_pkg::AmplitudeLatency - RamLatency)) read_delay (
      .clk_i(clk_i), .data_i(adc_pulse_i), .data_o(read_pulse)
  );
  cim_delay #(.WIDTH(IndexBits), .CYCLES(RamLatency)) amplitude_delay (
      .clk_i(clk_i), .data_i(read_pulse), .data_o(amplitude_pulse_o)
  );
  cim_delay #(.CYCLES(cim_pkg::AmplitudeLatency)) valid_delay (
      .clk_i(clk_i), .data_i(adc_valid_i), .data_o(amplitude_valid_o)
  );
  cim_delay #(.WIDTH(SAMPLES)) enabled_delay (
      .clk_i(clk_i), .data_i(enabled_i), .data_o(enabled)
  );
  cim_delay #(.WIDTH(IndexBits + SAMPLES), .CYCLES(cim_pkg::SelfTermLatency)) term_delay (
      .clk_i(clk_i), .data_i({amplitude_pulse_o, updates_drive_i ? enabled : SAMPLES'(0)}),
      .data_o({term_pulse, write_terms})
  );
  cim_delay #(
      .WIDTH(IndexBits), .CYCLES(cim_pkg::ErrorUpdateLatency - cim_pkg::SelfTermLatency)
  ) error_pulse_delay (
      .clk_i(clk_i), .data_i(term_pulse), .data_o(error_pulse)
  );
  cim_delay #(.CYCLES(cim_pkg::ErrorUpdateLatency)) write_errors_delay (
      .clk_i(clk_i), .data_i(amplitude_valid_o), .data_o(write_errors)
  );

  logic [SAMPLES*24-1:0] stored_errors, next_errors;
  logic [SAMPLES*16-1:0] stored_amplitudes;
  logic [SAMPLES*32-1:0] self_gains;
  logic [SAMPLES*LevelBits-1:0] played_levels;

  cim_ram #(.WIDTH(SAMPLES * 24), .DEPTH(Beats)) error_ram (
      .clk_i(clk_i), .write_i(write_errors), .write_word_i(next_errors),
      .write_address_i(error_pulse >> Shift), .read_address_i(adc_pulse_i >> Shift), .read_i(1'b1),
      .read_word_o(stored_errors)
  );
  cim_ram #(.WIDTH(SAMPLES * 16), .DEPTH(Beats)) amplitude_ram (
      .clk_i(clk_i), .write_i(amplitude_valid_o), .write_word_i(amplitudes_o),
      .write_address_i(amplitude_pulse_o >> Shift), .read_address_i(read_pulse >> Shift),
      .read_i(1'b1), .read_word_o(stored_amplitudes)
  );
  cim_ram #(.WIDTH(SAMPLES * LevelBits), .DEPTH(Beats)) played_ram (
      .clk_i(clk_i), .write_i(played_valid_i), .write_word_i(played_levels_i),
      .write_address_i(played_pulse_i >> Shift), .read_address_i(read_pulse >> Shift),
      .read_i(1'b1), .read_word_o(played_levels)
  );
  cim_table #(.PULSES(PULSES), .SAMPLES(SAMPLES), .WIDTH(32)) self_gain_table (
      .clk_i(clk_i), .write_i(write_self_gains_i), .write_pulse_i(host_index_i),
      .write_word_i(host_word_i), .read_pulse_i(read_pulse), .read_words_o(self_gains)
  );

  for (genvar s = 0; s < SAMPLES; s++) begin : g_sample
    logic signed [16:0] scaled;
    logic [15:0] amplitude;
    logic [23:0] error, delayed_error;
    logic [14:0] weight;
    logic [LevelBits-1:0] self_level;
    logic [LevelBits+14:0] write_word, stored_terms;
    logic [IndexBits-1:0] write_pulse;
    logic host_write, write = 1'b0;

    assign scaled = 17'(differences_i[s*(ADC_BITS+1)+:ADC_BITS+1]) << (16 - ADC_BITS);
    always_ff @(posedge clk_i) begin
      if (scaled > MaxAmplitude) amplitude <= 16'(MaxAmplitude);
      else if (scaled < -MaxAmplitude) amplitude <= 16'(-MaxAmplitude);
      else amplitude <= 16'(scaled);
    end
    assign amplitudes_o[s*16+:16] = amplitude;

    assign error = has_history_i ? stored_errors[s*24+:24] : UnitError;
    assign error_words_o[s*15+:15] = error[23:9];
    cim_delay #(.WIDTH(24), .CYCLES(cim_pkg::AmplitudeLatency - RamLatency)) error_delay (
        .clk_i(clk_i), .data_i(error), .data_o(delayed_error)
    );

    cim_error_update error_update (
        .clk_i(clk_i), .error_rate_i(error_rate_i), .error_shift_i(error_shift_i),
        .error_min_i(error_min_i), .error_max_i(error_max_i), .gain_word_i(gain_word_i),
        .target_word_i(target_word_i), .update_i(updates_error_i && enabled[s]),
        .amplitude_i(amplitude), .error_i(delayed_error), .weight_o(weight),
        .error_o(next_errors[s*24+:24])
    );
    cim_self_term #(.DAC_BITS(DAC_BITS)) self_term (
        .clk_i(clk_i), .self_shift_i(self_shift_i), .integrator_limit_i(integrator_limit_i),
        .amplitude_i(amplitude),
        .previous_amplitude_i(has_history_i ? stored_amplitudes[s*16+:16] : amplitude),
        .current_gain_i(self_gains[s*32+:16]), .previous_gain_i(self_gains[s*32+16+:16]),
        .played_level_i(played_levels[s*LevelBits+:LevelBits]), .self_level_o(self_level)
    );

    // The host's initial words drive the random start, and are all that a pulse with r = 0 gets.
    assign host_write =
        write_initial_drive_i && (host_index_i & IndexBits'(SAMPLES - 1)) == IndexBits'(s);
    always_ff @(posedge clk_i) begin
      write <= host_write || write_terms[s];
      write_pulse <= write_terms[s] ? term_pulse : host_index_i;
      write_word <= write_terms[s] ? {self_level, weight} : host_word_i[LevelBits+14:0];
    end
    cim_ram #(.WIDTH(LevelBits + 15), .DEPTH(Beats)) term_ram (
        .clk_i(clk_i), .write_i(write), .write_word_i(write_word),
        .write_address_i(write_pulse >> Shift), .read_address_i(drive_pulse_i >> Shift),
        .read_i(1'b1), .read_word_o(stored_terms)
    );
    assign weights_o[s*15+:15] = extended_i ? stored_terms[14:0] : UnitWeight;
    assign self_levels_o[s*LevelBits+:LevelBits] = extended_i ? stored_terms[15+:LevelBits] : '0;
  end
endmodule
