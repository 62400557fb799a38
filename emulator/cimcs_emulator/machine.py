"""The emulated machine: the controller model, in closed loop with the optics."""

import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from cimcs_emulator.batch import Batch, advance_batch, allocate_batch, select_sum_dtype
from cimcs_emulator.controller.couplings import CouplingMemory
from cimcs_emulator.controller.sequencer import build_readout
from cimcs_emulator.controller.state import (
    ADC_CLIPS,
    BEST_ENERGY,
    BEST_SIGNS,
    BEST_TRIP,
    FLIPS,
    SATURATIONS,
    SIGNS,
    ControllerState,
    allocate_controller_state,
    unpack_flags,
)
from cimcs_emulator.interlock import InterlockLatch
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import Profile
from cimcs_protocol import __version__
from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.errors import LockLostError
from cimcs_protocol.feedback import RunStarts, draw_run_starts
from cimcs_protocol.interfaces import InterlockInput, RunSetup
from cimcs_protocol.interlock import check_interlock, find_interlock_cause, get_disabled_outputs
from cimcs_protocol.messages import AnnealResult, Description, Load, Outputs
from cimcs_protocol.program import Program, Readout
from cimcs_protocol.schema import to_fields
from cimcs_protocol.spec import get_feedback_laws
from cimcs_protocol.threads import run_in_threads
from cimcs_protocol.words import get_coupling_dtype

# Pulse steps between polls of `abort`, the interlock and Ctrl-C: a few milliseconds.
_PULSE_STEPS_PER_CALL = 1 << 21
_MIN_PULSE_TRIPS_PER_THREAD = 1 << 18  # Less work than this takes as long as starting a thread.


class EmulatorMachine(ControllerMachine):
    """The machine of `profile`. With an `interlock` it starts unacknowledged, as a board does."""

    def __init__(self, profile: Profile, interlock: InterlockInput | None = None) -> None:
        super().__init__(
            Description(
                kind="emulator",
                boot_id=secrets.token_hex(8),
                versions={"cimcs": __version__},
                controller=profile.controller,
                round_trip_lifetimes=profile.optics.round_trip_lifetimes,
                loop_delay_trips=1,  # Nominal; calibration measures the actual delay.
                optics=to_fields(profile.optics),
                feedback_laws=get_feedback_laws(profile.controller),
                sparse_loads=True,
            )
        )
        self._optics_profile = profile.optics
        self.optics = EmulatedOptics(profile)
        self._interlock_latch = InterlockLatch(interlock)
        self._coupling_dtype = get_coupling_dtype(self.spec.coupling_bits)
        self._couplings = CouplingMemory.allocate(0, self._coupling_dtype)

    def store_columns(self, request: Load) -> None:
        if request.couplings_id is None:
            self._couplings = CouplingMemory.allocate(request.pulses, self._coupling_dtype)
        if request.rows is None or request.column_starts is None:
            self._couplings.store_columns(request.columns, request.words)
        else:
            self._couplings.store_sparse_columns(
                request.columns, request.words, request.rows, request.column_starts
            )

    def fault_flags(self) -> tuple[str, ...]:
        lock_flags = () if self.optics.locked else (LockLostError.code,)
        return (*lock_flags, *self._interlock_latch.read_flags())

    def clear_interlock_latch(self) -> None:
        self._interlock_latch.acknowledge()

    def get_outputs(self, flags: tuple[str, ...]) -> Outputs | None:
        if find_interlock_cause(flags):
            return get_disabled_outputs(self.spec)
        return super().get_outputs(flags)

    def run(self, program: Program, setup: RunSetup) -> Readout:
        batch, controller = self._run_repeats(program, setup, [setup.seed], None)
        return build_readout(controller, batch.adc_words[0])

    def run_batch(self, program: Program, seeds: Sequence[int]) -> AnnealResult:
        """Run independent repeats on all cores. The result equals that of running them in order."""
        if len(seeds) == 1 or not self._optics_profile.has_independent_runs:
            return super().run_batch(program, seeds)
        setup = self.start_run(program, seeds[0], len(seeds))
        starts = program.feedback and draw_run_starts(program.feedback, program.values, seeds)
        batch, controller = self._run_repeats(program, setup, seeds, starts)
        counters = batch.counters.T.copy()
        result = AnnealResult(
            signs=unpack_flags(batch.flags[:, SIGNS], setup.pulses),
            adc_words=batch.adc_words,
            flips=counters[FLIPS],
            saturations=counters[SATURATIONS],
            adc_clips=counters[ADC_CLIPS],
            trace=controller.trace,
        )
        if controller.feedback is None:
            return result
        return replace(
            result,
            best_signs=unpack_flags(batch.flags[:, BEST_SIGNS], setup.pulses),
            best_energies=counters[BEST_ENERGY],
            best_trips=counters[BEST_TRIP],
            error_trace=controller.feedback.error_trace if program.capture_errors else None,
        )

    def _run_repeats(
        self, program: Program, setup: RunSetup, seeds: Sequence[int], starts: RunStarts | None
    ) -> tuple[Batch, ControllerState]:
        """Return the results, and the controller state of the thread that had the first run."""
        check_interlock(self._interlock_latch.read_flags())
        optics, columns = self.optics, self._couplings.columns
        optics.plan_runs(setup, len(seeds))
        batch = allocate_batch(self._optics_profile, seeds, setup.pulses)
        sum_dtype = select_sum_dtype(program, columns, optics.state)
        first_controller = allocate_controller_state(program, starts, sum_dtype)
        trips_per_run = program.erase_trips + program.round_trips
        # A lock loss ends the batch in its first run.
        is_lock_lost = optics.locks.loss_trip <= trips_per_run
        run_count = 1 if is_lock_lost else len(seeds)
        trip_count = min(trips_per_run, optics.locks.loss_trip)
        trips_per_call = -(-_PULSE_STEPS_PER_CALL // (setup.pulses * optics.state.steps.step_count))
        errors: list[BaseException] = []

        def run_chunk(chunk_index: int, chunk_count: int) -> None:
            first_step, stop_step = (
                index * run_count // chunk_count * trip_count
                for index in (chunk_index, chunk_index + 1)
            )
            try:
                controller, cavity = first_controller, optics.state
                if chunk_index:
                    controller = allocate_controller_state(program, starts, sum_dtype)
                    cavity = optics.allocate_state(setup)
                for step in range(first_step, stop_step, trips_per_call):
                    self.raise_if_aborted()
                    if errors:
                        return
                    stop = min(step + trips_per_call, stop_step)
                    advance_batch(program, columns, controller, cavity, batch, step, stop)
                    check_interlock(self._interlock_latch.read_flags())
            except BaseException as error:  # Also Ctrl-C: the other threads must stop.
                errors.append(error)
                raise

        work = run_count * trip_count * setup.pulses
        run_in_threads(run_chunk, min(run_count, work // _MIN_PULSE_TRIPS_PER_THREAD))
        optics.locks.advance_to(trip_count)
        if is_lock_lost:
            raise LockLostError("an optical lock was down during the run")
        return batch, first_controller
