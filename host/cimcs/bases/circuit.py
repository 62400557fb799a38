"""A gate circuit as a basis of 2**wires pixels. Wire 0 is the most significant index bit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.utils.validation import as_matrix, as_numbers, require_finite
from cimcs_protocol.errors import InputError

ComplexMatrix = NDArray[np.complex128]

_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Gate:
    """A unitary `matrix` of shape (2**k, 2**k) on k `wires`.

    Training does not change a `frozen` gate, changes only the phases of one that is
    `diagonal_by_type`, and may turn any other gate into any unitary on its wires.
    """

    name: str
    wires: tuple[int, ...]
    matrix: ComplexMatrix
    frozen: bool
    diagonal_by_type: bool = False

    def __post_init__(self) -> None:
        matrix = np.array(as_matrix("matrix", self.matrix), np.complex128)
        require_finite("matrix", matrix)
        size = 1 << len(self.wires)
        if not self.wires or len(set(self.wires)) < len(self.wires):
            raise InputError(f"{self} must have one or more wires, all different")
        if matrix.shape != (size, size):
            raise InputError(f"{self} needs a {size} x {size} matrix, not {matrix.shape}")
        if np.abs(matrix @ matrix.conj().T - np.eye(size)).max() > _TOLERANCE:
            raise InputError(f"{self} is not unitary")
        matrix.flags.writeable = False  # A later change would invalidate a certificate.
        object.__setattr__(self, "matrix", matrix)
        if self.diagonal_by_type and not self.is_diagonal:
            raise InputError(f"{self} is not diagonal")

    def __str__(self) -> str:
        return (
            f"{self.name} on wire{'s' * (len(self.wires) != 1)} {', '.join(map(str, self.wires))}"
        )

    @property
    def nonzero_pattern(self) -> NDArray[np.bool_]:
        """The mask of the non-zero entries of `matrix`."""
        return np.greater(np.abs(self.matrix), _TOLERANCE)

    @property
    def is_diagonal(self) -> bool:
        return np.array_equal(self.nonzero_pattern, np.eye(len(self.matrix)))


@dataclass(frozen=True, eq=False, init=False)
class Circuit:
    """A sequence of `gates`, applied in order to `wires` wires."""

    wires: int
    gates: tuple[Gate, ...]

    def __init__(self, wires: int, gates: Iterable[Gate]) -> None:
        object.__setattr__(self, "wires", wires)
        object.__setattr__(self, "gates", tuple(gates))
        if wires < 1:
            raise InputError(f"wires must be at least 1, not {wires}")
        for index, gate in enumerate(self.gates):
            if not all(wire in range(wires) for wire in gate.wires):
                raise InputError(f"gate {index} ({gate}) is outside wires 0 to {wires - 1}")

    @property
    def size(self) -> int:
        return 1 << self.wires

    def apply(self, vectors: ArrayLike) -> ComplexMatrix:
        """Transform a vector of shape (size,), or each column of a (size, k) matrix."""
        array = as_numbers("vectors", vectors)
        if array.shape[:1] != (self.size,):
            raise InputError(f"vectors must have {self.size} rows, but its shape is {array.shape}")
        state: NDArray[Any] = array.astype(np.complex128).reshape(*[2] * self.wires, -1)
        for gate in self.gates:
            leading_axes = range(len(gate.wires))
            moved = np.moveaxis(state, gate.wires, leading_axes)
            product = gate.matrix @ moved.reshape(len(gate.matrix), -1)
            state = np.moveaxis(product.reshape(moved.shape), leading_axes, gate.wires)
        return state.reshape(array.shape)


def diagonal_tensor_indices(basis: Circuit) -> list[int]:
    """Return the indices of the gates that are diagonal by type, and stay so in training."""
    return [index for index, gate in enumerate(basis.gates) if gate.diagonal_by_type]


def hadamard(wire: int, frozen: bool = True) -> Gate:
    return Gate("H", (wire,), np.array([[1, 1], [1, -1]]) / math.sqrt(2), frozen)


def diagonal(wires: Sequence[int], phases: ArrayLike, frozen: bool = False) -> Gate:
    """Return a diagonal gate. `phases` has one angle in radians for each value of the wires."""
    return Gate(
        "diagonal", tuple(wires), _build_phase_matrix(phases), frozen, diagonal_by_type=True
    )


def controlled_phase(control: int, target: int, phase: float, frozen: bool = False) -> Gate:
    """Return the gate that multiplies by exp(i `phase`), in radians, where both wires are 1."""
    matrix = _build_phase_matrix([0, 0, 0, phase])
    return Gate("CP", (control, target), matrix, frozen, diagonal_by_type=True)


def swap(first: int, second: int, frozen: bool = True) -> Gate:
    return Gate("SWAP", (first, second), np.eye(4, dtype=complex)[[0, 2, 1, 3]], frozen)


def cnot(control: int, target: int, frozen: bool = True) -> Gate:
    return Gate("CNOT", (control, target), np.eye(4, dtype=complex)[[0, 1, 3, 2]], frozen)


def unitary(wires: Sequence[int], matrix: ArrayLike, frozen: bool = False) -> Gate:
    """Return a general gate. For k wires, `matrix` has shape (2**k, 2**k)."""
    return Gate("U", tuple(wires), as_matrix("matrix", matrix), frozen)


def fourier_circuit(wires: int) -> Circuit:
    """Return the unitary DFT, with numpy.fft's sign. Its controlled phases are trainable."""
    gates = []
    for wire in range(wires):
        gates.append(hadamard(wire))
        controls = range(wire + 1, wires)
        gates += [
            controlled_phase(control, wire, -math.pi / 2 ** (control - wire))
            for control in controls
        ]
    return Circuit(wires, gates + [swap(wire, wires - 1 - wire) for wire in range(wires // 2)])


def _build_phase_matrix(phases: ArrayLike) -> ComplexMatrix:
    return np.diag(np.exp(1j * as_numbers("phases", phases).ravel()))
