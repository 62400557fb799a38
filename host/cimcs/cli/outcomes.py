"""Terminal output of the checks of `cimcs check` and `cimcs board test`."""

import click

from cimcs_protocol.wire.envelope import sanitise_text

_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


def print_outcome(name: str, verdict: str, detail: str) -> None:
    """Print one line: `verdict` in colour, the check's `name`, and any `detail` from the server."""
    label = click.style(f"{verdict:<8}", fg=_COLOURS[verdict])
    click.echo(f"{label} {name}: {sanitise_text(detail)}" if detail else f"{label} {name}")
