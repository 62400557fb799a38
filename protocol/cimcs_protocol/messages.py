"""The arguments and results of the `Machine` calls. `docs/protocol.md` explains each field."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, field
from numpy.typing import NDArray

from cimcs_protocol.schema import (
    AddedIn,
    Count,
    Finite,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Record,
    Seed,
)
from cimcs_protocol.spec import ControllerSpec, FeedbackLaw

MAX_ROUND_TRIPS = (1 << 24) - 1
MAX_REPEATS = 4096

DacWord = Annotated[int, Meta(ge=-(2**15), le=2**15 - 1)]
PumpWord = Annotated[int, Meta(ge=0, le=2**15 - 1)]
Trips = Annotated[int, Meta(ge=0, le=MAX_ROUND_TRIPS)]
Timestamp = Annotated[
    str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)\Z")
]


class Description(Record, frozen=True, kw_only=True):
    """A machine's static properties, and the loop timing and threshold of its calibration."""

    kind: str
    boot_id: str
    versions: dict[str, str]
    controller: ControllerSpec
    round_trip_lifetimes: Positive
    loop_delay_trips: PositiveCount
    pump_threshold_word: Positive | None = None  # The calibration's, if it has one
    # An emulated machine's `[optics]` table, for run records only.
    optics: dict[str, bool | int | float | str | None] = field(default_factory=dict)
    feedback_laws: Annotated[tuple[str, ...], AddedIn(2)] = ("sign",)
    sparse_loads: Annotated[bool, AddedIn(2)] = False  # Whether `load` accepts `Load.rows`


class Outputs(Record, frozen=True, kw_only=True):
    """The DAC words that the outputs hold now, outside a run's pulses."""

    drive_word: DacWord
    pump_word: PumpWord
    reserved_pump_word: PumpWord | None  # None: the machine has no reserved slots


class Status(Record, frozen=True, kw_only=True):
    """A machine's current state, fault flags and counters."""

    state: Literal["idle", "running", "fault"]
    flags: tuple[str, ...] = ()
    calibrated: bool = False
    runs: int = 0
    discarded_runs: int = 0
    lease_holder: str | None = None
    outputs: Annotated[Outputs | None, AddedIn(2)] = None  # None: unknown


class Calibration(Record, frozen=True, kw_only=True):
    """Corrections that the controller applies. An omitted array means the identity."""

    loop_delay_trips: Annotated[int, Meta(ge=1, le=1024)] | None = None
    drive_delay_slots: Count = 0
    polarity: Literal[-1, 1] = 1
    pump_threshold_word: Positive | None = None
    drive_gains: NDArray[np.float64] | None = None
    drive_offset_words: NDArray[np.int16] | None = None
    adc_offset_words: NDArray[np.int16] | None = None
    slot_signs: NDArray[np.int8] | None = None
    modulator_table: NDArray[np.int16] | None = None
    # In ISO 8601 format, with a UTC offset. Only stored and reported.
    measured_at: Annotated[Timestamp | None, AddedIn(2)] = None


class IdleState(Record, frozen=True, kw_only=True):
    """What the outputs hold outside a run, and in the slots that a run does not use."""

    drive_word: DacWord = 0
    pump_word: PumpWord = 0
    # Reserved slots keep this pump at all times, so that the locks hold. None: p = 1.5.
    reserved_pump_word: PumpWord | None = None


class Configure(Record, frozen=True, kw_only=True):
    """A change of settings. An omitted `calibration` or `idle` stays unchanged."""

    calibration: Calibration | None = None
    idle: IdleState | None = None
    # True: a server persists the settings across restarts. False: it reverts them with the lease.
    keep: bool = False
    # An action, not a setting: it is sent alone, so that nothing stores or replays it.
    acknowledge_interlock: Annotated[bool, AddedIn(2)] = False


class Load(Record, frozen=True, kw_only=True):
    """Columns of a `pulses` x `pulses` coupling matrix: `words[k]` is column `columns[k]`.

    Without `couplings_id` it starts a new matrix; with one it adds to that matrix. Only the
    columns of pulses with a non-zero value need ever be loaded.

    In the sparse form, `words` is a vector: column `columns[k]` has the entries from
    `column_starts[k]` to `column_starts[k + 1]` of `words`, at the ascending indices in `rows`.
    """

    pulses: PositiveCount
    columns: NDArray[np.int32]
    words: NDArray[np.signedinteger]
    couplings_id: Seed | None = None
    rows: Annotated[NDArray[np.int32] | None, AddedIn(2)] = None
    column_starts: Annotated[NDArray[np.int64] | None, AddedIn(2)] = None


class Capture(Record, frozen=True, kw_only=True):
    """Record the ADC words of a range of pulses at trips 0, `every_trips`, and so on."""

    pulses: PositiveCount
    first_pulse: Count = 0
    every_trips: Annotated[int, Meta(ge=1, le=MAX_ROUND_TRIPS)] = 1
    errors: Annotated[bool, AddedIn(2)] = False  # Record the error variables e too.


class Feedback(Record, frozen=True, kw_only=True):
    """A feedback law: f = K(t) e (F(h) − η) + g X + m (X − X′), with e ← e (1 − β (X² / a − 1)).

    X is a pulse's calibrated amplitude, and X′ that of the previous round trip. A schedule has one
    entry, or one for each entry of `Anneal.pump`. Pulses whose value is 0 get plain Eq. 5.
    """

    law: FeedbackLaw = "sign"
    gain_schedule: NDArray[np.float64] | None = None  # K(t) / `Anneal.gain`, 0 to 1; None: 1
    self_gain: Finite = 0.0  # g, in drive per amplitude
    momentum: Finite = 0.0  # m, in drive per change of amplitude over one round trip
    integrator_limit: NonNegative = 0.0  # While |X| is below it, the last drive is added to f.
    error_rate: Fraction = 0.0  # β per round trip
    target_amplitude: NDArray[np.float64] | None = None  # The schedule of √a
    error_period_trips: Literal[1, 2, 4, 8, 16, 32] = 1  # between updates of e
    error_min: Annotated[float, Meta(ge=2**-11, le=1)] = 1 / 64
    error_max: Annotated[float, Meta(ge=1, le=15.99)] = 15.0
    amplitude_limit: Positive = 1.0  # The dense laws feed back clamp(X / this, -1, 1).
    uniform_coupling: int = 0  # Field words added to the drive per unit of the sum of all spins
    start_drive: NonNegative = 0.0  # During `start_trips`, each drive is uniform within ± this.
    start_trips: Trips = 0
    random_gauge: bool = False  # Each repeat inverts a random half of the slot signs.
    linear_fields: NDArray[np.int64] | None = None  # If given, the result has the best state.


class Anneal(Record, frozen=True, kw_only=True):
    """Eq. 5-6 in reference form. A field word is a coupling word times a value word."""

    couplings_id: Seed
    values: NDArray[np.int32]  # r
    reference: NDArray[np.bool_]  # ref
    fields: NDArray[np.int64]  # h_ref
    threshold: int  # η, in field words
    gain: NonNegative  # K, in drive (Eq. 18) per field word
    signed: bool  # F(h) = |h| if true, else h
    pump: NDArray[np.float64]  # p, spread evenly over the round trips
    round_trips: Annotated[int, Meta(ge=1, le=MAX_ROUND_TRIPS)]
    hold_off_trips: Trips = 3
    flip_limit: PositiveCount | None = None  # None: `flips_per_trip`
    repeats: Annotated[int, Meta(ge=1, le=MAX_REPEATS)] = 1
    seed: Seed = 0
    capture: Capture | None = None  # of the first repeat
    discarded_runs: Count = 0  # by this host since its last anneal, for monitoring only
    feedback: Annotated[Feedback | None, AddedIn(2)] = None  # None: Eq. 5-6 alone
    # The index of the first repeat, so that a seed's runs can be split among several requests.
    first_repeat: Annotated[Count, AddedIn(2)] = 0


class AnnealResult(Record, frozen=True, kw_only=True):
    """One row, or one count, per repeat."""

    signs: NDArray[np.bool_]
    adc_words: NDArray[np.int16]
    flips: NDArray[np.int64]
    saturations: NDArray[np.int64]
    adc_clips: NDArray[np.int64]
    trace: NDArray[np.int16] | None = None
    # With `Feedback.linear_fields`: the state of the lowest energy, and its first round trip.
    best_signs: Annotated[NDArray[np.bool_] | None, AddedIn(2)] = None
    best_energies: Annotated[NDArray[np.int64] | None, AddedIn(2)] = None
    best_trips: Annotated[NDArray[np.int64] | None, AddedIn(2)] = None
    error_trace: Annotated[NDArray[np.int16] | None, AddedIn(2)] = None  # e = word / 2048
    slot_signs: Annotated[NDArray[np.int8] | None, AddedIn(2)] = None  # With `random_gauge`


class Probe(Record, frozen=True, kw_only=True):
    """Open loop, in raw words: one pump word a trip, and one drive word a pulse."""

    pump_words: NDArray[np.int16]
    drive_words: NDArray[np.int16]
    trips_per_pump_word: Annotated[int, Meta(ge=1, le=MAX_ROUND_TRIPS)] = 1
    drive_start_trip: Trips = 0
    drive_stop_trip: Trips = MAX_ROUND_TRIPS
    seed: Seed = 0
    capture: Capture | None = None


class ProbeResult(Record, frozen=True, kw_only=True):
    """The ADC words of the last round trip, and the trace if one was captured."""

    adc_words: NDArray[np.int16]
    trace: NDArray[np.int16] | None = None
