"""RTL sources, and the parameters, latency and ring timing of the core for a `ControllerSpec`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cimcs_fpga.latencies import DENSE_PIPELINE_CLOCKS, MOMENTUM_CLOCKS, PIPELINE_CLOCKS
from cimcs_fpga.register_map import SLOT_BITS, WINDOWS
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import DENSE_LAWS, ControllerSpec, FeedbackLaw, get_feedback_laws
from cimcs_protocol.words import get_coupling_dtype

RTL_DIRECTORY = Path(__file__).parent / "rtl"
TOP_MODULE = "cim_core"

MIN_LANES = 8
MAX_LANES = 1024
MAX_DEFAULT_LANES = 256
MAX_SIMULATED_DENSE_LANES = 32
MAX_SAMPLES_PER_CLOCK = 16
MAX_SLOTS = 1 << (SLOT_BITS - 1)  # The sum of two slot indices must fit in SLOT_BITS.
MAX_COUPLING_BYTES = 1 << 30
_DENSE_PASS_GAP_CYCLES = 8  # between the columns of consecutive trips


def rtl_sources() -> list[Path]:
    """Return every SystemVerilog file of the core in compile order: `cim_pkg.sv` is first."""
    return sorted(RTL_DIRECTORY.rglob("*.sv"), key=lambda path: (path.stem != "cim_pkg", path))


def get_lane_count(spec: ControllerSpec) -> int:
    """Return `spec.lanes`, or by default enough lanes to update the fields at the DAC's rate."""
    full_rate_lanes = min(
        spec.flips_per_trip * spec.samples_per_clock, spec.pulses, MAX_DEFAULT_LANES
    )
    return spec.lanes or max(
        _round_up_to_power_of_two(full_rate_lanes), MIN_LANES, spec.samples_per_clock
    )


def get_core_laws(spec: ControllerSpec) -> tuple[FeedbackLaw, ...]:
    """Return the feedback laws of the core: those of `spec`, less any that `dense_lanes` omits."""
    laws = get_feedback_laws(spec)
    return tuple(law for law in laws if spec.dense_lanes != 0 or law not in DENSE_LAWS)


def get_dense_lane_count(spec: ControllerSpec) -> int:
    """Return 0 without the dense laws, else `spec.dense_lanes` or the fewest that fit the ring."""
    if DENSE_LAWS[0] not in get_core_laws(spec):
        return 0
    if spec.dense_lanes:
        return spec.dense_lanes
    min_lanes = _find_min_lanes(spec, spec.pulses, "dense_lanes") or MAX_LANES
    if spec.slots:
        return min_lanes
    # Any ring is allowed. More lanes shorten a simulated dense trip, but slow every other one.
    return max(min_lanes, min(get_lane_count(spec), MAX_SIMULATED_DENSE_LANES))


def compute_column_stride_bytes(spec: ControllerSpec) -> int:
    """Return the difference between the bus addresses of consecutive coupling columns."""
    word_bytes = np.dtype(get_coupling_dtype(spec.coupling_bits)).itemsize
    lane_count = max(get_lane_count(spec), get_dense_lane_count(spec))
    return max(_round_up_to_power_of_two(spec.pulses), lane_count) * word_bytes


def compute_address_space_bytes(spec: ControllerSpec) -> int:
    """Return the size of the core's address space, which ends with the last coupling column."""
    return WINDOWS["couplings"].offset + spec.pulses * compute_column_stride_bytes(spec)


def rtl_parameters(spec: ControllerSpec) -> dict[str, int]:
    """Return the parameters of `cim_core`. Raises `InputError` if `spec` cannot be built."""
    samples = spec.samples_per_clock
    if samples.bit_count() != 1 or samples > MAX_SAMPLES_PER_CLOCK:
        raise InputError(f"samples_per_clock must be 1, 2, 4, 8 or 16, not {samples}")
    valid_counts = _list_lane_counts(spec)
    for key, lane_count in (("lanes", spec.lanes), ("dense_lanes", spec.dense_lanes)):
        if lane_count and lane_count not in valid_counts:
            raise InputError(
                f"{key} must be a power of two from {valid_counts[0]} to {MAX_LANES}, "
                f"not {lane_count}"
            )
    if spec.dense_lanes and not get_dense_lane_count(spec):
        raise InputError(
            f"dense_lanes is {spec.dense_lanes}, but the core's laws are "
            f"{list(get_core_laws(spec))}: list all four in feedback_laws, or remove dense_lanes"
        )
    if spec.pulses * compute_column_stride_bytes(spec) > MAX_COUPLING_BYTES:
        raise InputError(f"pulses is {spec.pulses}, but the core holds at most 1 GiB of couplings")
    sizes = ("pulses", "samples_per_clock", "flips_per_trip", "pump_table_words", "capture_words")
    widths = (f"{word}_bits" for word in ("coupling", "value", "sum", "gain", "adc", "dac"))
    return {
        **{name.upper(): getattr(spec, name) for name in (*sizes, *widths)},
        "LANES": get_lane_count(spec),
        "MOMENTUM": int(_has_momentum(spec)),
        "DENSE_LANES": get_dense_lane_count(spec),
        "PUSH_PULL": int(spec.modulator == "push_pull"),
        "ADDRESS_BITS": (compute_address_space_bytes(spec) - 1).bit_length(),
    }


def latency_clocks(spec: ControllerSpec, pulses: int | None = None) -> int:
    """Return the cycles from a trip's last ADC word to the first DAC word that depends on it.

    `pulses` is the maximum pulse count of a run, by default `spec.pulses`. The result is that of
    the core's slowest law, because one ring serves them all.
    """
    pulses = pulses or spec.pulses
    flip_count = min(spec.flips_per_trip, spec.pulses)
    sign_cycles = PIPELINE_CLOCKS + MOMENTUM_CLOCKS * _has_momentum(spec)
    sign_cycles += _count_row_cycles(spec, pulses, get_lane_count(spec), flip_count)
    if not (dense_lanes := get_dense_lane_count(spec)):
        return sign_cycles
    # The columns start with the first ADC word, so the train's duration is subtracted.
    dense_cycles = DENSE_PIPELINE_CLOCKS - -(-pulses // spec.samples_per_clock)
    return max(sign_cycles, dense_cycles + _count_row_cycles(spec, pulses, dense_lanes, pulses))


class RingTiming(NamedTuple):
    slots: int  # per round trip
    output_offset_slots: int  # from the ADC marker to the DAC marker


def compute_ring_timing(spec: ControllerSpec, pulses: int | None = None) -> RingTiming:
    """Return the timing for runs of up to `pulses` pulses, by default `spec.pulses`.

    Raises `InputError` if a pulse would return before its drive word is output.
    """
    pulses = pulses or spec.pulses
    min_slots, offset_slots = _compute_shortest_ring(spec, pulses)
    slots = spec.slots or min_slots
    if slots > MAX_SLOTS:
        raise InputError(f"slots={slots} exceeds the core's maximum of {MAX_SLOTS} per round trip")
    if slots < min_slots:
        raise InputError(f"slots is {slots}, but {_describe_short_ring(spec, pulses)}")
    return RingTiming(slots, offset_slots)


def compute_simulated_ring_timing(
    spec: ControllerSpec, run_pulses: int, is_dense: bool = False
) -> RingTiming:
    """Return the timing of one simulated run. Without `spec.slots` it is sized for that run.

    On hardware the drive and ADC trains may overlap, but `Optics.step` needs every drive word
    before it returns an ADC word, so the ring is extended by whole cycles until they do not.
    """
    pulses = spec.pulses if spec.slots else run_pulses
    run_spec = spec if spec.slots or is_dense else replace(spec, dense_lanes=0)
    slots, offset_slots = compute_ring_timing(run_spec, pulses)
    samples = spec.samples_per_clock
    overlap_slots = max(offset_slots + spec.max_drive_delay_slots + pulses + samples - slots, 0)
    return RingTiming(slots + -(-overlap_slots // samples) * samples, offset_slots)


def _has_momentum(spec: ControllerSpec) -> bool:
    return "momentum" in get_feedback_laws(spec)


def _list_lane_counts(spec: ControllerSpec) -> list[int]:
    """Return the valid values of `lanes`, in ascending order."""
    min_lanes = max(MIN_LANES, spec.samples_per_clock)
    return [1 << bit for bit in range(MAX_LANES.bit_length()) if 1 << bit >= min_lanes]


def _count_row_cycles(spec: ControllerSpec, pulses: int, lane_count: int, column_count: int) -> int:
    """Return the cycles that the DAC waits while `column_count` columns are added to each row."""
    output_cycles = lane_count // spec.samples_per_clock
    compute_cycles = max(column_count, output_cycles, 2)
    # If a row takes longer to compute than to output, the DAC starts later to avoid an underflow.
    return column_count + (pulses - 1) // lane_count * (compute_cycles - output_cycles)


def _compute_shortest_ring(spec: ControllerSpec, pulses: int) -> RingTiming:
    samples = spec.samples_per_clock
    loop_cycles = -(-pulses // samples) + latency_clocks(spec, pulses)
    offset_slots = loop_cycles * samples - 1 + spec.output_delay_slots
    dense_lanes = get_dense_lane_count(spec)
    dense_row_count = -(-pulses // dense_lanes) if dense_lanes else 0
    min_slots = max(
        offset_slots + max(spec.max_drive_delay_slots, 1),
        spec.first_slot + pulses + spec.reserved_slots,
        spec.first_slot + spec.max_drive_delay_slots + samples,
        (dense_row_count * pulses + _DENSE_PASS_GAP_CYCLES) * samples,
    )
    return RingTiming(min_slots, offset_slots)


def _find_min_lanes(spec: ControllerSpec, pulses: int, key: str) -> int | None:
    """Return the least value of `key`, "lanes" or "dense_lanes", at which the ring fits."""
    for lane_count in _list_lane_counts(spec):
        ring = _compute_shortest_ring(replace(spec, **{key: lane_count}), pulses)
        if ring.slots <= (spec.slots or MAX_SLOTS):
            return lane_count
    return None


def _describe_short_ring(spec: ControllerSpec, pulses: int) -> str:
    """Return the end of the error message: the laws that do not fit, and what they would need."""
    sign_spec = replace(spec, dense_lanes=0)
    if _compute_shortest_ring(sign_spec, pulses).slots <= (spec.slots or MAX_SLOTS):
        key, laws, remedies = "dense_lanes", DENSE_LAWS, "set dense_lanes = 0 to omit these laws"
    else:
        spec = sign_spec
        key, laws = "lanes", get_core_laws(spec)
        remedies = "lower pulses, flips_per_trip or samples_per_clock"
        if _has_momentum(spec):
            remedies += f', or set feedback_laws = ["sign"] to save {MOMENTUM_CLOCKS} cycles'
    if lane_count := _find_min_lanes(spec, pulses, key):
        advice = f"set {key} = {lane_count}, or {remedies}"
    else:
        advice = f"no value of {key} up to {MAX_LANES} is enough, so {remedies}"
    return (
        f"the loop is too short for {' and '.join(map(repr, laws))} feedback, for which the core "
        f"needs {_compute_shortest_ring(spec, pulses).slots} at {pulses} pulses and "
        f"{latency_clocks(spec, pulses)} cycles of latency: {advice}"
    )


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
