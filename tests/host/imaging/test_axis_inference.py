import numpy as np
import pytest

from cimcs import InputError
from cimcs.imaging.axis_inference import infer_kspace_axes, infer_volume_axes
from cimcs.imaging.formats.images import read_slices
from cimcs.imaging.scan import to_kspace


def infer_or_none(kspace, centred=True):
    """Return None where the inference asks for `axes`."""
    try:
        return infer_kspace_axes(kspace, centred, has_maps=False)
    except InputError as error:
        if "--axes" not in str(error):
            raise
        return None


@pytest.mark.parametrize("centred", [True, False])
def test_infer_kspace_axes_decisive_data_gives_letters(head, centred):
    slices = np.array([np.roll(head.image, step, 1) for step in range(3)])
    series = to_kspace(slices[:, None] * head.maps) * head.mask
    for kspace, letters in [
        (series, "tcyx"),
        (np.array([series[0], series[1, ::-1]]), "scyx"),
        (series.transpose(2, 3, 1, 0), "yxct"),
        (series[0], "cyx"),
        (series[0].transpose(1, 0, 2), "ycx"),
        (series[:, 0], "syx"),
        (np.array([head.kspace, 2 * head.kspace]), "syx"),
    ]:
        plane_axes = (letters.index("y"), letters.index("x"))
        samples = kspace if centred else np.fft.ifftshift(kspace, plane_axes)
        assert infer_or_none(samples, centred) == letters


@pytest.mark.parametrize("decay_rate", [0.05, 0.3, 1.0])
def test_infer_kspace_axes_echoes_are_never_coils(head, decay_rate):
    echoes = [head.image * np.exp(-n * decay_rate * (1.2 - head.image)) for n in range(3)]
    assert infer_or_none(to_kspace(np.array(echoes))) in ("syx", None)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_infer_kspace_axes_noisy_coils_are_never_slices(head, noise):
    samples = np.random.default_rng(0).normal(size=(4, 64, 128)).view(complex)
    kspace = (to_kspace(head.maps * head.image) + noise * samples) * head.mask
    assert infer_or_none(kspace) in ("cyx", None)


@pytest.mark.parametrize("index", [0, 2])
def test_infer_kspace_axes_dead_channel_gives_coils(head, index):
    kspace = to_kspace(head.maps * head.image) * head.mask
    assert infer_or_none(np.insert(kspace, index, 0, axis=0)) == "cyx"


def test_infer_kspace_axes_empty_middle_slice_gives_coils(head):
    kspace = to_kspace(head.maps * head.image) * head.mask
    assert infer_or_none(np.array([kspace, 0 * kspace, kspace])) == "scyx"


@pytest.mark.parametrize("peak", [100, 300, 2000])
def test_infer_kspace_axes_integer_samples_of_coils_are_never_slices(head, peak):
    kspace = to_kspace(head.maps * head.image) * head.mask
    assert infer_or_none(np.round(kspace * peak / abs(kspace).max())) in ("cyx", None)


def build_volume(head, slice_count):
    return np.array([np.roll(head.image, step, 1) for step in range(slice_count)])


@pytest.mark.parametrize("partition_count", [2, 3, 4, 7, 12])
def test_infer_axes_3d_kspace_is_never_slices(head, partition_count):
    hybrid = to_kspace(build_volume(head, partition_count))
    kspace = np.fft.fftshift(np.fft.fft(hybrid, axis=0), 0)
    assert infer_or_none(kspace) is None
    assert infer_volume_axes(kspace, centred=True) == "yxz"
    assert infer_volume_axes(hybrid, centred=True) == "syx"
    assert infer_volume_axes(hybrid.transpose(1, 2, 0), centred=True) == "yxs"


def test_infer_kspace_axes_public_data_distinguishes_coils_from_slices(shared_data):
    slices = to_kspace(read_slices(shared_data / "mri" / "S0_10slices.nii.gz"))
    assert infer_or_none(slices) == "syx"
    assert infer_or_none(np.load(shared_data / "mri" / "cartesian_ksp.npy")) == "cyx"
