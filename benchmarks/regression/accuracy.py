"""L0RegressionCV against LassoCV at p = 1000."""

import time
import warnings

import click
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

import cimcs
from harness.options import first_seed_option
from harness.tables import print_table
from regression.problems import Setting

DESIGNS = [(100, 10, 0.35, 2), (100, 10, 0, 1), (100, 10, 0.7, 3), (50, 5, 0.35, 5)]
SETTINGS = [Setting(*design, snr) for design in DESIGNS for snr in (0.05, 0.25, 1.22, 6)]


def fit_lasso(X, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LassoCV().fit(X, y)


def fit_l0(X, y):
    return cimcs.L0RegressionCV().fit(X, y)


def measure_fit(fit, setting, seed):
    """Return the test error, false positives, CPU seconds, and whether the support changed."""
    X, y = setting.generate_data(seed)
    start_s = time.process_time()
    model = fit(X, y)
    cpu_s = time.process_time() - start_s
    is_changed = False
    if fit is fit_l0:
        start = np.abs(model.averaged_coef_) * np.linalg.norm(X - X.mean(axis=0), axis=0)
        is_changed = ((start > model.eta_) != model.support_).any()
    error = setting.compute_test_error(model)
    return error, setting.count_false_positives(model), cpu_s, is_changed


def measure_seed(seed):
    """Return the results of `measure_fit`, shape (settings, 2 estimators, 4)."""
    return [[measure_fit(fit, item, seed) for fit in (fit_l0, fit_lasso)] for item in SETTINGS]


def print_report(runs):
    """`runs` has one result of `measure_seed` for each seed."""
    rows = []
    for setting, results in zip(SETTINGS, runs.swapaxes(0, 1), strict=True):
        l0, lasso = results.mean(axis=0)
        standard_error = np.std(results[:, 0, 0] - results[:, 1, 0], ddof=1) / len(runs) ** 0.5
        pairs = [
            f"{l0[i]:.{digits}f} / {lasso[i]:.{digits}f}" for i, digits in enumerate((2, 1, 2))
        ]
        ratio = f"{l0[0] / lasso[0]:.3f} ± {standard_error / lasso[0]:.3f}"
        rows.append([*setting[:5], pairs[0], ratio, *pairs[1:]])
    header = ["n", "s", "ρ", "type", "SNR", "test error", "ratio", "false positives", "CPU s"]
    print_table(header, rows)
    l0, lasso = runs.mean(axis=(0, 1))
    print("Ratios of test error, false positives and CPU time:", (l0[:3] / lasso[:3]).round(3))
    print(f"The anneals changed the support in {l0[3]:.0%} of the fits.")


@click.command(help=__doc__)
@click.option("--runs", default=40, show_default=True)
@first_seed_option(50_000)
def main(runs, first_seed):
    measure_fit(fit_l0, SETTINGS[3], 0)  # Compiles the kernels.
    seeds = range(first_seed, first_seed + runs)
    print_report(np.array([measure_seed(seed) for seed in seeds]))
