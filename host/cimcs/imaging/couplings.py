"""J of Eq. 14, entry by entry, from one point-spread function (PSF) per wavelet subband."""

import numpy as np
from numpy.typing import NDArray

from cimcs.bases.wavelets import Planes, WaveletBasis
from cimcs.linalg.arrays import Indices
from cimcs.utils.jit import kernel

# A subband with a smaller fraction of its energy sampled counts as unmeasured, and stays zero.
_MIN_DIAGONAL = 1e-9
# Column indices of the table that `_locate_entries` returns.
_COMPONENT, _BAND, _LEVEL, _ROW, _COLUMN, _BAND_TOP, _BAND_LEFT = range(7)


class SubbandCouplings:
    """J scaled to a unit diagonal, over the flattened coefficient planes.

    J is a convolution and a subband's atoms are translates, so a coupling depends only on two
    subbands and an offset, and not on the basis's shift. That is exact for one uniform coil,
    except at the border of an image that the basis had to pad.
    """

    def __init__(
        self, weights: NDArray[np.floating], basis: WaveletBasis, component_count: int
    ) -> None:
        self.basis = basis
        self.shape = (component_count, *basis.grid)
        self.size = int(np.prod(self.shape))
        spectrum = _resample_spectrum(weights, basis.grid)
        self._band_indices = np.empty(basis.grid, np.int32)
        self._psfs = np.empty((len(basis.subbands), 2, *basis.grid), np.float32)
        diagonal = np.empty(len(basis.subbands))
        for index, band in enumerate(basis.subbands):
            atom = np.fft.fft2(basis.compute_atom(band, weights.dtype), norm="ortho")
            blurred = np.fft.ifft2(spectrum * atom, norm="ortho")
            psf = basis.analyse(np.array([blurred.real, blurred.imag]))
            diagonal[index] = psf[0, band.rows.start, band.columns.start]
            self._psfs[index] = psf
            self._band_indices[band.rows, band.columns] = index
        measured = diagonal > _MIN_DIAGONAL
        norms = np.sqrt(np.where(measured, diagonal, 0))
        inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=measured)
        self.norms: Planes = norms[self._band_indices].astype(weights.dtype)
        self.inverse_norms: Planes = inverse_norms[self._band_indices].astype(weights.dtype)
        self._psfs *= self.inverse_norms
        self._psfs *= inverse_norms[:, None, None, None]

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> NDArray[np.float32]:
        """Return J at those entries, of shape (len(columns), len(rows)). None means all rows."""
        rows = np.arange(self.size) if rows is None else rows
        locations = self._locate_entries(rows)
        # Within a run of consecutive entries in one row of a subband, the offset step is constant.
        is_run_end = (np.diff(rows) != 1) | np.diff(
            locations[:, [_COMPONENT, _BAND, _ROW]], axis=0
        ).any(axis=1)
        run_starts = np.flatnonzero(np.concatenate([[True], is_run_end, [True]]))
        return _gather_couplings(self._psfs, self._locate_entries(columns), locations, run_starts)

    def compute_max_coupling(self, band: int) -> float:
        """Return the maximum modulus of a coupling between `band`'s first atom and any other."""
        moduli = np.hypot(*self._psfs[band])
        subband = self.basis.subbands[band]
        moduli[subband.rows.start, subband.columns.start] = 0
        return float(moduli.max())

    def _locate_entries(self, entries: Indices) -> NDArray[np.int32]:
        """Return a row per entry: component, subband, level, atom's pixel and subband's corner."""
        component, row, column = np.unravel_index(entries, self.shape)
        band = self._band_indices[row, column]
        corners = [
            (subband.level, subband.rows.start, subband.columns.start)
            for subband in self.basis.subbands
        ]
        level, top, left = np.array(corners)[band].T
        pixel = (row - top) << level, (column - left) << level
        return np.column_stack([component, band, level, *pixel, top, left]).astype(np.int32)


def _resample_spectrum(
    weights: NDArray[np.floating], grid: tuple[int, int]
) -> NDArray[np.floating]:
    """Return the spectrum of the same convolution kernel on the larger `grid`."""
    if weights.shape == grid:
        return weights
    taps = np.fft.ifft2(weights.astype(np.float64))
    offsets = (
        np.fft.ifftshift(np.arange(n) - n // 2) % m for n, m in zip(grid, taps.shape, strict=True)
    )
    spectrum: NDArray[np.floating] = np.fft.fft2(taps[np.ix_(*offsets)]).real
    return spectrum.astype(weights.dtype)


@kernel
def _gather_couplings(
    psfs: NDArray[np.float32],
    columns: NDArray[np.int32],
    rows: NDArray[np.int32],
    run_starts: Indices,
) -> NDArray[np.float32]:
    """Gather couplings from `psfs`. `run_starts` indexes `rows`, and ends with len(rows)."""
    height, width = psfs.shape[2:]
    couplings = np.empty((len(columns), len(rows)), np.float32)
    locations = np.concatenate((columns, rows))
    for k in range(len(columns)):
        for run in range(len(run_starts) - 1):
            # J is symmetric, and only the coarser atom's PSF has every offset of the finer one.
            coarse, fine, step = k, len(columns) + run_starts[run], 1
            level_difference = locations[fine, _LEVEL] - locations[coarse, _LEVEL]
            if level_difference > 0:
                coarse, fine, step = fine, coarse, -(1 << level_difference)
            level = locations[fine, _LEVEL]
            band = locations[coarse, _BAND]
            source_component, target_component = (
                locations[coarse, _COMPONENT],
                locations[fine, _COMPONENT],
            )
            row_offset = locations[fine, _ROW] - locations[coarse, _ROW]
            column_offset = locations[fine, _COLUMN] - locations[coarse, _COLUMN]
            row = locations[fine, _BAND_TOP] + ((row_offset + height * (row_offset < 0)) >> level)
            left = locations[fine, _BAND_LEFT]
            offset = (column_offset + width * (column_offset < 0)) >> level
            # As a real matrix, a complex coupling is [[re, −im], [im, re]].
            component = source_component ^ target_component
            sign = np.float32(-1 if source_component > target_component else 1)
            period = width >> level
            for i in range(run_starts[run], run_starts[run + 1]):
                couplings[k, np.uint64(i)] = (
                    sign * psfs[band, component, row, np.uint64(left + offset)]
                )
                offset += step
                if np.uint64(offset) >= np.uint64(period):
                    offset -= period if step > 0 else -period
    return couplings
