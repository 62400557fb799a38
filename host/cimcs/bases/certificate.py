"""Prove that no training can raise a circuit's coherence above 1.

Consider a unit input on one pixel, so that every wire starts with a definite value. A Hadamard on
a definite wire splits each amplitude in two and sums none, and the wire is then superposed.
Diagonal gates change only phases, and a permutation within the definite or the superposed wires
only moves amplitudes. Once every wire is superposed, all moduli are equal. These rules are
sufficient, but not necessary.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cimcs.bases.circuit import Circuit, Gate, swap
from cimcs.bases.coherence import coherence
from cimcs_protocol.errors import InputError

# Computing μ for an uncertified circuit requires its dense matrix.
_MAX_DENSE_WIRES = 10
_SWAP_PATTERN = swap(0, 1).nonzero_pattern


@dataclass(frozen=True)
class FlatModulusCertificate:
    holds: bool
    reason: str
    mu: float  # at the current parameters; NaN if uncertified and too large to compute
    offending_indices: list[int]

    def __bool__(self) -> bool:
        return self.holds


def certify_flat_modulus(
    basis: Circuit, frozen_indices: Iterable[int] | None = None
) -> FlatModulusCertificate:
    """Return a certificate that is true if μ = 1 for every value of the trainable gates.

    `frozen_indices`, if given, lists all the frozen gates and overrides their `frozen` flags.
    """
    if not isinstance(basis, Circuit):
        raise InputError(f"basis must be a cimcs.bases.circuit.Circuit, not {type(basis).__name__}")
    gates = dict(enumerate(basis.gates))
    flagged_indices = (index for index, gate in gates.items() if gate.frozen)
    frozen = set(flagged_indices if frozen_indices is None else frozen_indices)
    if unknown := frozen - gates.keys():
        raise InputError(
            f"frozen_indices holds {unknown.pop()!r}, but there are {len(gates)} gates"
        )
    superposed_wires: set[int] = set()
    violations = {
        index: f"gate {index} ({gate}) {violation}"
        for index, gate in gates.items()
        if (violation := _check_gate(gate, index in frozen, superposed_wires))
    }
    reasons = list(violations.values())
    if definite_wires := sorted(set(range(basis.wires)) - superposed_wires):
        wire_list = ", ".join(map(str, definite_wires))
        reasons.append(f"no Hadamard superposes the value that ends on wire {wire_list}")
    if not reasons:
        reason = "each wire has one frozen Hadamard, and no other gate can mix amplitudes"
        return FlatModulusCertificate(True, reason, 1.0, [])
    mu = coherence(basis) if basis.wires <= _MAX_DENSE_WIRES else math.nan
    return FlatModulusCertificate(False, "; ".join(reasons), mu, list(violations))


def _check_gate(gate: Gate, is_frozen: bool, superposed_wires: set[int]) -> str | None:
    """Update `superposed_wires`, and return the rule that `gate` violates, or None."""
    violation = _check_frozen_gate(gate, superposed_wires)
    if not is_frozen and not gate.diagonal_by_type:
        return "is trainable, and not diagonal by its type"
    return violation


def _check_frozen_gate(gate: Gate, superposed_wires: set[int]) -> str | None:
    wires = set(gate.wires)
    if gate.is_diagonal:
        return None
    if len(wires) == 1 and np.allclose(np.abs(gate.matrix), math.sqrt(0.5), rtol=0, atol=1e-12):
        if wires <= superposed_wires:
            return "is a second Hadamard on that wire, so it adds amplitudes together"
        superposed_wires |= wires
        return None
    if gate.nonzero_pattern.sum() > len(gate.matrix):
        return "is neither a Hadamard, nor diagonal, nor a permutation"
    if wires <= superposed_wires or wires.isdisjoint(superposed_wires):
        return None
    if not np.array_equal(gate.nonzero_pattern, _SWAP_PATTERN):
        return "permutes wires that are superposed together with wires that are not"
    superposed_wires ^= wires
    return None
