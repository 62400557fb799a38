"""The L0 stage: the average of L0 solutions in shifted bases, with supports from the machine.

One L0 solution has block artefacts at the edges of its basis functions. They differ between shifts,
wavelets and thresholds, so averaging suppresses them.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from cimcs.bases.wavelets import Planes, Shift
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.problem import ImageProblem
from cimcs.imaging.scan import Scan
from cimcs.imaging.settings import ImageSettings
from cimcs.imaging.tiles import TileAnnealer
from cimcs.solvers.result import Step
from cimcs.utils.progress import track_progress

# A round's thresholds lie between η / _ETA_SPREAD and η * _ETA_SPREAD.
_ETA_SPREAD = 2
# The fit starts near its solution, and early stopping prevents noise amplification.
_MAX_FIT_STEPS = 3


def average_l0_solutions(
    scan: Scan,
    sources: Sequence[SubbandCouplings],
    image: Planes,
    eta: float,
    settings: ImageSettings,
    annealer: TileAnnealer,
    rng: np.random.Generator,
) -> tuple[list[Planes], list[Step]]:
    """Run `settings.rounds` rounds from `image`; return the last one's averages, and the history.

    The averages are over all thresholds, then over those below `eta` and over those above it, if
    there are any. `eta` is in the units of `scan`.
    """
    exponents = (2 * np.arange(settings.shifts) + 1) / settings.shifts - 1
    subsets = np.array([np.ones_like(exponents), exponents < 0, exponents > 0])
    subsets = subsets[subsets.any(axis=1)]
    weights = (subsets / subsets.sum(axis=1, keepdims=True) / len(sources)).astype(image.dtype)
    averages, history = image[None], []
    for _ in range(settings.rounds):
        start = scan.enforce_data_consistency(averages[0])
        averages = np.zeros((len(weights), *image.shape), image.dtype)
        problems = list(product(sources, range(settings.shifts)))
        for source, index in track_progress(problems, "Annealing"):
            shift = source.basis.generate_random_shift(rng)
            threshold = eta * _ETA_SPREAD ** float(exponents[index])
            solution, step = _solve_l0(scan, source, shift, start, threshold, annealer)
            averages += np.multiply.outer(weights[:, index], solution)
            history.append(step)
        sources = sources[::-1]  # The last source's couplings are still loaded.
    return list(averages), history


def _solve_l0(
    scan: Scan,
    source: SubbandCouplings,
    shift: Shift,
    start: Planes,
    eta: float,
    annealer: TileAnnealer,
) -> tuple[Planes, Step]:
    """Run one alternation of Algorithm 1, and return the image and its history step."""
    problem = ImageProblem(scan, source, start, shift, _MAX_FIT_STEPS)
    # Zero the coefficients with magnitude <= eta / 2, because each removal from the support
    # costs one flip. The anneal can add them back.
    x = problem.start * (np.abs(problem.start) > eta / 2)
    selection = annealer.choose_support(source, x, problem.compute_field(x), eta)
    fitted = problem.fit(selection.support)
    image = problem.synthesise_image(fitted)
    return image, Step(
        stage="anneal",
        eta=eta,
        support_size=int(np.count_nonzero(selection.support)),
        changes=int(np.count_nonzero(selection.support != (x != 0))),
        residual_norm=scan.compute_residual_norm(image),
        flips=selection.flips,
        saturations=selection.saturations,
    )
