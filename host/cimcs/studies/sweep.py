"""Execute the runs that are missing from a study's table."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from cimcs.studies.execute import Outcome, execute_in_process, execute_on_dask
from cimcs.studies.run import Run
from cimcs.studies.study import Study
from cimcs.studies.table import ResultTable, lock_table
from cimcs.utils.optional_imports import require_extra
from cimcs.utils.progress import track_progress
from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.address import parse_address

_MAX_REPORTED_FAILURES = 3


def sweep(
    study: Study, table_path: Path, *, scheduler: str | None = None, workers: int | None = None
) -> int:
    """Complete the CSV table at `table_path`, and return the number of runs executed.

    Runs execute on the Dask `scheduler`, or else in `workers` local processes (default: one per
    core). A failed run writes no row and does not stop the others; InputError reports it at the
    end.
    """
    if scheduler is not None and workers is not None:
        raise InputError(
            "workers and scheduler are mutually exclusive: workers is for a local sweep"
        )
    if study.machine is not None:
        parse_address(study.machine)  # Reject a bad address once, not in every run.
    failures = {}
    with lock_table(table_path):
        table = ResultTable(table_path, study)
        runs = [run for run in study.runs if run.name not in table.rows]
        with (
            table.open_for_append() as append_row,
            closing(_execute_runs(runs, study.machine, scheduler, workers)) as outcomes,
        ):
            for run, scores in track_progress(outcomes, "Runs", len(runs)):
                if isinstance(scores, str):
                    failures[run.name] = scores
                else:
                    append_row(run, scores)
    if failures:
        failed_runs = [run for run in runs if run.name in failures][:_MAX_REPORTED_FAILURES]
        reports = "; ".join(_describe_failure(run, failures[run.name]) for run in failed_runs)
        unreported_count = len(failures) - len(failed_runs)
        raise InputError(
            f"{table_path} lacks {len(failures)} of {len(study.runs)} runs: {reports}"
            + (f"; and {unreported_count} more" if unreported_count else "")
        )
    return len(runs)


def _describe_failure(run: Run, reason: str) -> str:
    settings = run.labels | {"trial": run.trial, "seed": run.seed}
    settings_text = ", ".join(f"{name} = {value}" for name, value in settings.items())
    return f"run {run.name} ({settings_text}) failed: {reason}"


def _execute_runs(
    runs: list[Run], machine: str | None, scheduler: str | None, workers: int | None
) -> Generator[Outcome, None, None]:
    if machine is not None:
        yield from execute_in_process((run for run in runs if run.uses_machine), machine)
        runs = [run for run in runs if not run.uses_machine]
    workers = min(workers or _count_cores(), len(runs))
    if workers > 1 or (runs and scheduler is not None):
        yield from execute_on_dask(runs, scheduler, workers)
    else:
        yield from execute_in_process(runs)


def _count_cores() -> int:
    with require_extra("studies"):
        from dask.system import CPU_COUNT  # It respects CPU affinity and cgroup quotas.

    return int(CPU_COUNT)
