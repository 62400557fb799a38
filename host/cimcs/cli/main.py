"""The `cimcs` command group, which prints each error as one line."""

import atexit
import gc
import importlib
import warnings
from typing import Any

import click

from cimcs.cli.installation import is_server_only, require_full_installation
from cimcs.utils import progress
from cimcs_protocol import __version__
from cimcs_protocol.errors import InputError, MachineError

# Each module defines `command`, and is imported only when that command is used or listed.
_COMMAND_MODULES = {
    "acknowledge": "cimcs.cli.commands.acknowledge",
    "board": "cimcs.cli.commands.board",
    "calibrate": "cimcs.cli.commands.calibrate",
    "check": "cimcs.cli.commands.check",
    "coherence": "cimcs.cli.commands.coherence",
    "demo": "cimcs.cli.commands.demo",
    "figure": "cimcs.cli.commands.figure",
    "ising": "cimcs.cli.commands.ising",
    "keys": "cimcs.cli.commands.keys",
    "monitor": "cimcs.cli.commands.monitor",
    "mri": "cimcs.cli.commands.mri",
    "repeat": "cimcs.cli.commands.repeat",
    "serve": "cimcs.cli.commands.serve",
    "solve": "cimcs.cli.commands.solve",
    "status": "cimcs.cli.commands.status",
    "sweep": "cimcs.cli.commands.sweep",
    "theory": "cimcs.cli.commands.theory",
}
# These run on a board, which has no numba, SciPy or matplotlib.
_SERVER_COMMANDS = ("acknowledge", "board", "check", "keys", "serve", "status")
_GC_ALLOCATION_THRESHOLD = 200_000
# These keep the default collection threshold, so that cyclic garbage does not accumulate.
_LONG_RUNNING_COMMANDS = ("serve", "monitor", "sweep", "figure")


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_SERVER_COMMANDS if is_server_only() else _COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        if cmd_name not in _SERVER_COMMANDS:
            require_full_installation(f"cimcs {cmd_name}")
        command: click.Command = importlib.import_module(_COMMAND_MODULES[cmd_name]).command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with progress.enable_progress_bars():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, MachineError, OSError, MemoryError) as error:
            raise click.ClickException(_format_line(error)) from None
        except click.UsageError as error:
            if not isinstance(error, click.exceptions.NoArgsIsHelpError):
                # Final in click, but a new exception would lose the subclass and its formatting.
                error.message = _format_line(error.message)  # type: ignore[misc]
            raise


def _format_line(message: object) -> str:
    """Return one line without control characters: `message` may quote a file or its name."""
    from cimcs_protocol.wire.envelope import sanitise_text

    return " ".join(sanitise_text(str(message)).split())


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cimcs")
@click.pass_context
def main(context: click.Context) -> None:
    """L0 compressed sensing on a coherent Ising machine (CIM). Start with `cimcs demo`."""
    # Importing numba and SciPy allocates many objects and little garbage. At the default
    # threshold the collector would traverse them repeatedly, and once more at exit.
    if context.invoked_subcommand not in _LONG_RUNNING_COMMANDS:
        gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_format_line(message)}\n"
