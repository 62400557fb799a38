"""The MRI experiment of Aonishi et al. (Fig. 7): a small real image, made Haar-sparse."""

import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import cbook
from numpy.typing import NDArray

from cimcs.annealing.annealer import Annealer, AnnealSettings
from cimcs.bases.wavelets import Planes, WaveletBasis
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.lasso import minimise_l1, solve_lasso
from cimcs.imaging.masks import Pattern, SamplingMask, random_mask
from cimcs.imaging.problem import ImageProblem
from cimcs.imaging.scan import Scan, to_kspace
from cimcs.machines import open_machine
from cimcs.solvers.alternation import run_alternations
from cimcs.utils.progress import track_progress
from cimcs_protocol.interfaces import Machine, SupervisedMachine

Image = NDArray[np.float64]

SIZE = 64  # pixels per side
NONZERO_FRACTION = 0.21  # of the Haar coefficients
SAMPLED_FRACTION = 0.4
GAMMA = 1e-4
ETAS = tuple(np.geomspace(1e-4, 0.1, 13).tolist())
ZERO_FILLING, LASSO, L1_MINIMISATION, CIM = "zero filling", "LASSO", "L1 minimisation", "CIM"

_BASIS = WaveletBasis((SIZE, SIZE), "haar", 6)
# Enough for the baselines to converge, so that early stopping does not bias the comparison.
_LASSO_STEP_COUNT = 300
_L1_STEP_COUNT = 3000
_START_THRESHOLDS = np.geomspace(0.1, 1e-3, 300)
_MAX_ALTERNATIONS = 50


@dataclass(frozen=True, eq=False)
class PaperExperiment:
    truth: Image
    mask: SamplingMask  # of the first trial
    etas: NDArray[np.float64]
    rmse: dict[str, NDArray[np.float64]]  # by method: (etas, trials), constant if it has no η
    images: dict[str, Image]  # by method: the first trial, at the η with the minimum mean RMSE


def sample_slice() -> Image:
    """Load matplotlib's sample MRI slice of a head: 256 x 256, scaled to [0, 1]."""
    path = Path(cbook.get_sample_data("s1045.ima.gz", asfileobj=False))
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), ">u2").reshape(256, 256)
    image: Image = pixels / pixels.max()
    return image


def build_sparse_slice() -> Image:
    """Return `sample_slice` at 64 x 64, with all but its largest Haar coefficients zeroed."""
    downsampled = sample_slice().reshape(SIZE, -1, SIZE, 256 // SIZE).mean(axis=(1, 3))
    coefficients = _BASIS.analyse(downsampled[None] / downsampled.max())
    moduli = np.abs(coefficients)
    coefficients[moduli < np.quantile(moduli, 1 - NONZERO_FRACTION)] = 0
    image: Image = _BASIS.synthesise(coefficients)[0]
    return image


class Trial:
    """One random mask, and each method's reconstruction from it."""

    def __init__(self, truth: Image, sampling: Pattern, seed: int) -> None:
        self.truth = truth
        self._seed = seed
        self.mask = random_mask(truth.shape, SAMPLED_FRACTION, sampling, seed)
        self._scan = Scan(to_kspace(truth[None]), self.mask, gamma=GAMMA)
        self._zero_filled = self._scan.compute_zero_filled(1, _BASIS.grid)

    def compute_rmse(self, image: Image) -> float:
        return float(np.sqrt(np.mean((image - self.truth) ** 2)))

    def solve_zero_filling(self) -> Image:
        return _to_real_image(self._zero_filled)

    def solve_l1_minimisation(self) -> Image:
        return _to_real_image(minimise_l1(self._scan, _BASIS, self._zero_filled, _L1_STEP_COUNT))

    def solve_lasso(self, etas: Sequence[float]) -> list[Image]:
        """Return one image per η. Each solve starts from the image of the next larger η."""
        images = {}
        image = self._zero_filled
        for eta in sorted(etas, reverse=True):
            images[eta] = image = solve_lasso(self._scan, _BASIS, image, [eta] * _LASSO_STEP_COUNT)
        return [_to_real_image(images[eta]) for eta in etas]

    def solve_cim(
        self, etas: Sequence[float], machine: SupervisedMachine, **anneal_options: Any
    ) -> list[Image]:
        """Return one image per η, from Algorithm 1 at that fixed η and one common LASSO start.

        `anneal_options` are fields of `AnnealSettings`.
        """
        start = solve_lasso(self._scan, _BASIS, self._zero_filled, _START_THRESHOLDS)
        source = SubbandCouplings(self._scan.weights, _BASIS, component_count=1)
        annealer = Annealer(machine, source, AnnealSettings(seed=self._seed, **anneal_options))
        images = []
        for eta in etas:
            problem = ImageProblem(self._scan, source, start)
            # After synthesis and analysis, LASSO's zero coefficients are rounding errors.
            x = np.where(np.abs(problem.start) > 1e-12, problem.start, 0)
            for fitted, step in run_alternations(
                problem, annealer, x, [eta] * _MAX_ALTERNATIONS, "paper"
            ):
                x = fitted
                if step.changes == 0:
                    break
            images.append(_to_real_image(problem.synthesise_image(x)))
        return images


def run_paper_experiment(
    sampling: Pattern = "uniform",
    trial_count: int = 10,
    etas: Sequence[float] = ETAS,
    seed: int = 0,
    machine: Machine | str | None = None,
) -> PaperExperiment:
    """Compute the data of Fig. 7. Each trial has its own mask."""
    truth = build_sparse_slice()
    trials = [Trial(truth, sampling, seed + index) for index in range(trial_count)]
    with open_machine(machine, pulses=truth.size) as supervised_machine:
        results = [
            {
                ZERO_FILLING: [trial.solve_zero_filling()] * len(etas),
                LASSO: trial.solve_lasso(etas),
                L1_MINIMISATION: [trial.solve_l1_minimisation()] * len(etas),
                CIM: trial.solve_cim(etas, supervised_machine),
            }
            for trial in track_progress(trials, "Trials")
        ]
    rmse = {
        method: np.array(
            [list(map(trials[0].compute_rmse, result[method])) for result in results]
        ).T
        for method in results[0]
    }
    best_images = {
        method: results[0][method][rmse[method].mean(axis=1).argmin()] for method in rmse
    }
    return PaperExperiment(truth, trials[0].mask, np.array(etas), rmse, best_images)


def _to_real_image(planes: Planes) -> Image:
    return np.asarray(planes[0], np.float64)
