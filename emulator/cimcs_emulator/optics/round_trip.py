"""The kernels of one round trip, which call each optical stage in signal order."""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined
from cimcs_emulator.optics.eq18_opo import QuantumNoise, Steps, advance_pulses, advance_quadrature
from cimcs_emulator.optics.filters import AVERAGE, INITIAL_AVERAGE, apply_filters
from cimcs_emulator.optics.homodyne import detect_amplitudes, digitise_signal
from cimcs_emulator.optics.modulator import filter_drive_words, modulate_field, to_signed_levels
from cimcs_emulator.optics.noise import draw_normals, seed_streams
from cimcs_emulator.vectors import LANES, load, store


class SignalPath(NamedTuple):
    """The electrical stages that have memory. An empty array disables its stage."""

    trip_count: NDArray[np.int64]
    idle_word: int
    drive_slip_slots: int
    delay_line: NDArray[np.int32]
    dac_max: int
    dac_filters: NDArray[np.float64]
    detector_filters: NDArray[np.float64]


class Imperfections(NamedTuple):
    """Noise and every other stage that ideal optics lack. An empty array disables its stage."""

    signal_path: SignalPath | None  # With None, its stages are not compiled.
    modulator_curve: NDArray[np.float32]
    gains_and_offsets: NDArray[np.float32]
    injection_phase: NDArray[np.complex128]
    field: NDArray[np.float32]
    erasure_residue: float
    quantum_noise: QuantumNoise
    streams: NDArray[np.uint32]
    normals: NDArray[np.float32]
    signal: NDArray[np.float32]
    transmission: float
    detector_deviation: float
    detector_offsets: NDArray[np.float32]


class CavityState(NamedTuple):
    """The state of one run. Per-pulse arrays are padded to whole vectors."""

    pulse_count: int
    push_pull: bool
    drive_per_word: float
    pump_per_word: float
    steps: Steps
    amplitudes: NDArray[np.float32]  # Rows c and s
    words_per_amplitude: float
    adc_max: int
    adc_words: NDArray[np.int32]
    imperfections: Imperfections | None


@inlined
def reset_cavity(
    state: CavityState, imperfections: Imperfections | None, seed: int, phase: complex
) -> None:
    """Erase the pulses and seed the noise for a new run. `imperfections` is the state's."""
    for i in range(0, state.amplitudes.size, LANES):
        if imperfections is None:
            store(state.amplitudes, i, 0)
        else:
            store(state.amplitudes, i, imperfections.erasure_residue * load(state.amplitudes, i))
    if imperfections is not None:
        imperfections.injection_phase[0] = phase
        seed_streams(seed, imperfections.streams)
        _reset_signal_path(imperfections.signal_path)


@inlined
def _reset_signal_path(path: SignalPath | None) -> None:
    if path is not None:
        path.trip_count[0] = 0
        path.delay_line.fill(path.idle_word)
        for filters in (path.dac_filters, path.detector_filters):
            for k in range(filters.shape[0]):
                filters[k, AVERAGE] = filters[k, INITIAL_AVERAGE]


@inlined
def simulate_round_trip(
    state: CavityState,
    imperfections: Imperfections | None,
    drive_words: NDArray[np.int32],
    pump_word: int,
) -> None:
    """Run one round trip under padded `drive_words`. The measurement goes to `state.adc_words`.

    `imperfections` is `state.imperfections`. With None, s stays 0 and there is one step.
    """
    pump = pump_word * state.pump_per_word
    if imperfections is not None:
        _simulate_stages(state, imperfections, imperfections.signal_path, drive_words, pump)
        signals = imperfections.signal
    else:
        signals = state.amplitudes[0]
        for i in range(0, signals.size, LANES):
            field = to_signed_levels(load(drive_words, i), state.push_pull) * state.drive_per_word
            c = load(signals, i)
            store(signals, i, advance_quadrature(c, c * c, f32(pump - 1), field, None, state.steps))
    # A separate loop shortens the dependency chains, so that the CPU overlaps more iterations.
    for i in range(0, signals.size, LANES):
        signal = load(signals, i)
        store(state.adc_words, i, digitise_signal(signal, state.words_per_amplitude, state.adc_max))


@inlined
def _simulate_stages(
    state: CavityState,
    stages: Imperfections,
    path: SignalPath | None,
    drive_words: NDArray[np.int32],
    pump: float,
) -> None:
    """Run every stage from the DAC to the ADC's input, `stages.signal`."""
    arriving_words = drive_words
    if path is not None:
        delay_trips = path.delay_line.shape[0]
        if delay_trips > 0:
            trip = path.trip_count[0]
            path.trip_count[0] += 1
            sent_words = path.delay_line[trip % delay_trips]
            _send_drive_words(state, path, drive_words, sent_words, stages.field)
            arriving_words = path.delay_line[(trip + 1) % delay_trips]
    modulate_field(
        arriving_words,
        stages.modulator_curve,
        state.push_pull,
        state.drive_per_word,
        stages.gains_and_offsets,
        stages.field,
    )
    step_count = state.steps.step_count
    # The detector comes last, in the same loop so that `draw_normals` is inlined only once.
    for step_index in range(step_count + (stages.detector_offsets.size > 0)):
        is_detector = step_index == step_count
        deviation = (
            stages.detector_deviation if is_detector else stages.quantum_noise.step_deviation
        )
        if deviation > 0:
            draw_normals(stages.streams, stages.normals)
        if is_detector:
            detect_amplitudes(
                stages.signal,
                stages.transmission,
                stages.detector_deviation,
                stages.normals,
                stages.detector_offsets,
            )
        else:
            advance_pulses(
                state.amplitudes,
                stages.field,
                stages.injection_phase[0],
                stages.normals,
                pump,
                state.steps,
                stages.quantum_noise,
                step_index,
                stages.signal,
            )
    if path is not None:
        apply_filters(path.detector_filters, stages.signal, state.pulse_count)


@inlined
def _send_drive_words(
    state: CavityState,
    path: SignalPath,
    drive_words: NDArray[np.int32],
    sent_words: NDArray[np.int32],
    voltages: NDArray[np.float32],
) -> None:
    """Send word i through the DAC to pulse i + slip. Pulses that get no word get the idle word."""
    sent_words.fill(path.idle_word)
    slip_slots = path.drive_slip_slots
    source = drive_words[max(-slip_slots, 0) : state.pulse_count]
    target = sent_words[max(slip_slots, 0) :]
    for i in range(min(source.size, target.size)):
        target[i] = source[i]
    if path.dac_filters.size:
        filter_drive_words(
            sent_words,
            path.dac_filters,
            state.push_pull,
            path.dac_max,
            state.pulse_count,
            voltages,
        )
