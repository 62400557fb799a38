"""Products with the int16 matrix, against float64 ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from cimcs.linalg.quantised_matrix import QuantisedMatrix
from cimcs_protocol.threads import run_in_threads

# Equal entries and a single spike are the worst cases for overflow of a lane's sum.
MATRIX_GENERATORS = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "equal": lambda rng, shape: -np.ones(shape),
    "spikes": lambda rng, shape: -np.eye(*shape)[:, :1] + 1e-9 * rng.standard_normal(shape),
    "uneven": lambda rng, shape: rng.standard_normal(shape) * np.logspace(-90, 90, shape[1]),
}


@settings(max_examples=60)
@given(
    st.integers(1, 150),
    st.integers(1, 40),
    st.sampled_from(list(MATRIX_GENERATORS)),
    st.sampled_from("CF"),
)
def test_quantised_products_any_shape_and_scale_match_float64(row_count, size, kind, order):
    rng = np.random.default_rng(row_count + size)
    A = np.array(MATRIX_GENERATORS[kind](rng, (row_count, size)), order=order)
    norms = np.linalg.norm(A, axis=0)
    unit_columns = A / norms
    quantised = QuantisedMatrix(A)
    scale = 10.0 ** rng.integers(-100, 100)
    assert_allclose(quantised.norms, norms, rtol=1e-14)
    for columns in None, rng.permutation(size)[: rng.integers(size + 1)]:
        selected_columns = unit_columns if columns is None else unit_columns[:, columns]
        x = (
            scale
            * rng.standard_normal(selected_columns.shape[1])
            * (rng.random(selected_columns.shape[1]) < 0.7)
        )
        target = scale * MATRIX_GENERATORS[kind](rng, (row_count, 1))[:, 0]
        residual, correlations = quantised.compute_residual_and_correlations(x, target, columns)
        assert_allclose(residual, target - selected_columns @ x, atol=2e-5 * np.abs(x).sum())
        assert_allclose(
            correlations, residual @ selected_columns, atol=2e-4 * np.linalg.norm(residual)
        )
    right = rng.permutation(size)
    for left in right[: rng.integers(size + 1)], rng.permutation(size), np.tile(right, 2):
        expected = unit_columns[:, left].T @ unit_columns[:, right]
        assert_allclose(quantised.compute_gram_block(left, right), expected, atol=2e-4)


@pytest.mark.parametrize("row_count", [300, 60_000])
def test_relative_error_gaussian_columns_matches_measured_error(row_count):
    A = np.random.default_rng(0).standard_normal((row_count, 30)).astype(np.float32)
    unit_columns = A / np.linalg.norm(A.astype(float), axis=0)
    quantised = QuantisedMatrix(A)
    errors = [np.linalg.norm(quantised.compute_residual(x, unit_columns @ x)) for x in np.eye(30)]
    assert max(errors) == pytest.approx(quantised.relative_error, rel=0.15)
    all_indices = np.arange(30)  # Long columns span several cache blocks.
    assert_allclose(
        quantised.compute_gram_block(all_indices, all_indices),
        unit_columns.T @ unit_columns,
        atol=3e-5,
    )


def test_compute_gram_block_multithreaded_is_bit_equal():
    A = np.random.default_rng(0).standard_normal((500, 803))
    unit_columns = A / np.linalg.norm(A, axis=0)
    quantised = QuantisedMatrix(A)
    all_indices = np.arange(803)
    blocks = {}
    for thread_count in 1, 3:
        with threadpool_limits(thread_count):
            chunks = []
            run_in_threads(lambda *chunk, chunks=chunks: chunks.append(chunk), 100)
            assert sorted(chunks) == [
                (chunk_index, thread_count) for chunk_index in range(thread_count)
            ]
            blocks[thread_count] = quantised.compute_gram_block(all_indices[:400], all_indices)
    assert_array_equal(blocks[1], blocks[3])
    assert_allclose(blocks[3], unit_columns[:, :400].T @ unit_columns, atol=1e-4)
