"""Figs. 7 and 8 of Aonishi et al.: a real image, and the source distributions."""

from typing import get_args

import numpy as np

from cimcs import theory
from cimcs.imaging import paper_experiment as experiment
from cimcs.imaging.masks import Pattern
from cimcs.studies.figures.builder import FigureBuilder
from cimcs.studies.figures.request import FigureRequest
from cimcs.synthetic import Source


def plot_mri_experiment(request: FigureRequest) -> FigureBuilder:
    """Fig. 7: the MRI experiment, with uniform and variable-density sampling."""
    trial_count = request.select_by_mode(4, 10)
    etas = request.select_by_mode(experiment.ETAS[2::2], experiment.ETAS)
    builder = FigureBuilder(
        f"Fig. 7. An MRI slice from 40% of k-space, {trial_count} masks", 3, 6, (1.9, 2.2)
    )
    samplings: tuple[Pattern, ...] = ("uniform", "variable")
    for row, sampling in enumerate(samplings):
        result = experiment.run_paper_experiment(sampling, trial_count, etas)
        images = {"original": result.truth, f"{sampling} mask": result.mask.astype(float)}
        for method, image in result.images.items():
            rmse = np.sqrt(np.mean((image - result.truth) ** 2))
            images[f"{method}: {rmse:.2g}"] = image
        for column, (title, image) in enumerate(images.items()):
            panel = builder.add_panel(row, column, title, aspect="equal", xticks=[], yticks=[])
            y, x = map(np.arange, image.shape)
            panel.plot_heatmap(f"{sampling} sampling", x, y, image, cmap="gray", vmin=0, vmax=1)
            panel.axes.invert_yaxis()
        axes = {"xlabel": "threshold η", "ylabel": "RMSE", "xscale": "log", "yscale": "log"}
        panel = builder.add_panel(2, slice(3 * row, 3 * row + 3), f"{sampling} sampling", **axes)
        panel.axes.set_ylim(1e-4, 1)
        for method, errors in result.rmse.items():
            mean, deviation = errors.mean(axis=1), errors.std(axis=1, ddof=1)
            panel.plot_points(method, result.etas, mean, deviation, fmt="o-", label=method)
    return builder


def plot_source_densities(request: FigureRequest) -> FigureBuilder:
    """Fig. 8: the probability density of a non-zero entry, for each source."""
    builder = FigureBuilder("Fig. 8. The laws of a non-zero entry", 2, 2, (3.6, 2.3))
    x = np.linspace(-4, 4, 801)
    for index, source in enumerate(get_args(Source)):
        panel = builder.add_panel(
            *divmod(index, 2), source, xlabel="x", ylabel="density", ylim=(0, 1)
        )
        panel.plot_line(source, x, theory.density(x, source))
    return builder
