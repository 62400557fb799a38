"""`cimcs.reconstruct_image`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.annealing.counters import AnnealCounters
from cimcs.imaging.measurements import as_measurements
from cimcs.imaging.scan import ComplexArray
from cimcs.imaging.settings import parse_settings
from cimcs.imaging.stack import solve_stack
from cimcs.imaging.tiles import TILE_PULSES
from cimcs.machines import ProfileSource, open_machine
from cimcs.solvers.result import Step
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Description


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageResult:
    """The result of `reconstruct_image`. `eta` is in the units of k-space."""

    image: ComplexArray = field(repr=False)  # the shape of kspace, without the coil axis
    axes: str  # the axes of kspace: a letter for each, as in `reconstruct_image`
    sampled_fraction: float
    eta: NDArray[np.float64]  # one for each slice; 0 if it was fully sampled, or empty
    l0_weight: NDArray[np.float64]  # of the L0 stage in each slice, from 0 to 1
    map_set_count: NDArray[np.int64]  # for each slice: 2 if the object folds over, else 1
    history: tuple[Step, ...] = field(repr=False)  # one step for each L0 problem
    uploads: int
    anneals: int
    round_trips: int
    discarded_runs: int
    machine: Description = field(repr=False)


def reconstruct_image(
    kspace: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    maps: ArrayLike | None = None,
    axes: str | None = None,
    centred: bool = True,
    machine: Machine | str | None = None,
    profile: ProfileSource | None = None,
    **options: Any,
) -> ImageResult:
    """Reconstruct the complex image from undersampled Cartesian k-space, with no tuning.

    `kspace` is `fftshift(fft2(ifftshift(image), norm="ortho"))`, or with `centred=False` just
    `fft2(image, norm="ortho")`, for one slice or a stack, and one coil or several. `mask` defaults
    to `kspace != 0`. The coils' `maps` default to an estimate from the centre of k-space; an extra
    first axis holds two sets. `axes` has a letter for each axis, as in "cyx": y, x and, for 3-D
    k-space, z; c for coils; s for slices; t for echoes or frames, which share their coil maps. By
    default they are inferred from the data.

    `options` are `wavelets`, `eta`, `gamma`, `rounds`, `shifts`, `keep_samples`, `seed`,
    `working_set`, `anneal_lifetimes`, `hold_off_trips` and `flip_limit`: see docs/mri.md.
    """
    settings, anneal_settings = parse_settings(options)
    data = as_measurements(kspace, mask, maps, axes, centred)
    with open_machine(machine, pulses=TILE_PULSES, profile=profile) as supervised_machine:
        description = supervised_machine.describe()
        shared_machine = None if machine is None and profile is None else supervised_machine
        images, reports = solve_stack(data, settings, anneal_settings, shared_machine)
    return ImageResult(
        image=data.axes.to_original_order(images),
        axes=data.letters,
        sampled_fraction=float(data.masks.mean()),
        eta=np.array([report.eta for report in reports]),
        l0_weight=np.array([report.l0_weight for report in reports]),
        map_set_count=np.array([report.map_set_count for report in reports]),
        history=tuple(step for report in reports for step in report.history),
        machine=description,
        **sum((report.counters for report in reports), AnnealCounters()).to_dict(),
    )
