"""K-space in fastMRI's HDF5 layout."""

from pathlib import Path
from typing import Any

from cimcs.imaging.formats.ismrmrd_header import check_cartesian, compute_voxel_size_mm, read_header
from cimcs.imaging.formats.kspace_file import KspaceFile
from cimcs.imaging.size_limits import check_kspace_shape
from cimcs.io.hdf5 import read_dataset

_AXES_BY_DIMENSION_COUNT = {3: "syx", 4: "scyx"}


def read_fastmri(file: Any, path: Path, name: str) -> KspaceFile:
    """Read data set `name`, of shape (slices, rows, columns) or (slices, coils, rows, columns).

    The file's mask selects whole columns. A file without `ismrmrd_header` is read as plain HDF5:
    its axes are unknown, and its mask may have any shape. Raises ValueError.
    """
    if name not in file:
        raise ValueError(f"it has no data set {name!r}; it contains {list(file)[:12]}")
    has_header = "ismrmrd_header" in file
    axes = _AXES_BY_DIMENSION_COUNT.get(file[name].ndim) if has_header else None
    check_kspace_shape(str(path), file[name].shape, axes)
    if "mask" in file and file["mask"].size > file[name].size:
        raise ValueError(
            f"its mask has shape {file['mask'].shape}, but {name} has {file[name].shape}"
        )
    if not has_header:
        mask = read_dataset(file["mask"]) if "mask" in file else None
        return KspaceFile(read_dataset(file[name]), mask=mask)
    header = read_header(file["ismrmrd_header"])
    check_cartesian(header)
    if "mask" in file and file["mask"].size != file[name].shape[-1]:
        raise ValueError(
            f"its mask has shape {file['mask'].shape}, "
            f"but {name} has {file[name].shape[-1]} columns"
        )
    kspace = read_dataset(file[name])
    mask = None
    if "mask" in file:
        # The mask also covers the zero padding at the sides, which was not measured.
        measured_columns = kspace.any(axis=tuple(range(kspace.ndim - 1)))
        mask = read_dataset(file["mask"]).reshape(1, -1) * measured_columns
    return KspaceFile(kspace, axes, mask, voxel_mm=compute_voxel_size_mm(header))
