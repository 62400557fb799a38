"""A matplotlib figure that a notebook displays."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """Jupyter shows a plain `Figure` as text until pyplot, with its global state, is imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()
