"""The solvers and their options. The error is the RMSE of x; for levels, the fraction wrong."""

import os
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.linear_model import Lasso, orthogonal_mp

import cimcs
from cimcs.solvers.baselines import lasso
from cimcs.solvers.extended_lasso import compute_pruning_threshold
from cimcs.synthetic import Instance, random_instance
from harness.features import (
    ALL_INTERFACES,
    CLI,
    FIXED_COST,
    PYTHON,
    SEED,
    SOCKET,
    Feature,
    Workload,
)
from solver import levels, peers, problems
from solver.dense_reference import run_dense_algorithm_1

# The work on a dense matrix is O(N²).
SIZES = (180, 750, 2370)
LARGE_SIZES = (180, 1300, 4100)
TALL_SIZES = (30, 210, 660)
NOISE = 0.05
EXACT_RMSE = 2e-3
PAPER_OPTIONS = {"method": "paper", "eta": 0.01, "eta_start": 0.6}
FIRST_SOLVE_SCRIPT = """
import cimcs
from cimcs.synthetic import random_instance
A, y, _ = random_instance(size={}, alpha=0.5, sparseness=0.22)
cimcs.reconstruct(A, y)
"""


def build_workload(problem, workspace, list_peers=None, **options):
    """Return the workload of `reconstruct(A, y, **options)`, and of `cimcs solve` alike."""
    A, y, _ = problem

    def prepare_command():
        np.savez(workspace.directory / "problem.npz", A=A, y=y)
        arguments = []
        for name, value in options.items():
            arguments += ["--" + name.replace("_", "-"), *np.ravel(value)]
        return workspace.create_array_job("solve", "problem.npz", *arguments)

    return Workload(
        lambda machine: cimcs.reconstruct(A, y, machine=machine, **options).x,
        problem.rmse,
        list_peers,
        prepare_command,
        EXACT_RMSE,
    )


def prepare_default_solver(generate, noise, size, workspace, **options):
    A, y, _ = problem = generate(size, SEED, noise)
    is_matrix = isinstance(A, np.ndarray) or scipy.sparse.issparse(A)
    list_peers = (lambda _: peers.list_peers(A, y, noise)) if is_matrix else None
    return build_workload(problem, workspace, list_peers, **options)


def prepare_algorithm_1(size, workspace):
    A, y, _ = problem = problems.generate_gaussian(size, SEED)
    peer = "dense NumPy", partial(run_dense_algorithm_1, A, y, PAPER_OPTIONS["eta"])
    return build_workload(problem, workspace, lambda _: [peer], **PAPER_OPTIONS)


def prepare_amplitude_control(size, workspace):
    problem = problems.generate_correlated(size, SEED, correlation=0)
    return build_workload(problem, workspace, method="paper", feedback="amplitude-control")


def prepare_levels(size, workspace):
    A, y, x = levels.generate_problem(size, 0.6, 0.5, 0.02, SEED)

    def solve_with_vamp(damping):
        return levels.solve_with_oracle_vamp(A, y, 0.5, 0.02, damping)[0]

    candidates = [("VAMP", partial(solve_with_vamp, each)) for each in levels.PEER_DAMPINGS]
    workload = build_workload(Instance(A, y, x), workspace, lambda _: candidates, levels=(0, 1))
    return workload._replace(compute_error=lambda estimate: np.mean(estimate != x), error_floor=0)


def prepare_weights(size, workspace):
    """The noise varies tenfold between rows. The peers get the whitened system."""
    A, y, x = problems.generate_gaussian(size, SEED, NOISE)
    scales = np.geomspace(0.3, 3, len(y))
    problem = Instance(A * scales[:, None], y * scales, x)
    return build_workload(
        problem, workspace, lambda _: peers.list_peers(A, y, NOISE), sample_weight=scales**-2
    )


def prepare_threshold_path(size, workspace):
    """The error is that of the last of 20 thresholds."""
    A, y, _ = problem = problems.generate_gaussian(size, SEED, NOISE)
    solve_with_peer = partial(peers.solve_with_skglm, A, y, steps=20, tol=1)
    return Workload(
        lambda machine: cimcs.reconstruct_path(A, y, machine=machine)[-1].x,
        problem.rmse,
        lambda _: [("skglm", partial(solve_with_peer, k * NOISE)) for k in (1.5, 2.5)],
    )


def prepare_size_path(size, workspace):
    """The error is that of the last of 10 subset sizes."""
    A, y, _ = problem = problems.generate_tall(size, SEED, NOISE)
    sizes = range(1, 11)

    def solve_with_omp():
        return orthogonal_mp(A, y, n_nonzero_coefs=sizes[-1], return_path=True)[:, -1]

    return Workload(
        lambda machine: cimcs.reconstruct_path(A, y, sparsities=sizes, machine=machine)[-1].x,
        problem.rmse,
        lambda _: [("OMP", solve_with_omp)],
    )


def list_lasso_peers(A, y, penalty, postprocess=lambda x: x):
    """The tolerance is tight, because cimcs returns the exact minimiser."""

    def solve(model_class):
        model = model_class(penalty / len(y), fit_intercept=False, tol=1e-6)
        return postprocess(model.fit(A, y).coef_)

    classes = {"celer": peers.celer.Lasso, "sklearn": Lasso}
    return [(name, partial(solve, each)) for name, each in classes.items()]


def prepare_lasso(size, workspace):
    A, y, _ = problem = random_instance(size, 0.6, 0.15, beta=0.02, seed=SEED)
    return Workload(
        lambda _: lasso(A, y, 0.05), problem.rmse, lambda _: list_lasso_peers(A, y, 0.05)
    )


def prepare_extended_lasso(size, workspace):
    noise = 0.005
    A, y, _ = problem = random_instance(size, 0.6, 0.1, beta=noise, seed=SEED)
    bound = noise * np.sqrt(len(y))

    def list_peers(_):
        penalty = cimcs.extended_lasso(A, y, bound).penalty
        norms = np.linalg.norm(A, axis=0)
        normalised = A / norms

        def prune(x):
            columns, signs = normalised[:, x != 0], np.sign(x[x != 0])
            threshold = compute_pruning_threshold(columns, signs, penalty, noise, 0.9)
            return x * (np.abs(x) >= threshold) / norms

        return list_lasso_peers(normalised, y, penalty, prune)

    workload = build_workload(
        problem, workspace, list_peers, method="extended-lasso", noise_bound=bound
    )
    return workload._replace(call=lambda _: cimcs.extended_lasso(A, y, bound).x)


def prepare_first_solve(size, workspace, has_cache):
    """The README's first example, as a whole process."""

    def solve_in_new_process(_):
        cache = {} if has_cache else {"NUMBA_CACHE_DIR": str(workspace.create_directory())}
        workspace.run_python("-c", FIRST_SOLVE_SCRIPT.format(size), env=os.environ | cache)

    peer = partial(workspace.run_python, "-c", "import numpy, scipy.linalg, numba")
    return Workload(
        solve_in_new_process, list_peers=lambda _: [("imports", peer)], min_round_count=3
    )


def prepare_socket_cost(size, workspace):
    solve = prepare_algorithm_1(size, workspace).call
    address = workspace.start_server("emulator")
    return Workload(
        lambda _: solve(address),
        list_peers=lambda _: [("in process", partial(solve, None))],
        min_round_count=15,
    )


def prepare_small_solve(size, workspace):
    A, y, _ = problem = problems.generate_tall(size, SEED, NOISE)
    candidates = [("OMP", partial(solve, A, y)) for solve in peers.build_peer_grids(NOISE)["OMP"]]
    return build_workload(problem, workspace, lambda _: candidates)


def build_default_feature(name, generate, noise=0, sizes=SIZES, interfaces=(PYTHON,), **options):
    prepare = partial(prepare_default_solver, generate, noise, **options)
    return Feature(name, sizes, "", prepare, interfaces)


FEATURES = [
    *(
        Feature(name, (size,), "", prepare, (FIXED_COST,))
        for name, size, prepare in (
            (
                "first solve, empty kernel cache",
                1000,
                partial(prepare_first_solve, has_cache=False),
            ),
            ("first solve, warm cache", 1000, partial(prepare_first_solve, has_cache=True)),
            ("Algorithm 1, socket", 2000, prepare_socket_cost),
            ("200 x 20 solve", 20, prepare_small_solve),
        )
    ),
    build_default_feature(
        "default, Gaussian", problems.generate_gaussian, 0, LARGE_SIZES, ALL_INTERFACES
    ),
    build_default_feature("default, noisy", problems.generate_gaussian, NOISE),
    build_default_feature("default, correlated, noisy", problems.generate_correlated, NOISE),
    build_default_feature("default, ill-conditioned", problems.generate_ill_conditioned),
    build_default_feature("default, 0/1", problems.generate_zero_one),
    build_default_feature(
        "default, complex", problems.generate_complex_gaussian, 0, (90, 380, 1200)
    ),
    build_default_feature("default, tall", problems.generate_tall, NOISE, TALL_SIZES),
    build_default_feature("default, sparse", problems.generate_sparse, 0, (900, 3300, 33_000)),
    build_default_feature(
        "default, operator", problems.generate_partial_dct, 0, (1800, 12_000, 120_000)
    ),
    build_default_feature("l2", problems.generate_tall, NOISE, TALL_SIZES, ALL_INTERFACES, l2=0.01),
    Feature("weights", SIZES, "", prepare_weights, (PYTHON, SOCKET)),
    Feature("threshold path", SIZES, "", prepare_threshold_path, (PYTHON, SOCKET)),
    Feature("size path", TALL_SIZES, "", prepare_size_path),
    Feature("levels", (110, 520, 1640), "", prepare_levels, ALL_INTERFACES),
    Feature("Algorithm 1", LARGE_SIZES, "", prepare_algorithm_1, ALL_INTERFACES),
    Feature("Algorithm 1, amplitude-control", (90, 380, 1200), "", prepare_amplitude_control),
    Feature("LASSO", LARGE_SIZES, "", prepare_lasso),
    Feature("extended Lasso", LARGE_SIZES, "", prepare_extended_lasso, (PYTHON, CLI)),
]
