"""Profiles: TOML files that hold every parameter of an emulated machine. Loads no numba."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import asdict

from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import Count, Fraction, PositiveCount, Record, Seed, from_fields
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.versioned_files import FileFormat, parse_toml, read_record

_PROFILE_DIRECTORY = Path(__file__).parent / "profiles"
_FORMAT = FileFormat("profile", parse_toml)
_CORRECTABLE_KEYS = (
    "loop_delay_trips",
    "drive_lead_slots",
    "threshold_pump",
    "modulator_depth_rad",
    "gain_spread",
    "offset_spread",
    "polarity",
    "detector_offset_spread",
    "ac_coupling_slots",
)
# With any value of these and the defaults of all other keys, noise-free optics are ideal.
_IDEAL_OPTICS_KEYS = (
    "seed",
    "saturation_photons",
    "round_trip_lifetimes",
    "step_lifetimes",
    "threshold_pump",
    "quantum_noise",
    "out_coupler",
    "escape_efficiency",
    "detector_gain",
)

Spread = Annotated[float, Meta(ge=0, lt=1)]
Amplitude = Annotated[float, Meta(ge=0, le=10)]
TimeConstant = Annotated[float, Meta(ge=2, le=1e9)]  # In slots
Bandwidth = Annotated[float, Meta(ge=1e-3, le=1e3)]  # In units of the slot rate


class OpticsProfile(Record, frozen=True, kw_only=True):
    """The `[optics]` table. The defaults are perfect optics; `docs/emulator.md` has each key."""

    seed: Seed = 0  # Seeds the per-slot errors

    # The cavity
    saturation_photons: Annotated[float, Meta(ge=1, le=1e30)] = 1e7  # A_s²
    round_trip_lifetimes: Annotated[float, Meta(ge=1e-4, le=100)] = 0.1
    step_lifetimes: Annotated[float, Meta(ge=1e-4, le=1)] = 0.1  # Maximum step of Eq. 18
    loop_delay_trips: Annotated[int, Meta(ge=1, le=1024)] = 1
    drive_lead_slots: Count = 0  # Slots by which the feedback arrives early, before calibration
    threshold_pump: Annotated[float, Meta(ge=0.1, le=10)] = 1.0  # Nominal p at threshold
    erasure_residue: Fraction = 0.0
    quantum_noise: bool = True  # False: the limit of infinite A_s²
    out_coupler: bool = True  # False: the detector reads the amplitude inside the cavity.
    escape_efficiency: Annotated[float, Meta(ge=1e-3, le=1)] = (
        1.0  # The coupler's share of the loss
    )

    # The drive's DAC
    dac_ac_coupling_slots: TimeConstant | None = None
    dac_bandwidth: Bandwidth | None = None

    # The modulators
    modulator_depth_rad: Annotated[float, Meta(ge=0, le=3)] = 0.0
    extinction_db: Annotated[float, Meta(ge=3)] | None = None

    # The injection
    gain_spread: Spread = 0.0
    offset_spread: Amplitude = 0.0
    gain_drift: Spread = 0.0
    offset_drift: Amplitude = 0.0
    drift_period_runs: PositiveCount = 100_000
    phase_error_rad: Annotated[float, Meta(ge=-math.pi, le=math.pi)] = 0.0
    phase_jitter_rad: Annotated[float, Meta(ge=0, le=math.pi)] = 0.0
    polarity: Literal[-1, 1] = 1
    inversion_probability: Fraction = 0.0

    # The detector
    detector_efficiency: Annotated[float, Meta(gt=0, le=1)] = 1.0
    detector_noise: Amplitude = 0.0
    detector_gain: Annotated[float, Meta(gt=0, le=1000)] = 1.0
    detector_offset_spread: Amplitude = 0.0
    ac_coupling_slots: TimeConstant | None = None
    detector_bandwidth: Bandwidth | None = None

    # The locks
    lock_lifetime_trips: Annotated[float, Meta(ge=1, le=1e15)] | None = None
    relock_s: Annotated[float, Meta(ge=1e-3, le=86400)] = 0.05

    @property
    def needs_calibration(self) -> bool:
        """Whether any imperfection is of a kind that calibration corrects."""
        defaults = OpticsProfile()
        return any(getattr(self, key) != getattr(defaults, key) for key in _CORRECTABLE_KEYS)

    @property
    def is_ideal(self) -> bool:
        """Whether there is no noise, and no stage between the DAC and the ADC but Eq. 18."""
        ideal = OpticsProfile(**{key: getattr(self, key) for key in _IDEAL_OPTICS_KEYS})
        return self == ideal and not self.quantum_noise

    @property
    def has_random_phase(self) -> bool:
        """Whether the injection's phase differs between runs."""
        return bool(self.phase_jitter_rad or self.inversion_probability)

    @property
    def has_independent_runs(self) -> bool:
        """Whether a run depends only on its seed: no residual light, drift or random lock loss."""
        return not (
            self.erasure_residue or self.gain_drift or self.offset_drift or self.lock_lifetime_trips
        )


class Profile(Record, frozen=True, kw_only=True):
    """The `[controller]` and `[optics]` tables of a profile file."""

    version: Literal[1] = 1
    controller: ControllerSpec = field(default_factory=ControllerSpec)
    optics: OpticsProfile = field(default_factory=OpticsProfile)

    def __post_init__(self) -> None:
        if max(self.controller.drive_full_scale, self.controller.pump_full_scale) > 1000:
            raise ValueError("drive_full_scale and pump_full_scale must be at most 1000")

    def with_pulses(self, pulses: int) -> "Profile":
        """Return a copy with a capacity of `pulses`, and the same number of spare slots."""
        spec = self.controller
        slots = spec.slots and spec.slots + pulses - spec.pulses
        controller = asdict(spec) | {"pulses": pulses, "slots": slots}
        return from_fields({"controller": controller, "optics": self.optics}, Profile)


@cache
def list_shipped_profiles() -> tuple[str, ...]:
    """Return the sorted names of the profiles in this package."""
    return tuple(sorted(path.stem for path in _PROFILE_DIRECTORY.glob("*.toml")))


def load_profile(name_or_path: str | Path = "default") -> Profile:
    """Return the shipped profile of that name, or else read the TOML file at that path."""
    if name_or_path in list_shipped_profiles():
        return _read_shipped_profile(str(name_or_path))
    if not Path(name_or_path).is_file():
        names = ", ".join(list_shipped_profiles())
        raise InputError(f"profile {name_or_path} is neither a file nor one of {names}")
    return read_record(Path(name_or_path), _FORMAT, Profile)


@cache
def _read_shipped_profile(name: str) -> Profile:
    return read_record(_PROFILE_DIRECTORY / f"{name}.toml", _FORMAT, Profile)
