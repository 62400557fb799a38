"""Command-line options that several studies share."""

from functools import partial
from pathlib import Path

import click


def _create_directory(context, parameter, directory):
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
    return directory


data_option = partial(
    click.option,
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="CIMCS_DATA",
    required=True,
    help="The directory of public data: see docs/benchmarks.md.",
)
cache_option = partial(
    click.option,
    "--cache",
    "cache_directory",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_create_directory,
    help="A directory that stores the peers' runs.",
)


def first_seed_option(default):
    return click.option("--first-seed", default=default, show_default=True)
