"""Simulated scans against BART's search over five values of λ. The error is the image's RMSE."""

import ismrmrd
import numpy as np
import scipy.ndimage

import cimcs
from cimcs.imaging.calibration import get_central_region
from cimcs.imaging.masks import random_mask
from cimcs.imaging.paper_experiment import sample_slice
from cimcs.imaging.scan import to_kspace
from harness.features import ALL_INTERFACES, CLI, PYTHON, SEED, SOCKET, Feature, Workload
from mri.peers import FIVE_LAMBDAS, reconstruct_single_coil, run_bart, solve_with_bart

COIL_COUNT = 8
CALIBRATION_WIDTH = 20
COIL_SIZES = (44, 76, 240)
SPACE_XML = (
    "<matrixSize><x>{0}</x><y>{0}</y><z>1</z></matrixSize>"
    "<fieldOfView_mm><x>240</x><y>240</y><z>5</z></fieldOfView_mm>"
)
HEADER_XML = (
    '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><experimentalConditions>'
    "<H1resonanceFrequency_Hz>63500000</H1resonanceFrequency_Hz></experimentalConditions><encoding>"
    f"<encodedSpace>{SPACE_XML}</encodedSpace><reconSpace>{SPACE_XML}</reconSpace>"
    "<encodingLimits><kspace_encoding_step_1><center>{1}</center></kspace_encoding_step_1>"
    "</encodingLimits><trajectory>cartesian</trajectory></encoding></ismrmrdHeader>"
)


def generate_image(size):
    """Return the sample slice at `size` x `size`, with added fine detail."""
    image = scipy.ndimage.zoom(sample_slice(), size / 256, order=1)
    return image * (1 + 0.02 * np.random.default_rng(SEED).standard_normal(image.shape))


def build_workload(truth, kspace, axes, generate_bart_images, prepare_command):
    def compute_rmse(image):
        return float(np.sqrt(np.mean((np.abs(image) - truth) ** 2)))

    return Workload(
        lambda machine: cimcs.reconstruct_image(kspace, axes=axes, machine=machine).image,
        compute_rmse,
        lambda _: [("BART", lambda: min(generate_bart_images(), key=compute_rmse))],
        prepare_command,
    )


def prepare_single_coil(size, workspace):
    truth = generate_image(size)
    mask = random_mask(truth.shape, 0.25, seed=SEED)
    kspace = to_kspace(truth) * mask

    def prepare_command():
        np.save(workspace.directory / "kspace.npy", kspace)
        return workspace.create_array_job("mri", "kspace.npy")

    def generate_bart_images():
        return reconstruct_single_coil(solve_with_bart, kspace, mask, FIVE_LAMBDAS)

    return build_workload(truth, kspace, "yx", generate_bart_images, prepare_command)


def write_ismrmrd(path, kspace):
    """Write the sampled lines of a square `kspace`, shape (coils, y, x)."""
    size = kspace.shape[-1]
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(HEADER_XML.format(size, size // 2))
        for row in np.flatnonzero(kspace.any(axis=(0, 2))):
            samples = kspace[:, row].astype(np.complex64)
            line = ismrmrd.Acquisition.from_array(samples, center_sample=size // 2)
            line.idx.kspace_encode_step_1 = row
            dataset.append_acquisition(line)


def prepare_coils(size, workspace):
    truth = generate_image(size)
    mask = np.broadcast_to(random_mask(truth.shape, 0.3, "lines", SEED), truth.shape).copy()
    mask[get_central_region(mask.shape, (CALIBRATION_WIDTH, size))] = True
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    centres = 1.6 * np.exp(2j * np.pi * np.arange(COIL_COUNT) / COIL_COUNT)
    maps = 1 / (x + 1j * y - centres[:, None, None])
    noise = np.random.default_rng(SEED).normal(0, 0.005, (*maps.shape, 2)) @ [1, 1j]
    kspace = (to_kspace(truth * maps / np.linalg.norm(maps, axis=0)) + noise) * mask

    def prepare_command():
        path = workspace.create_directory() / "scan.h5"
        write_ismrmrd(path, kspace)
        return workspace.create_array_job("mri", path)

    def generate_bart_images():
        bart_maps = run_bart("ecalib -m1", kspace)
        return (solve_with_bart(kspace, bart_maps, weight) for weight in FIVE_LAMBDAS)

    return build_workload(truth, kspace, "cyx", generate_bart_images, prepare_command)


FEATURES = [
    Feature("MRI, 1 coil", (56, 124, 392), "", prepare_single_coil, ALL_INTERFACES),
    Feature("MRI, 8 coils", COIL_SIZES, "", prepare_coils, (PYTHON, SOCKET)),
    Feature("MRI, 8 coils, ISMRMRD", COIL_SIZES, "", prepare_coils, (CLI,)),
]
