import re
from pathlib import Path

import gdcm
import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io
import tifffile
from click.testing import CliRunner
from PIL import ExifTags, Image

import cimcs
from cimcs.cli import main
from cimcs.imaging.formats.bart import read_cfl
from cimcs.imaging.formats.images import read_slices
from cimcs.imaging.paper_experiment import run_paper_experiment
from cimcs.imaging.scan import to_kspace

FAST_OPTIONS = "--shifts 1 --working-set 512"
SPACE = (
    "<{0}><matrixSize><x>{1}</x><y>64</y><z>1</z></matrixSize>"
    "<fieldOfView_mm><x>{2}</x><y>96</y><z>{3}</z></fieldOfView_mm></{0}>"
)
HEADER = (
    '<?xml version="1.0" encoding="utf-8"?>'
    '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
    + SPACE.format("encodedSpace", 64, 128, 4.5)
    + SPACE.format("reconSpace", 32, 64, 3)
    + "<trajectory>{}</trajectory></encoding></ismrmrdHeader>"
)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(command_line, exit_code=0):
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def save_bart(directory, name, array):
    """Use BART's own layout: sixteen dimensions, then other sections."""
    lengths = " ".join(map(str, array.shape + (1,) * (16 - array.ndim)))
    (directory / f"{name}.hdr").write_text(f"# Dimensions\n{lengths} \n# Command\nfft 3 a b\n")
    array.astype("<c8").T.tofile(directory / f"{name}.cfl")


def save_fastmri(kspace, trajectory="cartesian", **others):
    with h5py.File("k.h5", "w") as file:
        file.update(kspace=kspace.astype("c8"), ismrmrd_header=HEADER.format(trajectory), **others)


def test_demo_defaults_ranks_cim_best_and_saves_figure(tmp_path):
    output = run_cli("demo")
    zero_filling, lasso, cim = map(float, re.findall(r"RMSE (\S+)", output))
    assert "Haar-sparse" in output
    assert "tcp://127.0.0.1" in output
    assert zero_filling > 5 * lasso > 20 * cim
    assert Image.open("cimcs-demo.png").width > 800
    assert "must end in .png" in run_cli("demo -o demo.txt", 1)


def test_paper_experiment_variable_density_ranks_methods():
    experiment = run_paper_experiment("variable", trial_count=1, etas=[1e-3, 1e-2, 0.1])
    best = {method: rmse.min() for method, rmse in experiment.rmse.items()}
    assert sorted(best, key=best.get) == ["L1 minimisation", "CIM", "LASSO", "zero filling"]
    assert experiment.rmse["CIM"].argmin() == 1
    assert np.std(experiment.images["CIM"] - experiment.truth) == pytest.approx(best["CIM"], 1e-3)


def test_mri_every_format_gives_same_image(tmp_path, head):
    kspace = head.kspace[:, 4:60].astype(np.complex64)
    expected = cimcs.reconstruct_image(kspace, shifts=1, working_set=512).image
    np.save("k.npy", kspace)
    scipy.io.savemat("k.mat", {"kspace": kspace, "te": 3.0})
    save_bart(tmp_path, "k", kspace[None])
    save_fastmri(kspace[None])
    for source, output in [
        ("npy", "a.npy"),
        ("mat", "a.nii.gz"),
        ("cfl", "a.cfl"),
        ("h5", "a.png"),
        ("h5", "b.cfl"),
    ]:
        assert "1 slice(s) of 64 x 56 from 1 coil" in run_cli(
            f"mri k.{source} -o {output} {FAST_OPTIONS}"
        )
    np.testing.assert_array_equal(np.load("a.npy"), expected)
    np.testing.assert_allclose(nibabel.load("a.nii.gz").get_fdata()[..., 0], abs(expected), 1e-6)
    assert (tmp_path / "a.hdr").read_text() == "# Dimensions\n1 64 56 1\n"
    for name in ("a.cfl", "b.cfl"):
        np.testing.assert_allclose(np.fromfile(name, "<c8").reshape(56, 64).T, expected, 1e-6)
    grey = 255 * abs(expected) / abs(expected).max()
    np.testing.assert_allclose(Image.open("a.png"), grey, atol=0.51)


def test_mri_bart_stack_with_maps_and_mask_is_recovered(tmp_path, head):
    images = np.stack([head.image, head.image[::-1]])
    coils_last = to_kspace(images[:, None] * head.maps).transpose(2, 3, 1, 0)
    save_bart(tmp_path, "k", np.expand_dims(coils_last, (2, *range(4, 13))))
    save_bart(tmp_path, "s", head.maps.transpose(1, 2, 0)[:, :, None])
    save_bart(tmp_path, "p", head.mask)
    assert "35.0% sampled" in run_cli(
        f"mri k.cfl --maps s.cfl --mask p.cfl -o x.cfl {FAST_OPTIONS}"
    )
    result = read_cfl(tmp_path / "x.cfl")
    assert result.shape == (64, 64, *[1] * 11, 2)
    assert np.std(result.squeeze().transpose(2, 0, 1) - images) < 0.01


def test_mri_fastmri_mask_selects_columns(head):
    columns = (np.arange(64) % 2 == 0) | (abs(np.arange(64) - 32) < 6)
    save_fastmri(to_kspace(head.maps * head.image)[None], mask=columns)
    assert "4 coil(s) (axes scyx), 59.4% sampled" in run_cli(f"mri k.h5 -o x.npy {FAST_OPTIONS}")
    assert np.std(abs(np.load("x.npy")[0]) - head.image) < 0.01


def test_mri_fastmri_padding_counts_as_unsampled(head):
    kspace, columns = to_kspace(head.image)[None], np.arange(64) % 4 != 1
    kspace[..., :8] = kspace[..., -8:] = 0
    save_fastmri(kspace * columns, mask=columns.astype(np.float32))
    assert "56.2% sampled" in run_cli("mri k.h5 -o x.npy --rounds 0")


def test_mri_nifti_output_has_only_known_geometry(head):
    np.save("k.npy", to_kspace(head.image))
    save_fastmri(to_kspace(head.image)[None])
    for source, zooms, unit in [
        ("npy", (1, 1, 1), "unknown"),
        ("h5", (2, 1.5, 3), "mm"),
        ("h5 --axes tyx", (2, 1.5, 3), "mm"),
    ]:
        run_cli(f"mri k.{source} -o x.nii")
        header = nibabel.load("x.nii").header
        assert (header.get_zooms(), header.get_xyzt_units()[0]) == (zooms, unit)
        assert header["qform_code"] == header["sform_code"] == 0


def test_mri_empty_second_map_set_is_ignored(tmp_path, head):
    save_bart(tmp_path, "k", to_kspace(head.image * head.maps).transpose(1, 2, 0)[:, :, None])
    maps = head.maps.transpose(1, 2, 0)[:, :, None]
    save_bart(tmp_path, "s", np.stack([maps, 0 * maps], axis=4))
    run_cli("mri k.cfl --maps s.cfl -o x.npy")
    np.testing.assert_allclose(np.load("x.npy"), head.image, atol=1e-5)


def test_mri_second_map_set_is_used(tmp_path, head):
    other_maps = head.maps * 1j ** np.arange(4)[:, None, None]
    coil_images = head.image * head.maps + 0.3 * head.image.T * other_maps
    save_bart(tmp_path, "k", to_kspace(coil_images).transpose(1, 2, 0)[:, :, None])
    sets = np.stack([head.maps, other_maps], axis=-1).transpose(1, 2, 0, 3)
    save_bart(tmp_path, "s", sets[:, :, None])
    assert "two sets of coil maps" in run_cli("mri k.cfl --maps s.cfl -o x.npy")


def test_mri_bart_volume_and_hybrid_space_give_same_images(tmp_path, head):
    volume = head.image * np.linspace(1, 2, 6)[:, None, None]
    spectrum = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(volume, 0), axis=0, norm="ortho"), 0)
    for data, letters in [(volume, "syxc"), (spectrum, "yxzc")]:
        save_bart(tmp_path, "k", to_kspace(data))
        assert f"axes {letters}" in run_cli("mri k.cfl -o x.npy")
        np.testing.assert_allclose(np.load("x.npy"), volume, atol=1e-5)


def test_mri_series_is_written_on_time_axis(tmp_path, head):
    images = head.image * np.arange(1, 7).reshape(2, 3, 1, 1)
    np.save("k.npy", to_kspace(images))
    for name in ("x.nii", "x.cfl"):
        run_cli(f"mri k.npy --axes styx -o {name}")
    volume = nibabel.load("x.nii").get_fdata()
    np.testing.assert_allclose(volume, images.transpose(2, 3, 0, 1), atol=1e-5)
    bart_array = read_cfl(tmp_path / "x.cfl")
    assert (bart_array.shape[5], bart_array.shape[13]) == (3, 2)
    np.testing.assert_allclose(bart_array.squeeze(), images.transpose(2, 3, 1, 0), atol=1e-5)


def save_dicom(name, pixels, interpretation="MONOCHROME2", **elements):
    dicom = pydicom.Dataset()
    dicom.update({"SOPClassUID": pydicom.uid.MRImageStorage, **elements})
    dicom.set_pixel_data(pixels, interpretation, 16)
    dicom.save_as(name, enforce_file_format=True)


def create_rescale_group(slope, intercept):
    group, rescale = pydicom.Dataset(), pydicom.Dataset()
    rescale.update({"RescaleSlope": slope, "RescaleIntercept": intercept})
    group.PixelValueTransformationSequence = [rescale]
    return group


def test_read_slices_dicom_variants_give_displayed_values(tmp_path):
    pixels = np.arange(512, dtype=np.uint16).reshape(2, 16, 16)
    groups = [create_rescale_group(2, 50), create_rescale_group(3, 0)]
    save_dicom("shared", pixels, SharedFunctionalGroupsSequence=groups[:1])
    save_dicom("per_frame", pixels, PerFrameFunctionalGroupsSequence=groups)
    save_dicom("inverted", pixels[0], "MONOCHROME1")
    save_dicom("plain", pixels[1])
    reader, codec, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName("plain")
    assert reader.Read()
    codec.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    codec.SetInput(reader.GetImage())
    assert codec.Change()
    writer.SetFileName("lossless")
    writer.SetFile(reader.GetFile())
    writer.SetImage(codec.GetOutput())
    assert writer.Write()
    for name, expected in [
        ("shared", 2 * pixels + 50),
        ("per_frame", [2 * pixels[0] + 50, 3 * pixels[1]]),
        ("inverted", 255 - pixels[:1]),
        ("lossless", pixels[1:]),
    ]:
        np.testing.assert_array_equal(read_slices(tmp_path / name), expected)


def test_read_slices_float64_tiff_and_rgb_nifti_give_grey_levels(tmp_path, head):
    tifffile.imwrite("a.tif", [head.image, 2 * head.image])
    np.testing.assert_array_equal(read_slices(tmp_path / "a.tif"), [head.image, 2 * head.image])
    colours = np.full((16, 12, 1), np.array((200, 250, 30), [(name, "u1") for name in "RGB"]))
    nibabel.Nifti1Image(colours, np.eye(4)).to_filename("a.nii")
    np.testing.assert_allclose(read_slices(tmp_path / "a.nii"), np.full((1, 16, 12), 160))


def test_read_slices_tiff_pages_exif_and_palette_are_decoded(tmp_path, head):
    pixels = (head.image[:, :50] * 60000).astype(np.uint16)
    first, *others = map(Image.fromarray, (pixels, pixels // 2, pixels[::8, ::8]))
    first.save("a.tif", save_all=True, append_images=others)
    np.testing.assert_array_equal(read_slices(tmp_path / "a.tif"), [pixels, pixels // 2])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90° clockwise for display.
    first.save("a.png", exif=exif)
    np.testing.assert_array_equal(read_slices(tmp_path / "a.png"), [np.rot90(pixels, -1)])
    dicom = pydicom.examples.palette_color
    tables = (dicom[f"{name}PaletteColorLookupTableData"] for name in ("Red", "Green", "Blue"))
    grey = np.mean([np.frombuffer(table.value, "<u2") for table in tables], axis=0)
    np.testing.assert_array_equal(read_slices(Path(dicom.filename)), [grey[dicom.pixel_array]])


def test_repeat_mri_record_reproduces_image(head):
    np.save("k.npy", np.fft.ifftshift(head.kspace))
    assert "--not-centred" in run_cli("mri k.npy -o x.npy", 1)
    run_cli(f"mri k.npy -o x.npy --not-centred --seed 5 --record {FAST_OPTIONS}")
    assert "is the same as" in run_cli("repeat x.npy.record.json")


def test_read_slices_png_nifti_and_dicom_match_written_values(tmp_path, head):
    pixels = (head.image[:, :50] * 60000).astype(np.uint16)
    Image.fromarray(pixels).save("a.png")
    volume = np.dstack([pixels, pixels // 2])[..., None]
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename("a.nii.gz")
    dicom = pydicom.Dataset()
    dicom.SOPClassUID, dicom.RescaleSlope, dicom.RescaleIntercept = pydicom.uid.MRImageStorage, 2, 1
    dicom.set_pixel_data(pixels, "MONOCHROME2", 16)
    dicom.save_as("IM0001", enforce_file_format=True)
    np.testing.assert_array_equal(read_slices(tmp_path / "a.png"), [pixels])
    np.testing.assert_array_equal(read_slices(tmp_path / "a.nii.gz"), [pixels, pixels // 2])
    np.testing.assert_array_equal(read_slices(tmp_path / "IM0001"), [2.0 * pixels + 1])


def test_mri_simulate_scores_four_methods(head):
    Image.fromarray((head.image * 255).astype(np.uint8)).save("head.png")
    output = run_cli(f"mri --simulate head.png --fraction 0.3 {FAST_OPTIONS}")
    psnr, ssim = np.array(re.findall(r"PSNR +(\S+) dB +SSIM (\S+)", output), float).T
    assert "30.0% sampled" in output
    assert (len(psnr), psnr.argmin(), psnr.argmax(), ssim.argmax()) == (4, 0, 3, 3)
    assert Image.open("cimcs-mri.png").width > 1000


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("k.h5 -o x.npy", "'radial': non-Cartesian"),
        ("short.cfl -o x.npy", "holds 8 bytes"),
        ("alone.cfl -o x.npy", "alone.hdr"),
        ("junk.h5 -o x.npy", "cannot read junk.h5"),
        ("--simulate junk.dcm", "not DICOM"),
        ("junk.png -o x.npy", "add --simulate"),
        ("--simulate junk.png -o junk.png", "already uses it"),
        ("k.npy -o x.jpg", "must end in"),
        ("k.npy -o nowhere/x.npy", "no directory"),
        ("k.npy -o x.npy --slice 0", "--slice is only for --simulate"),
        ("--simulate k.npy --slice 1", "--slice must be from 0 to 0"),
        ("--simulate k.npy --fraction 25", "fraction must be"),
    ],
)
def test_mri_invalid_input_prints_one_line_error(tmp_path, head, command_line, cause):
    np.save("k.npy", head.kspace)
    save_fastmri(head.kspace[None], "radial")
    save_bart(tmp_path, "short", head.kspace)
    for name in ("short.cfl", "alone.cfl", "junk.h5", "junk.dcm", "junk.png"):
        (tmp_path / name).write_text("12345678")
    output = run_cli(f"mri {command_line}", 1)
    assert cause in output
    assert output.count("\n") == 1


def test_mri_3d_kspace_reports_shape_of_written_image(head):
    volume = np.array([head.image[:, 8:56]] * 3)
    np.save("k.npy", np.fft.fftshift(np.fft.fft(to_kspace(volume), axis=0), 0))
    np.save("mask.npy", np.ones((3, 64, 48)) * (np.arange(3) < 2)[:, None, None])
    output = run_cli("mri k.npy --axes zyx --mask mask.npy --rounds 0 -o a.npy")
    assert "3 slice(s) of 64 x 48" in output
    assert np.load("a.npy").shape == (3, 64, 48)
