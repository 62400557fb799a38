"""Coherence: μ = N max|U_ij|², for the unitary U from a sparsity basis to the sampled one.

It lies between 1 and N, and the number of uniform samples needed grows in proportion to it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.bases.circuit import Circuit
from cimcs.utils.validation import as_matrix, require_finite
from cimcs_protocol.errors import InputError

# A matrix, a circuit, or a function that transforms an image.
Basis = ArrayLike | Circuit | Callable[[NDArray[Any]], ArrayLike]

MAX_DENSE_PIXELS = 1 << 13
# Loose enough for a matrix that was saved as text, or in single precision.
_UNITARY_TOLERANCE = 1e-3


def dense_operator(basis: Basis, shape: int | tuple[int, ...] | None = None) -> NDArray[Any]:
    """Return `basis` as a matrix whose column j is the transform of unit pixel j, in C order.

    If `basis` is a function, `shape` is the shape of its input images.
    """
    if isinstance(basis, Circuit):
        return basis.apply(_build_identity(basis.size))
    if not callable(basis):
        matrix = as_matrix("basis", basis)
        require_finite("basis", matrix)
        return matrix
    shape = shape or getattr(basis, "shape", (None, None))[1]  # A LinearOperator has a shape.
    if shape is None:
        raise InputError("basis is a function: give the shape of the images that it takes")
    unit_images = _build_identity(int(np.prod(shape)))
    return dense_operator(
        np.column_stack([np.ravel(basis(image.reshape(shape))) for image in unit_images])
    )


def local_coherence(
    U: Basis, sparsity: Basis | None = None, shape: int | tuple[int, ...] | None = None
) -> NDArray[np.float64]:
    """Return κ_k = max_j |U_kj| for each measurement k (Krahmer and Ward 2014).

    If measurement k is drawn with probability proportional to κ_k², then Σκ_k² replaces μ in the
    bound on the sample count. The arguments are as for `coherence`.
    """
    max_moduli: NDArray[np.float64] = np.abs(_compute_basis_change(U, sparsity, shape)).max(axis=1)
    return max_moduli


def coherence(
    U: Basis, sparsity: Basis | None = None, shape: int | tuple[int, ...] | None = None
) -> float:
    """Return μ of `U`, or between the sensing transform `U` and the transform `sparsity`.

    The rows of each are its conjugated basis vectors. `sparsity` is N x N, and `U` may hold only
    the M sampled rows. `shape` is the input shape of a basis given as a function.
    """
    matrix = _compute_basis_change(U, sparsity, shape)
    return float(matrix.shape[1] * np.abs(matrix).max() ** 2)


def is_flat_modulus(U: Basis, atol: float = 1e-8) -> bool:
    """Return whether every |U_ij| is within `atol` of 1/√N, so that μ = 1."""
    matrix = dense_operator(U)
    return bool(np.abs(np.abs(matrix) - matrix.shape[1] ** -0.5).max() <= atol)


def _compute_basis_change(
    U: Basis, sparsity: Basis | None, shape: int | tuple[int, ...] | None
) -> NDArray[Any]:
    sensing = _require_orthonormal_rows("U", dense_operator(U, shape))
    if sparsity is None:
        return sensing
    pixel_count = sensing.shape[1]
    analysis = _require_orthonormal_rows("sparsity", dense_operator(sparsity, shape or pixel_count))
    if analysis.shape != (pixel_count, pixel_count):
        raise InputError(f"sparsity has shape {analysis.shape}, but U takes {pixel_count} pixels")
    product: NDArray[Any] = sensing @ analysis.conj().T
    return product


def _require_orthonormal_rows(name: str, matrix: NDArray[Any]) -> NDArray[Any]:
    """Return `matrix` after testing U Uᴴ = I on random vectors, in O(N²) instead of O(N³)."""
    probes = np.random.default_rng(0).standard_normal((len(matrix), 8))
    projected = matrix @ (probes.T @ matrix).conj().T
    if not np.abs(projected - probes).max() <= _UNITARY_TOLERANCE:
        norms = np.linalg.norm(matrix, axis=1)
        has_unit_rows = np.allclose(norms, 1, atol=_UNITARY_TOLERANCE)
        cause = (
            "are not orthogonal"
            if has_unit_rows
            else f"have norms {norms.min():.4g} to {norms.max():.4g}"
        )
        raise InputError(f"{name} must be unitary, or some rows of a unitary, but its rows {cause}")
    return matrix


def _build_identity(size: int) -> NDArray[np.float64]:
    if not 1 <= size <= MAX_DENSE_PIXELS:
        raise InputError(
            f"basis has {size} pixels, but a dense basis must have 1 to {MAX_DENSE_PIXELS}"
        )
    return np.eye(size)
