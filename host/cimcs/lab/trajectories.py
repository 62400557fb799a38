"""Plot the pulse amplitudes during one anneal."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cimcs.io.figures import save_figure
from cimcs.utils.notebook_figure import NotebookFigure
from cimcs.utils.validation import as_matrix

_MAX_LINE_COUNT = 256


def plot_trajectories(
    trace: ArrayLike, path: str | Path | None = None, every_trips: int = 1
) -> Figure:
    """Return a figure of `trace`, amplitudes of shape (captured trips, pulses).

    `every_trips` is the number of round trips between rows. A `path` gets a copy.
    """
    amplitudes = as_matrix("trace", trace)
    trips = every_trips * np.arange(len(amplitudes))
    pulse_count = amplitudes.shape[1]
    figure = NotebookFigure(figsize=(7, 5), layout="constrained")
    amplitude_axes, sign_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    ends_up = amplitudes[-1] > 0
    for pulse_mask, name, colour in ((ends_up, "up", "C3"), (~ends_up, "down", "C0")):
        if count := int(pulse_mask.sum()):
            subsample = amplitudes[:, pulse_mask][:, :: -(-count // _MAX_LINE_COUNT)]
            lines = amplitude_axes.plot(trips, subsample, color=colour, linewidth=0.6, alpha=0.5)
            lines[0].set_label(f"{count} end {name}")
    amplitude_axes.axhline(0, color="black", linewidth=0.5)
    amplitude_axes.set(ylabel="in-phase amplitude", title=f"{pulse_count} pulses")
    amplitude_axes.legend(loc="upper left")
    sign_axes.plot(trips, ((amplitudes > 0) != ends_up).sum(axis=1), color="black", linewidth=0.8)
    sign_axes.set(xlabel="round trip", ylabel="not yet at\ntheir last sign", ylim=(0, None))
    return save_figure(figure, path, dpi=100)
