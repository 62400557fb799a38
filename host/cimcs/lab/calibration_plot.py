"""Plot a calibration report."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cimcs.io.figures import save_figure
from cimcs.lab.calibration import CalibrationReport
from cimcs.lab.response import ResponseFit, compute_steady_amplitude
from cimcs.utils.notebook_figure import NotebookFigure

_MAX_POINT_COUNT = 1500


def plot_calibration(report: CalibrationReport, path: str | Path | None = None) -> Figure:
    """Return a figure of the fit, the modulator curve and the slot errors. `path` gets a copy."""
    calibration = report.calibration
    response = report.response
    figure = NotebookFigure(figsize=(10, 6), layout="constrained")
    figure.suptitle(
        f"Loop delay {calibration.loop_delay_trips} trips, drive delayed by "
        f"{calibration.drive_delay_slots} slots, polarity {calibration.polarity:+d}, "
        f"threshold at pump word {response.threshold_word:.0f}"
    )
    rows = figure.add_gridspec(2, height_ratios=(3, 2))
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    fit_axes, curve_axes = top.subplots(1, 2)
    _plot_fit(fit_axes, report.fit)
    words = response.knot_words
    nominal = words * report.spec.drive_full_scale / report.spec.dac_max
    curve_axes.plot(words, response.curve, ".-", label="measured")
    curve_axes.plot(words, nominal, ":", color="grey", label="nominal")
    curve_axes.set(title="Modulator", xlabel="drive word", ylabel="drive f")
    curve_axes.legend()
    slot_panels = (
        (f"Gain (±{report.gain_error:.1g})", response.gains),
        (f"Drive offset (±{report.offset_error:.1g})", response.offsets),
        ("Detector offset, in ADC words", report.fit.compute_adc_offset_words()),
    )
    for axes, (title, values) in zip(bottom.subplots(1, 3), slot_panels, strict=True):
        axes.plot(values, ".", markersize=2)
        axes.set(title=title, xlabel="pulse")
    return save_figure(figure, path, dpi=90)


def _plot_fit(axes: Axes, fit: ResponseFit) -> None:
    """Plot the readings and the model. Points off their curve mean that Eq. 18 does not apply."""
    measured = fit.readings.adc_words - fit.compute_adc_offset_words()
    measured /= fit.response.adc_words_per_amplitude
    for level, valid in enumerate(fit.valid):
        if not valid.any():
            continue
        drives = fit.drives[level][valid]
        pump = fit.pumps[level].ravel()
        subsample = slice(None, None, -(-drives.size // _MAX_POINT_COUNT))
        label = f"p = {pump[0]:.2f}"
        axes.plot(
            drives[subsample], measured[level][valid][subsample], ".", markersize=2, label=label
        )
        span = np.linspace(np.abs(drives).min(), np.abs(drives).max())
        for branch in (span, -span):
            axes.plot(branch, compute_steady_amplitude(branch, pump), color="black", linewidth=0.6)
    axes.set(title="Readings against Eq. 18", xlabel="drive f", ylabel="amplitude c")
    axes.legend(markerscale=4)
