"""`cimcs demo`."""

from contextlib import ExitStack
from pathlib import Path

import click

from cimcs.cli.options import add_machine_options
from cimcs.cli.output_paths import check_outputs, format_path
from cimcs.io.figures import check_figure_suffix

_CIM_ETA = 0.01


@click.command(epilog="Example: cimcs demo -o demo.png")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="cimcs-demo.png",
    show_default=True,
    help="The figure to save: .png, .pdf or .svg.",
)
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Of mask and noise.")
@add_machine_options
def command(output: Path, seed: int, machine: str | None, profile: str | None) -> None:
    """Reconstruct a real MRI slice from 40% of its k-space.

    The setting is that of Fig. 7 of Aonishi et al., with variable-density sampling. Without
    --machine, it starts an emulator as a second process and connects over ZeroMQ.
    """
    check_figure_suffix(output)
    check_outputs(output)

    from cimcs.imaging import paper_experiment as paper
    from cimcs.imaging.comparison_figure import save_comparison
    from cimcs.machines import open_machine, served_emulator

    with ExitStack() as stack:
        if machine is None:
            machine = stack.enter_context(served_emulator(profile=profile))
            profile = None
            click.echo(f"Started an emulated CIM in a second process, at {machine} (ZeroMQ).")
        opened_machine = stack.enter_context(open_machine(machine, profile=profile))
        click.echo(
            f"Image: a real MRI slice, reduced to {paper.SIZE} x {paper.SIZE} and made Haar-sparse "
            f"as in the paper ({paper.NONZERO_FRACTION:.0%} of coefficients kept).\n"
            f"Sampled: {paper.SAMPLED_FRACTION:.0%} of k-space, with variable density."
        )
        trial = paper.Trial(paper.build_sparse_slice(), "variable", seed)
        images = {
            "zero filling": trial.solve_zero_filling(),
            "LASSO, best threshold": min(trial.solve_lasso(paper.ETAS), key=trial.compute_rmse),
            "CIM (L0), from LASSO": trial.solve_cim([_CIM_ETA], opened_machine)[0],
        }
    click.echo()
    images_by_caption = {}
    for name, image in images.items():
        click.echo(f"  {name:<24}RMSE {trial.compute_rmse(image):.5f}")
        images_by_caption[f"{name}\nRMSE {trial.compute_rmse(image):.5f}"] = image
    save_comparison(output, trial.truth, trial.mask, images_by_caption)
    click.echo(f"\nSaved {format_path(output)}")
