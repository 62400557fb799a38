"""A controller's sizes and word widths: the `[controller]` table of a profile."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from cimcs_protocol.schema import AddedIn, Count, Fraction, Positive, PositiveCount, Record
from cimcs_protocol.words import get_max_signed_value

MAX_PULSES = 1 << 20
MAX_SERVED_PULSES = 1 << 16  # The size limits of a request and a reply assume this.

FeedbackLaw = Literal["sign", "momentum", "amplitude", "amplitude-control"]
FEEDBACK_LAWS: tuple[FeedbackLaw, ...] = get_args(FeedbackLaw)
DENSE_LAWS = FEEDBACK_LAWS[2:]  # They need a full matrix-vector product in every round trip.
_VALID_LAW_SETS = (FEEDBACK_LAWS[:1], FEEDBACK_LAWS[:2], FEEDBACK_LAWS)


class ControllerSpec(Record, frozen=True, kw_only=True):
    """The parameters that a host needs to size and quantise a problem."""

    pulses: Annotated[int, Meta(ge=1, le=MAX_PULSES)] = 8192
    flips_per_trip: Annotated[int, Meta(ge=1, le=MAX_SERVED_PULSES)] = 32
    pump_table_words: Annotated[int, Meta(ge=1, le=1 << 16)] = 1024
    capture_words: Annotated[int, Meta(ge=1, le=1 << 22)] = 1 << 22
    erase_trips: Annotated[int, Meta(ge=0, le=65535)] = 0
    modulator: Literal["im_pm", "push_pull"] = "im_pm"
    # None: see `get_feedback_laws`. A host reads `Description.feedback_laws` instead.
    feedback_laws: Annotated[tuple[FeedbackLaw, ...] | None, AddedIn(2)] = None

    coupling_bits: Annotated[int, Meta(ge=2, le=16)] = 8
    value_bits: Annotated[int, Meta(ge=2, le=32)] = 18
    sum_bits: Annotated[int, Meta(ge=8, le=52)] = 36
    gain_bits: Annotated[int, Meta(ge=4, le=24)] = 16
    adc_bits: Annotated[int, Meta(ge=4, le=16)] = 14
    dac_bits: Annotated[int, Meta(ge=4, le=16)] = 14

    # The nominal value of the maximum word, in the units of Eq. 18.
    drive_full_scale: Positive = 1.0
    pump_full_scale: Positive = 2.0
    adc_full_scale: Positive = 2.0

    # Safety limits, as fractions of the maximum DAC word.
    drive_limit: Fraction = 1.0
    pump_limit: Fraction = 1.0

    # A round trip's slots: `first_slot` unused ones, the pulses, `reserved_slots`, unused ones.
    slots: PositiveCount | None = None  # None: as many as the core needs
    first_slot: Count = 0
    reserved_slots: Count = 0
    max_drive_delay_slots: Count = 15

    # These affect the RTL's structure and timing, but no result.
    lanes: PositiveCount | None = None  # None: chosen from `pulses`
    dense_lanes: Annotated[Count | None, AddedIn(2)] = None  # 0: no dense laws; None: automatic
    samples_per_clock: PositiveCount = 4
    clock_mhz: Positive = 250.0
    output_delay_slots: Count = 0  # of drive and pump alike, beyond the core's own latency

    # A board's run-time settings, which divide its sample clock into slots: see docs/board.md.
    samples_per_slot: Annotated[PositiveCount, AddedIn(2)] = 1
    adc_phase: Annotated[Count, AddedIn(2)] = 0
    dac_phase: Annotated[Count, AddedIn(2)] = 0
    marker: Annotated[Literal["internal", "external"], AddedIn(2)] = "internal"

    def __post_init__(self) -> None:
        if self.feedback_laws is not None and tuple(self.feedback_laws) not in _VALID_LAW_SETS:
            choices = " or ".join(str(list(laws)) for laws in _VALID_LAW_SETS)
            raise ValueError(f"feedback_laws must be {choices}, not {list(self.feedback_laws)}")
        if self.sum_bits < self.coupling_bits + self.value_bits:
            raise ValueError(
                "sum_bits must be at least coupling_bits + value_bits = "
                f"{self.coupling_bits + self.value_bits}, not {self.sum_bits}"
            )
        if self.sum_bits + self.gain_bits > 62:
            raise ValueError(
                f"sum_bits + gain_bits must be at most 62, not {self.sum_bits + self.gain_bits}"
            )
        required_slot_count = self.first_slot + self.pulses + self.reserved_slots
        if self.slots is not None and self.slots < required_slot_count:
            raise ValueError(
                f"first_slot + pulses + reserved_slots need {required_slot_count} slots, "
                f"but slots is {self.slots}"
            )

    @property
    def dac_max(self) -> int:
        return get_max_signed_value(self.dac_bits)

    @property
    def adc_max(self) -> int:
        return get_max_signed_value(self.adc_bits)


def get_feedback_laws(spec: ControllerSpec) -> tuple[FeedbackLaw, ...]:
    """Return the laws of a built-in controller with `spec`.

    The default is all four. With `slots` it is "sign" alone, since the others add latency that a
    ring of fixed length may not have time for.
    """
    return spec.feedback_laws or (FEEDBACK_LAWS if spec.slots is None else ("sign",))
