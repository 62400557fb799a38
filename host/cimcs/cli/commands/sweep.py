"""`cimcs sweep`."""

from pathlib import Path

import click

from cimcs.cli.options import add_cluster_options, add_machine_options
from cimcs.cli.output_paths import OUTPUT_FILE, check_outputs, format_path
from cimcs.io.figures import check_figure_suffix


@click.command()
@click.argument(
    "study_path", metavar="STUDY.toml", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The table.  [default: STUDY.csv]"
)
@click.option(
    "--plot", type=OUTPUT_FILE, help="Draw an Ising study's time to solution: .png, .pdf or .svg."
)
@click.option("--dry-run", is_flag=True, help="Check the study and count its runs.")
@add_cluster_options
@add_machine_options
def command(
    study_path: Path,
    output: Path | None,
    plot: Path | None,
    dry_run: bool,
    scheduler: str | None,
    workers: int | None,
    machine: str | None,
    profile: str | None,
) -> None:
    """Run a grid of problems, solvers and machines into one table.

    Rows are written as they finish. Run the same command again to resume, or after adding to the
    grid. With --machine, the runs execute sequentially on that machine.

    \b
    Example: cimcs sweep study.toml, where study.toml holds
      trials = 10
      [problem]
      size = 1000
      alpha = 0.5
      sparseness = { start = 0.1, stop = 0.3, count = 5 }
      [solver]
      method = ["paper", "lasso"]
      eta = 0.01

    \b
    An Ising study, for cimcs sweep study.toml --plot tts.png:
      trials = 10
      [problem]
      family = "glass"
      size = [25, 50, 100]
      [solver]
      feedback = ["sign", "momentum"]
    """
    from cimcs.studies.study import load_study
    from cimcs.studies.sweep import sweep

    study = load_study(study_path, machine=machine, profile=profile)
    if plot is not None:
        from cimcs.studies.figures import time_to_solution

        check_outputs(output, plot)
        check_figure_suffix(plot)
        time_to_solution.require_ising_study(study)
    if dry_run:
        click.echo(f"The study has {len(study.runs)} runs.")
        return
    output = output or study_path.with_suffix(".csv")
    new_run_count = sweep(study, output, scheduler=scheduler, workers=workers)
    click.echo(f"{format_path(output)} holds {len(study.runs)} runs, {new_run_count} of them new.")
    if plot is not None:
        time_to_solution.plot_time_to_solution(study, output, plot)
        click.echo(f"Wrote {format_path(plot)}.")
