"""Figure files. This module loads no matplotlib, so an invalid suffix fails immediately."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from cimcs.io.atomic import write_atomically
from cimcs_protocol.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def check_figure_suffix(path: Path) -> None:
    """Raise `InputError` unless `path` has one of `FIGURE_SUFFIXES`."""
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(FIGURE_SUFFIXES)}")


def save_figure(figure: "Figure", path: str | Path | None, dpi: int) -> "Figure":
    """Return `figure`. Given a `path`, first write it atomically in the format of its suffix."""
    if path is None:
        return figure
    path = Path(path)
    with write_atomically(path) as temporary_path:
        # Rendered in memory: after a failed write, the PDF backend raises unrelated errors.
        buffer = io.BytesIO()
        figure.savefig(buffer, format=path.suffix[1:] or None, dpi=dpi)
        temporary_path.write_bytes(buffer.getbuffer())
    return figure
