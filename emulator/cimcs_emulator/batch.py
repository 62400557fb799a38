"""The closed loop: runs a range of repeats of one program in a single compiled call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.controller.couplings import Columns
from cimcs_emulator.controller.eq6_fields import find_max_field
from cimcs_emulator.controller.reset import reset_controller
from cimcs_emulator.controller.sequencer import read_inputs, write_outputs
from cimcs_emulator.controller.state import (
    BEST_SIGNS,
    FLAG_BITS,
    RESULT_COUNTER_COUNT,
    RUN,
    TRIP,
    ControllerState,
)
from cimcs_emulator.jit import kernel
from cimcs_emulator.optics.injection import draw_phase
from cimcs_emulator.optics.round_trip import CavityState, reset_cavity, simulate_round_trip
from cimcs_emulator.profile import OpticsProfile
from cimcs_emulator.vectors import LANES
from cimcs_protocol.program import Program


class Batch(NamedTuple):
    """The inputs and results of the runs, with one row each. Threads write disjoint rows."""

    seeds: NDArray[np.int64]
    phases: NDArray[np.complex128]
    flags: NDArray[np.uint64]  # Rows SIGNS and BEST_SIGNS of each run
    counters: NDArray[np.int64]
    adc_words: NDArray[np.int16]


def allocate_batch(optics: OpticsProfile, seeds: Sequence[int], pulse_count: int) -> Batch:
    """Return a batch with one run for each of `seeds`."""
    run_count = len(seeds)
    phases = np.empty(run_count, np.complex128)
    phase_seeds = seeds if optics.has_random_phase else seeds[:1]
    phases[:] = [draw_phase(optics, seed) for seed in phase_seeds]
    return Batch(
        seeds=np.array(seeds, np.int64),
        phases=phases,
        flags=np.empty((run_count, BEST_SIGNS + 1, -(-pulse_count // FLAG_BITS)), np.uint64),
        counters=np.empty((run_count, RESULT_COUNTER_COUNT), np.int64),
        adc_words=np.empty((run_count, pulse_count), np.int16),
    )


def select_sum_dtype(
    program: Program, columns: Columns, cavity: CavityState
) -> type[np.signedinteger[Any]]:
    """Return int32 if it gives exactly the words of int64 and is worth a separate compilation.

    That is so only on ideal optics: noise costs several times as much as the wider arithmetic.
    """
    feedback = program.feedback
    if feedback is None or cavity.imperfections is not None:
        return np.int64
    pulse_count = program.values.size
    bounds = np.zeros(columns.dense_length, np.int64)
    max_field = find_max_field(columns, program.values, program.fields, bounds)
    max_excess = max_field + abs(program.threshold) + pulse_count * abs(feedback.uniform_coupling)
    max_gain = max(int(np.abs(program.gains).max()), 1)
    max_product = max_excess * max_gain + (1 << program.gain_shift)
    max_term = max_field + int(np.abs(feedback.linear_fields).max())
    max_lane_energy = -(-pulse_count // LANES) * max_term
    return np.int32 if max(max_product, max_lane_energy) < 1 << 31 else np.int64


@kernel
def advance_batch(
    program: Program,
    columns: Columns,
    controller: ControllerState,
    cavity: CavityState,
    batch: Batch,
    first_step: int,
    stop_step: int,
) -> None:
    """Run the round trips from `first_step` to `stop_step`, counted over all runs of `batch`.

    The count includes erase trips. A call starts at a run's start, or where the last one stopped.
    """
    feedback, imperfections = controller.feedback, cavity.imperfections
    counters = controller.counters
    trips_per_run = program.erase_trips + program.round_trips
    step = first_step
    while step < stop_step:
        run, trip = divmod(step, trips_per_run)
        if trip == 0:
            counters[RUN] = run
            reset_controller(program, controller, feedback)
            reset_cavity(cavity, imperfections, batch.seeds[run], batch.phases[run])
        trip_count = min(trips_per_run - trip, stop_step - step)
        for _ in range(trip_count):
            pump_word = write_outputs(program, controller, feedback)
            simulate_round_trip(cavity, imperfections, controller.padded_drive_words, pump_word)
            read_inputs(program, columns, controller, feedback, cavity.adc_words)
        step += trip_count
        if counters[TRIP] == program.round_trips:
            for index in range(RESULT_COUNTER_COUNT):
                batch.counters[run, index] = counters[index]
            for row in range(batch.flags.shape[1]):
                for index in range(batch.flags.shape[2]):
                    batch.flags[run, row, index] = controller.flags[row, index]
            for i in range(cavity.pulse_count):
                batch.adc_words[run, i] = cavity.adc_words[i]
