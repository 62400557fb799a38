"""A sweep's results: one CSV file, with a row for each finished run."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Literal, TextIO

import filelock

from cimcs.io.atomic import check_writable, translate_write_errors, write_atomically
from cimcs.studies.run import Row, Run
from cimcs.studies.study import Study
from cimcs.studies.table_reader import (
    BYTE_ORDER_MARK,
    ENCODING,
    ENCODING_ERRORS,
    Cells,
    Column,
    format_cell,
    format_settings,
    read_table,
)
from cimcs_protocol.errors import InputError

_LAST_COLUMNS = ("run", "table_version")


class ResultTable:
    """The CSV file. Rows are appended on completion, so a killed sweep loses at most one."""

    def __init__(self, path: Path, study: Study) -> None:
        self._path = path
        self._runs = {run.name: run for run in study.runs}
        labels = dict.fromkeys(name for run in study.runs for name in run.labels)
        optional = {"machine": bool(study.machine), "seconds": study.timed}
        self._score_names = [*study.runs[0].score_names, *filter(optional.get, optional)]
        self._first_columns = [*labels, "trial", "seed", *self._score_names]
        self.rows: dict[str, Cells] = {}  # of finished runs, by run name
        self._load_file()

    @contextmanager
    def open_for_append(self) -> Iterator[Callable[[Run, Row], None]]:
        """Yield a function that adds a row. Before and after, the file is in the study's order."""
        self._write_table()
        try:
            yield self._append_row
        finally:
            self._write_table()

    def _load_file(self) -> None:
        """Merge the file into `rows`. Rows that it lacks stay, since a user's copy may be stale."""
        signature = self._get_file_signature()
        stored = read_table(self._path, self._runs, [*self._first_columns, *_LAST_COLUMNS])
        self._file_signature = signature  # Set last, so a rejected file is never rewritten.
        self.rows |= stored.rows
        self._has_byte_order_mark = stored.has_byte_order_mark
        filled_columns = (column for row in self.rows.values() for column in row)
        user_columns = chain(stored.user_columns, (c for c in filled_columns if c.occurrence))
        self._columns = [
            *map(Column, self._first_columns),
            *dict.fromkeys(user_columns),
            *map(Column, _LAST_COLUMNS),
        ]

    def _get_file_signature(self) -> tuple[int, int, int] | None:
        """Return a value that changes when another program saves the table during the sweep."""
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _append_row(self, run: Run, scores: Row) -> None:
        if self._get_file_signature() != self._file_signature:
            self._write_table()
        row = {Column(name): format_cell(scores.get(name)) for name in self._score_names}
        self.rows[run.name] = row
        with (
            translate_write_errors(self._path),
            self._path.open("a", encoding=ENCODING, errors=ENCODING_ERRORS, newline="") as file,
        ):
            _write_rows(file, [self._format_row(run)])
        self._file_signature = self._get_file_signature()

    def _write_table(self) -> None:
        if self._get_file_signature() != self._file_signature:
            self._load_file()
        finished = (run for name, run in self._runs.items() if name in self.rows)
        with (
            write_atomically(self._path) as temporary_path,
            temporary_path.open("w", encoding=ENCODING, errors=ENCODING_ERRORS, newline="") as file,
        ):
            if self._has_byte_order_mark:  # Without it, Excel shows UTF-8 as Windows-1252.
                file.write(BYTE_ORDER_MARK)
            _write_rows(file, [[column.name for column in self._columns]])
            _write_rows(file, map(self._format_row, finished))
        self._file_signature = self._get_file_signature()

    def _format_row(self, run: Run) -> list[str]:
        settings = {Column(name): cell for name, cell in format_settings(run).items()}
        cells = self.rows[run.name] | settings
        return [cells.get(column, "") for column in self._columns]


def _write_rows(file: TextIO, rows: Iterable[list[str]]) -> None:
    for row in rows:
        # Python 3.11's csv can leave a lone carriage return unquoted, which splits the row.
        quoting: Literal[0, 1] = csv.QUOTE_ALL if "\r" in "".join(row) else csv.QUOTE_MINIMAL
        csv.writer(file, lineterminator="\n", quoting=quoting).writerow(row)


@contextmanager
def lock_table(path: Path) -> Iterator[None]:
    """Lock the table at `path`. Raise InputError if another sweep has the lock."""
    check_writable(path)
    resolved_path = path.resolve()
    lock_path = resolved_path.with_name(f".{resolved_path.name}.lock")
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another sweep is writing {path}") from None
    try:
        with lock:
            yield
    finally:
        lock_path.unlink(missing_ok=True)
