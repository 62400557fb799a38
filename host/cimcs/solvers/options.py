"""Every scalar option of `reconstruct`, as one record that a run record can store and replay."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from cimcs.annealing.annealer import AnnealSettings
from cimcs.utils.validation import as_numbers
from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import (
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    from_fields,
    normalise_options,
)

_METHOD_SPECIFIC_OPTIONS = {
    "auto": ("sparsity", "l2"),
    "paper": ("eta_start", "alternations", "schedule", "off_support"),
}

_LEVEL_OPTIONS = ("levels", "runs", "noise", "intercept", "feedback", "working_set", "seed")

Level = Annotated[float, Meta(ge=-1e100, le=1e100)]


class Options(AnnealSettings, frozen=True, kw_only=True):
    """docs/api.md describes each option."""

    method: Literal["auto", "paper"] = "auto"
    eta: Positive | None = None  # in the units of y, for unit-norm columns
    noise: NonNegative | None = None  # standard deviation of one measurement
    sparsity: Count | None = None
    l2: Annotated[float, Meta(ge=0, le=1e6)] = 0.0  # relative to a column's squared norm
    levels: tuple[Level, Level] | None = None
    runs: PositiveCount | None = None  # maximum count, with `levels`
    intercept: bool = False
    eta_start: Positive | None = None
    alternations: Annotated[int, Meta(ge=1, le=100_000)] = 51
    schedule: Literal["linear", "geometric"] | None = None


_DEFAULTS = Options()


def parse_options(user_options: Mapping[str, Any], source: str = "reconstruct") -> Options:
    """Validate the names, types, ranges and consistency of `user_options`.

    A value of None selects the default. `source` names the caller in error messages.
    """
    for name in user_options:
        if name not in Options.__struct_fields__:
            matches = difflib.get_close_matches(name, Options.__struct_fields__, n=1)
            hint = f": did you mean {matches[0]}?" if matches else ""
            raise InputError(f"{source} has no option {name}{hint}")
    fields = normalise_options(user_options)
    if "levels" in fields:
        fields["levels"] = np.sort(as_numbers("levels", fields["levels"]), axis=None).tolist()
    options = from_fields(fields, Options, source)
    non_default_names = [
        name for name in user_options if getattr(options, name) != getattr(_DEFAULTS, name)
    ]
    _check_level_options(options, non_default_names)
    for method, names in _METHOD_SPECIFIC_OPTIONS.items():
        for name in names:
            if name in non_default_names and method != options.method:
                raise InputError(
                    f"{name} needs method {method!r}: method={options.method!r} does not use it"
                )
    threshold_options = [name for name in ("eta", "noise", "sparsity") if name in non_default_names]
    if len(threshold_options) > 1:
        raise InputError(f"{' and '.join(threshold_options)} each set the threshold: give only one")
    if options.eta and options.eta_start and options.eta_start < options.eta:
        raise InputError(f"eta_start ({options.eta_start}) must be at least eta ({options.eta})")
    return options


def _check_level_options(options: Options, non_default_names: list[str]) -> None:
    if options.levels is None:
        if options.runs is not None:
            raise InputError("runs needs levels: the other methods run each anneal once")
        return
    low, high = options.levels
    if not high - low > 1e-100:
        raise InputError(f"levels must be two different values, not {low} and {high}")
    for name in non_default_names:
        if name not in _LEVEL_OPTIONS:
            raise InputError(f"{name} cannot be combined with levels, which does not use it")
