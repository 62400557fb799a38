"""A figure that records the plotted data, so that it can be saved as CSV with the image."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from numpy.typing import ArrayLike

from cimcs.io.atomic import open_transaction, write_atomically
from cimcs.io.figures import save_figure
from cimcs.utils.notebook_figure import NotebookFigure

_COLUMNS = ("panel", "series", "x", "y", "error", "value", "table_version")
_VERSION = 1


class Panel:
    """One subplot. Each method records its data under the name `series`."""

    def __init__(self, axes: Axes, title: str, rows: list[dict[str, Any]]) -> None:
        self.axes = axes
        self._title = title
        self._rows = rows
        axes.set_title(title, fontsize=10)

    def plot_line(
        self, series: str, x: ArrayLike, y: ArrayLike, *line_format: str, **style: Any
    ) -> None:
        """Plot a curve, omitting non-finite points."""
        self.axes.plot(x, y, *line_format, **style)
        self._record_data(series, x=x, y=y)

    def plot_points(
        self, series: str, x: ArrayLike, y: ArrayLike, error: ArrayLike, **style: Any
    ) -> None:
        """Plot points with error bars. A point outside fixed y limits is a triangle at the edge."""
        defaults: dict[str, Any] = {"fmt": "o", "markersize": 4, "capsize": 2, "elinewidth": 0.8}
        x, y = np.asarray(x), np.asarray(y)
        low, high = (-np.inf, np.inf) if self.axes.get_autoscaley_on() else self.axes.get_ylim()
        inside = np.where((y < low) | (y > high), np.nan, y)
        color = self.axes.errorbar(x, inside, error, **defaults | style).lines[0].get_color()
        for is_outside, edge, line_format in ((y < low, low, "v"), (y > high, high, "^")):
            if is_outside.any():
                self.axes.plot(
                    x[is_outside], edge + 0 * x[is_outside], line_format, color=color, clip_on=False
                )
        self._record_data(series, x=x, y=y, error=error)

    def plot_heatmap(
        self, series: str, x: ArrayLike, y: ArrayLike, values: ArrayLike, **style: Any
    ) -> QuadMesh:
        """Plot `values`, of shape (len(y), len(x))."""
        self._record_data(series, x=x, y=np.asarray(y)[:, None], value=values)
        return self.axes.pcolormesh(x, y, values, **style)

    def _record_data(self, series: str, **columns: ArrayLike) -> None:
        cells = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).reshape(-1, len(columns))
        self._rows += (
            {"panel": self._title, "series": series, "table_version": _VERSION}
            | {name: f"{cell:.8g}" for name, cell in zip(columns, row, strict=True)}
            for row in cells[np.isfinite(cells).all(axis=1)]
        )


class FigureBuilder:
    """A grid of panels, each of `panel_size_inches` (width, height)."""

    def __init__(
        self,
        title: str,
        row_count: int,
        column_count: int,
        panel_size_inches: tuple[float, float] = (4.6, 3.5),
    ) -> None:
        size = column_count * panel_size_inches[0], row_count * panel_size_inches[1] + 0.6
        self.figure = NotebookFigure(figsize=size, layout="constrained")
        self.figure.suptitle(title, fontsize=11)
        self.legend_column_count = 7
        self._grid = self.figure.add_gridspec(row_count, column_count)
        self._rows: list[dict[str, Any]] = []

    def add_panel(self, row: int, column: int | slice, title: str, **axes_settings: Any) -> Panel:
        """Add a panel at that grid position. `axes_settings` go to `add_subplot`."""
        axes = self.figure.add_subplot(self._grid[row, column], **axes_settings)
        return Panel(axes, title, self._rows)

    def save(self, image_path: Path, data_path: Path) -> None:
        """Write the image and its CSV data atomically."""
        self.add_legend()
        with open_transaction():
            self._write_data(data_path)
            save_figure(self.figure, image_path, dpi=100)

    def _write_data(self, path: Path) -> None:
        with (
            write_atomically(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._rows)

    def add_legend(self) -> None:
        """Add one legend for all panels, below them so that it covers no data."""
        entries: dict[str, Any] = {}
        for axes in self.figure.axes:
            handles, labels = axes.get_legend_handles_labels()
            entries.update(zip(labels, handles, strict=True))
        if entries and not self.figure.legends:
            style: dict[str, Any] = {
                "ncols": self.legend_column_count,
                "fontsize": 9,
                "frameon": False,
            }
            self.figure.legend(entries.values(), entries, loc="outside lower center", **style)
