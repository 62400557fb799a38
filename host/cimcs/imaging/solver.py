"""One slice: a warm start, the L0 stage, and the weight that held-out samples give that stage.

Both stages first run without the held-out samples, which then select the L0 thresholds and weight.
The warm start resumes on all samples, and the weighted L0 change is added to it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cimcs.annealing.counters import AnnealCounters
from cimcs.bases.wavelets import Planes, WaveletBasis
from cimcs.imaging.coil_model import CoilModel, compress_coils
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.held_out import draw_held_out, select_change
from cimcs.imaging.l0_stage import average_l0_solutions
from cimcs.imaging.masks import SamplingMask
from cimcs.imaging.patch_start import PatchStart
from cimcs.imaging.scan import ComplexArray, Scan, split_sets, to_planes
from cimcs.imaging.settings import ImageSettings
from cimcs.imaging.tiles import TileAnnealer
from cimcs.imaging.warm_start import WarmStart, WaveletStart
from cimcs.solvers.result import Step

AnnealerFactory = Callable[[], AbstractContextManager[TileAnnealer]]

_LEVEL_COUNT = 3


class SliceReport(NamedTuple):
    """The default describes a slice that needed no search. Values are in the units of k-space."""

    map_set_count: int = 1
    eta: float = 0.0
    l0_weight: float = 0.0
    history: tuple[Step, ...] = ()
    counters: AnnealCounters = AnnealCounters()


def needs_search(mask: SamplingMask, settings: ImageSettings) -> bool:
    """Return whether a slice is undersampled, or is to be denoised."""
    return settings.keep_samples is False or not mask.all()


def solve_slice(
    kspace: ComplexArray,
    mask: SamplingMask,
    coils: CoilModel,
    settings: ImageSettings,
    seed: int,
    open_annealer: AnnealerFactory,
) -> tuple[ComplexArray, SliceReport]:
    """Return the image of non-zero, centred `kspace`, which has shape (coils, rows, columns).

    The search runs in single precision, and the last step in double. The images of two sets of
    maps are combined as a root sum of squares, with the phase of the first.
    """
    scale = float(np.abs(kspace).max())
    kspace = compress_coils(kspace / scale, coils.compression)
    if needs_search(mask, settings):
        images, report = _search_image(kspace, mask, coils, scale, settings, seed, open_annealer)
        if settings.keep_samples or (settings.keep_samples is None and coils.noise is None):
            scan = Scan(kspace, mask, coils.map_sets)
            planes = scan.enforce_data_consistency(to_planes(images, mask.shape))
            images = split_sets(planes, mask.shape)
    else:
        scan, report = Scan(kspace, mask, coils.map_sets), SliceReport()
        images = split_sets(scan.compute_zero_filled(2 * scan.set_count, mask.shape), mask.shape)
        images /= np.maximum(scan.coverage, 1e-12)
    if coils.map_sets is not None:
        # Pixels with zero sensitivity in every coil are unconstrained by the data: set them to 0.
        images *= coils.map_sets.any(axis=1) / coils.gains
    if len(images) > 1:
        images[0] = np.linalg.norm(images, axis=0) * np.exp(1j * np.angle(images[0]))
    return images[0] * scale, report._replace(map_set_count=len(images))


def _search_image(
    kspace: ComplexArray,
    mask: SamplingMask,
    coils: CoilModel,
    scale: float,
    settings: ImageSettings,
    seed: int,
    open_annealer: AnnealerFactory,
) -> tuple[ComplexArray, SliceReport]:
    """Return an image for each set, in the units of `kspace`: the caller's divided by `scale`."""
    rng = np.random.default_rng(seed)
    is_validated = settings.eta is None
    held_out, groups = draw_held_out(mask if is_validated else np.zeros_like(mask), rng)

    def build_scan(sampled: SamplingMask) -> Scan:
        return Scan(kspace.astype(np.complex64), sampled, coils.map_sets, settings.gamma)

    scan = build_scan(mask & ~held_out)
    bases = (WaveletBasis(mask.shape, wavelet, _LEVEL_COUNT) for wavelet in settings.wavelets)
    sources = [SubbandCouplings(scan.weights, basis, 2 * scan.set_count) for basis in bases]
    start: WarmStart = (
        WaveletStart(scan, sources, rng)
        if coils.noise is None
        else PatchStart(scan, sources, rng, coils.noise / scale, coils.has_image_phase)
    )
    scan, trial_image = start.scan, start.image
    eta = start.eta if settings.eta is None else settings.eta / scale
    start.resume(build_scan(mask))
    if not is_validated:
        trial_image = start.image
    with open_annealer() as annealer:
        averages, history = average_l0_solutions(
            scan, sources, trial_image, eta, settings, annealer, rng
        )
    image, weight = averages[0], 1.0
    if is_validated:
        # Held-out samples cannot show how much noise a change copies from the other samples, so
        # only its unmeasured component is used.
        changes = [_remove_measured_component(scan, each - trial_image) for each in averages]
        index, weight = select_change(
            kspace[:, held_out] - scan.predict_samples(trial_image, held_out),
            [scan.predict_samples(change, held_out) for change in changes],
            groups,
        )
        change = _remove_measured_component(start.scan, changes[index])
        if weight > 0:
            # The resumed warm start may already have made some of the same change.
            overlap = np.vdot(change, start.image - trial_image) / np.vdot(change, change)
            weight = float(np.clip(weight - overlap, 0, weight))
        image = start.image + weight * change
    steps = tuple(
        replace(step, eta=step.eta * scale, residual_norm=step.residual_norm * scale)
        for step in history
    )
    report = SliceReport(scan.set_count, eta * scale, weight, steps, annealer.counters)
    return split_sets(image, mask.shape).astype(np.complex128) * start.phase, report


def _remove_measured_component(scan: Scan, change: Planes) -> Planes:
    """Return (I − AᴴA) `change`."""
    return scan.enforce_data_consistency(change) - scan.compute_zero_filled(
        len(change), change.shape[1:]
    )
