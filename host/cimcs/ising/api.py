"""Solve and sample MAX-CUT, Ising and QUBO problems, the usual way to commission a machine."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from cimcs.ising.inputs import Kind, convert_problem
from cimcs.ising.local_search import find_local_minima
from cimcs.ising.model import build_ising_model
from cimcs.ising.options import build_options
from cimcs.ising.results import IsingResult as IsingResult
from cimcs.ising.results import IsingSamples
from cimcs.ising.sampling import sample_model
from cimcs.machines import ProfileSource
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.schema import Record, from_fields, normalise_options
from cimcs_protocol.spec import FeedbackLaw


class _Selection(Record, frozen=True, kw_only=True):
    polish: bool


def sample_ising(
    weights: Any,
    fields: Any = None,
    *,
    kind: Kind | None = None,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
    **options: Any,
) -> IsingSamples:
    """Return every run of the machine, with no local search and no selection.

    The arguments are those of `solve_ising`, except for `polish`.
    """
    sampling_options = build_options("sample_ising", **options)
    problem = convert_problem(weights, fields, kind)
    model = build_ising_model(problem.weights, problem.kind, problem.fields, problem.offset)
    sampled = sample_model(model, sampling_options, machine, profile)
    return replace(sampled, variables=problem.variables)


def solve_ising(
    weights: Any,
    fields: Any = None,
    *,
    kind: Kind | None = None,
    runs: int | None = None,
    feedback: FeedbackLaw | None = None,
    round_trips: int | None = None,
    gain: ArrayLike | None = None,
    pump: ArrayLike | None = None,
    target_energy: float | None = None,
    stop_at_target: bool = False,
    time_limit_s: float | None = None,
    polish: bool = True,
    trace: bool = False,
    seed: int = 0,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
) -> IsingResult:
    """Minimise Σ_{i<j} W_ij s_i s_j + Σ fields_i s_i over s = ±1, which maximises the cut of W.

    `weights` is a symmetric or triangular matrix, a dimod model, a dict or a networkx graph. With
    `kind="qubo"` it is any Q, and the energy is xᵀQx over x = 0 or 1.

    - `runs`: 50, or as many as fit in `time_limit_s`.
    - `feedback`: the law; "momentum" if the machine has it, else "sign".
    - `round_trips` of a run, `gain` (K, in drive per unit of weight) and `pump` (1 at threshold):
      by default from the problem and the machine. `gain` and `pump` are each a number, or points
      spread evenly over the run.
    - `target_energy`: a run at or below it is a success, and ends the search if `stop_at_target`.
    - `polish`: the host flips spins and coupled pairs in each run while that lowers the energy.
    - `trace`: return the amplitudes of the machine's best run.
    """
    options = build_options(
        "solve_ising",
        runs=runs,
        feedback=feedback,
        round_trips=round_trips,
        gain=gain,
        pump=pump,
        target_energy=target_energy,
        stop_at_target=stop_at_target,
        time_limit_s=time_limit_s,
        trace=trace,
        seed=seed,
    )
    polish = from_fields(normalise_options({"polish": polish}), _Selection, "solve_ising").polish
    problem = convert_problem(weights, fields, kind)
    model = build_ising_model(problem.weights, problem.kind, problem.fields, problem.offset)
    sampled = sample_model(model, options, machine, profile)
    samples = sampled.samples
    energies = sampled.machine_energies
    machine_spins = samples[energies.argmin()].copy()
    if polish:
        samples = find_local_minima(model, samples)
        energies = model.compute_energies(samples)
    spins = samples[energies.argmin()].copy()
    return IsingResult(
        **vars(replace(sampled, variables=problem.variables)),
        spins=spins,
        energy=float(energies.min()),
        cut=model.compute_cut(spins),
        machine_spins=machine_spins,
        machine_energy=float(sampled.machine_energies.min()),
        machine_cut=model.compute_cut(machine_spins),
        kind=problem.kind,
    )
