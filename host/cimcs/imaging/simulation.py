"""Undersample a known image, and reconstruct it with the paper's four methods."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.bases.wavelets import WaveletBasis
from cimcs.imaging.api import ImageResult, reconstruct_image
from cimcs.imaging.lasso import minimise_l1, solve_lasso
from cimcs.imaging.masks import SamplingMask
from cimcs.imaging.measurements import as_measurements
from cimcs.imaging.scan import ComplexArray, Scan, from_planes, to_image, to_kspace
from cimcs.imaging.size_limits import check_image_shape
from cimcs.utils.optional_imports import require_extra
from cimcs.utils.progress import track_progress
from cimcs.utils.validation import as_matrix, require_finite
from cimcs_protocol.errors import InputError

_LASSO_ETAS = np.geomspace(0.03, 1e-4, 6)  # relative to the image's peak
_LASSO_STEP_COUNT = 60
_L1_STEP_COUNT = 200
_SSIM_WINDOW = 7


class ScoredImage(NamedTuple):
    image: ComplexArray
    psnr_db: float
    ssim: float


class Comparison(NamedTuple):
    mask: SamplingMask
    methods: dict[str, ScoredImage]
    result: ImageResult  # the CIM's


def compute_psnr_db(image: NDArray[Any], truth: NDArray[Any]) -> float:
    """Return the PSNR of the magnitudes, relative to the peak of `truth`; at most 200 dB."""
    error = (np.abs(image) - np.abs(truth)) / np.abs(truth).max()
    return float(-10 * np.log10(max(np.mean(error**2), 1e-20)))


def compare_methods(
    image: ArrayLike, mask: ArrayLike, noise: float = 0.0, seed: int = 0, **options: Any
) -> Comparison:
    """Sample the k-space of the 2-D `image` with `mask`, and score each method's reconstruction.

    `noise` is the standard deviation of a sample's real and imaginary parts, relative to the
    image's peak. LASSO uses random shifts and the threshold with the best PSNR. `options` are
    passed to `reconstruct_image`.
    """
    with require_extra("mri"):
        from skimage.metrics import structural_similarity

    truth = as_matrix("image", image)
    check_image_shape("image", truth.shape, "yx")
    require_finite("image", truth)
    peak = float(np.abs(truth).max())
    if peak == 0 or min(truth.shape) < _SSIM_WINDOW:
        raise InputError(
            f"image must be non-zero and at least {_SSIM_WINDOW} x {_SSIM_WINDOW} pixels, but it "
            f"has shape {truth.shape} and peak {peak:g}"
        )
    rng = np.random.default_rng(seed)
    real, imaginary = rng.normal(0, noise * peak, (2, *truth.shape))
    data = as_measurements(to_kspace(truth) + real + 1j * imaginary, mask, None, "yx", True)
    kspace, sampled = data.get_kspace(0), data.masks[0]
    result = reconstruct_image(kspace[0], sampled, seed=seed, **options)
    scan = Scan((kspace / peak).astype(np.complex64), sampled)
    basis = WaveletBasis(truth.shape, "db2", 4)
    zero_filled = estimate = scan.compute_zero_filled(2, basis.grid)
    lasso_images = []
    for eta in track_progress(_LASSO_ETAS, "LASSO"):
        estimate = solve_lasso(scan, basis, estimate, np.full(_LASSO_STEP_COUNT, eta), rng)
        lasso_images.append(
            peak * from_planes(scan.enforce_data_consistency(estimate), truth.shape).astype(complex)
        )
    l1_image = from_planes(minimise_l1(scan, basis, zero_filled, _L1_STEP_COUNT), truth.shape)
    images = {
        "zero filling": to_image(kspace[0]),
        "LASSO, best threshold": max(
            lasso_images, key=lambda candidate: compute_psnr_db(candidate, truth)
        ),
        "L1 minimisation": peak * l1_image.astype(complex),
        "CIM": result.image,
    }

    def score_image(image: ComplexArray) -> ScoredImage:
        ssim = structural_similarity(np.abs(truth) / peak, np.abs(image) / peak, data_range=1.0)
        return ScoredImage(image, compute_psnr_db(image, truth), float(ssim))

    return Comparison(
        sampled, {name: score_image(candidate) for name, candidate in images.items()}, result
    )
