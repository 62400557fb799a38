"""Scans written by the `ismrmrd` package, from an image whose position in the scanner is known."""

import ismrmrd
import nibabel
import numpy as np
import pytest
from click.testing import CliRunner

from cimcs import InputError
from cimcs.cli import main
from cimcs.imaging.formats.kspace import read_kspace
from cimcs.imaging.scan import to_image, to_kspace

SPACE = (
    "<{0}><matrixSize><x>{1}</x><y>64</y><z>{2}</z></matrixSize>"
    "<fieldOfView_mm><x>{3}</x><y>192</y><z>{4}</z></fieldOfView_mm></{0}>"
)
EMPTY_HEADER = '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"/>'


def build_header(sample_count=64, partition_count=1, centre_line=32, extra=""):
    """Pixels are 2 mm along the readout and 3 mm along phase encoding, and 5 mm thick."""
    return EMPTY_HEADER.replace("/>", ">") + (
        "<encoding>"
        + SPACE.format(
            "encodedSpace", sample_count, partition_count, 2 * sample_count, 5 * partition_count
        )
        + SPACE.format("reconSpace", 64, partition_count, 128, 5 * partition_count)
        + f"<encodingLimits><kspace_encoding_step_1><center>{centre_line}</center>"
        + f"</kspace_encoding_step_1></encodingLimits>{extra}</encoding></ismrmrdHeader>"
    )


def create_line(samples, row=0, flag=None, counters=None, **fields):
    line = ismrmrd.Acquisition.from_array(np.ascontiguousarray(samples, np.complex64), **fields)
    for name, value in {"kspace_encode_step_1": row, **(counters or {})}.items():
        setattr(line.idx, name, value)
    if flag:
        line.set_flag(flag)
    return line


def create_lines(kspace, **fields):
    return [create_line(kspace[:, row], row, **fields) for row in range(kspace.shape[1])]


@pytest.fixture
def write_scan(tmp_path):
    def write_file(lines, header=None, group="dataset"):
        path = tmp_path / "scan.h5"
        with ismrmrd.File(path, "w") as file:
            file[group].acquisitions = lines
        with ismrmrd.Dataset(path, group) as dataset:
            dataset.write_xml_header(header or build_header())
        return path

    return write_file


@pytest.fixture
def kspace(head):
    return to_kspace(head.maps * head.image)


def test_read_oversampled_readout_gives_field_of_view(write_scan, head, kspace):
    wide_image = np.pad(head.maps * head.image, ((0, 0), (0, 0), (32, 32)))
    wide_image[..., :20] = 1  # Outside the field of view
    scan = read_kspace(write_scan(create_lines(to_kspace(wide_image)), build_header(128)))
    assert (scan.axes, scan.voxel_mm) == ("cyx", (3, 2, 5))
    np.testing.assert_allclose(scan.kspace, kspace, atol=1e-5)


@pytest.mark.parametrize("sample_count", [64, 128])
def test_read_partial_fourier_leaves_omitted_samples_zero(write_scan, head, sample_count):
    margin, omitted_count = (sample_count - 64) // 2, sample_count // 4
    full = to_kspace(np.pad(head.maps * head.image, ((0, 0), (0, 0), (margin, margin))))
    lines = create_lines(full[:, 10:, omitted_count:], center_sample=omitted_count)
    scan = read_kspace(write_scan(lines, build_header(sample_count, centre_line=22)))
    assert np.argwhere(scan.kspace.any(axis=0)).min(axis=0).tolist() == [10, 16]
    expected = to_kspace(head.maps * head.image)[:, 10:, 16:]
    assert np.linalg.norm(scan.kspace[:, 10:, 16:] - expected) < 0.01 * np.linalg.norm(expected)


def test_read_noise_scan_whitens_coils_and_keeps_scale(write_scan):
    generator = np.random.default_rng(0)
    mixing = np.array([[1, 0, 0], [2j, 1, 0], [1, -1, 0.3]])
    noise = mixing @ (generator.normal(size=(3, 2 * 8192)).view(complex))
    lines = [create_line(noise[:, :4096], flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT)]
    path = write_scan(lines + create_lines(noise[:, 4096:].reshape(3, 64, 64)))
    covariance = np.cov(read_kspace(path).kspace.reshape(3, -1))
    mean_variance = np.trace(np.cov(noise)).real / 3
    np.testing.assert_allclose(covariance / mean_variance, np.eye(3), atol=0.08)
    unchanged = read_kspace(path, whiten=False).kspace
    np.testing.assert_allclose(unchanged.reshape(3, -1), noise[:, 4096:], atol=1e-5)


def test_read_noise_scan_without_valid_noise_leaves_coils_unmixed(write_scan, kspace):
    samples = np.zeros((4, 64))
    samples[0, :2] = 1
    noise = create_line(samples, flag=ismrmrd.ACQ_IS_NOISE_MEASUREMENT, discard_pre=2)
    scan = read_kspace(write_scan([noise, *create_lines(kspace)]))
    np.testing.assert_allclose(scan.kspace, kspace, atol=1e-5)


def test_read_scan_in_group_of_any_name_finds_it(write_scan, kspace):
    scan = read_kspace(write_scan(create_lines(kspace), group="scan"))
    np.testing.assert_allclose(scan.kspace, kspace, atol=1e-5)


def test_read_counters_become_axes_and_averages_are_merged(write_scan, kspace):
    lines = [create_line(np.ones((4, 64)), 32, ismrmrd.ACQ_IS_NAVIGATION_DATA)]
    for contrast, average, factor in [(0, 0, 0.5), (0, 1, 1.5), (1, 0, 1j)]:
        lines += create_lines(factor * kspace, counters={"contrast": contrast, "average": average})
    scan = read_kspace(write_scan(lines))
    assert scan.axes == "tcyx"
    assert "skipped 1" in scan.notes[0]
    np.testing.assert_allclose(scan.kspace, [kspace, 1j * kspace], atol=1e-5)


def test_read_empty_header_centres_on_strongest_line(write_scan, kspace):
    scan = read_kspace(write_scan(create_lines(kspace)[1:-1], EMPTY_HEADER))
    np.testing.assert_allclose(scan.kspace[:, 1:-1], kspace[:, 1:-1], atol=1e-6)
    assert "no matrix size" in scan.notes[-1]
    assert scan.affine is None


def run_mri(path, output):
    result = CliRunner().invoke(main, ["mri", str(path), "-o", str(output)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return nibabel.load(output)


def test_mri_interleaved_slices_put_marker_at_its_scanner_position(write_scan, tmp_path, head):
    directions = {"read_dir": (0, 0, 1), "phase_dir": (0, 1, 0), "slice_dir": (-1, 0, 0)}
    lines = []
    for index, left_mm in enumerate([10, -2, 4]):
        image = head.image.copy()
        image[36, 22] += 5 * (left_mm == -2)
        lines += create_lines(
            to_kspace(image)[None],
            counters={"slice": index},
            position=(left_mm, 7, 20),
            **directions,
        )
    nifti = run_mri(write_scan(lines), tmp_path / "x.nii")
    voxel = np.unravel_index(nifti.get_fdata().argmax(), nifti.shape)
    left, posterior, superior = -2, 7 + 4 * 3, 20 - 10 * 2
    position_mm = nibabel.affines.apply_affine(nifti.affine, voxel)
    np.testing.assert_allclose(position_mm, [-left, -posterior, superior], atol=1e-4)
    assert nifti.header.get_zooms() == (3, 2, 6)


def test_mri_interleaved_frames_without_full_centre_unfolds_each(
    write_scan, tmp_path, head, kspace
):
    lines = [
        create_line(kspace[:, row], row, counters={"repetition": row % 2}) for row in range(64)
    ]
    frames = run_mri(write_scan(lines), tmp_path / "x.nii").get_fdata()[:, :, 0]
    errors = np.linalg.norm(frames - head.image[..., None], axis=(0, 1))
    assert errors.shape == (2,)
    assert errors.max() < 0.05 * np.linalg.norm(head.image)


def test_mri_3d_scan_gives_volume(write_scan, tmp_path, head):
    volume = head.image * np.array([0.2, 1, 0.8, 0.4])[:, None, None]
    spectrum = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(volume, 0), axis=0, norm="ortho"), 0)
    lines = []
    for partition, plane in enumerate(to_kspace(spectrum)):
        lines += create_lines(plane[None], counters={"kspace_encode_step_2": partition})
    path = write_scan(lines, build_header(partition_count=4))
    np.testing.assert_allclose(to_image(read_kspace(path).kspace[0]), spectrum, atol=1e-5)
    nifti = run_mri(path, tmp_path / "x.nii")
    np.testing.assert_allclose(nifti.get_fdata(), volume.transpose(1, 2, 0), atol=1e-5)
    assert nifti.header.get_zooms() == (3, 2, 5)


@pytest.mark.parametrize(
    ("fields", "header", "cause"),
    [
        ({"flag": ismrmrd.ACQ_IS_REVERSE}, {}, "reversed readouts"),
        ({"flag": ismrmrd.ACQ_IS_DUMMYSCAN_DATA}, {}, "no imaging acquisition"),
        ({"row": 64}, {}, "does not fit the header's 64 lines"),
        ({"center_sample": 50}, {}, "center_sample=50 does not fit"),
        ({}, {"extra": "<trajectory>spiral</trajectory>"}, "non-Cartesian"),
    ],
)
def test_read_unsupported_scan_names_cause(write_scan, fields, header, cause):
    path = write_scan([create_line(np.ones((2, 64)), **fields)], build_header(**header))
    with pytest.raises(InputError, match=cause):
        read_kspace(path)
