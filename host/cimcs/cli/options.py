"""Options shared by several commands: the machine, tables, the server address and the cluster."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cimcs_protocol.wire.defaults import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from cimcs.io.tables.options import TableOptions

Function = TypeVar("Function", bound=Callable[..., Any])


def add_machine_options(function: Function) -> Function:
    """Add `--machine` and `--profile`, and pass `machine` and `profile` for `open_machine`."""
    add_profile = click.option(
        "--profile",
        metavar="NAME|FILE",
        help="The embedded emulator's profile: a shipped one, such as ideal, or a TOML file.",
    )
    add_machine = click.option(
        "--machine",
        metavar="ADDRESS",
        help="A served machine, such as tcp://127.0.0.1:5555.  [default: an embedded emulator]",
    )
    return add_machine(add_profile(function))


def add_table_options(function: Function) -> Function:
    """Add `--header/--no-header` and `--decimal`, for `pop_table_options`."""
    add_decimal = click.option(
        "--decimal", type=click.Choice([".", ","]), help="A table's decimal mark, if ambiguous."
    )
    add_header = click.option(
        "--header/--no-header",
        default=None,
        help="Whether a table's first row is a header, if ambiguous.",
    )
    return add_header(add_decimal(function))


def pop_table_options(options: dict[str, Any], *other_names: str) -> "TableOptions":
    """Move `header`, `decimal` and `other_names` out of `options`. The report goes to stdout."""
    from cimcs.io.tables.options import TableOptions

    values = {name: options.pop(name) for name in ("header", "decimal", *other_names)}
    return TableOptions(report=click.echo, **values)


def add_address_argument(function: Function) -> Function:
    """Add the `address` of a server, which defaults to the bind address of `cimcs serve`."""
    return click.argument("address", default=DEFAULT_ADDRESS)(function)


def add_cluster_options(function: Function) -> Function:
    """Add `--scheduler` and `--workers`."""
    add_workers = click.option(
        "--workers",
        type=click.IntRange(1, 4096),
        metavar="COUNT",
        help="Local processes. With 1, Dask is not used.  [default: one for each core]",
    )
    add_scheduler = click.option(
        "--scheduler", metavar="ADDRESS", help="A Dask scheduler, such as tcp://127.0.0.1:8786."
    )
    return add_scheduler(add_workers(function))
