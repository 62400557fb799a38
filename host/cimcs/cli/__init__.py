"""The command line: the click group, its subcommands, shared options and terminal output."""

from cimcs.cli.main import main as main
