"""`cimcs figure`."""

from pathlib import Path

import click

from cimcs.cli.options import add_cluster_options
from cimcs.cli.output_paths import format_path
from cimcs.io.atomic import check_writable
from cimcs.studies.figures.registry import FIGURE_PLOTTERS, load_plotter


@click.command()
@click.argument(
    "names",
    nargs=-1,
    required=True,
    metavar="FIGURE...",
    type=click.Choice(list(FIGURE_PLOTTERS), case_sensitive=False),
)
@click.option(
    "-o",
    "--output",
    "output_directory",
    default="figures",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for images and data.",
)
@click.option("--full", is_flag=True, help="Use the paper's sizes. This can take hours.")
@add_cluster_options
def command(
    names: tuple[str, ...],
    output_directory: Path,
    full: bool,
    scheduler: str | None,
    workers: int | None,
) -> None:
    """Redraw figures of the papers, each with its data beside it.

    \b
    2   RMSE against sparseness, at finite and infinite saturation
    3   the critical sparseness
    4   the basin of attraction
    5   L0 against LASSO under noise, half-Gaussian source
    6   the same, Gaussian source
    7   an MRI slice
    8   the source distributions
    z1  extended Lasso: the error against the penalty
    z2  extended Lasso: how often it finds the sign pattern
    z3  extended Lasso: the error when it does
    tts Ising problems: time to solution against size, for each feedback law

    The runs of 2, 4, 5, 6 and tts are a sweep: they use the workers, and they resume.

    \b
    Example:
      cimcs figure 3 8
    """
    from cimcs.studies.figures.request import FigureRequest

    output_directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        path_stem = output_directory / f"figure-{name}{'-full' if full else ''}"
        image_path = path_stem.with_suffix(".png")
        data_path = path_stem.with_suffix(".csv")
        check_writable(image_path)
        check_writable(data_path)
        request = FigureRequest(path_stem, full, scheduler, workers)
        load_plotter(name)(request).save(image_path, data_path)
        click.echo(f"Wrote {format_path(image_path)} and {format_path(data_path)}.")
