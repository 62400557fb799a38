"""The data term of Eq. 14: Fourier samples of one slice, from any number of coils."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.bases.wavelets import Planes
from cimcs.imaging.masks import SamplingMask
from cimcs.utils.jit import kernel

ComplexArray = NDArray[np.complexfloating[Any, Any]]

_IMAGE_AXES = (-2, -1)


def to_kspace(image: NDArray[Any]) -> ComplexArray:
    """Return the unitary, centred DFT of the last two axes: zero frequency is at n // 2."""
    spectrum = np.fft.fft2(np.fft.ifftshift(image, _IMAGE_AXES), norm="ortho")
    return np.fft.fftshift(spectrum, _IMAGE_AXES)


def to_image(kspace: NDArray[Any]) -> ComplexArray:
    """Return the inverse of `to_kspace`."""
    image = np.fft.ifft2(np.fft.ifftshift(kspace, _IMAGE_AXES), norm="ortho")
    return np.fft.fftshift(image, _IMAGE_AXES)


def to_planes(image: NDArray[Any], grid: tuple[int, ...]) -> Planes:
    """Return the real and imaginary parts of one or more 2-D images, zero-padded to `grid`."""
    rows, columns = image.shape[-2:]
    images = image.reshape(-1, rows, columns)
    planes = np.zeros((2 * len(images), *grid), image.real.dtype)
    planes[::2, :rows, :columns], planes[1::2, :rows, :columns] = images.real, images.imag
    return planes


def from_planes(planes: Planes, shape: tuple[int, ...]) -> ComplexArray:
    """Return the complex image of `shape` at the top left of the first one or two planes."""
    rows, columns = shape
    image = np.empty(shape, np.result_type(planes, np.complex64))
    image.real = planes[0, :rows, :columns]
    image.imag = planes[1, :rows, :columns] if len(planes) > 1 else 0
    return image


def split_sets(planes: Planes, shape: tuple[int, ...]) -> ComplexArray:
    """Return the complex image of each pair of planes, with shape (sets, *shape)."""
    return np.array([from_planes(planes[index:], shape) for index in range(0, len(planes), 2)])


def compute_roughness_spectrum(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the uncentred spectrum of ΔᵀΔ, for periodic second differences along both axes."""
    row_term, column_term = ((2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(n))) ** 2 for n in shape)
    spectrum: NDArray[np.float64] = row_term[:, None] + column_term
    return spectrum


class Scan:
    """½‖y − SFCx‖² + ½γ‖ΔCx‖², where C multiplies by each coil's sensitivity.

    `kspace` is centred, and has shape (coils, rows, columns); its dtype sets the precision. `maps`
    has that shape, or a leading axis of sets that are orthogonal at each pixel. A set's norm over
    the coils must be at most 1. Images are `Planes` on any grid that contains the slice at its top
    left; planes 2s and 2s + 1 are the real and imaginary parts for set s.
    """

    def __init__(
        self,
        kspace: ComplexArray,
        mask: SamplingMask,
        maps: ComplexArray | None = None,
        gamma: float = 0.0,
    ) -> None:
        self.shape = mask.shape
        self.dtype = kspace.real.dtype
        self.equation_count = 2 * int(mask.sum()) * len(kspace)
        maps = np.ones_like(kspace) if maps is None else maps
        self._map_sets = np.ascontiguousarray(maps, kspace.dtype).reshape(-1, *kspace.shape)
        self.set_count = len(self._map_sets)
        self.coverage = (np.abs(self._map_sets) ** 2).sum(axis=1)  # (sets, rows, columns)
        self.sampled_fraction = float(mask.mean())
        # Masking k-space is a convolution, so the inner loops need no centring.
        self._mask = np.fft.ifftshift(mask)
        self._smoothing = (gamma * compute_roughness_spectrum(self.shape)).astype(self.dtype)
        self.weights = self._mask + self._smoothing  # the spectrum of J, for one uniform coil
        self.step_size = 1 / float(self.weights.max())
        self._complex_weights = self.weights.astype(kspace.dtype)  # NumPy would cast at each use.
        # Along a fully sampled readout, J is the identity and needs no transform.
        self._fft_axes = [axis for axis in _IMAGE_AXES if np.ptp(self.weights, axis).any()]
        self._samples = self._apply_fft(np.fft.fft, np.ascontiguousarray(to_image(kspace * mask)))

    def compute_zero_filled(self, component_count: int, grid: tuple[int, ...]) -> Planes:
        """Return Aᵀy, of shape (component_count, *grid): 1 for a real image, or 2 per set."""
        return self._apply_adjoint(map(np.copy, self._samples), (component_count, *grid))

    def apply_normal_operator(self, image: Planes) -> Planes:
        """Return J x, in the image domain."""
        return self._apply_adjoint(self._apply_weighted_forward(image), image.shape)

    def compute_negative_gradient(self, image: Planes) -> Planes:
        """Return Aᵀy − J x."""
        pairs = zip(self._samples, self._apply_weighted_forward(image), strict=True)
        return self._apply_adjoint(
            (np.subtract(y, spectrum, out=spectrum) for y, spectrum in pairs), image.shape
        )

    def take_gradient_step(self, image: Planes) -> Planes:
        """Return x + `step_size` (Aᵀy − J x), as a new array."""
        updated = self.compute_negative_gradient(image)
        updated *= self.step_size
        updated += image
        return updated

    def predict_samples(self, image: Planes, selected: SamplingMask) -> ComplexArray:
        """Return F C x at the centred mask `selected`, with shape (coils, selected samples)."""
        return np.array([to_kspace(coil)[selected] for coil in self._apply_coil_maps(image)])

    def compute_residual_norm(self, image: Planes) -> float:
        """Return the square root of twice the cost, in the units of `kspace`."""
        squares = (
            np.sum(np.abs(y - self._mask * spectrum) ** 2 + self._smoothing * np.abs(spectrum) ** 2)
            for y, spectrum in zip(self._samples, self._apply_forward(image), strict=True)
        )
        return math.sqrt(math.fsum(squares))

    def enforce_data_consistency(self, image: Planes) -> Planes:
        """Return `image` with the measured samples: exact for one coil, one step for several."""
        if len(image) == 1:
            # A real image's spectrum is Hermitian, and taking the real part halves a correction.
            # So double it where the mirrored frequency is not sampled.
            mirrored = np.roll(self._mask[::-1, ::-1], 1, _IMAGE_AXES)
            correction_weights = self._mask * (2 - mirrored).astype(self.dtype)
        else:
            correction_weights = self._mask
        pairs = zip(self._samples, self._apply_forward(image), strict=True)
        return image + self._apply_adjoint(
            (correction_weights * (y - spectrum) for y, spectrum in pairs), image.shape
        )

    def apply_phase(self, phase: ComplexArray) -> "Scan":
        """Return the scan of the image with `phase` (unit moduli) absorbed into the coil maps."""
        scan = copy.copy(self)
        scan._map_sets = np.ascontiguousarray(self._map_sets * phase, self._map_sets.dtype)
        return scan

    def _apply_coil_maps(self, image: Planes) -> Iterator[ComplexArray]:
        """Yield one coil's image at a time, so that it is still in cache for the adjoint."""
        image = np.ascontiguousarray(image)
        for first_map, *other_maps in self._map_sets.swapaxes(0, 1):
            coil_image = _apply_coil_map(first_map, image[:2])
            for index, coil_map in enumerate(other_maps, 1):
                coil_image += _apply_coil_map(coil_map, image[2 * index : 2 * index + 2])
            yield coil_image

    def _apply_forward(self, image: Planes) -> Iterator[ComplexArray]:
        return (self._apply_fft(np.fft.fft, coil) for coil in self._apply_coil_maps(image))

    def _apply_weighted_forward(self, image: Planes) -> Iterator[ComplexArray]:
        return (
            np.multiply(spectrum, self._complex_weights, out=spectrum)
            for spectrum in self._apply_forward(image)
        )

    def _apply_adjoint(self, spectra: Iterable[ComplexArray], shape: tuple[int, ...]) -> Planes:
        """Return the sum of CᴴFᴴ over the coils' `spectra`, which are overwritten."""
        image = np.zeros(shape, self.dtype)
        for coil_maps, spectrum in zip(self._map_sets.swapaxes(0, 1), spectra, strict=True):
            coil_image = self._apply_fft(np.fft.ifft, spectrum)
            for index, coil_map in enumerate(coil_maps):
                _accumulate_coil_adjoint(coil_map, coil_image, image[2 * index : 2 * index + 2])
        return image

    def _apply_fft(self, fft: Callable[..., Any], values: ComplexArray) -> ComplexArray:
        """Apply `fft` to `values` in place."""
        for axis in self._fft_axes:
            fft(values, axis=axis, norm="ortho", out=values)
        return values


@kernel
def _apply_coil_map(coil_map: ComplexArray, image: Planes) -> ComplexArray:
    """Return C x for one coil's map."""
    rows, columns = coil_map.shape
    coil_image = np.empty_like(coil_map)
    zeros = np.zeros(columns, image.dtype)
    for row in range(rows):
        real, imaginary = image[0, row], image[1, row] if len(image) == 2 else zeros
        for i in range(columns):
            coil_image[row, i] = coil_map[row, i] * complex(real[i], imaginary[i])
    return coil_image


@kernel
def _accumulate_coil_adjoint(
    coil_map: ComplexArray, coil_image: ComplexArray, image: Planes
) -> None:
    """Add Cᴴ `coil_image` to `image`; only its real part if `image` has one plane."""
    rows, columns = coil_map.shape
    discarded_row = np.zeros(columns, image.dtype)
    for row in range(rows):
        real, imaginary = image[0, row], image[1, row] if len(image) == 2 else discarded_row
        for i in range(columns):
            value = coil_map[row, i].conjugate() * coil_image[row, i]
            real[i] += value.real
            imaginary[i] += value.imag
