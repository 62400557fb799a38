"""A figure of a solution and of the solver's history."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cimcs.io.figures import save_figure
from cimcs.solvers.result import Result
from cimcs.utils.notebook_figure import NotebookFigure
from cimcs_protocol.wire.envelope import sanitise_text

_MAX_LABEL_COUNT = 20
_MAX_LABEL_LENGTH = 40


def plot_result(
    result: Result, path: str | Path | None = None, names: list[str] | None = None
) -> Figure:
    """Return a figure of `result`. Of several right-hand sides, it shows the first.

    `names` has one label for each column of A. A `path` gets a copy.
    """
    title = f"x, the first of {len(result.columns)}" if result.columns else "x"
    result = result.columns[0] if result.columns else result
    figure = NotebookFigure(figsize=(9, 6), layout="constrained")
    axes = figure.subplot_mosaic([["x", "x"], ["fit", "size"]])

    support_indices = np.flatnonzero(result.support)
    is_complex = np.iscomplexobj(result.x)
    values = np.abs(result.x[support_indices]) if is_complex else result.x[support_indices]
    axes["x"].vlines(support_indices, 0, values, linewidth=0.8)
    axes["x"].plot(support_indices, values, ".")
    axes["x"].axhline(0, color="black", linewidth=0.5)
    axes["x"].set(
        title=f"{title}: {support_indices.size} of {result.x.size} entries are not zero"
        + ("" if result.converged else " (not converged)"),
        xlabel="column",
        ylabel="magnitude" if is_complex else "value",
        xlim=(-0.5, result.x.size - 0.5),
    )
    if names and support_indices.size <= _MAX_LABEL_COUNT:
        for column, value in zip(support_indices, values, strict=True):
            label = _format_label(names[column])
            axes["x"].annotate(label, (column, value), size=8, parse_math=False, usetex=False)

    step_numbers = np.arange(1, len(result.history) + 1)
    for label, series in (
        ("residual norm", [step.residual_norm for step in result.history]),
        ("threshold η", [step.eta for step in result.history]),
    ):
        axes["fit"].plot(step_numbers, [value or np.nan for value in series], ".-", label=label)
    if any(step.residual_norm > 0 for step in result.history):
        axes["fit"].set_yscale("log")
    axes["fit"].legend()
    for stage in result.stages:
        sizes = [step.support_size if step.stage == stage else np.nan for step in result.history]
        axes["size"].plot(step_numbers, sizes, ".-", label=stage)
    if result.history:
        axes["size"].legend(title="stage")
    axes["size"].set_ylabel("non-zeros")
    axes["size"].yaxis.set_major_locator(MaxNLocator(integer=True))
    for name in ("fit", "size"):
        axes[name].set_xlabel("step")
        axes[name].xaxis.set_major_locator(MaxNLocator(integer=True))
    return save_figure(figure, path, dpi=110)


def _format_label(name: str) -> str:
    """matplotlib echoes a control character in a warning, and a long label collapses the layout."""
    if len(name) > _MAX_LABEL_LENGTH:
        name = f"{name[: _MAX_LABEL_LENGTH // 2]}…{name[-_MAX_LABEL_LENGTH // 2 :]}"
    return f" {sanitise_text(name)}"
