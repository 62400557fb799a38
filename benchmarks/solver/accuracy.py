"""The default solver's accuracy against its peers. About five minutes for all tables."""

import warnings
from contextlib import contextmanager

import click
import numpy as np
from msgspec.structs import replace
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, orthogonal_mp

import cimcs
from cimcs.imaging.paper_experiment import Trial, build_sparse_slice
from cimcs.synthetic import Instance, random_instance
from cimcs_protocol.spec import FEEDBACK_LAWS
from harness.options import data_option
from harness.tables import print_table
from solver import problems
from solver.peers import celer, solve_with_celer, solve_with_omp, solve_with_skglm

FIRST_SEED = 3000  # The solver was developed on lower ones.
RECOVERED_RMSE = 0.01
PAPER = {"method": "paper", "eta": 0.01, "eta_start": 0.6}
SLICE_ETAS = {"uniform": 0.03, "variable": 0.003}  # the best for Eq. 5-6, in `run.py mri-paper`
TECATOR_BEST_RSS = [25416.39, 3616.01, 1889.40, 1493.94, 1194.84, 1084.31]


def generate_instances(count, *model, **options):
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        yield random_instance(*model, **options, seed=seed)


def create_cimcs_solver(**options):
    return lambda A, y: cimcs.reconstruct(A, y, **options).x


def compute_errors(solvers, cases):
    """Return the RMSE, of shape (solvers, cases)."""
    return np.array([[case.rmse(solve(case.A, case.y)) for solve in solvers] for case in cases]).T


def format_recovery_rates(solvers, cases):
    return [f"{np.mean(row < RECOVERED_RMSE):.0%}" for row in compute_errors(solvers, cases)]


def report_recovery():
    peers = {
        "Algorithm 1": create_cimcs_solver(**PAPER),
        "Lasso + refit": lambda A, y: solve_with_celer(A, y, 0.002, 1e-4, 1),
        "MCP": lambda A, y: solve_with_skglm(A, y, 0.005, 10, 0.1),
        "OMP": lambda A, y: solve_with_omp(A, y, 1e-3, True),
    }

    def generate_rows():
        for correlation in (0, 0.7):
            for sparseness in (0.16, 0.22, 0.28):
                model = {"size": 1000, "alpha": 0.5, "sparseness": sparseness}
                model["correlation"] = correlation
                auto = format_recovery_rates(
                    [create_cimcs_solver()],
                    generate_instances(100 if sparseness == 0.28 else 10, **model),
                )
                yield [
                    correlation,
                    sparseness,
                    *auto,
                    *format_recovery_rates(peers.values(), generate_instances(10, **model)),
                ]

    print_table(["AR", "a", "default", *peers], generate_rows())


def report_noise():
    def create_lasso_solver(eta):
        return lambda A, y: celer.Lasso(eta / len(y), fit_intercept=False).fit(A, y).coef_

    solvers = [
        create_cimcs_solver(),
        create_cimcs_solver(noise=0.05),
        create_cimcs_solver(method="paper"),
    ]
    solvers += [create_lasso_solver(eta) for eta in (0.02, 0.03, 0.04, 0.05, 0.06, 0.08)]
    rmse = compute_errors(solvers, generate_instances(20, 2000, 0.6, 0.2, 0.05))
    best_lasso = rmse[3:].min(axis=0).mean()
    names = ["default", "`noise=0.05`", '`method="paper"`', "Lasso at each run's best threshold"]
    means = [*rmse[:3].mean(axis=1).tolist(), float(best_lasso)]
    rows = ([name, mean, mean / best_lasso] for name, mean in zip(names, means, strict=True))
    print_table(["solver", "mean RMSE", "over Lasso's"], rows)


@contextmanager
def open_stub_machine(decide):
    """Yield a machine whose signs are `decide(request)`."""
    with cimcs.open_machine(pulses=1024, supervised=False) as machine:
        anneal = machine.anneal
        machine.anneal = lambda request: replace(anneal(request), signs=decide(request)[None])
        yield machine


def format_model(model):
    return "AR {}, a = {}, β = {}".format(*model)


def measure_algorithm(options, correlation, sparseness, beta, size, count):
    """Return the fraction recovered or, with noise, the mean RMSE; and the mean anneal count."""
    if beta and "eta" in options:
        options = options | {"eta": 3.5 * beta}
    cases = list(generate_instances(count, size, 0.5, sparseness, beta, correlation=correlation))
    results = [cimcs.reconstruct(case.A, case.y, **options) for case in cases]
    rmse = np.array([case.rmse(r.x) for case, r in zip(cases, results, strict=True)])
    score = f"{rmse.mean():.4f}" if beta else f"{np.mean(rmse < RECOVERED_RMSE):.0%}"
    return score, np.mean([result.anneals for result in results])


def report_stages():
    with (
        open_stub_machine(lambda request: request.reference) as idle,
        open_stub_machine(lambda request: np.abs(request.fields) > request.threshold) as plain,
    ):
        variants = {
            "warm start alone": {"machine": idle},
            "both (default)": {},
            "both, plain threshold": {"machine": plain},
            "Algorithm 1 alone": PAPER,
            "Algorithm 1, plain threshold": PAPER | {"machine": plain},
            "Algorithm 1, r = h/4": PAPER | {"off_support": "quarter-field"},
            "Algorithm 1, r = h": PAPER | {"off_support": "field", "flip_limit": 2},
        }

        def measure_cell(options, *model):
            return "{} ({:.1f})".format(*measure_algorithm(options, *model, size=1000, count=20))

        models = [(0, 0.23, 0), (0, 0.28, 0), (0.7, 0.18, 0), (0.7, 0.28, 0)]
        models += [(0, 0.1, 0.05), (0.7, 0.1, 0.05)]
        header = ["", *map(format_model, models)]
        rows = (
            [name, *(measure_cell(o, *model) for model in models)] for name, o in variants.items()
        )
        print_table(header, rows)


def report_laws():
    """Algorithm 1 under each feedback law, on the same problems."""
    models = [(0, 0.23, 0), (0.7, 0.18, 0), (0, 0.1, 0.05), (0.7, 0.05, 0.05)]

    def measure_slice(options, sampling, eta):
        trials = [Trial(build_sparse_slice(), sampling, FIRST_SEED + index) for index in range(3)]
        with cimcs.open_machine(pulses=trials[0].truth.size) as machine:
            rmse = [
                each.compute_rmse(*each.solve_cim([eta], machine, **options)) for each in trials
            ]
        return float(np.mean(rmse))

    def measure_row(law, rule):
        options = {"feedback": law, "off_support": rule}
        cells = [
            measure_algorithm(PAPER | options, *model, size=500, count=30)[0] for model in models
        ]
        return [law, rule, *cells, *(measure_slice(options, *item) for item in SLICE_ETAS.items())]

    header = [
        "law",
        "`off_support`",
        *map(format_model, models),
        *(f"slice, {name}" for name in SLICE_ETAS),
    ]
    rules = ("zero", "quarter-field")
    print_table(header, (measure_row(law, rule) for rule in rules for law in FEEDBACK_LAWS))


def report_edge_cases():
    def create_generator(transform):
        def generate_case(seed):
            A, _, x = random_instance(400, 0.5, 0.1, seed=seed)
            A, x = transform(A, x, np.random.default_rng(seed))
            return Instance(A, A @ x, x)

        return generate_case

    def duplicate_column(A, x, rng):
        A[:, -1] = A[:, np.flatnonzero(x)[0]]
        x[-1] = 0
        return A, x

    def scale_columns(A, x, rng):
        norms = 10 ** rng.uniform(-6, 6, x.size)
        return A * norms, x / norms

    cases = {
        "a zero and a constant column": create_generator(
            lambda A, x, _: (np.c_[A, 0 * A[:, 0], 0 * A[:, 0] + 1], np.r_[x, 0, 1])
        ),
        "a duplicated column": create_generator(duplicate_column),
        "column norms from 1e-6 to 1e6": create_generator(scale_columns),
        "y scaled by 1e-12": create_generator(lambda A, x, _: (A, 1e-12 * x)),
        "y scaled by 1e12": create_generator(lambda A, x, _: (A, 1e12 * x)),
        "float32": create_generator(lambda A, x, _: (A.astype(np.float32), x.astype(np.float32))),
        "0/1 entries": lambda seed: problems.generate_zero_one(400, seed),
        "condition number 1e4": lambda seed: problems.generate_ill_conditioned(
            400, seed, condition=1e4
        ),
        "AR 0.95, β = 0.01": lambda seed: problems.generate_correlated(400, seed, 0.01, 0.95),
        "tall, AR 0.5, β = 0.05": lambda seed: problems.generate_tall(100, seed, 0.05),
        "compressible, rank⁻¹": lambda seed: problems.generate_compressible(400, seed),
        "compressible, rank⁻²": lambda seed: problems.generate_compressible(400, seed, decay=2),
    }

    def compute_relative_errors(case):
        A, y, x = case
        nonzero_count = min(np.count_nonzero(x), len(y) // 4)
        lasso = LassoCV(fit_intercept=False, alphas=30, eps=1e-4).fit(A, y).coef_
        estimates = (
            create_cimcs_solver()(A, y),
            lasso,
            orthogonal_mp(A, y, n_nonzero_coefs=nonzero_count),
        )
        return [case.rmse(estimate) / case.rmse(0 * x) for estimate in estimates]

    def measure_case(name, generate_case):
        runs = [
            compute_relative_errors(generate_case(seed))
            for seed in range(FIRST_SEED, FIRST_SEED + 7)
        ]
        return [name, *(f"{error:.2g}" for error in np.median(runs, axis=0))]

    header = ["median ‖error‖/‖x‖", "default", "`LassoCV`", "OMP, told the sparsity"]
    print_table(header, (measure_case(*case) for case in cases.items()))


def report_tecator(data):
    table = np.loadtxt(data / "sparse" / "tecator.csv", delimiter=",", skiprows=1)
    X = table[:, :100]
    fat = table[:, 101]
    centred = (X - X.mean(axis=0)) / X.std(axis=0)

    def measure_sparsity(count, best_rss):
        result = cimcs.reconstruct(X, fat, sparsity=count, intercept=True)
        greedy = orthogonal_mp(centred, fat - fat.mean(), n_nonzero_coefs=count)
        greedy_rss = np.sum((fat - fat.mean() - centred @ greedy) ** 2)
        return [
            count,
            f"{best_rss:.2f}",
            f"{result.residual_norm**2 / best_rss:.4f}",
            greedy_rss / best_rss,
        ]

    rows = (measure_sparsity(count, rss) for count, rss in enumerate(TECATOR_BEST_RSS, 1))
    print_table(["k", "best RSS", "`sparsity=k`, over it", "OMP, over it"], rows)


TABLES = {
    "recovery": report_recovery,
    "noise": report_noise,
    "stages": report_stages,
    "laws": report_laws,
    "kinds": report_edge_cases,
}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@data_option(required=False)
def main(tables, data):
    warnings.simplefilter("ignore", ConvergenceWarning)  # The peers run at loose tolerances.
    for name in tables or TABLES:
        TABLES[name]()
    if data:
        report_tecator(data)
