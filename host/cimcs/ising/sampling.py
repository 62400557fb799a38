"""Run a machine many times on one Ising model, until a run count, a target or a time limit."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.ising.annealer import IsingAnnealer
from cimcs.ising.defaults import build_embedded_profile
from cimcs.ising.machine_response import MachineResponse
from cimcs.ising.model import IsingModel, Spins
from cimcs.ising.options import SamplingOptions
from cimcs.ising.results import IsingSamples
from cimcs.machines import ProfileSource, open_machine
from cimcs.utils.progress import track_progress
from cimcs_protocol.checks import MAX_RESULT_WORDS
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import MAX_REPEATS, AnnealResult

# A request's work, in pulses times round trips: milliseconds at first, and a second at most.
_FIRST_BATCH_WORK = 1 << 21
_MAX_BATCH_WORK = 1 << 29
_BATCH_GROWTH_FACTOR = 4


class _Batch(NamedTuple):
    """The runs of one request."""

    result: AnnealResult
    samples: Spins
    energies: NDArray[np.float64]
    elapsed_s: float


def sample_model(
    model: IsingModel,
    options: SamplingOptions,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
) -> IsingSamples:
    """Open the machine, load `model` and return every run. See `sample_ising`."""
    spin_count = model.fields.size
    max_run_count = options.get_max_run_count(spin_count)
    response = None
    if machine is None and profile is None:
        profile = build_embedded_profile(model, options.feedback)
        if not profile["optics"]["quantum_noise"]:
            response = MachineResponse()
    tolerance = model.compute_energy_tolerance()
    with open_machine(machine, pulses=spin_count, profile=profile) as opened:
        annealer = IsingAnnealer(opened, model, options, response)
        annealer.warm_up()
        model.compute_energies(np.ones((1, spin_count), np.int8))  # Loads its kernel.
        # Use the supervisor's count: a server's includes other clients and resets at a restart.
        discarded_before = opened.discarded_runs
        sample_blocks = []
        energy_blocks = []
        elapsed_s = 0.0
        best_batch = None
        batches = _run_batches(annealer, model, options, max_run_count, _can_batch(opened))
        for batch in track_progress(batches, "Annealing"):
            run_count = len(batch.samples)
            is_finished = False
            if options.stop_at_target and options.target_energy is not None:
                is_success = batch.energies <= options.target_energy + tolerance
                if is_finished := bool(is_success.any()):
                    run_count = int(is_success.argmax()) + 1
            sample_blocks.append(batch.samples[:run_count])
            energy_blocks.append(batch.energies[:run_count])
            elapsed_s += batch.elapsed_s * run_count / len(batch.samples)
            if best_batch is None or batch.energies[0] < best_batch.energies[0]:
                best_batch = batch
            if is_finished:
                break
        trace = annealer.extract_trace(best_batch.result) if options.trace and best_batch else None
        discarded_runs = opened.discarded_runs - discarded_before
    energies = np.concatenate(energy_blocks)
    target_energy = options.target_energy
    if target_energy is None:
        target_energy = float(energies.min())
    capture = annealer.request.capture
    return IsingSamples(
        samples=np.concatenate(sample_blocks),
        machine_energies=energies,
        target_energy=target_energy,
        success_count=int(np.count_nonzero(energies <= target_energy + tolerance)),
        elapsed_s=elapsed_s,
        feedback=annealer.law,
        round_trips=annealer.round_trips,
        gain=annealer.gain,
        rounding_error=annealer.words.rounding_error,
        discarded_runs=discarded_runs,
        machine=annealer.description,
        trace=trace,
        trace_every_trips=capture.every_trips if capture else 1,
    )


def _can_batch(machine: Machine) -> bool:
    """On optics that need calibration, a lost lock would discard a whole batch."""
    return not machine.status().calibrated


def _run_batches(
    annealer: IsingAnnealer,
    model: IsingModel,
    options: SamplingOptions,
    max_run_count: int,
    can_batch: bool,
) -> Iterator[_Batch]:
    """Yield batches of growing size, until `max_run_count` or the time limit."""
    spin_count = model.fields.size
    run_work = spin_count * annealer.round_trips
    max_batch_size = 1
    if can_batch and annealer.has_feedback_options and not options.trace:
        max_batch_size = min(
            max(_MAX_BATCH_WORK // run_work, _BATCH_GROWTH_FACTOR**2),
            MAX_RESULT_WORDS // spin_count,
            MAX_REPEATS,
        )
    batch_size = max(_FIRST_BATCH_WORK // run_work, 2)
    deadline = time.perf_counter() + (options.time_limit_s or math.inf)
    first_run = 0
    while run_count := min(batch_size, max_batch_size, max_run_count - first_run):
        start_time = time.perf_counter()
        result = annealer.anneal(first_run, run_count)
        samples, energies = _select_states(result, model)
        end_time = time.perf_counter()
        yield _Batch(result, samples, energies, end_time - start_time)
        first_run += run_count
        growth_factor = (deadline - end_time) / (end_time - start_time)
        batch_size = int(run_count * min(max(growth_factor, 0), _BATCH_GROWTH_FACTOR))


def _select_states(result: AnnealResult, model: IsingModel) -> tuple[Spins, NDArray[np.float64]]:
    """Return the better of each run's last state and its best on the rounded weights."""
    samples = 2 * result.signs.astype(np.int8) - 1
    energies = model.compute_energies(samples)
    if result.best_signs is not None:
        best_samples = 2 * result.best_signs.astype(np.int8) - 1
        best_energies = model.compute_energies(best_samples)
        is_better = best_energies < energies
        samples[is_better] = best_samples[is_better]
        energies[is_better] = best_energies[is_better]
    return samples, energies
