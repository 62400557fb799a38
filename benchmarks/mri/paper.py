"""RMSE against η for each method, as the mean of ten masks: the paper's Fig. 7."""

import click
import numpy as np

from cimcs.imaging.paper_experiment import CIM, run_paper_experiment
from harness.tables import print_table


@click.command(help=__doc__)
def main():
    for sampling in ("uniform", "variable"):
        experiment = run_paper_experiment(
            sampling, trial_count=10, etas=np.geomspace(1e-4, 0.1, 7), seed=100
        )
        means = {method: rmse.mean(axis=1) for method, rmse in experiment.rmse.items()}
        header = [f"{sampling}: η", *(f"{eta:.1g}" for eta in experiment.etas)]
        print_table(header, ([method, *rmse] for method, rmse in means.items()))
        best = {method: experiment.rmse[method][rmse.argmin()] for method, rmse in means.items()}
        best_mask_count = sum(best[CIM] == np.min(list(best.values()), axis=0))
        print(f"Best first: {', '.join(sorted(best, key=lambda method: best[method].mean()))}.")
        print(f"The CIM is best for {best_mask_count} masks of 10.\n")
