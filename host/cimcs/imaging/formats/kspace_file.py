"""The record that every k-space reader returns."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class KspaceFile(NamedTuple):
    """K-space, and the metadata that its format provides."""

    kspace: NDArray[Any]
    axes: str | None = None  # axis letters, if the format defines them
    mask: NDArray[Any] | None = None
    is_bart: bool = False
    voxel_mm: tuple[float, ...] | None = None  # row spacing, column spacing, slice thickness
    affine: NDArray[Any] | None = None  # from (row, column, slice, 1) to RAS coordinates in mm
    notes: tuple[str, ...] = ()  # what the reader skipped, changed or assumed
