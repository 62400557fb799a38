"""Pump and drive limits, enforced by a wrapper around any machine."""

import copy

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs_protocol import checks
from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import (
    Anneal,
    AnnealResult,
    Calibration,
    Configure,
    Description,
    IdleState,
    Probe,
    ProbeResult,
)
from cimcs_protocol.program import Settings, get_pump_threshold_word, to_pump_words
from cimcs_protocol.schema import validate_record
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.wrapper import MachineWrapper


def get_max_pump_word(spec: ControllerSpec) -> int:
    """Return the maximum pump word that `spec.pump_limit` allows."""
    return int(spec.pump_limit * spec.dac_max)


def get_max_pump(description: Description) -> float:
    """Return the maximum pump p of an anneal, in units of the oscillation threshold."""
    calibration = Calibration(pump_threshold_word=description.pump_threshold_word)
    spec = description.controller
    return get_max_pump_word(spec) / get_pump_threshold_word(spec, calibration)


def get_max_drive_word(spec: ControllerSpec) -> int:
    """Return the maximum drive magnitude, in DAC words, that `spec.drive_limit` allows."""
    return int(spec.drive_limit * spec.dac_max)


class LimitEnforcer:
    """Marker base class of the machines that enforce the limits in their own description."""


class LimitedMachine(MachineWrapper, LimitEnforcer):
    """Prevents any word above a limit from reaching the DAC.

    `pump_limit` and `drive_limit` are fractions of the maximum DAC word, and can only lower the
    machine's own limits. A request with an explicit word above a limit is rejected. Closed-loop
    drive words are not known in advance, but all pass through the modulator table, which is
    clamped.
    """

    def __init__(self, machine: Machine, pump_limit: float = 1.0, drive_limit: float = 1.0) -> None:
        super().__init__(machine)
        machine_spec = machine.describe().controller
        self._spec = replace(
            machine_spec,
            pump_limit=min(machine_spec.pump_limit, _validate_fraction("pump_limit", pump_limit)),
            drive_limit=min(
                machine_spec.drive_limit, _validate_fraction("drive_limit", drive_limit)
            ),
        )
        self._has_limits = min(self._spec.pump_limit, self._spec.drive_limit) < 1
        # The requested settings, before clamping.
        self.calibration = Calibration()
        self.idle = IdleState()
        self._is_calibration_known = False
        if isinstance(machine, ControllerMachine):
            self.calibration = machine.settings.calibration
            self.idle = machine.settings.idle
        elif self._has_limits and machine.status().calibrated:
            raise InputError(
                "machine: limits cannot be enforced under an unknown calibration; "
                "wrap the machine in a LimitedMachine first, then calibrate the wrapper"
            )
        if self._has_limits:
            self.configure(Configure())

    def describe(self) -> Description:
        return replace(self.machine.describe(), controller=self._spec)

    def get_calibration(self) -> Calibration | None:
        """Return the calibration as it was requested, before its table was clamped."""
        if self._is_calibration_known:
            return copy.deepcopy(self.calibration)
        return super().get_calibration()

    def configure(self, request: Configure) -> None:
        request = validate_record(request)
        checks.check_configure(request, self._spec)
        if request.acknowledge_interlock:  # The idle words were checked when they were set.
            self.machine.configure(request)
            return
        calibration = request.calibration or self.calibration
        idle = request.idle or self.idle
        self.machine.configure(
            self._limit_settings(request, calibration, idle) if self._has_limits else request
        )
        self._is_calibration_known |= self._has_limits or request.calibration is not None
        self.calibration = calibration
        self.idle = idle

    def anneal(self, request: Anneal) -> AnnealResult:
        if self._spec.pump_limit < 1:
            request = validate_record(request)
            if request.pump.size:
                words = to_pump_words(request.pump, self._spec, self.calibration)
                self._check_pump("pump", words, advice=": in a solve, lower pump_end (--pump-end)")
        return self.machine.anneal(request)

    def probe(self, request: Probe) -> ProbeResult:
        if self._has_limits:
            request = validate_record(request)
            checks.check_probe(request, self._spec)
            self._check_pump("pump_words", request.pump_words)
            self._check_drive("drive_words", request.drive_words)
        return self.machine.probe(request)

    def _limit_settings(
        self, request: Configure, calibration: Calibration, idle: IdleState
    ) -> Configure:
        """Set both calibration and idle state: the default reserved pump depends on the former."""
        settings = Settings(self._spec, calibration, idle)
        self._check_pump("idle pump_word", idle.pump_word)
        self._check_pump("reserved_pump_word", settings.reserved_pump_word)
        self._check_drive("idle drive_word", idle.drive_word)
        table = np.minimum(settings.modulator_table, get_max_drive_word(self._spec))
        return replace(
            request,
            calibration=replace(calibration, modulator_table=table),
            idle=replace(idle, reserved_pump_word=settings.reserved_pump_word),
        )

    def _check_pump(self, name: str, words: int | NDArray[np.int16], advice: str = "") -> None:
        max_word = int(np.max(words))
        limit = get_max_pump_word(self._spec)
        if max_word > limit:
            threshold_word = get_pump_threshold_word(self._spec, self.calibration)
            raise InputError(
                f"{name} reaches word {max_word} (p = {max_word / threshold_word:.3g}), above "
                f"the machine's pump limit of {limit} (p = {limit / threshold_word:.3g}){advice}"
            )

    def _check_drive(self, name: str, words: int | NDArray[np.int16]) -> None:
        min_word = int(np.min(words))
        negative_level = -min_word if self._spec.modulator == "push_pull" else ~min_word
        max_level = max(int(np.max(words)), negative_level)
        limit = get_max_drive_word(self._spec)
        if max_level > limit and self._spec.drive_limit < 1:
            raise InputError(
                f"{name} reaches level {max_level}, above the machine's drive limit of {limit}"
            )


def ensure_limits(machine: Machine) -> Machine:
    """Wrap `machine` in a `LimitedMachine`, unless it has no limits or already enforces them."""
    if isinstance(machine, LimitEnforcer):
        return machine
    spec = machine.describe().controller
    return machine if min(spec.pump_limit, spec.drive_limit) == 1 else LimitedMachine(machine)


def _validate_fraction(name: str, limit: float) -> float:
    if not 0 <= limit <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {limit}")
    return float(limit)
