"""The ISMRMRD XML header of an HDF5 file."""

import math
from typing import Any
from xml.etree import ElementTree

_MAX_HEADER_BYTES = 1 << 20


def read_header(dataset: Any) -> ElementTree.Element:
    """Parse the XML in the one-element HDF5 `dataset`. Raise ValueError if it is too large."""
    # A variable-length string has no size in the metadata, but it is stored uncompressed.
    if (
        dataset.nbytes > _MAX_HEADER_BYTES
        or len(text := dataset[(0,) * dataset.ndim]) > _MAX_HEADER_BYTES
    ):
        raise ValueError(
            f"its ismrmrd_header is larger than the limit of {_MAX_HEADER_BYTES >> 20} MiB"
        )
    return ElementTree.fromstring(text)


def check_cartesian(header: ElementTree.Element) -> None:
    """Raise ValueError if the header specifies a non-Cartesian trajectory."""
    trajectory = header.findtext(".//{*}trajectory", "cartesian").strip()
    if trajectory != "cartesian":
        raise ValueError(f"its trajectory is {trajectory!r}: non-Cartesian data is not supported")


def find_number(header: ElementTree.Element, path: str, default: float = 0) -> float:
    """Return the number at `path`, such as "reconSpace/matrixSize/x", in the first encoding."""
    return float(header.findtext("{*}encoding/{*}" + path.replace("/", "/{*}")) or default)


def compute_voxel_size_mm(header: ElementTree.Element) -> tuple[float, ...] | None:
    """Return (row spacing, column spacing, slice thickness), or None if missing or invalid.

    The image is not cropped, so it spans the encoded field of view, not the reconstructed one.
    """

    def compute_spacing_mm(space: str, axis: str) -> float:
        extent_mm = find_number(header, f"{space}/fieldOfView_mm/{axis}")
        return extent_mm / find_number(header, f"{space}/matrixSize/{axis}")

    try:
        sizes_mm = (
            compute_spacing_mm("encodedSpace", "x"),
            compute_spacing_mm("encodedSpace", "y"),
            compute_spacing_mm("reconSpace", "z"),
        )
    except (ValueError, ZeroDivisionError):
        return None
    return sizes_mm if all(0 < size_mm < math.inf for size_mm in sizes_mm) else None
