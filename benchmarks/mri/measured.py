"""`reconstruct_image`, untuned, against BART at its best, on a measured 8-coil scan.

BART's search takes minutes, once.
"""

import hashlib
import resource
import time
from typing import NamedTuple

import click
import numpy as np
import scipy.ndimage
from skimage.metrics import structural_similarity

import cimcs
from cimcs.imaging.formats.bart import read_cfl
from cimcs.imaging.masks import compute_frequency_radius, draw_mask
from cimcs.imaging.scan import to_image
from harness.options import cache_option, data_option
from harness.tables import print_table
from mri.peers import run_bart

SEED = 2027
CALIBRATION_WIDTH = 20
OBJECT_THRESHOLD = 0.1  # of the reference's peak
BART_REGULARISERS = {"L1": "-l1 -r {}", "TV": "-u 0.05 -R T:3:0:{}"}


class Case(NamedTuple):
    pattern: str
    acceleration: int
    noise: float  # the deviation of each part of a sample, over the reference's peak


CASES = (
    Case("points", 4, 0.0),
    Case("lines", 3, 0.0),
    Case("points", 8, 0.0),
    Case("lines", 6, 0.005),
    Case("points", 6, 0.015),
    Case("lines", 4, 0.02),
    Case("points", 3, 0.03),
    Case("uniform points", 5, 0.01),
)


def undersample_scan(full, case, seed):
    """Noisy k-space, with a full centre and a density of 1/k unless the pattern is uniform."""
    rows, columns = full.shape[1:]
    shape = (1, columns) if case.pattern == "lines" else (rows, columns)
    density = np.maximum(compute_frequency_radius(shape), 1e-3) ** (
        0 if "uniform" in case.pattern else -1
    )
    half = CALIBRATION_WIDTH // 2
    density[tuple(slice(max(0, n // 2 - half), n // 2 + half) for n in shape)] = np.inf
    mask = draw_mask(density, 1 / case.acceleration, seed)
    deviation = case.noise * combine_coils(full).max()
    real, imaginary = np.random.default_rng(seed).normal(0, deviation, (2, *full.shape))
    return ((full + real + 1j * imaginary) * mask).astype(np.complex64)


def combine_coils(kspace):
    return np.linalg.norm(to_image(kspace), axis=0)


def score_image(image, reference):
    """PSNR in dB and SSIM of the magnitude inside the object, after a least-squares gain."""
    peak = reference.max()
    inside = scipy.ndimage.binary_fill_holes(
        scipy.ndimage.binary_closing(reference > OBJECT_THRESHOLD * peak, iterations=3)
    )
    magnitude = np.abs(image).astype(float)
    magnitude *= (magnitude * reference)[inside].sum() / (magnitude[inside] ** 2).sum()
    _, similarity = structural_similarity(reference, magnitude, data_range=peak, full=True)
    mean_square = np.mean((magnitude - reference)[inside] ** 2)
    return float(10 * np.log10(peak**2 / mean_square)), float(similarity[inside].mean())


def run_bart_cached(cache_directory, command, *arrays):
    """The output of a BART command and its CPU seconds."""
    key = hashlib.sha256(command.encode() + b"".join(each.tobytes() for each in arrays))
    path = cache_directory / f"{key.hexdigest()[:16]}.npz"
    if not path.exists():
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        output = run_bart(command, *arrays)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        np.savez(path.with_suffix(".partial.npz"), output=output, seconds=seconds)
        path.with_suffix(".partial.npz").replace(path)
    with np.load(path) as stored:
        return stored["output"], float(stored["seconds"])


def search_bart(cache_directory, kspace, reference, regulariser, first_exponent):
    """Step λ by factors of 2 until PSNR falls on both sides.

    Returns PSNR, SSIM, λ, and the CPU seconds of `ecalib` and five runs of `pics`.
    """
    maps, calibration_seconds = run_bart_cached(cache_directory, "ecalib -m1", kspace)
    scores, seconds, best = {}, [], first_exponent
    while pending := [each for each in (best, best - 1, best + 1) if each not in scores]:
        options = BART_REGULARISERS[regulariser].format(2.0 ** pending[0])
        image, run_seconds = run_bart_cached(
            cache_directory, f"pics -S -i 300 {options}", kspace, maps
        )
        scores[pending[0]] = score_image(image[0], reference)
        seconds.append(run_seconds)
        best = max(scores, key=scores.get)
    return *scores[best], 2.0**best, calibration_seconds + 5 * float(np.mean(seconds))


def load_scan(data_directory):
    return np.squeeze(read_cfl(data_directory / "mri" / "full.cfl")).transpose(2, 0, 1)


def compare_methods(full, cache_directory, reconstruct):
    reference, gains = combine_coils(full).astype(float), []

    def measure_rows():
        for index, case in enumerate(CASES):
            kspace = undersample_scan(full, case, SEED + index)
            first_exponent = round(np.log2(0.004 + case.noise))
            peers = {
                name: search_bart(
                    cache_directory, kspace, reference, name, first_exponent - (name == "TV")
                )
                for name in BART_REGULARISERS
            }
            name = max(peers, key=peers.get)
            peer_psnr, peer_ssim, weight, _ = peers[name]
            warm_psnr, _ = score_image(reconstruct(kspace, rounds=0), reference)
            start = time.process_time()
            image = reconstruct(kspace)
            seconds = time.process_time() - start
            psnr, ssim = score_image(image, reference)
            gains.append(psnr - peer_psnr)
            yield [
                f"{case.pattern}, {case.acceleration}x, noise {case.noise:.1%}",
                f"{name}, {weight:.2g}",
                *(f"{each:.2f}" for each in (peer_psnr, psnr)),
                *(f"{each:+.2f}" for each in (gains[-1], psnr - warm_psnr)),
                *(f"{each:.3f}" for each in (peer_ssim, ssim)),
                seconds / min(peer[-1] for peer in peers.values()),
            ]

    header = ["case", "BART's best", "BART, dB", "cimcs, dB", "over BART", "L0 stage adds"]
    print_table([*header, "BART, SSIM", "cimcs, SSIM", "time over BART's"], measure_rows())
    print(f"Over BART: least {min(gains):+.2f} dB, mean {np.mean(gains):+.2f} dB.")


def reconstruct_default(kspace, **options):
    return cimcs.reconstruct_image(kspace, axes="cyx", **options).image


@click.command(help=__doc__)
@data_option()
@cache_option(required=True)
def main(data, cache_directory):
    compare_methods(load_scan(data), cache_directory, reconstruct_default)
