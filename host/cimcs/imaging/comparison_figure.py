"""Reconstructions side by side, above their errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cimcs.imaging.masks import SamplingMask
from cimcs.io.figures import save_figure

_PANEL_INCHES = 2.3
_ERROR_DYNAMIC_RANGE = 300


def save_comparison(
    path: Path, truth: NDArray[Any], mask: SamplingMask, images: Mapping[str, NDArray[Any]]
) -> None:
    """Plot `truth` above `mask`, then each of `images` (by caption) above its error.

    All error panels have the same logarithmic colour scale.
    """
    peak = np.abs(truth).max()
    errors = [np.maximum(np.abs(image - truth) / peak, 1e-9) for image in images.values()]
    max_error = max(float(np.quantile(errors, 0.999)), 1e-6)
    error_scale = LogNorm(max_error / _ERROR_DYNAMIC_RANGE, max_error)
    size = _PANEL_INCHES * (len(images) + 1.4), _PANEL_INCHES * 2.3
    figure = Figure(size, layout="compressed")
    top, bottom = figure.subplots(2, len(images) + 1, subplot_kw={"xticks": [], "yticks": []})
    for axes, (caption, image) in zip(top, {"original": truth, **images}.items(), strict=True):
        axes.imshow(np.abs(image), cmap="gray", vmin=0, vmax=peak)
        axes.set_title(caption, fontsize=10)
    bottom[0].imshow(mask, cmap="gray", vmin=0, vmax=1)
    bottom[0].set_xlabel(f"k-space: {mask.mean():.0%} sampled")
    for axes, error in zip(bottom[1:], errors, strict=True):
        error_image = axes.imshow(error, cmap="inferno", norm=error_scale)
        axes.set_xlabel("error")
    figure.colorbar(error_image, ax=bottom, label="error / peak", extend="both")
    save_figure(figure, path, dpi=100)
