"""Runs operations on a server's machine, recording telemetry and tracking temporary settings."""

import secrets
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from cimcs_protocol import checks
from cimcs_protocol.board import Board, BoardCheck, BoardCheckResult
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.limits import LimitedMachine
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
from cimcs_protocol.schema import R, Record, validate_record
from cimcs_protocol.wire.envelope import CalibrationReply, LoadAndAnneal, Loaded
from cimcs_protocol.wire.server.telemetry_recorder import TelemetryRecorder
from cimcs_protocol.wire.settings_merge import merge_settings, remove_settings

SettingsCallback = Callable[[Configure], None]


class RequestHandler:
    """Calls `store_settings` with each persistent `Configure`, so that it survives a restart."""

    def __init__(self, machine: LimitedMachine, store_settings: SettingsCallback | None) -> None:
        self.boot_id = secrets.token_hex(8)
        self.recorder = TelemetryRecorder(self.boot_id)
        self._machine = machine
        self._store_settings = store_settings
        self._persistent_settings = Configure(calibration=machine.calibration, idle=machine.idle)
        self._temporary_settings = Configure()
        self._discarded_runs = 0
        # By wire operation: one entry for each command in `OPERATIONS`.
        self.commands: dict[str, Callable[[Any], Record | None]] = {
            "configure": self.configure,
            "load": self.load,
            "anneal": self.anneal,
            "load_and_anneal": self.load_and_anneal,
            "probe": self.probe,
            "check_board": self.check_board,
        }

    def describe(self) -> Description:
        return replace(_validate_result(self._machine.describe()), boot_id=self.boot_id)

    def status(self) -> Status:
        return replace(
            _validate_result(self._machine.status()), discarded_runs=self._discarded_runs
        )

    def get_calibration(self) -> CalibrationReply:
        return _validate_result(CalibrationReply(calibration=self._machine.get_calibration()))

    def configure(self, request: Configure) -> None:
        previous_settings = self._temporary_settings
        # Recorded first, so that a partly applied change is reverted too.
        self._temporary_settings = merge_settings(previous_settings, request)
        self._machine.configure(request)
        if request.keep:
            if self._store_settings is not None:
                self._store_settings(request)
            self._persistent_settings = merge_settings(self._persistent_settings, request)
            self._temporary_settings = remove_settings(previous_settings, request)

    def revert_temporary_settings(self) -> None:
        """Restore the persistent value of each setting that was changed temporarily."""
        if self._temporary_settings.calibration or self._temporary_settings.idle:
            unchanged = remove_settings(self._persistent_settings, self._temporary_settings)
            self._machine.configure(remove_settings(self._persistent_settings, unchanged))
            self._temporary_settings = Configure()

    def load(self, request: Load) -> Loaded:
        if request.rows is not None:  # A custom machine may ignore the fields that it predates.
            checks.check_load_form(request, self._machine.describe())
        return _validate_result(Loaded(couplings_id=self._machine.load(request)))

    def anneal(self, request: Anneal) -> AnnealResult:
        if request.feedback is not None:
            checks.check_feedback_law(request.feedback, self._machine.describe().feedback_laws)
        self._discarded_runs += request.discarded_runs
        result = _validate_result(self._machine.anneal(request))
        self.recorder.record_anneal(request, result)
        return result

    def load_and_anneal(self, request: LoadAndAnneal) -> AnnealResult:
        self.load(request.load)
        return self.anneal(request.anneal)

    def probe(self, request: Probe) -> ProbeResult:
        result = _validate_result(self._machine.probe(request))
        self.recorder.record_probe(result)
        return result

    def check_board(self, request: BoardCheck) -> BoardCheckResult:
        description = self._machine.describe()
        if not isinstance(board := self._machine.machine, Board):
            raise InputError(
                f"the served machine, of kind {description.kind!r}, is not a board of "
                "`cimcs board export`: use `cimcs check`"
            )
        return board.run_check(request.name, description.controller)

    def abort(self) -> None:
        self._machine.abort()


def _validate_result(result: R) -> R:
    """Raise `MachineError`, not `InputError`, if a custom machine returns an invalid result."""
    try:
        return validate_record(result)
    except InputError as error:
        raise MachineError(f"the machine returned an invalid {error}") from None
