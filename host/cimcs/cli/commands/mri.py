"""`cimcs mri`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from cimcs.cli.options import add_machine_options, add_table_options, pop_table_options
from cimcs.cli.output_paths import INPUT_FILE, OUTPUT_FILE, check_outputs, format_path
from cimcs.cli.run_records import add_record_option, record_run
from cimcs.io.atomic import open_transaction
from cimcs.io.figures import check_figure_suffix
from cimcs_protocol.errors import InputError

if TYPE_CHECKING:
    from cimcs.imaging.api import ImageResult
    from cimcs.io.tables.options import TableOptions

_SIMULATION_OPTIONS = ("fraction", "pattern", "noise", "slice_number")
_COUNTER_FIELDS = ("uploads", "anneals", "round_trips", "discarded_runs")
_KSPACE_OPTIONS = ("maps", "axes", "not_centred")


def _resolve_output_path(
    context: click.Context, parameter: click.Parameter, path: Path | None
) -> Path:
    if path is None and not context.params["simulate"]:
        raise click.MissingParameter(ctx=context, param=parameter)
    return path or Path("cimcs-mri.png")


@click.command("mri")
@click.argument("source", metavar="KSPACE|IMAGE", type=INPUT_FILE)
@option(
    "-o",
    "--output",
    type=OUTPUT_FILE,
    callback=_resolve_output_path,
    help="The image: .npy, .mat, .cfl, .nii, .nii.gz or .png. With --simulate, the figure "
    "[default: cimcs-mri.png].",
)
@option("--mask", type=INPUT_FILE, help="1 where sampled.  [default: where k-space is not zero]")
@option("--maps", type=INPUT_FILE, help="Coil sensitivities.  [default: from k-space's centre]")
@option(
    "--axes",
    metavar="LETTERS",
    help="As cyx or tczyx: c coils, s slices, t echoes or frames, z for 3-D.  [default: found]",
)
@option("--variable", metavar="NAME", help="Which array of a .mat, .npz or .h5 file.")
@option("--not-centred", is_flag=True, help="Zero frequency is at [0, 0], as fft2 leaves it.")
@option("--simulate", is_flag=True, is_eager=True, help="Undersample an image; compare methods.")
@option("--fraction", type=float, help="simulate: the sampled fraction.  [default: 0.25]")
@option(
    "--pattern",
    type=click.Choice(["variable", "uniform", "lines"]),
    help="simulate: the mask's kind.  [default: variable]",
)
@option("--noise", type=click.FloatRange(0, 1), help="simulate: deviation, over the image's peak.")
@option("--slice", "slice_number", type=int, help="simulate: from 0.  [default: the middle one]")
@option("--wavelets", metavar="NAMES", help="Orthogonal ones.  [default: haar,db2,sym4]")
@option("--eta", type=float, help="The L0 threshold, in k-space's units.  [default: from the data]")
@option("--gamma", type=float, help="The weight of smoothness.  [default: 0]")
@option("--rounds", type=int, help="Of L0 problems; 0 gives the warm start.  [default: 1]")
@option("--shifts", type=int, help="L0 problems for each wavelet in a round.  [default: 4]")
@option(
    "--keep-samples/--denoise",
    default=None,
    help="Put the measured samples back, or leave them denoised.  [default: keep for one coil]",
)
@option("--working-set", type=int, help="Maximum pulse count.  [default: 2048]")
@option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Of shifts, mask and noise.")
@add_table_options
@add_machine_options
@add_record_option
def command(
    source: Path, output: Path | None, simulate: bool, record: bool, **options: Any
) -> None:
    """Reconstruct an image from undersampled Cartesian k-space, with no tuning.

    K-space is read from .npy, .npz, .mat, BART .cfl, or fastMRI or ISMRMRD .h5: a slice, a stack, a
    series or a 3-D scan, from one coil or several. --simulate reads an image instead, also from
    NIfTI, DICOM or PNG, and draws zero filling, LASSO, L1 minimisation and the CIM side by side.

    \b
      cimcs mri kspace.npy -o image.npy
      cimcs mri kspace.cfl --maps sens.cfl -o image.nii.gz
      cimcs mri --simulate brain.dcm --fraction 0.2 --pattern lines
    """
    check_outputs(output)
    table_options = pop_table_options(options)
    options["not_centred"] = options["not_centred"] or None
    user_options = {name: value for name, value in options.items() if value is not None}
    for name in user_options.keys() & (_KSPACE_OPTIONS if simulate else _SIMULATION_OPTIONS):
        flag = name.removesuffix("_number").replace("_", "-")
        raise InputError(f"--{flag} is {'not ' if simulate else 'only '}for --simulate")
    with open_transaction():
        result = (_simulate_undersampling if simulate else _reconstruct_kspace)(
            source, output, table_options, **user_options
        )
        counts = {name: getattr(result, name) for name in _COUNTER_FIELDS}
        summary = counts | {"axes": result.axes}
        record_run(output, result.image, result.machine, summary, result.history)
    counts_text = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counts.items())
    click.echo(f"{counts_text.capitalize()}.")
    if output is not None:
        click.echo(f"Saved {format_path(output)}")


def _reconstruct_kspace(
    source: Path,
    output: Path | None,
    table_options: "TableOptions",
    variable: str | None = None,
    mask: Path | None = None,
    maps: Path | None = None,
    axes: str | None = None,
    not_centred: bool = False,
    **options: Any,
) -> "ImageResult":
    from cimcs.imaging.api import reconstruct_image
    from cimcs.imaging.axes import Axes
    from cimcs.imaging.formats.images import check_image_output, write_image
    from cimcs.imaging.formats.kspace import infer_file_axes, read_auxiliary_array, read_kspace

    if output is not None:
        check_image_output(output)
    # Whitening mixes the coils, so it would no longer match the user's maps.
    kspace_file = read_kspace(source, variable, whiten=maps is None)
    for note in kspace_file.notes:
        click.echo(note)
    result = reconstruct_image(
        kspace_file.kspace,
        read_auxiliary_array(mask, ["mask"], kspace_file, table_options)
        if mask
        else kspace_file.mask,
        maps=read_auxiliary_array(
            maps, ["maps", "sens", "smaps", "csm"], kspace_file, table_options
        )
        if maps
        else None,
        axes=axes or infer_file_axes(kspace_file, not not_centred),
        centred=not not_centred,
        **options,
    )
    layout = Axes(result.axes, kspace_file.kspace.shape)
    row_count, column_count = layout.slice_shape
    click.echo(
        f"{math.prod(layout.stack_shape)} slice(s) of {row_count} x {column_count} from "
        f"{layout.coil_count} coil(s) (axes {result.axes}), {result.sampled_fraction:.1%} sampled."
    )
    if folded_count := int((result.map_set_count > 1).sum()):
        click.echo(f"Used two sets of coil maps in {folded_count} slice(s), in case of fold-over.")
    if output is not None:
        # The header's geometry holds if the image plane is on the axes that the format defines.
        has_geometry = _locate_image_plane(result.axes) == _locate_image_plane(kspace_file.axes)
        geometry = (kspace_file.voxel_mm, kspace_file.affine) if has_geometry else ()
        is_bart = kspace_file.is_bart and not axes
        write_image(output, result.image, result.axes.replace("c", ""), is_bart, *geometry)
    return result


def _locate_image_plane(letters: str | None) -> list[int]:
    return [axis for axis, letter in enumerate(letters or "") if letter in "yx"]


def _simulate_undersampling(
    source: Path,
    output: Path | None,
    table_options: "TableOptions",
    variable: str | None = None,
    mask: Path | None = None,
    slice_number: int | None = None,
    **options: Any,
) -> "ImageResult":
    from cimcs.imaging.comparison_figure import save_comparison
    from cimcs.imaging.formats.images import read_slices
    from cimcs.imaging.formats.kspace import read_auxiliary_array
    from cimcs.imaging.masks import random_mask
    from cimcs.imaging.simulation import compare_methods

    if output is not None:
        check_figure_suffix(output)
    if mask is not None and options.keys() & {"fraction", "pattern"}:
        raise InputError("give --mask, or --fraction and --pattern, not both")
    slices = read_slices(source, variable)
    slice_index = len(slices) // 2 if slice_number is None else slice_number
    if not 0 <= slice_index < len(slices):
        raise InputError(f"--slice must be from 0 to {len(slices) - 1}, not {slice_index}")
    truth = slices[slice_index]
    fraction = options.pop("fraction", 0.25)
    pattern = options.pop("pattern", "variable")
    generated_mask = random_mask(truth.shape, fraction, pattern, options["seed"])
    sampling_mask, methods, result = compare_methods(
        truth,
        read_auxiliary_array(mask, ["mask"], None, table_options) if mask else generated_mask,
        **options,
    )
    click.echo(
        f"Slice {slice_index} of {len(slices)}, {truth.shape[0]} x {truth.shape[1]}, "
        f"{sampling_mask.mean():.1%} sampled.\n"
    )
    images_by_caption = {}
    for name, (image, psnr_db, ssim) in methods.items():
        click.echo(f"  {name:<24}PSNR {psnr_db:5.2f} dB   SSIM {ssim:.4f}")
        images_by_caption[f"{name}\n{psnr_db:.2f} dB, SSIM {ssim:.3f}"] = image
    click.echo()
    if output is not None:
        save_comparison(output, truth, sampling_mask, images_by_caption)
    return result
