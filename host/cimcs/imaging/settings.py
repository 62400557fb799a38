"""The options of `reconstruct_image`."""

from typing import Annotated, Any

from msgspec import Meta

from cimcs.annealing.annealer import AnnealSettings
from cimcs.bases.wavelets import get_orthogonal_filters
from cimcs_protocol.schema import Positive, Record, from_fields, normalise_options

_ANNEAL_OPTIONS = ("seed", "working_set", "anneal_lifetimes", "hold_off_trips", "flip_limit")


class ImageSettings(Record, frozen=True, kw_only=True):
    wavelets: Annotated[tuple[str, ...], Meta(min_length=1, max_length=6)] = ("haar", "db2", "sym4")
    eta: Positive | None = None  # in the units of k-space
    gamma: Annotated[float, Meta(ge=0, le=1e3)] = 0.0
    rounds: Annotated[int, Meta(ge=0, le=1000)] = 1
    shifts: Annotated[int, Meta(ge=1, le=1000)] = 4  # for each wavelet, in each round
    keep_samples: bool | None = None  # None: only if the noise level is unknown, as for one coil

    def __post_init__(self) -> None:
        for wavelet in self.wavelets:
            get_orthogonal_filters(wavelet)


def parse_settings(options: dict[str, Any]) -> tuple[ImageSettings, AnnealSettings]:
    """Validate the keyword `options` of `reconstruct_image`."""
    fields = normalise_options(options)
    if isinstance(fields.get("wavelets"), str):
        fields["wavelets"] = fields["wavelets"].replace(",", " ").split()
    anneal_fields = {name: fields.pop(name) for name in _ANNEAL_OPTIONS if name in fields}
    return (
        from_fields(fields, ImageSettings, "reconstruct_image"),
        from_fields(anneal_fields, AnnealSettings, "reconstruct_image"),
    )
