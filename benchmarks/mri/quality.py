"""One coil: PSNR of `reconstruct_image`, untuned, against BART and SigPy at their best λ.

About 15 minutes for all tables.
"""

from unittest import mock

import click
import numpy as np
import scipy.ndimage

import cimcs
from cimcs.annealing.annealer import SupportSelection
from cimcs.imaging.formats.images import read_slices
from cimcs.imaging.masks import compute_frequency_radius, random_mask
from cimcs.imaging.paper_experiment import sample_slice
from cimcs.imaging.scan import to_image, to_kspace
from cimcs.imaging.simulation import compute_psnr_db
from cimcs.imaging.tiles import TileAnnealer
from harness.options import data_option
from harness.tables import print_table
from mri.peers import LAMBDAS, reconstruct_single_coil, solve_with_bart, solve_with_sigpy

SEED = 2027
SIGPY_LAMBDAS = (3e-4, 1e-3, 3e-3, 1e-2)


def solve_with_cimcs(kspace, mask=None, **options):
    return cimcs.reconstruct_image(kspace, mask, **options).image


def solve_with_threshold(kspace, mask=None):
    """Reconstruct with the threshold |h| > η in place of each anneal."""

    def select_by_threshold(self, source, x, fields, eta):
        return SupportSelection(np.abs(fields) > eta, 0, 0)

    with mock.patch.object(TileAnnealer, "choose_support", select_by_threshold):
        return solve_with_cimcs(kspace, mask)


def compute_psnr_scores(truth, kspace, mask, columns):
    methods = {
        "zero filling": lambda: [to_image(kspace)],
        "SigPy": lambda: reconstruct_single_coil(solve_with_sigpy, kspace, mask, SIGPY_LAMBDAS),
        "BART": lambda: reconstruct_single_coil(solve_with_bart, kspace, mask, LAMBDAS),
        "BART, real": lambda: reconstruct_single_coil(solve_with_bart, kspace, mask, LAMBDAS, "-c"),
        "warm start": lambda: [solve_with_cimcs(kspace, mask, rounds=0)],
        "threshold": lambda: [solve_with_threshold(kspace, mask)],
        "cimcs": lambda: [solve_with_cimcs(kspace, mask)],
        "BART, denoised": lambda: (
            solve_with_bart(kspace[None], np.ones((1, *mask.shape)), weight) for weight in LAMBDAS
        ),
        "cimcs, denoised": lambda: [solve_with_cimcs(kspace, mask, keep_samples=False)],
    }
    return [max(compute_psnr_db(image, truth) for image in methods[name]()) for name in columns]


def print_psnr_table(title, cases, columns):
    """Print the PSNR of each method in `columns`. `cases` are (name, truth, k-space, mask)."""
    gains = []

    def generate_rows():
        for name, truth, kspace, mask in cases:
            row = compute_psnr_scores(truth, kspace * mask, mask, columns)
            gains.append(row[columns.index("cimcs")] - row[columns.index("BART")])
            yield [name, *(f"{value:.2f}" for value in row), f"{gains[-1]:+.2f}"]

    print_table([title, *columns, "over BART"], generate_rows())
    print(f"Over BART: minimum {min(gains):+.2f} dB, mean {np.mean(gains):+.2f} dB.\n")


def load_images(data):
    stack = read_slices(data / "S0_10slices.nii.gz")
    return {
        "T1, 256²": np.load(data / "t1_coronal_slice.npy"),
        "axial, 512²": np.load(data / "example_mri_ref_image_2d.npy"),
        **{f"S0 slice {index}, 128²": image for index, image in enumerate(stack)},
    }


def report_variable_density(data):
    cases = [
        (name, image, to_kspace(image), random_mask(image.shape, 0.25, seed=SEED + index))
        for index, (name, image) in enumerate(load_images(data).items())
    ]
    columns = ["zero filling", "SigPy", "BART", "BART, real", "warm start", "threshold", "cimcs"]
    print_psnr_table("25% variable density", cases, columns)


def report_other_sampling(data):
    images = load_images(data)
    rng = np.random.default_rng(SEED)
    t1 = images["T1, 256²"]
    axial = images["axial, 512²"]
    s0 = images["S0 slice 5, 128²"]
    cases = [
        ("axial, its 19% of rows", axial, np.load(data / "example_mri_cartesian_mask_2d.npy") > 0),
        ("S0, its 12.5% Poisson disc", s0, np.load(data / "2d_cartesian_poisson_disk.npy") > 0),
    ]
    for name, image in (("T1", t1), ("S0", s0)):
        phase = scipy.ndimage.gaussian_filter(rng.normal(size=image.shape), len(image) / 10)
        detail = scipy.ndimage.gaussian_filter(rng.normal(size=image.shape), 1.5)
        smooth = image * np.exp(1j * phase / phase.std())
        mask = random_mask(image.shape, 0.25, seed=SEED)
        probability = 0.8 * np.exp(-0.5 * (compute_frequency_radius(image.shape) / 0.23) ** 2)
        cases += [
            (f"{name}, 25% of rows", image, random_mask(image.shape, 0.25, "lines", SEED)),
            (f"{name}, 25% with holes in the centre", image, rng.random(image.shape) < probability),
            (f"{name}, smooth phase", smooth, mask),
            (f"{name}, rough phase", smooth * np.exp(0.3j * detail / detail.std()), mask),
        ]
    cases = [(name, image, to_kspace(image), mask) for name, image, mask in cases]
    print_psnr_table(
        "case", cases, ["zero filling", "SigPy", "BART", "warm start", "threshold", "cimcs"]
    )


def report_noise(data):
    images = load_images(data)
    rng = np.random.default_rng(SEED)
    cases = []
    for name in ("T1, 256²", "S0 slice 5, 128²"):
        for noise_fraction in (0.005, 0.02):
            image = images[name]
            real, imaginary = rng.normal(0, noise_fraction * image.max(), (2, *image.shape))
            kspace = to_kspace(image) + real + 1j * imaginary
            mask = random_mask(image.shape, 0.25, seed=SEED)
            cases.append((f"{name}, noise {noise_fraction:.1%}", image, kspace, mask))
    columns = ["SigPy", "BART", "warm start", "threshold", "cimcs"]
    print_psnr_table("case", cases, [*columns, "BART, denoised", "cimcs, denoised"])


def report_edge_cases(data):
    """Edge-case inputs, on the slice that matplotlib ships."""
    image = sample_slice()[::2, ::2]
    mask = random_mask(image.shape, 0.25, seed=SEED)
    odd = image[:127, 9:110]
    row = random_mask(image.shape, 0.35, "lines", SEED)[:, 0]
    cases = [
        ("as it is", image, mask),
        ("scaled by 1e-6", image * 1e-6, mask),
        ("scaled by 1e6", image * 1e6, mask),
        ("uint16", (image * 4095).astype(np.uint16), mask),
        ("127 x 101", odd, random_mask(odd.shape, 0.25, seed=SEED)),
        ("mask of 0/1 floats", image, mask.astype(float)),
        ("one row for all lines", image, row),
        ("fully sampled", image, np.ones(image.shape)),
    ]
    cases = [(name, image, to_kspace(image), mask) for name, image, mask in cases]
    print_psnr_table("kind", cases, ["SigPy", "BART", "cimcs"])


TABLES = {
    "variable_density": report_variable_density,
    "other_sampling": report_other_sampling,
    "noise": report_noise,
    "kinds": report_edge_cases,
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@data_option()
def main(tables, data):
    for name in tables or TABLES:
        TABLES[name](data / "mri")
