"""`cimcs serve`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cimcs.cli.installation import require_full_installation
from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.address import parse_address
from cimcs_protocol.wire.defaults import DEFAULT_ADDRESS, DEFAULT_LEASE_S

if TYPE_CHECKING:
    from cimcs_protocol.interfaces import Machine
    from cimcs_protocol.wire.server.server import Server

_BUILT_IN_KINDS = ("emulator", "rtl", "fpga")


@click.command()
@click.argument("target", metavar="emulator|rtl|fpga|MODULE:CLASS")
@click.option(
    "--bind",
    metavar="ADDRESS",
    default=DEFAULT_ADDRESS,
    show_default=True,
    help="An IP address and port; 0 picks a free port. Beyond loopback, see `cimcs keys`.",
)
@click.option("--pulses", type=int, help="The capacity.  [default: the profile's, 8192]")
@click.option("--profile", metavar="NAME|FILE", help="A shipped profile, such as lab, or a file.")
@click.option(
    "--uio",
    "device",
    metavar="DEVICE",
    type=click.Path(path_type=Path),
    help="For fpga: the controller's UIO device.  [default: /dev/uio0]",
)
@click.option(
    "--interlock-file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="For emulator and rtl: an interlock that is closed while this file exists.",
)
@click.option(
    "--set",
    "settings",
    metavar="NAME=TEXT",
    multiple=True,
    help="For MODULE:CLASS: a keyword argument for the class. May be repeated.",
)
@click.option(
    "--pump-limit",
    type=click.FloatRange(0, 1),
    default=1.0,
    help="Lower the machine's pump limit to this fraction of the DAC's range.",
)
@click.option(
    "--drive-limit",
    type=click.FloatRange(0, 1),
    default=1.0,
    help="Lower the machine's drive limit to this fraction of the DAC's range.",
)
@click.option(
    "--calibration",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Apply this file, and save new calibrations to it.  [default: one for each machine]",
)
@click.option("--temporary", is_flag=True, help="Start uncalibrated, and save nothing to disk.")
@click.option(
    "--lease",
    "lease_s",
    metavar="SECONDS",
    type=click.FloatRange(0.5, 86400),
    default=DEFAULT_LEASE_S,
    show_default=True,
    help="The timeout after which an unresponsive client loses its lease.",
)
@click.option("--secure", is_flag=True, help="Require keys on loopback too.")
@click.option(
    "--telemetry-port",
    type=click.IntRange(0, 65535),
    default=0,
    help="Fix the port that `cimcs monitor` reads, for a firewall.  [default: a free one]",
)
@click.option("--parent", type=int, hidden=True, help="Stop when this process ends.")
def command(
    target: str,
    bind: str,
    pulses: int | None,
    profile: str | None,
    device: Path | None,
    interlock_file: Path | None,
    settings: tuple[str, ...],
    pump_limit: float,
    drive_limit: float,
    calibration: Path | None,
    temporary: bool,
    lease_s: float,
    secure: bool,
    telemetry_port: int,
    parent: int | None,
) -> None:
    """Serve a machine, to one client at a time, until Ctrl-C.

    The machine is the emulator, the controller's RTL in Verilator with emulated optics, the
    controller on this board's FPGA, or a class of your own.

    \b
    Examples:
      cimcs serve emulator --profile lab --pulses 2048
      cimcs serve fpga --profile bench.toml --bind tcp://0.0.0.0:5555 --pump-limit 0.8
      cimcs serve my_lab:Controller --set port=/dev/ttyUSB0
    """
    from cimcs.io.atomic import check_writable
    from cimcs.machines import load_baseline
    from cimcs.serving.keyring import load_server_keys
    from cimcs.serving.settings_store import find_settings_store
    from cimcs_protocol.limits import LimitedMachine
    from cimcs_protocol.outputs import format_outputs
    from cimcs_protocol.wire.server.dispatcher import log
    from cimcs_protocol.wire.server.listener import bind_listener
    from cimcs_protocol.wire.server.server import Server

    if temporary and calibration:
        raise InputError("--temporary and --calibration are mutually exclusive")
    if calibration is not None and not calibration.exists():
        check_writable(calibration)
    address = parse_address(bind)
    keys = load_server_keys() if secure or not address.is_loopback else None
    with ExitStack() as stack:
        listener = stack.enter_context(
            bind_listener(bind, keys=keys, telemetry_port=telemetry_port)
        )
        unlimited_machine, hardware_id = _open_target(
            stack, target, pulses, profile, device, interlock_file, settings, address.port
        )
        description = unlimited_machine.describe()
        machine = LimitedMachine(unlimited_machine, pump_limit, drive_limit)
        settings_store = None
        if not temporary:
            settings_store = find_settings_store(
                description, hardware_id, calibration, load_baseline=load_baseline
            )
            machine.configure(settings_store.load())
        store_settings = settings_store.store if settings_store else None
        server = Server(machine, listener, lease_s=lease_s, store_settings=store_settings)
        _install_stop_handlers(server, parent)
        click.echo(f"Serving {target}, {description.controller.pulses} pulses, at {server.address}")
        if settings_store is not None:
            is_calibrated = settings_store.calibration_path.exists()
            state = (
                "Calibrated from" if is_calibrated else "No calibration yet; one will be kept in"
            )
            click.echo(f"{state} {settings_store.calibration_path}", err=True)
        server.run()
        # A board keeps its idle state, and so its pump, after the server exits.
        log.info("outputs at exit: %s", format_outputs(machine.status()))


def _open_target(
    stack: ExitStack,
    target: str,
    pulses: int | None,
    profile: str | None,
    device: Path | None,
    interlock_file: Path | None,
    settings: tuple[str, ...],
    port: int,
) -> tuple["Machine", str]:
    """Return the machine, and an identifier that distinguishes hardware with equal descriptions."""
    import platform
    import sys

    from cimcs.machines import DEFAULT_DEVICE, open_built_in_machine
    from cimcs.serving.plugin_loader import build_custom_machine

    if device is not None and target.lower() != "fpga":
        raise InputError("--uio is for `cimcs serve fpga`")
    if (kind := target.lower()) in _BUILT_IN_KINDS:
        if settings:
            raise InputError("--set is for MODULE:CLASS; a built-in machine takes --profile")
        if kind != "fpga":
            require_full_installation(f"cimcs serve {kind}")
        device = device or DEFAULT_DEVICE
        machine_context = open_built_in_machine(
            kind, pulses=pulses, profile=profile, device=device, interlock_file=interlock_file
        )
        # Emulated optics are wholly described by their profile.
        hardware_id = f"{platform.node()} {device}" if kind == "fpga" else ""
        return stack.enter_context(machine_context), hardware_id
    if ":" not in target:
        raise InputError(f"serve emulator, rtl, fpga or MODULE:CLASS, not {target!r}")
    if pulses is not None or profile is not None or interlock_file is not None:
        raise InputError(
            "MODULE:CLASS takes --set NAME=TEXT, not --pulses, --profile or --interlock-file"
        )
    if not all("=" in setting for setting in settings):
        raise InputError("--set takes NAME=TEXT")
    arguments = dict(sorted(setting.partition("=")[::2] for setting in settings))
    machine = build_custom_machine(target, arguments)
    if hasattr(machine, "close"):
        stack.callback(machine.close)
    source = getattr(sys.modules[type(machine).__module__], "__file__", None)
    return machine, f"{platform.node()} {port} {source} {type(machine).__name__} {arguments}"


def _install_stop_handlers(server: "Server", parent_pid: int | None) -> None:
    """Request a stop on a signal or on exit of `parent_pid`, and configure the server's log.

    The handlers only set the request: the server then aborts the run and makes the outputs idle.
    """
    import logging
    import signal

    from cimcs.serving.child_process import call_on_process_exit

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("cimcs.server").setLevel(logging.INFO)
    signal.signal(signal.SIGINT, lambda *_: server.stop())
    signal.signal(signal.SIGTERM, lambda *_: server.stop())
    # nohup sets SIGHUP to SIG_IGN, which must stay in effect.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: server.stop())
    if parent_pid is not None:
        call_on_process_exit(parent_pid, server.stop)
