import itertools

import numpy as np
import pytest
import scipy.sparse
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from cimcs import InputError, solve_ising
from cimcs.io.graphs.reader import read_problem
from cimcs.ising.generators import generate_instance
from cimcs.ising.model import build_ising_model
from cimcs.ising.penalties import reduce_penalties
from cimcs.lab.calibration import calibrate
from cimcs_emulator.machine import EmulatorMachine
from lab.machines import build_profile, generate_lab_profile

SHORT_RUN_OPTIONS = {"runs": 20, "round_trips": 1000}
ALL_SPINS = np.array(list(itertools.product([-1, 1], repeat=14)))


def generate_gaussian_weights(seed, size=14):
    upper = np.triu(np.random.default_rng(seed).standard_normal((size, size)), 1)
    return upper + upper.T


def compute_energies(weights, spins):
    return np.vecdot(spins @ np.triu(weights, 1), spins)


@pytest.mark.parametrize("seed", range(3))
def test_solve_ising_without_polish_finds_ground_state_and_max_cut(seed):
    weights = generate_gaussian_weights(seed)
    result = solve_ising(weights, polish=False, **SHORT_RUN_OPTIONS)
    min_energy = compute_energies(weights, ALL_SPINS).min()
    assert result.energy == result.machine_energy == pytest.approx(min_energy)
    assert compute_energies(weights, result.spins) == pytest.approx(min_energy)
    assert result.cut == pytest.approx((weights.sum() / 2 - min_energy) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_solve_ising_with_fields_finds_ground_state(seed):
    weights = generate_gaussian_weights(seed)
    fields = np.random.default_rng(seed + 9).normal(0, 2, 14)
    result = solve_ising(weights, fields, **SHORT_RUN_OPTIONS)
    all_energies = compute_energies(weights, ALL_SPINS) + ALL_SPINS @ fields
    assert_array_equal(result.machine_spins, ALL_SPINS[all_energies.argmin()])
    assert (result.energy, result.cut) == (pytest.approx(all_energies.min()), None)


@pytest.mark.parametrize("seed", range(3))
def test_solve_ising_with_asymmetric_qubo_finds_minimum(seed):
    Q = np.random.default_rng(seed).standard_normal((14, 14))
    bits = (ALL_SPINS + 1) // 2
    result = solve_ising(Q, kind="qubo", **SHORT_RUN_OPTIONS)
    all_energies = np.vecdot(bits @ Q, bits)
    assert_array_equal(result.x, bits[all_energies.argmin()])
    assert result.machine_energy == pytest.approx(all_energies.min())


@pytest.mark.parametrize("scale", [1e-300, 1e-9, 3e12, 1e300])
def test_solve_ising_with_scaled_weights_finds_ground_state(scale):
    weights = generate_gaussian_weights(4)
    result = solve_ising(scale * weights, **SHORT_RUN_OPTIONS)
    assert result.machine_energy / scale == pytest.approx(
        compute_energies(weights, ALL_SPINS).min()
    )


@pytest.mark.parametrize("form", [np.triu, np.tril, np.asfortranarray, scipy.sparse.coo_matrix])
def test_solve_ising_with_any_matrix_format_gives_equal_runs_and_preserves_input(form):
    weights = generate_gaussian_weights(5)
    converted = form(weights)
    result = solve_ising(converted, runs=5, round_trips=30)
    expected = solve_ising(weights, runs=5, round_trips=30)
    assert_array_equal(result.machine_energies, expected.machine_energies)
    assert abs(converted - form(weights)).max() == 0


def test_polish_after_short_run_reaches_local_minimum_and_is_reported_separately():
    weights = generate_gaussian_weights(6, 80)
    result = solve_ising(weights, runs=3, round_trips=3)
    assert result.energy < result.machine_energy == result.machine_energies.min()
    assert result.machine_energy == pytest.approx(compute_energies(weights, result.machine_spins))
    flips = 1 - 2 * np.eye(80)
    neighbours = result.spins * np.vstack([flips, (flips[:, None] * flips).reshape(-1, 80)])
    assert compute_energies(weights, neighbours).min() == pytest.approx(result.energy)


def test_solve_ising_on_trivial_problems_returns_optimum():
    assert solve_ising([[0]], [2.0], **SHORT_RUN_OPTIONS).machine_energy == -2
    assert solve_ising(np.zeros((3, 3)), **SHORT_RUN_OPTIONS).cut == 0
    assert solve_ising([[5, 1], [1, 7]], kind="maxcut", **SHORT_RUN_OPTIONS).machine_cut == 1


def generate_random_graph(size, density):
    return np.triu(np.random.default_rng(size).random((size, size)) < density, 1)


@pytest.mark.parametrize(
    "weights",
    [
        generate_random_graph(400, 0.5),
        generate_random_graph(200, 0.9),
        generate_random_graph(150, 1),
        scipy.sparse.block_diag([generate_random_graph(40, 1)] * 5),
        np.triu(np.abs(np.subtract.outer(*[np.arange(150)] * 2))),
    ],
    ids=["half", "nearly complete", "complete", "cliques", "distances"],
)
def test_embedded_machine_on_stiff_problem_does_not_oscillate(weights):
    result = solve_ising(weights, runs=6)
    assert result.machine_energies.max() < 0.7 * result.energy < 0


def test_solve_ising_with_penalty_qubo_satisfies_constraints():
    """A 12 x 12 assignment problem: each row and each column is used exactly once."""
    ones = np.ones((12, 12))
    eye = np.eye(12)
    Q = np.kron(ones, eye) + np.kron(eye, ones) - 4 * np.eye(144)
    assert solve_ising(Q, kind="qubo", runs=6).machine_energy == -24


@pytest.mark.parametrize("penalty", [30, 1e6])
@pytest.mark.parametrize(("group_count", "chosen_count"), [(1, 12), (12, 1)])
def test_solve_ising_with_large_penalty_on_sums_chooses_cheapest(
    penalty, group_count, chosen_count
):
    costs = np.random.default_rng(3).standard_normal((group_count, 60 // group_count))
    groups = np.kron(np.eye(group_count), np.ones((costs.shape[1],) * 2))
    Q = np.diag(costs.ravel()) + penalty * (groups - 2 * chosen_count * np.eye(60))
    offset = penalty * group_count * chosen_count**2
    minimum = np.sort(costs)[:, :chosen_count].sum()
    result = solve_ising(Q, kind="qubo")
    assert result.energy + offset == pytest.approx(minimum, abs=1e-4)
    assert result.machine_energy + offset < 0.8 * minimum


@pytest.mark.parametrize("family", ["glass", "maxcut", "toroidal", "planar", "wishart"])
def test_reduce_penalties_without_constraint_returns_same_model(family):
    model = build_ising_model(generate_instance(family, 100).weights, "ising", None)
    assert_array_equal(reduce_penalties(model).weights.entries, model.weights.entries)


def test_solve_ising_with_knapsack_qubo_finds_enumerated_minimum():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 20, 14)
    Q = 10 * np.outer(sizes, sizes) - np.diag(20 * 60 * sizes + rng.integers(1, 30, 14))
    bits = (ALL_SPINS + 1) // 2
    result = solve_ising(Q, kind="qubo")
    assert (result.machine_energy, result.rounding_error) == (np.vecdot(bits @ Q, bits).min(), 0)


def test_solve_ising_with_100000_spin_ring_finds_near_maximum_cut():
    """An even ring with random weights, whose maximum cut contains every edge."""
    vertices = np.arange(100_000)
    weights = np.random.default_rng(0).uniform(1, 2, vertices.size)
    ring = scipy.sparse.coo_array((weights, (vertices, np.roll(vertices, 1))))
    result = solve_ising(ring + ring.T, runs=1, round_trips=500)
    assert 0.95 * weights.sum() < result.machine_cut <= result.cut <= weights.sum() + 1e-6


def test_solve_ising_on_calibrated_lab_with_inverted_runs_finds_ground_state():
    machine = EmulatorMachine(generate_lab_profile(32, 130, inversion_probability=0.3))
    calibrate(machine)
    weights = generate_gaussian_weights(8)
    result = solve_ising(weights, machine=machine, **SHORT_RUN_OPTIONS)
    assert result.machine_energy == pytest.approx(compute_energies(weights, ALL_SPINS).min())
    assert result.discarded_runs > 0


def test_solve_ising_with_low_pump_limit_finds_ground_state():
    weights = generate_gaussian_weights(1)
    profile = {"optics": {"saturation_photons": 250}}
    profile["controller"] = {"pump_limit": 0.55}  # p = 1.1
    result = solve_ising(weights, profile=profile, **SHORT_RUN_OPTIONS)
    assert result.machine_energy == pytest.approx(compute_energies(weights, ALL_SPINS).min())


def test_discarded_runs_after_server_restart_counts_only_this_solve():
    class RestartedMachine(EmulatorMachine):
        def status(self):
            status = super().status()
            return replace(status, discarded_runs=0 if status.runs else 1000)

    machine = RestartedMachine(build_profile("ising", 32))
    assert solve_ising(generate_gaussian_weights(1), machine=machine, runs=1).discarded_runs == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": np.ones((2, 3))}, "square"),
        ({"weights": np.zeros((0, 0))}, "empty"),
        ({"weights": [[0, 1], [2, 0]]}, r"symmetric or triangular.*\[0, 1\]"),
        ({"weights": [[0, np.nan], [1, 0]]}, "finite"),
        ({"weights": scipy.sparse.csr_array([[0, np.inf], [0, 0]])}, "finite"),
        ({"weights": [[0, 1j], [1j, 0]]}, "real"),
        ({"weights": np.eye(2)}, "diagonal"),
        ({"fields": [1, 2, 3]}, "fields has shape"),
        ({"fields": [1, 2], "kind": "qubo"}, "fields are for"),
        ({"kind": "sat"}, "kind"),
        ({"runs": 0}, "runs"),
        ({"runs": 10**7}, "runs=10000000 exceeds"),
        ({"gain": -1}, "gain"),
        ({"gain": [0, 0]}, "gain must be positive"),
        ({"gain": [[1, 2]]}, "gain"),
        ({"pump": [0, np.nan]}, "pump"),
        ({"pump": [0, 2.5]}, "pump reaches 2.5"),
        ({"feedback": "linear"}, "feedback"),
        ({"stop_at_target": True}, "needs a target_energy"),
        ({"time_limit_s": 0}, "time_limit_s"),
        ({"machine": EmulatorMachine(build_profile("default", 2))}, "capacity is 1"),
    ],
)
def test_solve_ising_with_invalid_input_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        solve_ising(**{"weights": [[0, 1], [1, 0]]} | arguments)


@pytest.mark.parametrize(
    ("name", "energy"),
    [
        ("SK1_N20_0", -62),
        ("SK1_N60_0", -328),
        ("SK1_N100_0", -734),
        ("MC50_N20_1", -29),
        ("MC50_N60_1", -181),
        ("MC50_N100_1", -401),
    ],
)
def test_solve_ising_on_public_instances_finds_known_optimum(shared_data, name, energy):
    weights = read_problem(shared_data / "ising" / f"{name}.npy").weights
    assert solve_ising(weights, seed=7).machine_energy == energy


def test_solve_ising_on_g1_reaches_best_known_cut(shared_data):
    assert solve_ising(read_problem(shared_data / "ising" / "G1.txt").weights).machine_cut == 11624
