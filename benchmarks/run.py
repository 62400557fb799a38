"""Time every feature of cimcs, or run one study.

Words that are not a command go to `speed`, as in `run.py MRI socket`.
"""

import pkgutil

import click

# A study's name has a hyphen, so that it is never a word that selects rows of `speed`.
COMMANDS = {
    "speed": "harness.matrix:main",
    "solver-accuracy": "solver.accuracy:main",
    "solver-levels": "solver.levels:main",
    "solver-verdict": "solver.verdict:main",
    "paper-accuracy": "solver.paper:main",
    "regression-accuracy": "regression.accuracy:main",
    "theory-accuracy": "studies.theory_accuracy:main",
    "ising-annealing": "ising.success:compare_annealing",
    "ising-bifurcation": "ising.success:compare_bifurcation",
    "ising-laws": "ising.success:compare_laws",
    "lab-accuracy": "lab.accuracy:main",
    "lab-budget": "lab.budget:main",
    "lab-converters": "lab.converters:main",
    "mri-measured": "mri.measured:main",
    "mri-paper": "mri.paper:main",
    "mri-quality": "mri.quality:main",
    "fpga-mutations": "hardware.mutations:main",
    "fpga-synthesis": "hardware.core_synthesis:main",
    "board-synthesis": "hardware.board_synthesis:main",
    "wire-endurance": "wire.endurance:main",
}


class Suite(click.Group):
    """Imports a command on demand, and defaults to `speed`."""

    def list_commands(self, ctx):
        return list(COMMANDS)

    def get_command(self, ctx, name):
        return pkgutil.resolve_name(COMMANDS[name])

    def parse_args(self, ctx, args):
        has_command = args and args[0] in (*COMMANDS, "--help")
        return super().parse_args(ctx, args if has_command else ["speed", *args])


if __name__ == "__main__":
    Suite(help=__doc__)()
