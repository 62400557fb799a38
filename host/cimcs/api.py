"""`cimcs.reconstruct` and `cimcs.reconstruct_path`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cimcs.machines import MAX_EMBEDDED_PULSES, ProfileSource, open_machine
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.options import Options, parse_options
from cimcs.solvers.result import Result, combine_results
from cimcs.solvers.session import SolverSession, Start
from cimcs.utils.progress import track_progress
from cimcs.utils.validation import as_numbers
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import Machine


def reconstruct(
    A: Any,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    start: Start = None,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
    **options: Any,
) -> Result:
    """Find a sparse x with y ≈ A x. No tuning is needed; check `result.converged`.

    A: an array, a SciPy sparse matrix or a `LinearOperator`, real or complex, of shape (M, N).
    y: shape (M,), or (M, K) for K right-hand sides that share one upload.
    sample_weight: shape (M,); multiplies each row's squared residual, as an inverse variance.
    start: a first x, "lasso" or "extended-lasso".
    machine: a server's address or a `Machine`. By default, an embedded emulator.
    profile: the embedded emulator's profile.

    The common options follow; docs/api.md lists all. Give at most one of the first three.

    eta: the threshold, in the units of y for unit-norm columns.
    noise: the standard deviation of one measurement.
    sparsity: the number of non-zeros.
    levels: two known values, such as (0, 1), of which each entry of x is one.
    l2: a ridge penalty on x, relative to the squared norm of each column.
    method: "auto" (the default), or "paper" for Algorithm 1 of Aonishi et al.
    feedback: the controller's law; by default "sign", which is Eq. 5-6.
    intercept: fit a free constant too.
    nonnegative: keep x ≥ 0.
    seed: of the machine's noise and of restarts.
    """
    settings = parse_options(options)
    if settings.levels is not None:
        if start is not None:
            raise InputError("start cannot be combined with levels, which does not use it")
        from cimcs.solvers.levels.solver import solve_levels  # Defers loading the Ising solver.

        return solve_levels(A, y, settings, machine, profile, sample_weight)
    with _open_session(
        A, y, sample_weight, settings, start, machine, profile, is_path=False
    ) as session:
        if session.rhs_count == 1:
            return session.solve_rhs(0)
        rhs_indices = track_progress(range(session.rhs_count), "Solving")
        return combine_results([session.solve_rhs(index) for index in rhs_indices])


def reconstruct_path(
    A: Any,
    y: ArrayLike,
    etas: ArrayLike | None = None,
    *,
    sparsities: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    start: Start = None,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
    **options: Any,
) -> list[Result]:
    """Return one `Result` for each threshold in `etas`, in their order, from one upload.

    `etas` has the units of y. By default, 20 thresholds decrease from one that gives x = 0 to the
    one that is inferred from the data. With `sparsities`, a list of subset sizes, there is one
    `Result` for each size instead. The other arguments are those of `reconstruct`.
    """
    settings = parse_options(options, "reconstruct_path")
    for name in ("eta", "noise", "sparsity", "levels"):
        if getattr(settings, name) is not None:
            raise InputError(f"reconstruct_path takes etas or sparsities, not {name}")
    if etas is not None and sparsities is not None:
        raise InputError("etas and sparsities each set the path: give only one")
    thresholds = _parse_path_values("etas", etas, "eta", options)
    sizes = _parse_path_values("sparsities", sparsities, "sparsity", options)
    # Subset sizes share the default estimate's anneals, so a full upload would gain nothing.
    with _open_session(
        A, y, sample_weight, settings, start, machine, profile, sizes, is_path=not sizes
    ) as session:
        paths = [
            session.solve_size_path(index, sizes)
            if sizes
            else session.solve_path(index, thresholds)
            for index in range(session.rhs_count)
        ]
    if len(paths) == 1:
        return paths[0]
    return [combine_results(results) for results in zip(*paths, strict=True)]


def _parse_path_values(
    name: str, values: ArrayLike | None, option_name: str, options: dict[str, Any]
) -> list[Any] | None:
    """Return `values` as a list, each validated as the option `option_name` beside `options`."""
    if values is None:
        return None
    if as_numbers(name, values).ndim > 1:
        raise InputError(f"{name} must be a list of numbers, not of shape {np.shape(values)}")
    return [
        getattr(parse_options(options | {option_name: value}, name), option_name)
        for value in np.ravel(values)
    ]


@contextmanager
def _open_session(
    A: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    options: Options,
    start: Start,
    machine: Machine | str | None,
    profile: ProfileSource | None,
    sparsities: list[int] | None = None,
    *,
    is_path: bool,
) -> Iterator[SolverSession]:
    """Validate every input, and only then open the machine."""
    system = NormalisedSystem(
        A,
        y,
        intercept=options.intercept,
        nonnegative=options.nonnegative,
        sample_weight=sample_weight,
    )
    session = SolverSession(system, options, start, is_path)
    session.check_sparsity(max(sparsities or [0]))
    with open_machine(
        machine, pulses=min(session.requested_pulse_count, MAX_EMBEDDED_PULSES), profile=profile
    ) as opened_machine:
        session.attach_machine(opened_machine)
        yield session
