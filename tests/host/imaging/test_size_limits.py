import gzip
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import h5py
import nibabel
import numpy as np
import psutil
import pydicom
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

import cimcs
from cimcs.imaging import size_limits
from cimcs.imaging.formats import dicom, images
from cimcs.imaging.formats.images import read_slices
from cimcs.imaging.formats.kspace import read_auxiliary_array, read_kspace
from cimcs.imaging.scan import to_kspace
from cimcs.imaging.simulation import compare_methods
from cimcs_protocol.errors import InputError

SIDE = 12_000
OVERSIZED_SLICE = "12000 x 12000, and the limit is 16777216 pixels"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_rejected(reader, name, cause):
    def read_file():
        with pytest.raises(InputError, match=cause) as error_info:
            reader(Path(name))
        assert len(str(error_info.value)) < 200

    assert measure_peak_bytes(read_file) < 30e6


def read_mask(path):
    return read_auxiliary_array(path, ["mask"])


def save_dicom(pixels, is_deflated=False, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.MRImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    dataset.update(attributes)
    if is_deflated:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as("a.dcm", enforce_file_format=True)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ("1 " * 200_000, "200000 dimensions, and the limit is 32"),
        ("1 " * 600_000, "limit of 1 MiB"),
        ("9" * 5000, "up to 10 digits"),
        ("-1 -1", "unsigned integer"),
    ],
    ids=["dimensions", "size", "digits", "negative"],
)
def test_read_cfl_bad_header_is_rejected(lengths, cause):
    Path("k.hdr").write_text(f"# Dimensions\n{lengths}\n")
    Path("k.cfl").write_bytes(bytes(8))
    assert_rejected(read_kspace, "k.cfl", cause)


@pytest.mark.parametrize("reader", [read_kspace, read_slices, read_mask])
@pytest.mark.parametrize("name", ["k.cfl", "k.npy", "k.npz", "k.mat", "sparse.mat"])
def test_array_reader_oversized_slice_is_rejected_from_the_header(reader, name):
    header = {"descr": "<c8", "fortran_order": False, "shape": (SIDE, SIDE)}
    Path("k.hdr").write_text(f"# Dimensions\n{SIDE} {SIDE}\n")
    with Path("k.cfl").open("wb") as file:
        file.truncate(8 * SIDE**2)
    with Path("k.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("k.npz", "w") as archive:
        archive.write("k.npy")
    with h5py.File("k.mat", "w", userblock_size=512) as file:
        file.create_dataset("k", (SIDE, SIDE), "f8", compression="gzip")
    with Path("k.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3".ljust(124) + b"\x00\x02IM")
    scipy.io.savemat("sparse.mat", {"k": scipy.sparse.csc_array((SIDE, SIDE))})
    assert_rejected(reader, name, OVERSIZED_SLICE)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("kspace", {"shape": (1, SIDE, SIDE)}, OVERSIZED_SLICE),
        ("kspace", {"shape": (SIDE, SIDE), "compression": "gzip"}, OVERSIZED_SLICE),
        ("kspace", {"shape": (1, 129, 512, 512)}, "up to 128 coils"),
        ("kspace", {"shape": (200, 4096, 4096)}, "2147483648 samples"),
        ("kspace", {"shape": (1 << 21, 2, 2)}, "slices times coils"),
        ("kspace", {"shape": (64, 64), "dtype": "S1000000"}, "must hold numbers"),
        ("kspace", {"shape": (4096, 4096), "chunks": (1, 1)}, "16777216 chunks"),
        (
            "kspace",
            {"shape": (8, 8), "maxshape": (None, None), "chunks": (SIDE, SIDE)},
            "but chunks of",
        ),
        ("mask", {"shape": (SIDE, SIDE)}, "its mask has shape"),
        ("ismrmrd_header", {"shape": (), "dtype": "S1000000000"}, "limit of 1 MiB"),
    ],
)
def test_read_kspace_oversized_hdf5_is_rejected_from_the_metadata(name, options, cause):
    with h5py.File("k.h5", "w") as file:
        file.update({"kspace": np.ones((1, 8, 8), "c8"), "ismrmrd_header": "<a/>"})
        file.pop(name, None)
        file.create_dataset(name, **{"dtype": "c8"} | options)
    assert_rejected(read_kspace, "k.h5", cause)


@pytest.mark.parametrize("chunks", [(1, 1, 2), (2, 50, 7)])
def test_read_kspace_chunked_compressed_hdf5_is_read_exactly(chunks):
    expected = np.random.default_rng(0).normal(size=(3, 64, 102)).astype("f4").view("c8")
    with h5py.File("k.h5", "w") as file:
        file.create_dataset("kspace", data=expected, chunks=chunks, compression="gzip")
    np.testing.assert_array_equal(read_kspace(Path("k.h5")).kspace, expected)


@pytest.mark.parametrize("header_type", [nibabel.Nifti1Header, nibabel.Nifti2Header])
@pytest.mark.parametrize(
    ("shape", "offset_bytes", "cause"),
    [((SIDE, SIDE, 1), 544, OVERSIZED_SLICE), ((8, 8), 1 << 31, "extensions are over")],
)
def test_read_slices_oversized_nifti_is_rejected(header_type, shape, offset_bytes, cause):
    header = header_type()
    header.set_data_shape(shape)
    header.set_data_offset(offset_bytes)
    Path("a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    assert_rejected(read_slices, "a.nii.gz", cause)


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII.GZ"])
@pytest.mark.parametrize("byte_order", "<>")
def test_read_slices_scaled_nifti_with_extension_equals_nibabel(image_type, name, byte_order):
    volume = np.random.default_rng(0).normal(5, 2, (9, 8, 3))
    image = image_type(volume, np.eye(4), image_type.header_class(endianness=byte_order))
    image.set_data_dtype("i2")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 100))
    image.to_filename(name)
    expected = nibabel.load(name).get_fdata().transpose(2, 0, 1)
    np.testing.assert_array_equal(read_slices(Path(name)), expected)


@pytest.mark.parametrize("side", [5000, SIDE, 60_000])
def test_read_slices_oversized_png_is_rejected_without_a_warning(side, recwarn):
    Image.new("L", (8, 8)).save("a.png")
    contents = bytearray(Path("a.png").read_bytes())
    contents[16:24] = struct.pack(">II", side, side)
    contents[29:33] = struct.pack(">I", zlib.crc32(contents[12:29]))
    Path("a.png").write_bytes(contents)
    assert_rejected(read_slices, "a.png", "16777216 pixels")
    assert not recwarn


@pytest.mark.parametrize(
    ("module", "limit", "value", "cause"),
    [(images, "MAX_PAGE_COUNT", 3, "3 pages"), (size_limits, "MAX_SAMPLE_COUNT", 255, "samples")],
)
def test_read_slices_tiff_limits_cover_all_pages(monkeypatch, module, limit, value, cause):
    page = Image.new("L", (8, 8))
    page.save("a.tif", save_all=True, append_images=[page] * 3)
    monkeypatch.setattr(module, limit, value + 1)
    assert read_slices(Path("a.tif")).shape == (4, 8, 8)
    monkeypatch.setattr(module, limit, value)
    assert_rejected(read_slices, "a.tif", cause)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"Rows": SIDE, "Columns": SIDE}, OVERSIZED_SLICE), ({"NumberOfFrames": 10**8}, "samples")],
)
def test_read_slices_oversized_dicom_is_rejected(attributes, cause):
    save_dicom(np.ones((8, 8), np.uint16), **attributes)
    assert_rejected(read_slices, "a.dcm", cause)


def test_read_slices_deflated_dicom_is_limited_by_inflated_size(monkeypatch):
    expected = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    save_dicom(expected, is_deflated=True)
    np.testing.assert_array_equal(read_slices(Path("a.dcm")), [expected])
    monkeypatch.setattr(dicom, "_MAX_INFLATED_BYTES", expected.nbytes)
    assert_rejected(read_slices, "a.dcm", "inflates to over")


def test_readers_work_over_the_free_memory_is_rejected_from_the_header(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=4e9))
    Image.new("1", (4096, 4096)).save("a.png")
    with h5py.File("k.h5", "w") as file:
        file.create_dataset("kspace", (1, 4, 4096, 4096), "c8")
        file["ismrmrd_header"] = "<a/>"
    assert_rejected(read_slices, "a.png", "GB of memory, but 4.0 GB is free")
    assert_rejected(read_kspace, "k.h5", "GB of memory, but 4.0 GB is free")
    size_limits.check_kspace_shape("a fastMRI volume", (16, 20, 640, 320), "scyx")


def test_python_api_oversized_view_is_rejected_before_any_copy():
    view = np.broadcast_to(1j, (SIDE, SIDE))
    assert_rejected(lambda _: cimcs.reconstruct_image(view), "", OVERSIZED_SLICE)
    assert_rejected(lambda _: compare_methods(view, [1]), "", OVERSIZED_SLICE)


@pytest.mark.parametrize(
    ("coil_count", "is_undersampled", "set_count"),
    [(1, True, 1), (4, True, 1), (4, True, 2), (4, False, 1)],
)
def test_reconstruct_image_required_memory_matches_the_peak(
    monkeypatch, head, coil_count, is_undersampled, set_count
):
    kspace = to_kspace(head.image * head.maps[:coil_count]) * (head.mask if is_undersampled else 1)
    kspace = np.pad([kspace] * 2, [(0, 0), (0, 0), (32, 32), (32, 32)], constant_values=0)
    mask = kspace[0, 0] != 0 if is_undersampled else np.ones((128, 128))
    kspace, required_bytes = kspace.astype("c8"), []
    monkeypatch.setattr(size_limits, "require_memory", lambda _, size: required_bytes.append(size))
    options = {"axes": "scyx", "shifts": 1, "working_set": 256}
    if set_count == 2:
        maps = np.kron(head.maps, np.ones((2, 2)))[None]
        options["maps"] = np.array([maps, maps[..., ::-1, ::-1]], "c8")
    cimcs.reconstruct_image(kspace[:1], mask, **options)  # Loads the kernels.
    peak_bytes = measure_peak_bytes(lambda: cimcs.reconstruct_image(kspace, mask, **options))
    # For several coils, the estimate allows for a second set of maps.
    assert 0.8 < required_bytes[-1] / peak_bytes < (1.6 if coil_count > 1 == set_count else 1.25)
