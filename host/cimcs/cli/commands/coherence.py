"""`cimcs coherence`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click import option
from click.core import ParameterSource

from cimcs.cli.options import add_table_options, pop_table_options
from cimcs.cli.output_paths import INPUT_FILE, OUTPUT_FILE, check_outputs, format_path
from cimcs.io.tables.options import TableOptions
from cimcs_protocol.errors import InputError

_KSPACE_OPTIONS = ("shape", "mask", "wavelet", "levels", "lines")


@click.command("coherence")
@click.argument("sensing", type=INPUT_FILE, required=False)
@option(
    "--basis", type=INPUT_FILE, help="With SENSING: the sparsifying transform.  [default: none]"
)
@option("--shape", type=(int, int), metavar="ROWS COLUMNS", help="Of the image to be measured.")
@option("--mask", type=INPUT_FILE, help="A centred k-space mask to assess.")
@option("--wavelet", default="db2", show_default=True, help="haar, dbN, symN or coifN.")
@option("--levels", default=3, show_default=True, help="Of the wavelet transform.")
@option("--fraction", type=float, help="The sampled fraction.  [default: 0.25, or as in --mask]")
@option("--lines", is_flag=True, help="Draw whole rows of k-space.")
@option("--seed", type=click.IntRange(0), default=0, help="Of the drawn mask.")
@option("-o", "--output", type=OUTPUT_FILE, help="Write a mask drawn by local coherence here.")
@add_table_options
def command(
    sensing: Path | None,
    basis: Path | None,
    output: Path | None,
    fraction: float | None,
    seed: int,
    **kspace_options: Any,
) -> None:
    """Say whether a way of sampling suits a sparsity basis, before you measure.

    For MRI, give --shape or --mask. For anything else, give SENSING: a unitary matrix whose rows
    are the measurements to choose from, and --basis if the signal is not sparse as it is.

    \b
      cimcs coherence --shape 256 256 --fraction 0.2 -o mask.npy
      cimcs coherence --mask mask.npy --wavelet sym4
      cimcs coherence hadamard.npy --basis haar.npy
    """
    import numpy as np

    from cimcs.io.arrays import check_array_output, write_array

    table_options = replace(pop_table_options(kspace_options), is_square=True)
    check_outputs(output)
    if output is not None:
        check_array_output(output)
    if sensing is not None:
        for name in _KSPACE_OPTIONS:
            if (
                click.get_current_context().get_parameter_source(name)
                is not ParameterSource.DEFAULT
            ):
                raise InputError(f"--{name} is for k-space, not for a SENSING matrix")
        new_mask = _assess_matrices(sensing, basis, table_options, fraction, seed)
    elif basis is not None or not (kspace_options["shape"] or kspace_options["mask"]):
        raise click.UsageError("give --shape or --mask, or SENSING with or without --basis")
    else:
        new_mask = _assess_kspace(fraction, seed, **kspace_options)
    if output is not None:
        write_array(output, new_mask.astype(np.uint8))
        click.echo(
            f"Saved {format_path(output)}: {new_mask.sum()} samples of {new_mask.size}, "
            "drawn by local coherence."
        )


def _assess_matrices(
    sensing: Path,
    basis: Path | None,
    table_options: TableOptions,
    fraction: float | None,
    seed: int,
) -> Any:
    """Print the coherence of two matrix files, and return a mask drawn by local coherence."""
    from cimcs.bases.coherence import local_coherence
    from cimcs.imaging.masks import draw_mask
    from cimcs.io.arrays import read_array

    matrix = read_array(sensing, None, table_options)
    density = (
        local_coherence(matrix, read_array(basis, None, table_options) if basis else None) ** 2
    )
    new_mask = draw_mask(density, 0.25 if fraction is None else fraction, seed)
    _report_coherence(density, matrix.shape[1])
    return new_mask


def _assess_kspace(
    fraction: float | None,
    seed: int,
    shape: tuple[int, ...] | None,
    mask: Path | None,
    wavelet: str,
    levels: int,
    lines: bool,
) -> Any:
    """Print the coherence and each mask's report, and return a mask drawn by local coherence."""
    import numpy as np

    from cimcs.imaging.formats.kspace import read_auxiliary_array
    from cimcs.imaging.masks import as_mask, random_mask
    from cimcs.imaging.sampling_advice import assess_mask, coherence_mask, kspace_coherence

    user_mask = None if mask is None else as_mask(read_auxiliary_array(mask, ["mask"]))
    if user_mask is not None:
        user_mask = user_mask.squeeze() if user_mask.ndim > 2 else user_mask
        shape = shape or user_mask.shape
        if len(shape) != 2 or min(shape) == 1:
            raise InputError(
                f"{mask} has shape {user_mask.shape}: give one slice's mask, or --shape"
            )
        if user_mask.shape not in (shape, shape[1:], (1, shape[1]), (shape[0], 1)):
            raise InputError(f"{mask} has shape {user_mask.shape}, but --shape is {shape}")
    assert shape is not None
    if fraction is None:
        fraction = 0.25 if user_mask is None else float(user_mask.mean())
    new_mask = coherence_mask(shape, fraction, wavelet, levels, lines, seed)
    click.echo(f"Fourier samples of {shape[0]} x {shape[1]} pixels; {wavelet}, {levels} levels.")
    _report_coherence(kspace_coherence(shape, wavelet, levels) ** 2, new_mask.size)
    if user_mask is None:
        masks = {"A uniform mask": random_mask(shape, fraction, "uniform", seed)}
    else:
        masks = {"Your mask": np.broadcast_to(user_mask, shape)}
    for title, candidate in (masks | {"A mask drawn by local coherence": new_mask}).items():
        report = assess_mask(candidate, wavelet, levels)
        click.echo(
            f"\n{title} ({candidate.mean():.1%} of k-space)".ljust(53) + "measured  worst coupling"
        )
        for name, sampled_fraction, coupling in report.levels:
            click.echo(f"  {name:<50}{sampled_fraction:8.1%}{coupling:16.2f}")
        fault_message = f"does NOT suit this basis: {'; '.join(report.faults)}"
        click.echo(f"  It {fault_message if report.faults else 'suits this basis'}.")
    return new_mask


def _report_coherence(density: Any, pixel_count: int) -> None:
    """Print the global and the local coherence. `density` holds κ² of each measurement."""
    mu = pixel_count * density.max()
    local_mu = pixel_count * density.mean()
    click.echo(
        f"Coherence {mu:.4g} (1 is best, {pixel_count} worst); by local coherence, {local_mu:.4g}."
    )
    # A random basis has μ of about 4 ln N, which for small N approaches the maximum, N.
    if mu <= max(2, min(4 * math.log(pixel_count), pixel_count / 4)):
        click.echo("Uniform sampling suits this basis.")
    elif local_mu < mu / 2:
        click.echo(
            f"Uniform sampling suits this basis poorly: it needs up to {mu / local_mu:.3g} times "
            "as many samples."
        )
    else:
        click.echo("These measurements do NOT suit this basis, however they are drawn.")
