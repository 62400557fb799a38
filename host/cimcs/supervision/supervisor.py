"""A `Machine` wrapper that validates every run and repeats those that fail."""

import copy
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from cimcs.supervision.locks import LOCK_TIMEOUT_S, MAX_CONSECUTIVE_FAILURES, wait_for_lock
from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT, MonitorPlan, plan_monitors
from cimcs_protocol import checks
from cimcs_protocol.errors import (
    AbortedError,
    LockLostError,
    MachineError,
    RestartedError,
    UnknownCouplingsError,
)
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import (
    Anneal,
    AnnealResult,
    Configure,
    Description,
    Load,
    Probe,
    ProbeResult,
    Status,
)
from cimcs_protocol.schema import validate_record
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import derive_seed
from cimcs_protocol.wrapper import MachineWrapper

_MAX_RELOAD_COUNT = 8
# Undriven monitor pulses pass by chance once in 256 runs. After this many consecutive failures,
# the first pass is discarded too.
_FAILURES_BEFORE_CONFIRMATION = 4

Reply = TypeVar("Reply")


class Supervisor(MachineWrapper):
    """Reserves the last `MONITOR_PULSE_COUNT` pulses of `machine` (at most half) as monitors.

    `configure` and `probe` pass through, so a calibration covers the monitor pulses too.
    """

    supervises_runs = True

    def __init__(self, machine: Machine, lock_timeout_s: float = LOCK_TIMEOUT_S) -> None:
        super().__init__(machine)
        self.discarded_runs = 0
        self._lock_timeout_s = lock_timeout_s
        self._reported_discard_count = 0
        self._aborted = threading.Event()
        # The caller's id stays valid after a restart; the machine's is None until the reload.
        self._caller_couplings_id: int | None = None
        self._machine_couplings_id: int | None = None
        self._pulse_count = 0
        self._loads: dict[bytes, Load] = {}

    @cached_property
    def _description(self) -> Description:
        """The latest description. `describe` also sets it, which usually saves this call."""
        return self.machine.describe()

    @cached_property
    def _monitor_count(self) -> int:
        return min(MONITOR_PULSE_COUNT, self._description.controller.pulses // 2)

    @cached_property
    def _spec(self) -> ControllerSpec:
        full_spec = self._description.controller
        return replace(full_spec, pulses=full_spec.pulses - self._monitor_count)

    def describe(self) -> Description:
        self._description = self.machine.describe()
        return replace(self._description, controller=self._spec)

    def status(self) -> Status:
        status = self.machine.status()
        return replace(status, discarded_runs=max(status.discarded_runs, self.discarded_runs))

    def configure(self, request: Configure) -> None:
        self.machine.configure(request)
        self._description = self.machine.describe()

    def probe(self, request: Probe) -> ProbeResult:
        checks.check_probe(validate_record(request), self._spec)
        return self.machine.probe(request)

    def abort(self) -> None:
        self._aborted.set()
        self.machine.abort()

    def load(self, request: Load) -> int:
        """Load the columns, padded for the monitor pulses, and store them for a reload."""
        request = validate_record(request)
        checks.check_load(request, self._spec)
        padded = _pad_load(request, self._monitor_count)
        if request.couplings_id is None:
            self._caller_couplings_id = None
            self._machine_couplings_id = None
            self._loads = {}
        else:
            self._require_couplings(request.couplings_id)
        couplings_id = self._call_with_reload(lambda: self._send_load(padded))
        if self._caller_couplings_id is None:
            self._caller_couplings_id = couplings_id
            self._pulse_count = request.pulses
        key = padded.columns.tobytes()
        self._loads.pop(key, None)
        self._loads[key] = padded
        return self._caller_couplings_id

    def anneal(self, request: Anneal) -> AnnealResult:
        """Return `request.repeats` runs whose monitor pulses passed, without those pulses."""
        self._aborted.clear()
        request = self._validate_anneal(request)
        pulse_count = self._pulse_count
        monitors = plan_monitors(request, self._description, self._monitor_count)
        padded = _pad_anneal(request, monitors)
        accepted_results: list[AnnealResult] = []
        remaining_run_count = request.repeats
        batch_size = checks.MAX_RESULT_WORDS // padded.values.size
        attempt = consecutive_failures = 0
        while remaining_run_count:
            # The trace must be that of the first accepted run, so retry that run on its own.
            repeats = 1 if attempt and padded.capture else min(remaining_run_count, batch_size)
            seed = derive_seed(request.seed, attempt, 0) if attempt else request.seed
            attempt += 1
            try:
                result = self._attempt_anneal(replace(padded, repeats=repeats, seed=seed))
            except LockLostError:
                self.discarded_runs += 1
                consecutive_failures += 1
                if consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                    raise _make_repeated_failure_error(
                        consecutive_failures, "a lock drops during each run"
                    ) from None
                batch_size = max(repeats // 2, 1)  # A long batch may never fit between lock losses.
                self._call_with_reload(
                    lambda: wait_for_lock(self.machine, self._lock_timeout_s, self._aborted)
                )
                continue
            failed = monitors.find_failed_runs(result.signs[:, pulse_count:])
            if padded.capture is not None and failed[0]:
                failed = failed[:1]
                repeats = 1
            failure_count = int(np.count_nonzero(failed))
            if failure_count == repeats:
                self.discarded_runs += repeats
                consecutive_failures += repeats
                if consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                    raise _make_repeated_failure_error(
                        consecutive_failures,
                        monitors.diagnose_failure(result.signs[:, pulse_count:]),
                    )
                continue
            if consecutive_failures >= _FAILURES_BEFORE_CONFIRMATION:
                self.discarded_runs += repeats
            else:
                self.discarded_runs += failure_count
                accepted_results.append(
                    _select_runs(result, ~failed if failure_count else slice(None), pulse_count)
                )
                remaining_run_count = remaining_run_count - repeats + failure_count
                padded = replace(padded, capture=None)
            consecutive_failures = 0
        return _concatenate_results(accepted_results)

    def _validate_anneal(self, request: Anneal) -> Anneal:
        """Check what the padding would hide. The machine checks the rest of the padded request."""
        request = validate_record(request)
        self._require_couplings(request.couplings_id)
        shapes = {request.values.shape, request.reference.shape, request.fields.shape}
        if request.feedback is not None and request.feedback.linear_fields is not None:
            shapes.add(request.feedback.linear_fields.shape)
        exceeds_result_limit = request.repeats * self._pulse_count > checks.MAX_RESULT_WORDS
        if request.capture is not None or exceeds_result_limit or shapes != {(self._pulse_count,)}:
            checks.check_anneal(request, self._spec, np.ones(self._pulse_count, np.bool_))
        return request

    def _attempt_anneal(self, request: Anneal) -> AnnealResult:
        def send_anneal() -> AnnealResult:
            if self._aborted.is_set():
                raise AbortedError("the run was aborted")
            unreported_discard_count = self.discarded_runs - self._reported_discard_count
            self._reported_discard_count += unreported_discard_count
            return self.machine.anneal(
                replace(
                    request,
                    couplings_id=self._machine_couplings_id,
                    discarded_runs=unreported_discard_count,
                )
            )

        return self._call_with_reload(send_anneal)

    def _call_with_reload(self, call: Callable[[], Reply]) -> Reply:
        """Return `call()`, reloading the couplings and retrying if the machine has lost them."""
        for _ in range(_MAX_RELOAD_COUNT):
            try:
                if self._machine_couplings_id is None:
                    self._reload_couplings()
                return call()
            except UnknownCouplingsError as error:
                self._machine_couplings_id = None
                if isinstance(error, RestartedError):
                    self._require_same_controller()
        raise MachineError(
            f"the machine lost the couplings {_MAX_RELOAD_COUNT} consecutive times: "
            "its server keeps restarting, or another program is loading couplings"
        )

    def _reload_couplings(self) -> None:
        try:
            for load in self._loads.values():
                self._send_load(load)
        except BaseException:
            self._machine_couplings_id = None  # A partial reload must start again.
            raise

    def _send_load(self, load: Load) -> int:
        self._machine_couplings_id = self.machine.load(
            replace(load, couplings_id=self._machine_couplings_id)
        )
        return self._machine_couplings_id

    def _require_same_controller(self) -> None:
        description = self.machine.describe()
        if description.controller != self._description.controller:
            raise MachineError("the server restarted with another controller: repeat the solve")
        self._description = description

    def _require_couplings(self, couplings_id: int) -> None:
        if couplings_id != self._caller_couplings_id:
            raise UnknownCouplingsError(
                f"the machine no longer holds the couplings with couplings_id={couplings_id}"
            )


def _make_repeated_failure_error(failure_count: int, cause: str) -> MachineError:
    return MachineError(
        f"{failure_count} consecutive runs failed: {cause}. Check it, then run cimcs calibrate"
    )


def _pad_load(request: Load, monitor_count: int) -> Load:
    """Return a copy of `request` for a matrix with `monitor_count` more rows, all zero."""
    padded = replace(request, pulses=request.pulses + monitor_count, couplings_id=None)
    if request.rows is not None:
        return copy.deepcopy(padded)
    words = np.zeros((request.columns.size, padded.pulses), request.words.dtype)
    words[:, : request.pulses] = request.words
    return replace(padded, columns=request.columns.copy(), words=words)


def _pad_anneal(request: Anneal, monitors: MonitorPlan) -> Anneal:
    feedback = request.feedback
    if feedback is not None and feedback.linear_fields is not None:
        # A pulse adds its field plus its linear field to the energy, so each monitor adds zero.
        linear_fields = np.concatenate((feedback.linear_fields, -monitors.fields))
        feedback = replace(feedback, linear_fields=linear_fields)
    return replace(
        request,
        values=np.concatenate((request.values, np.zeros(monitors.fields.size, np.int32))),
        reference=np.concatenate((request.reference, monitors.expected)),
        fields=np.concatenate((request.fields, monitors.fields)),
        feedback=feedback,
    )


def _select_runs(
    result: AnnealResult, run_selection: NDArray[np.bool_] | slice, pulse_count: int
) -> AnnealResult:
    arrays = {
        name: array[run_selection, :pulse_count] if array.ndim == 2 else array[run_selection]
        for name, array in _get_per_run_arrays(result).items()
    }
    return replace(result, **arrays)


def _concatenate_results(results: list[AnnealResult]) -> AnnealResult:
    if len(results) == 1:
        return results[0]
    arrays = {
        name: np.concatenate([getattr(result, name) for result in results])
        for name in _get_per_run_arrays(results[0])
    }
    return replace(results[0], **arrays)


def _get_per_run_arrays(result: AnnealResult) -> dict[str, NDArray[Any]]:
    """Return the arrays whose first axis is the run. A trace is of the first run alone."""
    return {
        name: array
        for name, array in asdict(result).items()
        if array is not None and name not in ("trace", "error_trace")
    }
