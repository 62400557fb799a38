"""The machine factory: the only importer of the emulator and the FPGA package, both lazily."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from cimcs.io.identity import VERSION_1_PROFILES, Tables
from cimcs.serving.connection import open_unsupervised_machine
from cimcs.serving.handle import MachineHandle, SupervisedMachineHandle
from cimcs_protocol import __version__ as __version__
from cimcs_protocol import interfaces
from cimcs_protocol.errors import InputError as InputError
from cimcs_protocol.errors import InterlockError as InterlockError
from cimcs_protocol.errors import MachineError as MachineError
from cimcs_protocol.exclusive import lock_machine
from cimcs_protocol.interfaces import InterlockInput, Machine
from cimcs_protocol.interlock import check_interlock
from cimcs_protocol.limits import ensure_limits
from cimcs_protocol.messages import Calibration, Configure, Status
from cimcs_protocol.schema import from_fields, to_fields
from cimcs_protocol.wrapper import is_supervised

if TYPE_CHECKING:
    from cimcs_emulator.profile import Profile

MAX_EMBEDDED_PULSES = 16384  # for dense couplings, whose memory is quadratic
DEFAULT_DEVICE = Path("/dev/uio0")

# A shipped profile's name, a TOML file, or the tables of one.
ProfileSource = str | Path | Mapping[str, Any]


@overload
def open_machine(
    machine: Machine | str | None = None,
    *,
    pulses: int = ...,
    profile: ProfileSource | None = None,
    supervised: Literal[True] = True,
    timeout_s: float | None = None,
) -> SupervisedMachineHandle: ...


@overload
def open_machine(
    machine: Machine | str | None = None,
    *,
    pulses: int = ...,
    profile: ProfileSource | None = None,
    supervised: bool,
    timeout_s: float | None = None,
) -> MachineHandle: ...


def open_machine(
    machine: Machine | str | None = None,
    *,
    pulses: int = 8192,
    profile: ProfileSource | None = None,
    supervised: bool = True,
    timeout_s: float | None = None,
) -> MachineHandle:
    """Open a server's address, a `Machine`, or an embedded emulator with capacity for `pulses`.

    As with a file, use the result in a `with` statement or call its `close`.
    The pump and drive limits are enforced. If `supervised`, invalid runs are repeated, couplings
    are reloaded after a server restart, and imperfect embedded optics are calibrated first.
    `timeout_s` is the maximum time without a reply from a server.
    """
    from cimcs.supervision.supervisor import Supervisor

    if machine is not None and profile is not None:
        raise InputError(
            "profile is for the embedded emulator: a served machine takes its own from "
            "`cimcs serve --profile`"
        )
    with ExitStack() as stack:
        if machine is None:
            opened = _create_embedded_machine(profile, pulses, supervised)
        else:
            if supervised and isinstance(machine, Machine):
                stack.enter_context(lock_machine(machine))
            opened = stack.enter_context(open_unsupervised_machine(machine, timeout_s))
        if supervised and not is_supervised(opened):
            opened = Supervisor(opened)
        handle_type = SupervisedMachineHandle if is_supervised(opened) else MachineHandle
        return handle_type(opened, stack.pop_all())


def read_calibration(machine: Machine | str) -> Calibration:
    """Return the calibration in force on a machine, or at a server's address. It needs no lease.

    `measured_at` is its date. An uncalibrated machine gives `Calibration()`.
    """
    with ExitStack() as stack:
        if not isinstance(machine, Machine):
            machine = stack.enter_context(open_unsupervised_machine(machine))
        calibration = interfaces.read_calibration(machine)
    if calibration is None:
        raise MachineError(
            "the machine cannot report its calibration: its server is of version 0.2.0 or "
            "earlier, or its class has no get_calibration"
        )
    return calibration


def acknowledge_interlock(machine: Machine | str) -> Status:
    """Enable the pump and drive of a machine, or a server's address, whose interlock has closed.

    The outputs return to the idle state at once. Returns the status after that, and raises
    `InterlockError` if the interlock is still open. Call it on an operator's decision, never in a
    retry loop.
    """
    with ExitStack() as stack:
        if not isinstance(machine, Machine):
            machine = stack.enter_context(open_unsupervised_machine(machine))
        machine.configure(Configure(acknowledge_interlock=True))
        status = machine.status()
    check_interlock(status.flags)  # A custom `configure` may ignore the field.
    return status


@contextmanager
def served_emulator(
    *,
    pulses: int | None = None,
    profile: str | Path | None = None,
    interlock_file: str | Path | None = None,
) -> Iterator[str]:
    """Run `cimcs serve emulator` as a child process, and yield its loopback address.

    With `interlock_file`, the emulator has an interlock that is closed while that file exists.
    """
    from cimcs.serving.child_process import run_child_server

    _resolve_profile(profile, pulses)  # Raise InputError here, not MachineError from the child.
    options = {"pulses": pulses, "profile": profile, "interlock-file": interlock_file}
    arguments = (f"--{name}={value}" for name, value in options.items() if value is not None)
    with run_child_server("emulator", *arguments) as address:
        yield address


def load_profile_tables(profile: ProfileSource | None) -> dict[str, Any]:
    """Return a validated profile with all defaults filled in, as a mapping for `open_machine`."""
    return to_fields(_resolve_profile(profile, None))


@cache
def load_baseline(profile: str | None) -> Tables:
    """Return the tables of `profile` if it is in `VERSION_1_PROFILES`, otherwise the defaults."""
    return load_profile_tables(profile if profile in VERSION_1_PROFILES else {})


@contextmanager
def open_built_in_machine(
    kind: str,
    *,
    pulses: int | None = None,
    profile: ProfileSource | None = None,
    device: Path = DEFAULT_DEVICE,
    interlock_file: Path | None = None,
) -> Iterator[Machine]:
    """Open the machine of `cimcs serve KIND`: "emulator", "rtl", or "fpga" (loads no numba)."""
    from cimcs_emulator.interlock import InterlockFile

    if interlock_file is not None and kind == "fpga":
        raise InputError("--interlock-file is for emulator and rtl: a board has `interlock_ok`")
    interlock = None if interlock_file is None else InterlockFile(interlock_file)
    resolved_profile = _resolve_profile(profile, pulses)
    if kind == "emulator":
        yield _create_emulator(resolved_profile, interlock)
        return
    from cimcs_fpga.machines import create_rtl_machine, create_uio_machine

    spec = resolved_profile.controller
    round_trip_lifetimes = resolved_profile.optics.round_trip_lifetimes
    if kind == "rtl":
        from cimcs_emulator.optics.cavity import EmulatedOptics

        optics = EmulatedOptics(resolved_profile)
        optics_table = to_fields(resolved_profile.optics)
        machine = create_rtl_machine(spec, optics, round_trip_lifetimes, optics_table, interlock)
    else:
        machine = create_uio_machine(device, spec, round_trip_lifetimes)
    with closing(machine):
        yield machine


def _resolve_profile(source: ProfileSource | None, pulse_count: int | None) -> "Profile":
    from cimcs_emulator.profile import Profile, load_profile

    if isinstance(source, Mapping):
        profile = from_fields(source, Profile, "profile")
    elif isinstance(source, str | Path | None):
        profile = load_profile("default" if source is None else source)
    else:
        raise InputError(f"profile must be a name, a file or a mapping, not {source!r}")
    return profile if pulse_count is None else profile.with_pulses(pulse_count)


def _create_embedded_machine(
    source: ProfileSource | None, pulse_count: int, supervised: bool
) -> Machine:
    from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT

    if not supervised:
        return ensure_limits(_create_emulator(_resolve_profile(source, pulse_count)))
    # Monitor pulses take at most half of the capacity.
    profile = _resolve_profile(source, max(pulse_count, MONITOR_PULSE_COUNT) + MONITOR_PULSE_COUNT)
    if not profile.optics.needs_calibration:
        return ensure_limits(_create_emulator(profile))
    from cimcs.lab.calibration import MIN_PULSE_COUNT

    profile = profile.with_pulses(max(profile.controller.pulses, MIN_PULSE_COUNT))
    machine = ensure_limits(_create_emulator(profile))
    machine.configure(Configure(calibration=_measure_calibration(profile)))
    return machine


@lru_cache(maxsize=16)
def _measure_calibration(profile: "Profile") -> Calibration:
    """Calibrate a separate emulator, so that the first solve on `profile` equals later ones."""
    from cimcs.lab.calibration import calibrate

    return calibrate(_create_emulator(profile)).calibration


def _create_emulator(profile: "Profile", interlock: InterlockInput | None = None) -> Machine:
    from cimcs_emulator.machine import EmulatorMachine

    return EmulatorMachine(profile, interlock)
