"""Images in NumPy, MATLAB, BART, NIfTI, DICOM and PNG files."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.axes import Axes, infer_image_axes
from cimcs.imaging.formats.bart import (
    COIL_DIMENSION,
    SERIES_DIMENSIONS,
    SLICE_DIMENSION,
    read_cfl,
    write_cfl,
)
from cimcs.imaging.formats.dicom import read_dicom
from cimcs.imaging.masks import MAX_PIXEL_COUNT
from cimcs.imaging.size_limits import check_image_shape
from cimcs.io.arrays import read_array, write_array
from cimcs.io.atomic import check_writable, write_atomically
from cimcs.io.stored_matrix import wrap_read_errors
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.errors import InputError

MAX_PAGE_COUNT = 4096
_MAX_NIFTI_OFFSET_BYTES = 1 << 26
_NIFTI_SUFFIXES = (".nii", ".nii.gz")
_TIFF_SUFFIXES = (".tif", ".tiff")
_RASTER_SUFFIXES = (".png", *_TIFF_SUFFIXES, ".jpg", ".jpeg")
_OUTPUT_SUFFIXES = (".npy", ".mat", ".cfl", *_NIFTI_SUFFIXES, ".png")


def read_slices(path: Path, variable: str | None = None) -> NDArray[Any]:
    """Return shape (slices, rows, columns). A file with an unknown suffix is read as DICOM.

    `variable` selects the array of a `.mat` or `.npz` file.
    """
    name = path.name.lower()
    letters = None
    if name.endswith((".npy", ".npz", ".mat")):
        default_names = ("image", "img", "im", "x")
        check_shape = partial(check_image_shape, str(path))
        array = read_array(path, variable, default_names=default_names, check_shape=check_shape)
    elif name.endswith(".cfl"):
        array = read_cfl(path, check_image_shape)
    elif name.endswith(_TIFF_SUFFIXES) and (array64 := _read_64_bit_tiff(path)) is not None:
        array, letters = array64, "syx"
    elif name.endswith(_RASTER_SUFFIXES):
        array, letters = _read_raster_image(path), "syx"
    elif name.endswith(_NIFTI_SUFFIXES):
        array = _read_nifti(path)
        letters = _get_nifti_axes(array.shape)
    else:
        array, letters = read_dicom(path), "syx"
    return Axes(letters or infer_image_axes(array.shape, str(path)), array.shape).to_standard_order(
        array
    )[:, 0]


def check_image_output(path: Path) -> None:
    """Raise an error if `write_image` could not write `path`."""
    if not path.name.lower().endswith(_OUTPUT_SUFFIXES):
        raise InputError(f"cannot write {path}: its name must end in {', '.join(_OUTPUT_SUFFIXES)}")
    if path.name.lower().endswith(_NIFTI_SUFFIXES):
        _import_nibabel()
    check_writable(path)


def write_image(
    path: Path,
    image: NDArray[Any],
    letters: str,
    is_bart: bool = False,
    voxel_mm: tuple[float, ...] | None = None,
    affine: NDArray[Any] | None = None,
) -> None:
    """Write `image` in the format that the suffix of `path` selects.

    `letters` name its axes; `is_bart` means that they are BART's, without the coil axis. NIfTI and
    PNG store the magnitude, and the other formats the complex image.
    """
    check_image_output(path)
    name = path.name.lower()
    layout = Axes(letters, image.shape)
    slices = layout.to_standard_order(image)[:, 0]
    # (rows, columns, slices, series)
    volume = slices.reshape(-1, layout.series_length, *layout.slice_shape).transpose(2, 3, 0, 1)
    if name.endswith(".cfl") and is_bart:
        write_cfl(path, np.expand_dims(image, COIL_DIMENSION))
    elif name.endswith(".cfl"):
        dimensions = (2 if "z" in letters else SLICE_DIMENSION, SERIES_DIMENSIONS[0])
        padded = np.expand_dims(volume, tuple(range(volume.ndim, SLICE_DIMENSION + 1)))
        write_cfl(path, np.moveaxis(padded, (2, 3), dimensions))
    elif name.endswith(_NIFTI_SUFFIXES):
        magnitude = np.abs(volume if layout.series_length > 1 else volume[..., 0])
        _write_nifti(path, magnitude.astype(np.float32), voxel_mm, affine)
    elif name.endswith(".png"):
        from PIL import Image

        with write_atomically(path) as temporary_path:
            Image.fromarray(_build_montage(np.abs(slices))).save(temporary_path)
    else:
        write_array(path, image.squeeze() if is_bart else image)


def _build_montage(slices: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Arrange the slices in a grid, with one common grey scale."""
    slice_count, rows, columns = slices.shape
    grid_column_count = math.ceil(math.sqrt(slice_count))
    padded = np.pad(slices, ((0, -slice_count % grid_column_count), (0, 0), (0, 0)))
    montage = (
        padded.reshape(-1, grid_column_count, rows, columns)
        .swapaxes(1, 2)
        .reshape(-1, grid_column_count * columns)
    )
    grey: NDArray[np.uint8] = np.round(montage * (255 / (montage.max() or 1))).astype(np.uint8)
    return grey


def _import_nibabel() -> Any:
    with require_extra("mri"):
        import nibabel
    return nibabel


def _write_nifti(
    path: Path,
    volume: NDArray[Any],
    voxel_mm: tuple[float, ...] | None,
    affine: NDArray[Any] | None,
) -> None:
    """Without `affine`, the file states no patient orientation."""
    nifti = _import_nibabel().Nifti1Image(volume, affine=None)
    if voxel_mm is not None:
        nifti.header.set_zooms((*voxel_mm, 1)[: volume.ndim])
        nifti.header.set_xyzt_units("mm")
    if affine is not None:
        nifti.set_qform(affine, "scanner")
        nifti.set_sform(affine, "scanner")
    with write_atomically(path) as temporary_path:
        nifti.to_filename(temporary_path)


def _read_raster_image(path: Path) -> NDArray[Any]:
    """Read the pages, with EXIF orientation applied. Thumbnail pages are skipped."""
    from PIL import Image, ImageOps

    with wrap_read_errors(path), warnings.catch_warnings():
        # Pillow's pixel limit is above MAX_PIXEL_COUNT, so its message would give the wrong limit.
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(path) as raster:
                pages = []
                for index in _find_slice_pages(path, raster):
                    raster.seek(index)
                    pages.append(np.asarray(ImageOps.exif_transpose(raster).convert("F")))
                return np.array(pages)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError):
            raise ValueError(f"it has a page over the limit of {MAX_PIXEL_COUNT} pixels") from None


def _read_64_bit_tiff(path: Path) -> NDArray[Any] | None:
    """Return the pages if they hold one 64-bit sample a pixel, which Pillow cannot decode."""
    with require_extra("mri"):
        import tifffile

    with wrap_read_errors(path), tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.bitspersample < 64 or page.samplesperpixel > 1:
            return None
        shape = (math.prod(file.series[0].shape[:-2]), *page.shape)
        check_image_shape(str(path), shape, "syx")
        return np.reshape(file.asarray(), shape)


def _find_slice_pages(path: Path, raster: Any) -> list[int]:
    """Return the indices of the pages sized like page 0, checking the limits before each seek."""
    from PIL import ImageSequence

    width, height = raster.size
    indices = []
    for index, page in enumerate(ImageSequence.Iterator(raster)):
        if index == MAX_PAGE_COUNT:
            raise ValueError(f"it has more than the limit of {MAX_PAGE_COUNT} pages")
        if page.size == (width, height):
            indices.append(index)
            check_image_shape(str(path), (len(indices), height, width), "syx")
    return indices


def _get_nifti_axes(shape: tuple[int, ...]) -> str | None:
    return "yx".ljust(len(shape), "s") if len(shape) > 1 and min(shape[:2]) > 1 else None


def _read_nifti(path: Path) -> NDArray[Any]:
    """Read the volume without `nibabel.load`, which loads header extensions of any size."""
    nibabel = _import_nibabel()
    with wrap_read_errors(path), nibabel.openers.ImageOpener(path) as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
        for header_type in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if header_type.may_contain_header(block):
                header = header_type(block[: header_type.sizeof_hdr])
                break
        else:
            raise ValueError("it has no NIfTI-1 or NIfTI-2 header")
        shape = header.get_data_shape()
        check_image_shape(str(path), shape, _get_nifti_axes(shape))
        if header.get_data_offset() > _MAX_NIFTI_OFFSET_BYTES:
            raise ValueError(
                f"its header extensions are over the limit of {_MAX_NIFTI_OFFSET_BYTES >> 20} MiB"
            )
        volume = np.asarray(header.data_from_fileobj(file))
        if volume.dtype.names:
            return np.asarray(np.mean([volume[colour] for colour in "RGB"], axis=0))
        return volume
