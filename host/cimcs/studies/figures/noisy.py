"""Figs. 5 and 6 of Aonishi et al.: L0 against LASSO under noise, each at its best threshold."""

import numpy as np
from matplotlib.colors import LogNorm

from cimcs import theory
from cimcs.studies.figures.builder import FigureBuilder
from cimcs.studies.figures.request import ALGORITHM_1, FigureRequest, plot_runs
from cimcs.synthetic import Source
from cimcs.utils.progress import track_progress

_ALPHAS = [0.4, 0.6, 0.8]
_HEATMAP_AXES = {"xlabel": "sparseness a", "ylabel": "compression rate α"}


def plot_noisy_half_gaussian(request: FigureRequest) -> FigureBuilder:
    """Fig. 5: the half-Gaussian source."""
    return _plot_comparison(request, 5, "half-gaussian", {0.01: 0.037, 0.05: 0.17, 0.1: 0.3})


def plot_noisy_gaussian(request: FigureRequest) -> FigureBuilder:
    """Fig. 6: the Gaussian source."""
    return _plot_comparison(request, 6, "gaussian", {0.01: 0.038, 0.05: 0.18, 0.1: 0.35})


def _plot_comparison(
    request: FigureRequest, figure_number: int, source: Source, eta_of_beta: dict[float, float]
) -> FigureBuilder:
    size = request.select_by_mode(600, 4000)
    trial_count = request.select_by_mode(3, 10)
    sparseness = {"start": 0.05, "stop": 0.5, "count": request.select_by_mode(10, 19)}
    problem = {"size": size, "alpha": _ALPHAS, "sparseness": sparseness, "source": source}
    runs = request.run_studies(
        *(
            {
                "trials": trial_count,
                "problem": problem | {"beta": beta},
                "solver": ALGORITHM_1 | {"eta": eta, "eta_start": 0.6},
            }
            for beta, eta in eta_of_beta.items()
        )
    )
    title = (
        f"Fig. {figure_number}. Least RMSE over η, {source}. Runs: N = {size}, {trial_count} trials"
    )
    builder = FigureBuilder(title, 3, 4, (3.3, 2.7))
    cell_count = request.select_by_mode(20, 60)
    alpha = (np.arange(cell_count) + 0.5) / cell_count
    a = alpha * 0.6
    for row, (beta, eta) in enumerate(track_progress(eta_of_beta.items(), "Planes")):
        cim, lasso = (
            theory.optimal_threshold(alpha[:, None], a, beta, source=source, model=model).rmse
            for model in ("cim", "lasso-printed")
        )
        for column, (name, rmse) in enumerate({"Eq. 13": cim, "Eq. 37": lasso}.items()):
            panel = builder.add_panel(row, column, f"(a) {name}, β = {beta}", **_HEATMAP_AXES)
            builder.figure.colorbar(panel.plot_heatmap(name, a, alpha, rmse, norm=LogNorm(1e-3, 1)))
        panel = builder.add_panel(row, 2, f"(b) Eq. 37 − Eq. 13, β = {beta}", **_HEATMAP_AXES)
        difference_mesh = panel.plot_heatmap(
            "difference", a, alpha, lasso - cim, vmin=-0.1, vmax=0.1, cmap="RdBu"
        )
        builder.figure.colorbar(difference_mesh)
        panel.axes.contour(a, alpha, lasso, [0.2], colors="black", linewidths=0.8)

        title = f"(c) β = {beta}, η = {eta}"
        panel = builder.add_panel(row, 3, title, xlabel="sparseness a", ylabel="RMSE", yscale="log")
        panel.axes.set_ylim(beta / 8, 3)
        sparseness_grid = np.linspace(0.01, 0.52, request.select_by_mode(100, 300))
        for index, rate in enumerate(_ALPHAS):
            name = f"α = {rate}"
            color = f"C{index}"
            rmse = theory.predict(rate, sparseness_grid, eta, beta, source=source).rmse
            rmse[sparseness_grid > theory.critical_sparseness(rate, eta, beta, source=source)] = (
                np.nan
            )
            panel.plot_line(f"Eq. 13, {name}", sparseness_grid, rmse, color=color, linewidth=1)
            selected_runs = runs[(runs.beta == beta) & (runs.alpha == rate)]
            plot_runs(panel, f"runs, {name}", selected_runs, color=color, label=name, markersize=3)
    return builder
