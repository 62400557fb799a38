"""Generators of the problem types on which the default solver is measured."""

import numpy as np
import scipy.fft
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from cimcs.synthetic import Instance, random_instance


def _build_instance(A, x, noise, rng):
    return Instance(A, A @ x + noise * rng.standard_normal(A.shape[0]), x)


def _generate_signal(size, sparseness, rng):
    return rng.standard_normal(size) * (rng.random(size) < sparseness)


def generate_gaussian(size, seed, noise=0.0):
    return random_instance(size, 0.6, 0.2, noise, seed=seed)


def generate_correlated(size, seed, noise=0.0, correlation=0.7):
    return random_instance(size, 0.6, 0.1, noise, correlation=correlation, seed=seed)


def generate_ill_conditioned(size, seed, noise=0.0, condition=100):
    """Singular values spread evenly, in the logarithm, over a factor of `condition`."""
    rng = np.random.default_rng(seed)
    row_count = round(0.6 * size)
    A = np.linalg.qr(rng.standard_normal((size, row_count)))[0].T
    A = (
        np.linalg.qr(rng.standard_normal((row_count, row_count)))[0]
        * np.geomspace(1, condition, row_count)
        @ A
    )
    return _build_instance(
        A / np.linalg.norm(A, axis=0), _generate_signal(size, 0.1, rng), noise, rng
    )


def generate_tall(size, seed, noise=0.0, correlation=0.5):
    return random_instance(size, 10, 0.1, noise, correlation=correlation, seed=seed)


def generate_sparse(size, seed, noise=0.0):
    """20 Gaussian entries in an average column."""
    rng = np.random.default_rng(seed)
    row_count = size // 2
    A = scipy.sparse.random_array(
        (row_count, size),
        density=20 / row_count,
        format="csc",
        rng=rng,
        data_sampler=rng.standard_normal,
    )
    return _build_instance(A / np.sqrt(20), _generate_signal(size, 0.1, rng), noise, rng)


def generate_complex_gaussian(size, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    row_count = size // 2
    A = rng.standard_normal((row_count, 2 * size)).view(complex) / np.sqrt(2 * row_count)
    x = _generate_signal(size, 0.15, rng) * np.exp(2j * np.pi * rng.random(size))
    return Instance(A, A @ x + noise * rng.standard_normal(2 * row_count).view(complex), x)


def generate_zero_one(size, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    row_count = size // 2
    A = (rng.random((row_count, size)) < 0.5) / np.sqrt(row_count / 2)
    return _build_instance(A, _generate_signal(size, 0.1, rng), noise, rng)


def generate_compressible(size, seed, noise=0.0, decay=1.0):
    """No zeros: the magnitudes decay as a power of their rank."""
    rng = np.random.default_rng(seed)
    x = 10 * rng.choice([-1, 1], size) * (1.0 + rng.permutation(size)) ** -decay
    return _build_instance(random_instance(size, 0.4, 0, seed=seed + 1).A, x, noise, rng)


def generate_partial_dct(size, seed, noise=0.0):
    """A quarter of the DCT frequencies, as an operator; 5% of the entries are non-zero."""
    rng = np.random.default_rng(seed)
    frequencies = rng.permutation(size)[: size // 4]

    def apply_adjoint(z):
        spectrum = np.zeros(size)
        spectrum[frequencies] = z
        return 2 * scipy.fft.idct(spectrum, norm="ortho")

    def apply_forward(x):
        return 2 * scipy.fft.dct(x, norm="ortho")[frequencies]

    A = LinearOperator((frequencies.size, size), apply_forward, apply_adjoint, dtype=float)
    return _build_instance(A, _generate_signal(size, 0.05, rng), noise, rng)
