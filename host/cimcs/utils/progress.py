"""Progress bars: on a terminal, under the CLI, and for the outermost loop only."""

import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_is_enabled: ContextVar[bool] = ContextVar("progress_enabled", default=False)


@contextmanager
def enable_progress_bars() -> Iterator[None]:
    """Enable progress bars within the block, if stderr is a terminal."""
    token = _is_enabled.set(sys.stderr.isatty())
    try:
        yield
    finally:
        _is_enabled.reset(token)


def track_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a progress bar if bars are enabled and no outer loop shows one.

    A loop over a single item shows no bar, so that a nested loop can.
    """
    if not _is_enabled.get() or (isinstance(items, Sized) and len(items) == 1):
        yield from items
        return
    import rich.console
    import rich.markup
    import rich.progress

    console = rich.console.Console(stderr=True)
    _is_enabled.set(False)
    try:
        yield from rich.progress.track(
            items, rich.markup.escape(label), total, console=console, transient=True
        )
    finally:
        _is_enabled.set(True)
