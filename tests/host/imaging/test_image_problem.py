"""The matrix-free problem against Eq. 14 written out in dense matrices."""

import numpy as np
import pytest
import pywt
import scipy.optimize

import cimcs
from cimcs.annealing.annealer import AnnealSettings
from cimcs.bases.wavelets import WaveletBasis
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.lasso import minimise_l1, solve_lasso
from cimcs.imaging.problem import ImageProblem
from cimcs.imaging.scan import Scan, to_kspace
from cimcs.imaging.tiles import TileAnnealer, build_tile_indices

SHAPE = (16, 12)
GAMMA = 0.01
SHIFT = (1, 3)
BASIS = WaveletBasis(SHAPE, "db2", 2)


def build_dense_system(kspace, mask, maps, component_count, gamma=GAMMA, shift=SHIFT):
    """Real A and y, over wavelet coefficients, with rows for the smoothness term."""

    def compute_coefficients(x):
        bands = pywt.wavedec2(np.roll(x, shift, (0, 1)), "db2", "periodization", 2)
        return pywt.coeffs_to_array(bands)[0]

    def apply_stacked_operator(x):
        second_differences = [np.roll(x, 1, axis) - 2 * x + np.roll(x, -1, axis) for axis in (1, 2)]
        return np.concatenate(
            [to_kspace(x)[:, mask].ravel(), np.sqrt(gamma) * np.ravel(second_differences)]
        )

    A = cimcs.dense_operator(lambda x: apply_stacked_operator(maps * x), SHAPE)
    A = A @ cimcs.dense_operator(compute_coefficients, SHAPE).T
    y = np.pad(kspace[:, mask].ravel(), (0, 2 * kspace.size))
    A = np.block([[A.real, -A.imag], [A.imag, A.real]])[:, : component_count * mask.size]
    return A, np.concatenate([y.real, y.imag])


def generate_random_scan(coil_count, rng):
    kspace, maps = rng.normal(size=(2, coil_count, *SHAPE, 2)) @ [1, 1j]
    maps = maps / np.linalg.norm(maps, axis=0) if coil_count > 1 else np.ones((1, *SHAPE))
    return kspace, rng.random(SHAPE) < 0.5, maps


@pytest.mark.parametrize(("coil_count", "component_count"), [(1, 1), (1, 2), (3, 2)])
def test_image_problem_random_scan_matches_dense_system(coil_count, component_count):
    rng = np.random.default_rng(coil_count)
    kspace, mask, maps = generate_random_scan(coil_count, rng)
    scan = Scan(kspace, mask, maps if coil_count > 1 else None, GAMMA)
    source = SubbandCouplings(scan.weights, BASIS, component_count)
    problem = ImageProblem(scan, source, np.zeros(source.shape), SHIFT)
    A, y = build_dense_system(kspace, mask, maps, component_count)
    A = A * np.tile(source.inverse_norms.ravel(), component_count)
    x, support = rng.normal(size=problem.size), rng.random(problem.size) < 0.2
    np.testing.assert_allclose(problem.compute_field(x), x + A.T @ (y - A @ x), atol=1e-10)
    assert problem.compute_residual_norm(x) == pytest.approx(np.linalg.norm(y - A @ x))
    fitted = problem.fit(support)
    assert not fitted[~support].any()
    np.testing.assert_allclose(fitted[support], np.linalg.lstsq(A[:, support], y)[0], atol=1e-4)
    if coil_count == 1:
        columns = rng.permutation(problem.size)[:150]
        np.testing.assert_allclose(
            problem.compute_couplings(columns, None), A.T[columns] @ A, atol=1e-6
        )
        np.testing.assert_allclose(np.linalg.norm(A, axis=0), 1)


@pytest.mark.parametrize("line", [np.s_[:, :1], np.s_[:1]])
@pytest.mark.parametrize("gamma", [0, GAMMA])
def test_image_problem_line_mask_matches_dense_system(line, gamma):
    """With no smoothing, only one axis is transformed."""
    rng = np.random.default_rng(4)
    kspace, mask, maps = generate_random_scan(3, rng)
    mask = np.broadcast_to(mask[line], SHAPE)
    scan = Scan(kspace, mask, maps, gamma)
    source = SubbandCouplings(scan.weights, BASIS, 2)
    problem = ImageProblem(scan, source, np.zeros(source.shape), SHIFT)
    A, y = build_dense_system(kspace, mask, maps, 2, gamma)
    A, x = A * np.tile(source.inverse_norms.ravel(), 2), rng.normal(size=problem.size)
    np.testing.assert_allclose(problem.compute_field(x), x + A.T @ (y - A @ x), atol=1e-9)
    assert problem.compute_residual_norm(x) == pytest.approx(np.linalg.norm(y - A @ x))


def test_solve_lasso_converged_satisfies_optimality_conditions():
    kspace, mask, maps = generate_random_scan(1, np.random.default_rng(0))
    scan, eta = Scan(kspace, mask, gamma=GAMMA), 0.3
    x = BASIS.analyse(solve_lasso(scan, BASIS, np.zeros((1, *SHAPE)), [eta] * 1500)).ravel()
    A, y = build_dense_system(kspace, mask, maps, 1, shift=(0, 0))
    correlations, support_mask = A.T @ (y - A @ x), np.abs(x) > 1e-9
    np.testing.assert_allclose(
        correlations[support_mask], eta * np.sign(x[support_mask]), atol=1e-5
    )
    assert 20 < support_mask.sum() < 170
    assert np.abs(correlations).max() < eta + 1e-5


def test_minimise_l1_random_scan_matches_linear_program():
    rng = np.random.default_rng(1)
    kspace, mask = to_kspace(rng.normal(size=(1, *SHAPE))), rng.random(SHAPE) < 0.3
    scan = Scan(kspace, mask)
    x = BASIS.analyse(minimise_l1(scan, BASIS, scan.compute_zero_filled(1, SHAPE), 3000)).ravel()
    A, y = build_dense_system(kspace, mask, np.ones((1, *SHAPE)), 1, gamma=0, shift=(0, 0))
    best = scipy.optimize.linprog(np.ones(2 * x.size), A_eq=np.hstack([A, -A]), b_eq=y)
    np.testing.assert_allclose(A @ x, y, atol=1e-9)
    assert np.abs(x).sum() == pytest.approx(best.fun, rel=1e-3)


def build_coupling_source(shape):
    weights = (np.random.default_rng(0).random(shape) < 0.4).astype(float)
    return SubbandCouplings(weights, WaveletBasis(shape, "db2", 3), component_count=2)


@pytest.mark.parametrize("pulse_count", [5, 64, 200, 700, 2040])
def test_build_tile_indices_any_capacity_covers_image_with_equal_couplings(pulse_count):
    source = build_coupling_source((40, 53))
    tiles = build_tile_indices(source, pulse_count)
    assert set(tiles.ravel()) == set(range(source.size))
    assert len(set(tiles[-1])) == tiles.shape[1] <= max(pulse_count, 64)
    first, last = (source.compute_couplings(tile[::7], tile) for tile in (tiles[0], tiles[-1]))
    np.testing.assert_allclose(first, last, atol=1e-6)


@pytest.mark.parametrize("pulse_count", [24, 256])
def test_tile_annealer_removed_entry_activates_coupled_neighbour(pulse_count):
    """Thresholding cannot give this support: it needs the correct coupling in every tile."""
    source, eta = build_coupling_source((32, 32)), 1.0
    tiles = build_tile_indices(source, pulse_count)
    couplings = source.compute_couplings(tiles[0, :1], tiles[0, :16])[0]
    neighbour = 1 + np.abs(couplings[1:]).argmax()
    x, fields = np.zeros((2, source.size))
    x[tiles[:, 0]] = 3 * eta / couplings[neighbour]
    fields[tiles[:, neighbour]] = 0.9 * eta
    with cimcs.open_machine(pulses=pulse_count) as machine:
        annealer = TileAnnealer(machine, AnnealSettings())
        support = annealer.choose_support(source, x, fields, eta).support
    assert not support[tiles[:, 0]].any()
    assert support[tiles[:, neighbour]].all()
    assert (annealer.counters.uploads, annealer.counters.anneals) == (1, len(tiles))
