"""The board's run-time settings, and the rules that a profile must meet."""

from typing import NamedTuple

from cimcs_fpga.boards.red_pitaya.registers import (
    BOARD_CONTROL,
    CONVERTER_BITS,
    MAX_SAMPLES_PER_SLOT,
)
from cimcs_fpga.core import get_core_laws
from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import to_fields
from cimcs_protocol.spec import ControllerSpec

# The PLL's VCO runs at 8 times the sample rate and needs 800 MHz; the converters allow 125 MHz.
MIN_SAMPLE_RATE_MHZ = 100.0
MAX_SAMPLE_RATE_MHZ = 125.0
# Relative. It covers a rounded `clock_mhz` and the rate counter's resolution, and is smaller than
# the error from a wrong `samples_per_slot`.
RATE_TOLERANCE = 0.01
_FIXED_PARAMETERS = {"samples_per_clock": 1, "adc_bits": CONVERTER_BITS, "dac_bits": CONVERTER_BITS}


class Sampling(NamedTuple):
    """The words of the board's settings, by register name, in the order of writing."""

    last_slot_index: int
    last_sample_index: int
    adc_phase: int
    dac_phase: int
    control: int


def encode_sampling(spec: ControllerSpec, slot_count: int) -> Sampling:
    """Return the settings that enable the board, for a ring of `slot_count` slots."""
    marker_flags = ["use_external_marker"] if spec.marker == "external" else []
    return Sampling(
        last_slot_index=slot_count - 1,
        last_sample_index=spec.samples_per_slot - 1,
        adc_phase=spec.adc_phase,
        dac_phase=spec.dac_phase,
        control=BOARD_CONTROL.encode_flags("enable", *marker_flags),
    )


def validate_board_spec(spec: ControllerSpec) -> None:
    """Raise `InputError` unless the board can run the `[controller]` table `spec`."""
    if spec.slots is None:
        raise InputError(
            "a Red Pitaya needs the ring's `slots`: pass --profile, with the profile.toml of "
            "`cimcs board export red-pitaya`"
        )
    for name, expected in _FIXED_PARAMETERS.items():
        if (actual := getattr(spec, name)) != expected:
            raise InputError(f"{name} must be {expected} on a Red Pitaya, not {actual}")
    samples = spec.samples_per_slot
    if samples > MAX_SAMPLES_PER_SLOT:
        raise InputError(f"samples_per_slot must be at most {MAX_SAMPLES_PER_SLOT}, not {samples}")
    for name in ("adc_phase", "dac_phase"):
        if (phase := getattr(spec, name)) >= samples:
            raise InputError(f"{name} must be below samples_per_slot={samples}, not {phase}")
    rate_mhz = spec.clock_mhz * samples
    nearest_rate_mhz = min(max(rate_mhz, MIN_SAMPLE_RATE_MHZ), MAX_SAMPLE_RATE_MHZ)
    if abs(rate_mhz / nearest_rate_mhz - 1) > RATE_TOLERANCE:
        raise InputError(
            f"clock_mhz × samples_per_slot is {rate_mhz:g} MHz, but a Red Pitaya's external clock "
            f"must be {MIN_SAMPLE_RATE_MHZ:g} to {MAX_SAMPLE_RATE_MHZ:g} MHz"
        )


def validate_bitstream_spec(profile_spec: ControllerSpec, core_spec: ControllerSpec) -> None:
    """Raise `InputError` unless the core has the parameters that the profile exports.

    The Vivado build does not read the profile, so an edit after the export changes no parameter.
    """
    validate_board_spec(profile_spec)
    expected, actual = (
        to_fields(spec) | {"feedback_laws": list(get_core_laws(spec))}
        for spec in (profile_spec, core_spec)
    )
    mismatches = [
        f"{name} is {value!r} in the profile and {actual[name]!r} in the bitstream"
        for name, value in expected.items()
        if value not in (None, actual[name])  # None is a default lane count.
    ]
    if mismatches:
        raise InputError(
            f"{'; '.join(mismatches)}: restore the profile, or pass it to "
            "`cimcs board export --profile` and rebuild the bitstream"
        )
