"""BART (Debian's `bart`) and SigPy, as the MRI benchmarks call them. Arrays are (coils, y, x)."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cimcs.imaging.formats.bart import read_cfl, write_cfl
from cimcs.imaging.scan import to_image, to_kspace

FIVE_LAMBDAS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
LAMBDAS = (3e-5, *FIVE_LAMBDAS, 3e-2)


def run_bart(command, *arrays):
    with tempfile.TemporaryDirectory() as directory:
        names = [Path(directory) / str(index) for index in range(len(arrays) + 1)]
        for name, array in zip(names, arrays, strict=False):
            write_cfl(name.with_suffix(".cfl"), array.transpose(1, 2, 0)[:, :, None])
        subprocess.run(["bart", *command.split(), *names], check=True, capture_output=True)
        return read_cfl(names[-1].with_suffix(".cfl"))[:, :, 0].transpose(2, 0, 1)


def solve_with_bart(kspace, maps, weight, options=""):
    image = run_bart(f"pics -S -l1 -i 100 -r {weight} {options}", kspace, maps)[0]
    # Unless each side is a multiple of 4, BART's image has an origin and a phase of its own.
    zero_filled = (maps.conj() * to_image(kspace)).sum(axis=0)
    overlaps = np.fft.ifft2(np.fft.fft2(zero_filled) * np.fft.fft2(image).conj())
    shift = np.unravel_index(np.abs(overlaps).argmax(), image.shape)
    return np.roll(image, shift, (0, 1)) * np.sign(overlaps[shift])


def solve_with_sigpy(kspace, maps, weight):
    """SigPy does not scale its data, so `weight` is relative to the zero-filled image's peak."""
    from sigpy.mri.app import L1WaveletRecon

    peak = np.linalg.norm(to_image(kspace), axis=0).max()
    return peak * L1WaveletRecon(kspace / peak, maps, weight, show_pbar=False).run()


def reconstruct_single_coil(method, kspace, mask, weights, *options):
    """Yield an image for each weight, with the measured k-space samples restored."""
    for weight in weights:
        image = method(kspace[None], np.ones((1, *kspace.shape), complex), weight, *options)
        yield to_image(np.where(mask, kspace, to_kspace(image)))
