"""The view of `cimcs monitor`. It fits a terminal of 80 columns and 24 rows."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from cimcs.cli.monitor.format import format_machine_rows, format_status_rows
from cimcs.cli.monitor.telemetry_history import MonitorSnapshot

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HISTOGRAM_ROWS = 5
_LABEL_WIDTH = 14
_VALUE_WIDTH = 9
_FRAME_WIDTH = 4
_STATE_STYLES = {"idle": "green", "running": "cyan", "fault": "red"}
# Label, field of `Rates`, format specification.
_RATE_ROWS = (
    ("anneals/s", "anneals_per_s", ".1f"),
    ("flips/anneal", "flips_per_anneal", ".1f"),
    ("saturated", "saturated_fraction", ".1%"),
    ("ADC clipped", "adc_clipped_fraction", ".1%"),
    ("discarded", "discarded_fraction", ".1%"),
)


def render_snapshot(snapshot: MonitorSnapshot, width: int) -> RenderableType:
    """Return the status, rates and amplitude histogram for a terminal of `width` columns."""
    status = snapshot.status
    inner_width = max(width - _FRAME_WIDTH, 40)
    rows = format_status_rows(status) | {
        "limits": format_machine_rows(snapshot.description)["limits"]
    }
    if snapshot.outage is not None:
        rows["state"] = f"no answer, waiting: {snapshot.outage}"
    status_grid = _create_grid()
    for label, text in rows.items():
        status_grid.add_row(label, Text(text))
    return Panel(
        Group(
            status_grid,
            "",
            _render_rates(snapshot, inner_width),
            "",
            *_render_amplitudes(snapshot, inner_width),
        ),
        title=Text(
            f"{format_machine_rows(snapshot.description)['machine']}, at {snapshot.address}"
        ),
        border_style="red" if snapshot.outage else _STATE_STYLES[status.state],
    )


def format_log_line(snapshot: MonitorSnapshot) -> str:
    """Return one timestamped line with the status and recent rates, or with the outage."""
    timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(snapshot.seen_at))
    if snapshot.outage is not None:
        return f"{timestamp}  {snapshot.outage}"
    rows = format_status_rows(snapshot.status)
    recent = snapshot.recent_rates
    rates = (
        f"{label} {getattr(recent, name):{format_spec}}" for label, name, format_spec in _RATE_ROWS
    )
    return "  ".join((timestamp, rows["state"], *rates, f"lease {rows['lease']}", rows["outputs"]))


def _create_grid() -> Table:
    grid = Table.grid()
    grid.add_column(width=_LABEL_WIDTH, style="bold", no_wrap=True)
    return grid


def _render_rates(snapshot: MonitorSnapshot, width: int) -> Table:
    table = _create_grid()
    recent = snapshot.recent_rates
    history = snapshot.rate_history[-(width - _LABEL_WIDTH - _VALUE_WIDTH) :]
    for label, name, format_spec in _RATE_ROWS:
        (line,) = _render_bars([getattr(rates, name) for rates in history], row_count=1)
        value_text = f"{getattr(recent, name):{format_spec}}".ljust(_VALUE_WIDTH)
        table.add_row(label, Text(value_text) + Text(line, "cyan"))
    return table


def _render_amplitudes(snapshot: MonitorSnapshot, width: int) -> list[Text]:
    words = snapshot.samples[-1].adc_words
    spec = snapshot.description.controller
    if words.size == 0:
        return [Text("No run yet.", "dim")]
    amplitudes = words * (spec.adc_full_scale / spec.adc_max)
    full_scale = spec.adc_full_scale
    counts, _ = np.histogram(
        amplitudes.clip(-full_scale, full_scale), bins=width, range=(-full_scale, full_scale)
    )
    heading = Text("amplitudes".ljust(_LABEL_WIDTH), "bold").append(
        f"{words.size} pulses, {np.mean(words > 0):.0%} up, "
        f"mean size {np.abs(amplitudes).mean():.2f}; counts on a log scale",
        "not bold",
    )
    low, high = f"{-full_scale:g}", f"+{full_scale:g}"
    axis = Text(low.ljust(width // 2) + "0" + high.rjust(width - width // 2 - 1), "dim")
    bars = [
        Text(line, "cyan", no_wrap=True) for line in _render_bars(np.log1p(counts), _HISTOGRAM_ROWS)
    ]
    return [heading, *bars, axis]


def _render_bars(heights: Sequence[float] | NDArray[np.float64], row_count: int) -> list[str]:
    """Return `row_count` lines of block characters, top first. Any positive height is visible."""
    levels_per_row = len(_BLOCKS) - 1
    scaled = np.ceil(np.divide(heights, max(heights) or 1) * row_count * levels_per_row).astype(int)
    return [
        "".join(_BLOCKS[level] for level in (scaled - row * levels_per_row).clip(0, levels_per_row))
        for row in reversed(range(row_count))
    ]
