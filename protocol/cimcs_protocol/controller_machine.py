"""The controller-independent part of a `Machine`."""

import copy
import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from cimcs_protocol import checks
from cimcs_protocol.errors import AbortedError, InputError, UnknownCouplingsError
from cimcs_protocol.feedback import draw_run_starts
from cimcs_protocol.interfaces import RunSetup
from cimcs_protocol.interlock import check_interlock, find_interlock_cause
from cimcs_protocol.messages import (
    Anneal,
    AnnealResult,
    Calibration,
    Configure,
    Description,
    IdleState,
    Load,
    Outputs,
    Probe,
    ProbeResult,
    Status,
)
from cimcs_protocol.program import Program, Readout, Settings, prepare_run
from cimcs_protocol.schema import validate_record
from cimcs_protocol.words import derive_seed


class ControllerMachine(ABC):
    """Validates requests, tracks couplings and applies calibration.

    A subclass implements `store_columns` and `run`.
    """

    def __init__(self, description: Description) -> None:
        self._description = description
        self.spec = description.controller
        self.settings = Settings(self.spec, Calibration(), IdleState())
        self._is_calibrated = False
        self._couplings_id: int | None = None
        self._loaded_mask = np.zeros(0, np.bool_)
        self._aborted = threading.Event()
        self._is_running = False
        self._run_count = 0

    @abstractmethod
    def store_columns(self, request: Load) -> None:
        """Write validated columns. `request.couplings_id` is None for a new matrix."""

    @abstractmethod
    def run(self, program: Program, setup: RunSetup) -> Readout:
        """Run once, calling `raise_if_aborted` often, and leave the outputs idle."""

    def run_batch(self, program: Program, seeds: Sequence[int]) -> AnnealResult:
        """Run `program` once for each of `seeds`, and capture only the first run.

        The default calls `run` in order. An override calls `start_run` for each run, and must
        apply the random start and gauge as `prepare_run` does.
        """
        readouts: list[Readout] = []
        for seed in seeds:
            if len(readouts) == 1:
                program = program._replace(capture_pulses=0, capture_errors=False)
            readouts.append(self.run(prepare_run(program, seed), self.start_run(program, seed)))
        result = AnnealResult(
            signs=np.array([readout.signs for readout in readouts]),
            adc_words=np.array([readout.adc_words for readout in readouts]),
            flips=np.array([readout.flips for readout in readouts], np.int64),
            saturations=np.array([readout.saturations for readout in readouts], np.int64),
            adc_clips=np.array([readout.adc_clips for readout in readouts], np.int64),
            trace=readouts[0].trace,
        )
        if program.feedback is None:
            return result
        return replace(
            result,
            best_signs=np.array([readout.best_signs for readout in readouts]),
            best_energies=np.array([readout.best_energy for readout in readouts], np.int64),
            best_trips=np.array([readout.best_trip for readout in readouts], np.int64),
            error_trace=readouts[0].error_trace,
        )

    def start_run(self, program: Program, seed: int, run_count: int = 1) -> RunSetup:
        """Count `run_count` runs as started, and return the setup of the one with `seed`."""
        self.raise_if_aborted()
        self._run_count += run_count
        settings = self.settings
        return RunSetup(
            pulses=program.values.size,
            seed=seed,
            drive_delay_slots=settings.calibration.drive_delay_slots,
            idle_drive_word=settings.idle.drive_word,
            reserved_pump_word=settings.reserved_pump_word,
        )

    def apply_settings(self) -> None:  # noqa: B027
        """Called when `self.settings` has changed."""

    def fault_flags(self) -> tuple[str, ...]:
        """Return the active faults, such as "lock_lost". Called from any thread."""
        return ()

    def clear_interlock_latch(self) -> None:  # noqa: B027
        """Enable the outputs if the interlock is closed. Called only for a user's request."""

    def get_outputs(self, flags: tuple[str, ...]) -> Outputs | None:
        """Return the words outside a run, or None if unknown. Called from any thread.

        `flags` is the result of `fault_flags()`.
        """
        if find_interlock_cause(flags):
            return None  # Only the subclass knows how its interlock affects the outputs.
        settings = self.settings
        return Outputs(
            drive_word=settings.idle.drive_word,
            pump_word=settings.idle.pump_word,
            reserved_pump_word=settings.reserved_pump_word if self.spec.reserved_slots else None,
        )

    def raise_if_aborted(self) -> None:
        """Raise `AbortedError` if `abort` has been called since the anneal or probe began."""
        if self._aborted.is_set():
            raise AbortedError("the run was aborted")

    def describe(self) -> Description:
        calibration = self.settings.calibration
        return replace(
            self._description,
            loop_delay_trips=calibration.loop_delay_trips or self._description.loop_delay_trips,
            pump_threshold_word=calibration.pump_threshold_word,
        )

    def get_calibration(self) -> Calibration | None:
        """Return a copy of the calibration in force."""
        return copy.deepcopy(self.settings.calibration)

    def status(self) -> Status:
        flags = self.fault_flags()
        return Status(
            state="running" if self._is_running else "fault" if flags else "idle",
            flags=flags,
            calibrated=self._is_calibrated,
            runs=self._run_count,
            outputs=self.get_outputs(flags),
        )

    def configure(self, request: Configure) -> None:
        request = validate_record(request)
        checks.check_configure(request, self.spec)
        if request.acknowledge_interlock:
            self.clear_interlock_latch()
            check_interlock(self.fault_flags())
            return
        self.settings = Settings(
            self.spec,
            request.calibration or self.settings.calibration,
            request.idle or self.settings.idle,
        )
        if request.calibration is not None:
            self._is_calibrated = request.calibration.pump_threshold_word is not None
        self.apply_settings()

    def load(self, request: Load) -> int:
        request = validate_record(request)
        checks.check_load(request, self.spec)
        checks.check_load_form(request, self._description)
        if request.couplings_id is None:
            # Random, so that an id from before a restart is invalid after it.
            couplings_id = secrets.randbits(53)
            loaded_mask = np.zeros(request.pulses, np.bool_)
        else:
            self._require_couplings(request.couplings_id)
            couplings_id = request.couplings_id
            loaded_mask = self._loaded_mask
            if request.pulses != loaded_mask.size:
                raise InputError(
                    f"pulses is {request.pulses}, but the matrix has {loaded_mask.size}"
                )
        self._couplings_id = None  # A partial write must invalidate the matrix.
        self.store_columns(request)
        loaded_mask[request.columns] = True
        self._couplings_id = couplings_id
        self._loaded_mask = loaded_mask
        return couplings_id

    def anneal(self, request: Anneal) -> AnnealResult:
        with self._mark_running():
            request = validate_record(request)
            self._require_couplings(request.couplings_id)
            checks.check_feedback_law(request.feedback, self._description.feedback_laws)
            checks.check_anneal(request, self.spec, self._loaded_mask)
            program = self.settings.build_anneal_program(request)
            repeats = range(request.first_repeat, request.first_repeat + request.repeats)
            seeds = [derive_seed(request.seed, repeat) for repeat in repeats]
            result = self.run_batch(program, seeds)
        if request.capture is None:
            result = replace(result, trace=None)
        if request.feedback is None or program.feedback is None:
            return result
        if request.feedback.linear_fields is None:
            result = replace(result, best_signs=None, best_energies=None, best_trips=None)
        if request.feedback.random_gauge:
            gauges = draw_run_starts(program.feedback, program.values, seeds).gauges
            result = replace(result, slot_signs=program.slot_signs * gauges)
        return result

    def probe(self, request: Probe) -> ProbeResult:
        with self._mark_running():
            request = validate_record(request)
            checks.check_probe(request, self.spec)
            program = self.settings.build_probe_program(request)
            readout = self.run(program, self.start_run(program, request.seed))
        return ProbeResult(
            adc_words=readout.adc_words, trace=readout.trace if request.capture else None
        )

    def abort(self) -> None:
        self._aborted.set()

    def _require_couplings(self, couplings_id: int) -> None:
        if couplings_id != self._couplings_id:
            raise UnknownCouplingsError("the machine no longer holds these couplings")

    @contextmanager
    def _mark_running(self) -> Iterator[None]:
        self._aborted.clear()
        self._is_running = True
        try:
            yield
        finally:
            self._is_running = False
