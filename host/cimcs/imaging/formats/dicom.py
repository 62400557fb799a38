"""Grey levels from a DICOM file, whose size is checked before its pixels are decoded."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.size_limits import check_image_shape
from cimcs.io.stored_matrix import wrap_read_errors
from cimcs.utils.optional_imports import require_extra

_MAX_INFLATED_BYTES = 1 << 27  # A 16-bit colour slice of 4096² has 96 MiB.
_DEFLATED_BLOCK_BYTES = 1 << 13  # Deflate expands a block at most 1032 times.
_META_OFFSET_BYTES = 144  # The preamble, "DICM", and the element with the meta group's length


def read_dicom(path: Path) -> NDArray[Any]:
    """Return shape (frames, rows, columns), in the modality's units."""
    with require_extra("mri"):
        import pydicom
        from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    with wrap_read_errors(path):
        if not pydicom.misc.is_dicom(path):
            raise ValueError("it is not DICOM, nor named as NIfTI, PNG, .npy, .mat or .cfl")
        meta = pydicom.filereader.read_file_meta_info(path)
        if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
            _check_inflated_size(path, _META_OFFSET_BYTES + meta.FileMetaInformationGroupLength)
        header = pydicom.dcmread(path, stop_before_pixels=True)
        if "Rows" not in header:
            raise ValueError("it is DICOM, but holds no image")
        shape = (int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns)
        check_image_shape(str(path), shape, "syx")
        data = pydicom.dcmread(path)
        frames = data.pixel_array if shape[0] > 1 else data.pixel_array[None]
        pixels = np.array(
            [apply_modality_lut(frame, _find_rescale(data, n)) for n, frame in enumerate(frames)]
        )
        if data.PhotometricInterpretation == "MONOCHROME1":  # The minimum is white.
            return np.asarray(pixels.max() - pixels.astype(float))
        if data.PhotometricInterpretation == "PALETTE COLOR":
            return np.asarray(apply_color_lut(pixels, data)[..., :3].mean(axis=-1))
        return np.asarray(pixels.mean(axis=-1) if data.SamplesPerPixel > 1 else pixels)


def _find_rescale(data: Any, frame_index: int) -> Any:
    """Return the data set with a frame's rescale: enhanced DICOM keeps it in functional groups."""
    per_frame = data.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1]
    for group in (*per_frame, *data.get("SharedFunctionalGroupsSequence", [])):
        if "PixelValueTransformationSequence" in group:
            return group.PixelValueTransformationSequence[0]
    return data


def _check_inflated_size(path: Path, offset_bytes: int) -> None:
    """pydicom inflates the whole data set in memory, even to read only its header."""
    decompressor, inflated_bytes = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(offset_bytes)
        while not decompressor.eof and (block := file.read(_DEFLATED_BLOCK_BYTES)):
            inflated_bytes += len(decompressor.decompress(block))
            if inflated_bytes > _MAX_INFLATED_BYTES:
                raise ValueError(
                    f"it inflates to over the limit of {_MAX_INFLATED_BYTES >> 20} MiB"
                )
