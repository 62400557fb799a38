import dataclasses
from math import pi

import numpy as np
import pytest
from scipy.stats import unitary_group

import cimcs
from cimcs.bases.circuit import (
    Circuit,
    cnot,
    controlled_phase,
    diagonal,
    fourier_circuit,
    hadamard,
    swap,
    unitary,
)

H0, H1 = hadamard(0), hadamard(1)


def generate_random_gate(wires, rng):
    first, second, third = rng.permutation(wires)[:3].tolist()
    frozen = rng.random() < 0.9
    return [
        lambda: hadamard(first, frozen),
        lambda: controlled_phase(first, second, rng.choice([0, pi, 1.0])),
        lambda: diagonal([first], rng.normal(size=2)),
        lambda: swap(first, second, frozen),
        lambda: cnot(first, second, frozen),
        lambda: unitary([first, second, third], np.eye(8)[rng.permutation(8)] * 1j, frozen),
        lambda: unitary([first, second], np.eye(4), rng.random() < 0.5),
        lambda: unitary([first], unitary_group.rvs(2, random_state=rng), frozen),
    ][rng.integers(8)]()


def simulate_training(gate, rng):
    if gate.frozen:
        return gate
    size = len(gate.matrix)
    phases = np.diag(np.exp(2j * pi * rng.random(size)))
    matrix = phases if gate.diagonal_by_type else unitary_group.rvs(size, random_state=rng)
    return dataclasses.replace(gate, matrix=matrix)


def test_certified_circuit_after_training_has_unit_coherence():
    rng = np.random.default_rng(0)
    certified_count = 0
    true_rejection_count = 0
    for _ in range(1500):
        wires = int(rng.integers(3, 5))
        gates = [hadamard(wire) for wire in range(wires)]
        gates += [generate_random_gate(wires, rng) for _ in range(rng.integers(1, 5))]
        circuit = Circuit(wires, rng.permutation(gates))
        mu = cimcs.coherence(
            Circuit(wires, [simulate_training(gate, rng) for gate in circuit.gates])
        )
        if cimcs.certify_flat_modulus(circuit):
            certified_count += 1
            assert mu == pytest.approx(1), [str(gate) for gate in circuit.gates]
        else:
            true_rejection_count += mu > 1.001
    assert min(certified_count, true_rejection_count) > 200


def build_three_hadamard_gates(phase):
    phase_gate = controlled_phase(0, 1, phase)
    return [H0, phase_gate, H0, phase_gate, H0, H1]


@pytest.mark.parametrize(
    ("gates", "mu", "offending", "reason"),
    [
        (build_three_hadamard_gates(0), 1, [2, 4], "second Hadamard"),
        (build_three_hadamard_gates(pi / 2), 2, [2, 4], "second Hadamard"),
        ([H0, H1, controlled_phase(0, 1, pi), H0, H1], 1, [3, 4], "second Hadamard"),
        ([H0, H1, controlled_phase(0, 1, 0), H0, H1], 4, [3, 4], "second Hadamard"),
        ([H0, swap(0, 1), H1], 4, [2], "no Hadamard superposes the value that ends on wire 0"),
        ([H0, cnot(0, 1), cnot(1, 0), H1], 4, [1, 2], "permutes wires"),
        ([H0, H1, unitary([0, 1], np.eye(4))], 1, [2], "not diagonal by its type"),
        ([H0, hadamard(1, frozen=False)], 1, [1], "trainable"),
        ([H0], 2, [], "wire 1"),
    ],
)
def test_certify_counterexample_fails_with_reason(gates, mu, offending, reason):
    certificate = cimcs.certify_flat_modulus(Circuit(2, gates))
    assert isinstance(certificate, cimcs.FlatModulusCertificate)
    assert not certificate
    assert certificate.mu == pytest.approx(mu)
    assert certificate.offending_indices == offending
    assert reason in certificate.reason


def test_certify_swap_between_hadamards_holds():
    assert cimcs.certify_flat_modulus(Circuit(2, [H0, swap(0, 1), H0]))


def test_fourier_circuit_with_trainable_phases_is_certified_dft():
    circuit = fourier_circuit(4)
    np.testing.assert_allclose(
        cimcs.dense_operator(circuit), np.fft.fft(np.eye(16), norm="ortho"), atol=1e-12
    )
    phase_indices = cimcs.diagonal_tensor_indices(circuit)
    assert [circuit.gates[index].name for index in phase_indices] == ["CP"] * 6
    frozen_indices = set(range(len(circuit.gates))) - set(phase_indices)
    assert cimcs.certify_flat_modulus(circuit, frozen_indices=frozen_indices)
    assert cimcs.certify_flat_modulus(circuit, frozen_indices - {0}).offending_indices == [0]
    assert cimcs.certify_flat_modulus(fourier_circuit(40)).mu == 1


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Circuit(2, [hadamard(2)]), "outside wires"),
        (lambda: swap(1, 1), "all different"),
        (lambda: unitary([0], [[1, 1], [0, 1]]), "not unitary"),
        (lambda: diagonal([0], [0, 1, 2]), "2 x 2"),
        (lambda: controlled_phase(0, 1, np.nan), "finite"),
        (lambda: cimcs.certify_flat_modulus(Circuit(1, [H0]), [3]), "frozen_indices"),
        (lambda: cimcs.dense_operator(fourier_circuit(30)), "pixels"),
    ],
)
def test_circuit_invalid_argument_raises_with_cause(build, cause):
    with pytest.raises(cimcs.InputError, match=cause):
        build()
