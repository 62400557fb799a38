"""Validation of a `LinearOperator`, and estimation of its column norms by random probes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Indices, Vector
from cimcs.problems.base import LinearMap
from cimcs.problems.layout import RealEmbedding
from cimcs.problems.matrix_free import (
    MatrixFreeColumns,
    apply_centring,
    compute_inverse_norms,
)
from cimcs.utils.validation import check_norm_range, require_finite
from cimcs_protocol.errors import InputError

# The initial probes test whether all norms are equal. If not, the maximum count estimates each norm
# to about 4%.
_INITIAL_PROBE_COUNT = 16
_MAX_PROBE_COUNT = 256
# The norms count as equal if the estimates of their squares have a standard deviation below this
# multiple of the sampling error, and none differs from their mean by more than this logarithm.
_MAX_STD_RATIO = 1.1
_MAX_LOG_RATIO = 3


def as_array(operator: Any) -> NDArray[Any]:
    """Return the (M, N) matrix of `operator`, from min(M, N) products."""
    row_count, size = operator.shape
    _check_operator(operator)
    if size <= row_count:
        return np.array([_apply_forward(operator, np.eye(1, size, j)[0]) for j in range(size)]).T
    return np.array(
        [_apply_adjoint(operator, np.eye(1, row_count, m)[0]).conj() for m in range(row_count)]
    )


def premultiply(left: Any, operator: Any) -> Any:
    """Return the operator `left` @ `operator`, for a sparse matrix `left`."""
    from scipy.sparse.linalg import aslinearoperator  # Only weights need this slow import.

    return aslinearoperator(left) @ aslinearoperator(operator)


def as_columns(operator: Any, embedding: RealEmbedding) -> tuple[MatrixFreeColumns, NDArray[Any]]:
    """Return the unit columns of an (M, N) operator, and its column means, shape (N,)."""
    row_count, size = map(int, operator.shape)
    _check_operator(operator)

    def create_map(indices: Indices | None) -> LinearMap:
        selection = slice(None) if indices is None else indices

        def matvec(x: Vector) -> Vector:
            pulses = np.zeros(size * embedding.component_count)
            pulses[selection] = x
            return embedding.to_equations(_apply_forward(operator, embedding.to_entries(pulses)))

        def rmatvec(z: Vector) -> Vector:
            entries = _apply_adjoint(operator, embedding.to_measurements(z))
            return embedding.to_pulses(entries)[selection]

        return apply_centring(LinearMap(matvec, rmatvec), embedding)

    means = np.zeros(size)
    if embedding.centred:
        constant = embedding.get_intercept_column(row_count)
        means = _apply_adjoint(operator, constant / (constant @ constant)).conj()
    equation_count = row_count * embedding.row_component_count
    norms = _estimate_norms(create_map(None), equation_count, embedding.component_count)
    check_norm_range("A", norms, norms > 0)
    inverse_norms = compute_inverse_norms(create_map(None), norms, means, row_count, embedding)
    return MatrixFreeColumns(create_map, equation_count, inverse_norms), means


def _estimate_norms(linear_map: LinearMap, row_count: int, component_count: int) -> Vector:
    """Estimate ‖a‖² as the mean of (a·z)² over Gaussian z. Exact norms would take N products."""
    rng = np.random.default_rng(0)
    squares = 0.0
    for probe_count in range(1, _MAX_PROBE_COUNT + 1):
        projections = linear_map.rmatvec(rng.standard_normal(row_count))
        squares += (projections**2).reshape(-1, component_count).mean(axis=1)
        if probe_count == _INITIAL_PROBE_COUNT:
            is_nonzero = np.greater(squares, 0)
            ratios = np.extract(is_nonzero, squares) / (np.sum(squares) / max(is_nonzero.sum(), 1))
            expected_std = np.sqrt(2 / (probe_count * component_count))
            if not is_nonzero.any() or (
                ratios.std() < _MAX_STD_RATIO * expected_std
                and np.abs(np.log(ratios)).max() < _MAX_LOG_RATIO
            ):
                squares = is_nonzero * np.sum(squares) / max(is_nonzero.sum(), 1)
                break
    return np.repeat(np.sqrt(np.divide(squares, probe_count)), component_count)


def _check_operator(operator: Any) -> None:
    """Reject a missing or wrong adjoint, which would otherwise appear only as a failed recovery."""
    row_count, size = operator.shape
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal(size), rng.standard_normal(row_count)
    forward_product = _apply_forward(operator, x)
    try:
        adjoint_product = _apply_adjoint(operator, z)
    except NotImplementedError:
        raise InputError("A has no rmatvec: give the operator its adjoint") from None
    require_finite("A @ x", forward_product)
    require_finite("A.H @ z", adjoint_product)
    if np.iscomplexobj(forward_product) and np.dtype(operator.dtype).kind != "c":
        raise InputError(f"A has dtype {operator.dtype}, but it returns complex values")
    mismatch = abs(z @ forward_product - np.vdot(adjoint_product, x))
    if mismatch > 1e-3 * np.linalg.norm(forward_product):
        raise InputError("A's rmatvec is not the adjoint (conjugate transpose) of its matvec")


def _apply_forward(operator: Any, x: NDArray[Any]) -> NDArray[Any]:
    return _apply_product(operator.matvec, x, operator.dtype)


def _apply_adjoint(operator: Any, z: NDArray[Any]) -> NDArray[Any]:
    return _apply_product(operator.rmatvec, z, operator.dtype)


def _apply_product(product: Any, vector: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Call `product` on a copy of `vector`, or on each component if only the vector is complex."""
    if np.dtype(dtype).kind == "c":
        return np.array(product(vector.astype(np.complex128))).ravel()
    if np.iscomplexobj(vector):
        components = [
            _apply_product(product, component, dtype) for component in (vector.real, vector.imag)
        ]
        return np.asarray(components[0] + 1j * components[1])
    return np.array(product(vector.copy())).ravel()
