"""Assess a k-space mask against a wavelet basis, at any size and without data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.bases.wavelets import WaveletBasis
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.masks import MAX_PIXEL_COUNT, SamplingMask, as_mask, draw_mask
from cimcs.imaging.scan import to_kspace
from cimcs_protocol.errors import InputError

# Heuristic limits. The coarsest subband of an image is not sparse, so most of it must be sampled.
_MIN_COARSE_FRACTION = 0.5
_MIN_DETAIL_FRACTION = 0.01
_MAX_COUPLING = 0.9


class LevelReport(NamedTuple):
    name: str
    sampled_fraction: float  # of an atom's energy, in the level's worst subband
    max_coupling: float  # with any other atom; at 1, the two atoms have identical samples


class MaskReport(NamedTuple):
    levels: list[LevelReport]  # coarsest first
    faults: list[str]  # empty if the mask suits the basis


def kspace_coherence(
    shape: tuple[int, ...], wavelet: str = "db2", levels: int = 3
) -> NDArray[np.float64]:
    """Return the local coherence κ of each centred frequency, as an array of `shape`.

    One atom per subband is enough, since a subband's atoms all have the same spectral modulus.
    """
    basis = _build_basis(shape, wavelet, levels)
    max_moduli = np.zeros(shape)
    for band in basis.subbands:
        # Fold an atom of the padded grid onto the image, to get its spectrum at the image's size.
        atom = np.zeros(shape)
        pixel_indices = (
            np.fft.fftfreq(n, 1 / n).astype(int) % m for n, m in zip(basis.grid, shape, strict=True)
        )
        np.add.at(atom, np.ix_(*pixel_indices), basis.compute_atom(band))
        np.maximum(max_moduli, np.abs(to_kspace(atom)), out=max_moduli)
    return max_moduli


def coherence_mask(
    shape: tuple[int, ...],
    fraction: float,
    wavelet: str = "db2",
    levels: int = 3,
    lines: bool = False,
    seed: int = 0,
) -> SamplingMask:
    """Generate a centred mask that samples `fraction` of k-space with probability ∝ κ².

    With `lines` it samples whole rows.
    """
    density = kspace_coherence(shape, wavelet, levels) ** 2
    density = density.max(axis=1, keepdims=True) if lines else density
    return np.broadcast_to(draw_mask(density, fraction, seed), shape).copy()


def assess_mask(mask: ArrayLike, wavelet: str = "db2", levels: int = 3) -> MaskReport:
    """Report how well the centred 2-D `mask` samples each wavelet level, for one coil.

    Several coils can undo some of the aliasing that it reports.
    """
    sampled = as_mask(mask)
    basis = _build_basis(sampled.shape, wavelet, levels)
    source = SubbandCouplings(
        np.fft.ifftshift(sampled).astype(np.float32), basis, component_count=2
    )
    bands_by_level: dict[str, list[tuple[float, float]]] = {}
    for index, band in enumerate(basis.subbands):
        fraction = float(source.norms[band.rows.start, band.columns.start]) ** 2
        name = f"level {band.level} details" if index else "coarsest image"
        bands_by_level.setdefault(name, []).append((fraction, source.compute_max_coupling(index)))
    reports = [
        LevelReport(name, min(fraction for fraction, _ in bands), max(peak for _, peak in bands))
        for name, bands in bands_by_level.items()
    ]
    return MaskReport(reports, _list_faults(reports))


def _list_faults(reports: list[LevelReport]) -> list[str]:
    faults = []
    if (fraction := reports[0].sampled_fraction) < _MIN_COARSE_FRACTION:
        faults.append(
            f"it measures only {fraction:.0%} of the coarsest image, which is not sparse: sample "
            "the centre of k-space, at n // 2, more densely"
        )
    if undersampled := [
        report.name for report in reports[1:] if report.sampled_fraction < _MIN_DETAIL_FRACTION
    ]:
        faults.append(
            f"it hardly measures {', '.join(undersampled)}: sample higher frequencies too"
        )
    if aliased := [report.name for report in reports if report.max_coupling > _MAX_COUPLING]:
        faults.append(
            f"it aliases atoms of {', '.join(aliased)} with others: sample less regularly"
        )
    return faults


def _build_basis(shape: tuple[int, ...], wavelet: str, levels: int) -> WaveletBasis:
    if len(shape) != 2 or min(shape) < 2 or shape[0] * shape[1] > MAX_PIXEL_COUNT:
        raise InputError(f"shape must be 2-D, from 2 x 2 to {MAX_PIXEL_COUNT} pixels, not {shape}")
    if not 1 <= levels <= (max_level_count := int(min(shape)).bit_length() - 1):
        raise InputError(
            f"levels must be from 1 to {max_level_count} for shape {shape}, not {levels}"
        )
    return WaveletBasis(shape, wavelet, levels)
