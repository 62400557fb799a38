"""K-space, masks and coil maps in NumPy, MATLAB, BART, fastMRI and ISMRMRD files."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.axis_inference import infer_volume_axes
from cimcs.imaging.formats.bart import (
    COIL_DIMENSION,
    MAPS_DIMENSION,
    get_bart_axes,
    read_cfl,
)
from cimcs.imaging.formats.fastmri import read_fastmri
from cimcs.imaging.formats.kspace_file import KspaceFile
from cimcs.imaging.size_limits import check_kspace_shape
from cimcs.io.arrays import read_array
from cimcs.io.stored_matrix import wrap_read_errors
from cimcs.io.tables.options import TableOptions
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.errors import InputError


def read_auxiliary_array(
    path: Path,
    default_names: Sequence[str],
    kspace_file: KspaceFile | None = None,
    table_options: TableOptions | None = None,
) -> NDArray[Any]:
    """Read a mask or coil maps, with axes that match those of `kspace_file`.

    `default_names` are the variables to look for in a file that has several arrays.
    """
    if path.suffix.lower() != ".cfl":
        return read_array(
            path, None, table_options, default_names, partial(check_kspace_shape, str(path))
        )
    array = read_cfl(path)
    shape = kspace_file.kspace.shape if kspace_file is not None and kspace_file.is_bart else ()
    has_sets = array.shape[MAPS_DIMENSION:][:1] not in ((), (1,), shape[MAPS_DIMENSION:][:1])
    # `bart ecalib` writes two sets of maps, which `reconstruct_image` takes along a leading axis.
    sets = np.split(array, array.shape[MAPS_DIMENSION], MAPS_DIMENSION) if has_sets else [array]
    if shape:
        ndim = len(shape) if math.prod(sets[0].shape[len(shape) :]) == 1 else array.ndim
        sets = [part.reshape((part.shape + (1,) * ndim)[:ndim]) for part in sets]
    else:
        ndim = kspace_file.kspace.ndim if has_sets and kspace_file is not None else 0
        sets = [np.array(part.squeeze(), ndmin=ndim) for part in sets]
    return np.array(sets) if has_sets else sets[0]


def read_kspace(path: Path, variable: str | None = None, whiten: bool = True) -> KspaceFile:
    """Read k-space in the format of the suffix.

    `variable` selects one of several arrays. `whiten` mixes the coils of a file with a noise scan.
    """
    suffix = path.suffix.lower()
    if suffix == ".cfl":
        kspace = read_cfl(path)
        return KspaceFile(kspace, get_bart_axes(kspace.shape), is_bart=True)
    if suffix in (".h5", ".hdf5", ".mrd"):
        return _read_hdf5(path, variable, whiten)
    if suffix in (".npy", ".npz", ".mat"):
        default_names = ("kspace", "ksp", "kdata", "k", "data")
        check_shape = partial(check_kspace_shape, str(path))
        return KspaceFile(
            read_array(path, variable, default_names=default_names, check_shape=check_shape)
        )
    raise InputError(
        f"cannot read k-space from {path}: its name must end in .npy, .npz, .mat, .cfl, .h5 "
        "or .mrd. To undersample an image, add --simulate"
    )


def infer_file_axes(kspace_file: KspaceFile, centred: bool) -> str | None:
    """Return the axis letters that the file's format defines, if any."""
    kspace = kspace_file.kspace
    letters = kspace_file.axes
    if letters is None or not kspace_file.is_bart or min(kspace.shape[:COIL_DIMENSION]) == 1:
        return letters
    return infer_volume_axes(kspace, centred) + letters[COIL_DIMENSION:]


def _read_hdf5(path: Path, variable: str | None, whiten: bool) -> KspaceFile:
    """ISMRMRD stores a scan as a group, and fastMRI as one data set."""
    with require_extra("mri"):
        import h5py

    with wrap_read_errors(path), h5py.File(path) as file:
        scan_names = [name for name in file if f"{name}/xml" in file]
        if not variable and len(scan_names) > 1 and "dataset" not in scan_names:
            raise ValueError(f"it has the scans {scan_names}: select one with --variable")
        name = variable or ("dataset" if "dataset" in scan_names else [*scan_names, "kspace"][0])
        if f"{name}/xml" not in file:
            return read_fastmri(file, path, name)
        from cimcs.imaging.formats.ismrmrd import read_ismrmrd

        return read_ismrmrd(file[name], str(path), whiten)
