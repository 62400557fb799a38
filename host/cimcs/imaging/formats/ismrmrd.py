"""Cartesian ISMRMRD raw data: a list of readouts, each with its position in k-space."""

import math
import warnings
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.formats.ismrmrd_header import check_cartesian, find_number, read_header
from cimcs.imaging.formats.kspace_file import KspaceFile
from cimcs.imaging.size_limits import check_kspace_shape
from cimcs.utils.optional_imports import require_extra
from cimcs.utils.validation import require_memory

# The import changes the warning filters of the whole process.
with require_extra("mri"), warnings.catch_warnings():
    import ismrmrd

MAX_ACQUISITION_COUNT = 1 << 22
_ACQUISITIONS_PER_READ = 1024
_SERIES_COUNTERS = ("contrast", "phase", "repetition", "set")
_NON_IMAGING_FLAGS = (
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
)
_MIN_NOISE_EIGENVALUE_RATIO = 1e-6  # Below this, a combination of coils is a dead channel.
_POSITION_TOLERANCE_MM = 0.01


def read_ismrmrd(group: Any, name: str, whiten: bool) -> KspaceFile:
    """Assemble k-space from the HDF5 `group` of the file `name`.

    Its axes are slice, the series counters, coil, partition, phase encoding and readout; the first
    three kinds and the partition appear only if they are longer than 1. Raises ValueError.
    """
    header = read_header(group["xml"])
    check_cartesian(header)
    lines, noise, skipped_count = _read_acquisitions(group["data"], header)
    notes = [f"Read {len(lines)} lines; skipped {skipped_count} that are not image data."]
    coil_count = lines[0].active_channels
    whitening = np.eye(coil_count, dtype=np.complex64)
    if noise and whiten:
        whitening = _compute_whitening(np.hstack(noise))
        notes.append(f"Whitened the coils' noise from {len(noise)} noise readouts.")

    encoded_count = int(find_number(header, "encodedSpace/matrixSize/x")) or max(
        line.number_of_samples for line in lines
    )
    encoded_mm, recon_mm = (
        find_number(header, f"{space}/fieldOfView_mm/x") for space in ("encodedSpace", "reconSpace")
    )
    column_count = encoded_count
    if 0 < recon_mm < encoded_mm:
        column_count = round(encoded_count * recon_mm / encoded_mm)
        notes.append(f"Removed readout oversampling: {encoded_count} to {column_count} samples.")

    slice_indices, slice_positions_mm = _order_slices(lines)
    counters = [[getattr(line.idx, counter) for line in lines] for counter in _SERIES_COUNTERS]
    indices = [slice_indices, *(np.unique(row, return_inverse=True)[1] for row in counters)]
    stack_shape = [int(row.max()) + 1 for row in indices]
    partitions, partition_count = _locate_lines(lines, header, 2, notes)
    rows, row_count = _locate_lines(lines, header, 1, notes)
    shape = (*stack_shape, coil_count, partition_count, row_count, column_count)
    letters = "sttttczyx"
    check_kspace_shape(name, shape, letters)

    kspace = np.zeros(shape, np.complex64)
    lines_view = np.moveaxis(kspace, letters.index("c"), -2)
    average_counts = np.zeros(lines_view.shape[:-2], np.float32)
    for line, index in zip(lines, zip(*indices, partitions, rows, strict=True), strict=True):
        lines_view[index] += whitening @ _resample_readout(line, encoded_count, column_count)
        average_counts[index] += 1
    lines_view /= np.maximum(average_counts, 1)[..., None, None]

    voxel_mm = (
        find_number(header, "encodedSpace/fieldOfView_mm/y") / row_count,
        encoded_mm / encoded_count,
        find_number(header, "encodedSpace/fieldOfView_mm/z") / partition_count,
    )
    has_size = all(0 < size_mm < math.inf for size_mm in voxel_mm)
    centre = (row_count // 2, column_count // 2, partition_count // 2)
    used_axes = [axis for axis, length in enumerate(shape) if length > 1 or letters[axis] in "cyx"]
    return KspaceFile(
        kspace.reshape([shape[axis] for axis in used_axes]),
        "".join(letters[axis] for axis in used_axes),
        voxel_mm=voxel_mm if has_size else None,
        affine=_compute_affine(lines, slice_positions_mm, voxel_mm, centre) if has_size else None,
        notes=tuple(notes),
    )


def _read_acquisitions(dataset: Any, header: Element) -> tuple[list[Any], list[NDArray[Any]], int]:
    """Return the imaging acquisitions, the noise samples, and the count of all others."""
    if dataset.size > MAX_ACQUISITION_COUNT:
        raise ValueError(
            f"it has {dataset.size} acquisitions, and the limit is {MAX_ACQUISITION_COUNT}"
        )
    require_memory("its acquisitions", 2 * dataset.file.id.get_filesize())
    skipped_flags = list(_NON_IMAGING_FLAGS)
    # A separate reference scan has another contrast than the image.
    if header.findtext(".//{*}calibrationMode", "").strip() in ("separate", "external"):
        skipped_flags.append(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    skipped_mask = sum(1 << (flag - 1) for flag in skipped_flags)  # Flags count from 1.
    acquisitions = ismrmrd.file.Acquisitions(dataset)
    lines, noise = [], []
    for start in range(0, dataset.size, _ACQUISITIONS_PER_READ):
        for acquisition in acquisitions[start : start + _ACQUISITIONS_PER_READ]:
            if not acquisition.data.size:
                raise ValueError("it has an acquisition with no samples")
            if acquisition.is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT):
                if (samples := _get_valid_samples(acquisition)).any():  # Simulators write zeros.
                    noise.append(samples)
            elif not acquisition.flags & skipped_mask and acquisition.encoding_space_ref == 0:
                lines.append(acquisition)
    if not lines:
        raise ValueError("it has no imaging acquisition")
    if any(line.is_flag_set(ismrmrd.ACQ_IS_REVERSE) for line in lines):
        raise ValueError("it has reversed readouts (EPI or bipolar), which are not supported")
    coil_counts = {line.active_channels for line in lines} | {len(data) for data in noise}
    if len(coil_counts) > 1:
        raise ValueError(f"its acquisitions differ in active_channels: {sorted(coil_counts)}")
    return lines, noise, dataset.size - len(lines) - len(noise)


def _get_valid_samples(line: Any) -> NDArray[Any]:
    return np.asarray(line.data[:, line.discard_pre : line.number_of_samples - line.discard_post])


def _compute_whitening(noise: NDArray[Any]) -> NDArray[np.complex64]:
    """Return C^(−1/2) for `noise` of shape (coils, samples), scaled to keep the mean variance.

    With that scaling, the noise scan's dwell time, which scales C alone, has no effect.
    """
    if noise.shape[1] <= len(noise):
        raise ValueError(f"its noise scan of shape {noise.shape} needs more samples than coils")
    samples = noise.astype(complex)
    variances, vectors = np.linalg.eigh(samples @ samples.conj().T)
    is_live = variances > _MIN_NOISE_EIGENVALUE_RATIO * variances.max()
    scaled = vectors[:, is_live] * np.sqrt(variances[is_live].mean() / variances[is_live])
    return np.asarray(scaled @ vectors[:, is_live].conj().T, np.complex64)


def _locate_lines(
    lines: list[Any], header: Element, step: int, notes: list[str]
) -> tuple[NDArray[np.int64], int]:
    """Return each line's index along encoding `step` (1 or 2), and that axis's length."""
    counter = f"kspace_encode_step_{step}"
    steps = np.array([getattr(line.idx, counter) for line in lines], np.int64)
    length = int(find_number(header, f"encodedSpace/matrixSize/{'yz'[step - 1]}"))
    if step == 2 and not np.ptp(steps):
        return np.zeros_like(steps), 1
    if length:
        limits = f"encodingLimits/kspace_encoding_step_{step}/center"
        centre = int(find_number(header, limits, default=length // 2))
    else:
        centre = int(steps[np.argmax([np.abs(line.data).max() for line in lines])])
        length = 2 * max(centre, int(steps.max()) + 1 - centre)
        notes.append(
            f"The header has no matrix size: took {length} lines, centred on the strongest, "
            f"{counter}={centre}."
        )
    indices = steps - centre + length // 2
    if indices.min() < 0 or indices.max() >= length:
        raise ValueError(
            f"{counter} spans {steps.min()} to {steps.max()}, which does not fit the header's "
            f"{length} lines with centre {centre}"
        )
    return indices, length


def _resample_readout(line: Any, encoded_count: int, column_count: int) -> NDArray[Any]:
    """Return shape (coils, `column_count`): centred, and cropped to the field of view."""
    start = encoded_count // 2 - (line.center_sample or line.number_of_samples // 2)
    samples = _get_valid_samples(line)
    start += line.discard_pre
    stop = start + samples.shape[1]
    if start < 0 or stop > encoded_count:
        raise ValueError(
            f"a readout of {line.number_of_samples} samples with center_sample="
            f"{line.center_sample} does not fit the header's {encoded_count} samples"
        )
    readout = np.zeros((len(samples), encoded_count), np.complex64)
    readout[:, start:stop] = samples
    if column_count == encoded_count:
        return readout
    offsets = np.arange(column_count) - column_count // 2
    profile = np.fft.ifft(np.fft.ifftshift(readout, -1), norm="ortho")[:, np.fft.ifftshift(offsets)]
    # Cropping leaks into the samples that a partial echo omits, which must stay unsampled.
    positions = encoded_count // 2 + offsets * (encoded_count / column_count)
    is_measured = (start <= positions) & (positions < stop)
    return np.asarray(np.fft.fftshift(np.fft.fft(profile, norm="ortho"), -1) * is_measured)


def _order_slices(lines: list[Any]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return each line's slice index in spatial order, and the slices' centres in mm."""
    _, first_lines, indices = np.unique(
        [line.idx.slice for line in lines], return_index=True, return_inverse=True
    )
    positions_mm = np.array([lines[index].position[:] for index in first_lines])
    order = np.argsort(positions_mm @ lines[0].slice_dir[:], stable=True)
    return np.argsort(order)[indices], positions_mm[order]


def _compute_affine(
    lines: list[Any],
    slice_positions_mm: NDArray[np.float64],
    voxel_mm: tuple[float, ...],
    centre: tuple[int, ...],
) -> NDArray[np.float64] | None:
    """Return the map from (row, column, slice) to RAS mm, or None if the slices form no grid."""
    orientations = {(*line.phase_dir, *line.read_dir, *line.slice_dir) for line in lines}
    directions = np.reshape(list(orientations), (-1, 3, 3))
    if not np.allclose(directions @ directions[0].T, np.eye(3), atol=1e-3):
        return None
    steps_mm = directions[0].T * voxel_mm
    if len(slice_positions_mm) > 1:
        gaps_mm = np.diff(slice_positions_mm, axis=0)
        is_regular = np.allclose(gaps_mm, gaps_mm[0], atol=_POSITION_TOLERANCE_MM)
        if centre[2] or not is_regular or not gaps_mm.any():
            return None
        steps_mm[:, 2] = gaps_mm[0]
    affine = np.eye(4)
    affine[:3] = np.column_stack([steps_mm, slice_positions_mm[0] - steps_mm @ centre])
    affine[:2] *= -1  # ISMRMRD's axes point left, posterior and superior.
    return affine
