"""The machine's half of an alternation: select a support at fixed values (Eq. 5-6)."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from cimcs.annealing.counters import AnnealCounters
from cimcs.annealing.feedback import build_feedback
from cimcs.annealing.quantise import quantise_fields
from cimcs.annealing.traces import build_full_run_capture, extract_amplitudes
from cimcs.annealing.working_set import WorkingSet
from cimcs.linalg.arrays import Mask, Vector
from cimcs.problems.base import CouplingSource
from cimcs_protocol.interfaces import SupervisedMachine, read_calibration
from cimcs_protocol.messages import Anneal, Description
from cimcs_protocol.program import compute_pump_table_times
from cimcs_protocol.schema import Count, Positive, PositiveCount, Record, Seed
from cimcs_protocol.spec import FeedbackLaw
from cimcs_protocol.words import derive_seed

OffSupportRule = Literal["zero", "field", "quarter-field"]

# The default gain K keeps K η at this value, so a decision uses half the drive range at any η.
GAIN_TIMES_ETA = 0.5
# With r = h off the support, the loop oscillates above about 8 flips per round trip.
FIELD_RULE_FLIP_LIMIT = 4
# r / h off the support: the paper's rule, its authors' code, and the best measured rule.
_OFF_SUPPORT_FIELD_FRACTIONS = {"zero": 0.0, "field": 1.0, "quarter-field": 0.25}


class AnnealSettings(Record, frozen=True, kw_only=True):
    """The options that determine an anneal request. docs/api.md describes each."""

    nonnegative: bool = False
    feedback: FeedbackLaw | None = None  # None is "sign": Eq. 5-6
    gain: Positive | None = None  # K, per unit of y
    off_support: OffSupportRule = "zero"
    anneal_lifetimes: Annotated[float, Meta(gt=0, le=1e6)] = 5.0
    pump_end: Positive = 1.5
    pump_shape: Literal["quadratic", "linear"] = "quadratic"
    hold_off_trips: Count = 3
    flip_limit: PositiveCount | None = None
    working_set: PositiveCount | None = None  # maximum pulse count
    seed: Seed = 0
    trace: bool = False
    trace_anneal: PositiveCount | None = None  # 1-based number of the anneal to trace


class SupportSelection(NamedTuple):
    """The outcome of one anneal."""

    support: Mask  # shape (N,)
    flips: int
    saturations: int


class Annealer:
    """Runs anneals for any number of problems that have the same couplings."""

    def __init__(
        self,
        machine: SupervisedMachine,
        source: CouplingSource,
        settings: AnnealSettings,
        description: Description | None = None,
    ) -> None:
        """Passing the machine's `description` saves one `describe` call."""
        self.description = description = description or machine.describe()
        self.settings = settings
        self.trace: NDArray[np.float64] | None = None
        self.trace_every_trips = 1
        self._machine = machine
        self._spec = description.controller
        self._working_set = WorkingSet(machine, self._spec, source, settings.working_set)
        self._round_trips = max(
            1, round(settings.anneal_lifetimes / description.round_trip_lifetimes)
        )
        # Pulses are vacuum noise until the first feedback has passed through the loop delay.
        self._hold_off_trips = settings.hold_off_trips + description.loop_delay_trips - 1
        self._pump = self._build_pump_table()
        self._feedback = build_feedback(settings.feedback, description)
        self._flip_limit = settings.flip_limit
        if settings.off_support == "field" and settings.flip_limit is None:
            self._flip_limit = min(FIELD_RULE_FLIP_LIMIT, self._spec.flips_per_trip)
        self._anneal_count = 0
        # The machine's count includes the runs of its earlier users.
        self._initial_discarded_runs = machine.discarded_runs

    @property
    def counters(self) -> AnnealCounters:
        """The machine's work since this annealer was created."""
        return AnnealCounters(
            uploads=self._working_set.upload_count,
            anneals=self._anneal_count,
            round_trips=self._anneal_count * self._round_trips,
            discarded_runs=int(self._machine.discarded_runs - self._initial_discarded_runs),
        )

    @property
    def pending_working_sets(self) -> float:
        """The number of working sets that the violators left out of the last anneal would fill."""
        return self._working_set.pending_violator_count / self._working_set.pulse_count

    def choose_support(
        self, x: Vector, fields: Vector, eta: float, coupling_scale: float = 1.0
    ) -> SupportSelection:
        """Run one anneal from `x` at the threshold `eta`.

        `x` and its `fields` have shape (N,); they and `eta` have the units of y. Entries outside
        the working set keep their state. `coupling_scale` multiplies the couplings, with no upload.
        """
        settings = self.settings
        working_set = self._working_set
        support = x != 0
        excess = (fields if settings.nonnegative else np.abs(fields)) - eta
        entries = working_set.select_entries(excess, support)
        reference, values, fields = support[entries], x[entries], fields[entries]
        if field_fraction := _OFF_SUPPORT_FIELD_FRACTIONS[settings.off_support]:
            optimal_values = np.maximum(fields, 0) if settings.nonnegative else fields
            values = np.where(reference, values, field_fraction * optimal_values)
        couplings_id = working_set.load_columns(values != 0, excess[entries])
        weights = coupling_scale * values * working_set.column_scales
        words = quantise_fields(weights, fields, eta, self._spec)
        capture = None
        if self._should_trace():
            capture = build_full_run_capture(self._spec, working_set.pulse_count, self._round_trips)
        result = self._machine.anneal(
            Anneal(
                couplings_id=couplings_id,
                values=words.values,
                reference=reference,
                fields=words.fields,
                threshold=words.threshold,
                gain=(settings.gain or GAIN_TIMES_ETA / eta) * words.lsb_value,
                signed=not settings.nonnegative,
                pump=self._pump,
                round_trips=self._round_trips,
                hold_off_trips=self._hold_off_trips,
                flip_limit=self._flip_limit,
                seed=derive_seed(settings.seed, self._anneal_count),
                capture=capture,
                feedback=self._feedback,
            )
        )
        self._anneal_count += 1
        if capture is not None:
            self.trace = extract_amplitudes(result, self._spec, read_calibration(self._machine))
            self.trace_every_trips = capture.every_trips
        support = support.copy()  # The request may hold a view of it.
        support[entries] = result.signs[0]
        return SupportSelection(support, int(result.flips[0]), int(result.saturations[0]))

    def _should_trace(self) -> bool:
        if self.settings.trace_anneal:
            return self.settings.trace_anneal == self._anneal_count + 1
        return self.settings.trace

    def _build_pump_table(self) -> Vector:
        progress = compute_pump_table_times(self._round_trips, self._spec.pump_table_words)
        exponent = 2 if self.settings.pump_shape == "quadratic" else 1
        return self.settings.pump_end * progress**exponent
