"""The validated options of `sample_ising` and `solve_ising`."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cimcs.utils.validation import as_numbers
from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import MAX_ROUND_TRIPS
from cimcs_protocol.schema import (
    Finite,
    NonNegative,
    Positive,
    PositiveCount,
    Record,
    Seed,
    from_fields,
    normalise_options,
)
from cimcs_protocol.spec import FeedbackLaw

DEFAULT_RUN_COUNT = 50
# A run record of this many bytes still opens. A run takes a byte a spin, and more for its energy.
_MAX_SAMPLE_BYTES = 250_000_000
_OVERHEAD_BYTES_PER_RUN = 48

Schedule = Annotated[tuple[NonNegative, ...], Meta(min_length=1)]


class SamplingOptions(Record, frozen=True, kw_only=True):
    """See `sample_ising`. None selects a default."""

    runs: PositiveCount | None = None
    feedback: FeedbackLaw | None = None
    round_trips: Annotated[int, Meta(ge=1, le=MAX_ROUND_TRIPS)] | None = None
    gain: Schedule | None = None
    pump: Schedule | None = None
    target_energy: Finite | None = None
    stop_at_target: bool = False
    time_limit_s: Positive | None = None
    trace: bool = False
    seed: Seed = 0

    def __post_init__(self) -> None:
        if self.gain is not None and not any(self.gain):
            raise ValueError("gain must be positive in some part of the run")
        if self.stop_at_target and self.target_energy is None:
            raise ValueError("stop_at_target needs a target_energy")

    def get_max_run_count(self, spin_count: int) -> int:
        """Return `runs` or its default. Raise `InputError` if the samples would be too large."""
        limit = _MAX_SAMPLE_BYTES // (spin_count + _OVERHEAD_BYTES_PER_RUN)
        if self.runs is None:
            return DEFAULT_RUN_COUNT if self.time_limit_s is None else limit
        if self.runs > limit:
            raise InputError(f"runs={self.runs} exceeds the limit, {limit} for {spin_count} spins")
        return self.runs


def build_options(source: str, **options: Any) -> SamplingOptions:
    """Validate `options`. An error message starts with `source`."""
    for name in ("gain", "pump"):
        if options.get(name) is not None:
            options[name] = np.atleast_1d(as_numbers(name, options[name])).astype(object).tolist()
    return from_fields(normalise_options(options), SamplingOptions, source)
