"""The calibration and idle state that a server persists across restarts."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
import platformdirs

from cimcs.io.atomic import check_writable, open_transaction, write_atomically
from cimcs.io.calibration import load_calibration, save_calibration
from cimcs.io.identity import VERSION_1_KEYS, VERSION_1_PROFILES, Tables, select_identity
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.messages import Configure, Description, IdleState
from cimcs_protocol.schema import Record, to_fields
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.versioned_files import FileFormat, parse_json, read_record

_IDLE_FORMAT = FileFormat("idle state file", parse_json)
_IDLE_SUFFIX = ".idle.json"
_LIMIT_KEYS = ("pump_limit", "drive_limit")  # Not part of a machine's identity

# Returns the tables of a shipped profile, or the defaults for None.
BaselineLoader = Callable[[str | None], Tables]


class _IdleFile(Record, frozen=True, kw_only=True):
    version: Literal[1]
    idle: IdleState


def find_settings_store(
    description: Description,
    hardware: str,
    calibration_path: Path | None = None,
    *,
    load_baseline: BaselineLoader,
) -> "SettingsStore":
    """Return the store at `calibration_path`, or else this machine's in the state directory.

    `hardware` distinguishes machines with equal descriptions. `load_baseline` supplies the
    settings that do not change a file name (see `select_identity`).
    """
    if calibration_path is not None:
        return SettingsStore(calibration_path, description.controller)
    tables = {"controller": to_fields(description.controller), "optics": description.optics}
    identity = select_identity(tables, _find_baselines(tables, load_baseline))
    return SettingsStore(
        _find_state_file(description, identity, hardware, ".json"),
        description.controller,
        _find_state_file(description, identity, hardware, _IDLE_SUFFIX),
    )


def _find_state_file(
    description: Description, identity: Tables, hardware: str, suffix: str
) -> Path:
    """Return the path that version 0.2.0 wrote if it exists, otherwise that of other versions.

    Version 0.2.0 hashed `step_lifetimes` even at its default. Where both files exist, its file is
    the newer one.
    """
    controller = {k: v for k, v in identity["controller"].items() if k not in _LIMIT_KEYS}
    directory = Path(os.environ.get("CIMCS_STATE") or platformdirs.user_state_path("cimcs"))

    def build_path(optics: dict[str, Any]) -> Path:
        hashed_values = [
            description.kind,
            controller,
            optics,
            description.round_trip_lifetimes,
            hardware,
        ]
        digest = hashlib.sha256(msgspec.json.encode(hashed_values, order="sorted")).hexdigest()
        return directory.expanduser() / f"calibration-{digest[:16]}{suffix}"

    step_setting = {k: v for k, v in description.optics.items() if k == "step_lifetimes"}
    path_of_0_2_0 = build_path(identity["optics"] | step_setting)
    return path_of_0_2_0 if path_of_0_2_0.exists() else build_path(identity["optics"])


def _find_baselines(tables: Tables, load_baseline: BaselineLoader) -> list[Tables]:
    """Return the defaults, and each shipped profile that `tables` equals in its version 1 keys.

    A description does not name its profile, and `--pulses` changes `pulses` and `slots`.
    """
    compared_keys = [
        (table_name, key)
        for table_name, table in tables.items()
        for key in table.keys() & VERSION_1_KEYS[table_name] - {"pulses", "slots", *_LIMIT_KEYS}
    ]
    return [load_baseline(None)] + [
        shipped
        for shipped in map(load_baseline, VERSION_1_PROFILES)
        if all(tables[name][key] == shipped[name][key] for name, key in compared_keys)
    ]


class SettingsStore:
    """A calibration file and an idle state file, by default in the same directory."""

    def __init__(
        self, calibration_path: Path, spec: ControllerSpec, idle_path: Path | None = None
    ) -> None:
        self.calibration_path = calibration_path
        self._spec = spec
        self._idle_path = idle_path or calibration_path.with_suffix(_IDLE_SUFFIX)

    def load(self) -> Configure:
        """Return a request that applies the stored settings. Missing files give None."""
        calibration = idle = None
        if self.calibration_path.exists():
            calibration = load_calibration(self.calibration_path, self._spec)
        if self._idle_path.exists():
            idle = read_record(self._idle_path, _IDLE_FORMAT, _IdleFile).idle
        return Configure(calibration=calibration, idle=idle)

    def store(self, request: Configure) -> None:
        """Write the calibration and idle state of `request`, where given, atomically."""
        try:
            self.calibration_path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(self.calibration_path)
            with open_transaction():
                if request.calibration is not None:
                    save_calibration(self.calibration_path, request.calibration, self._spec)
                if request.idle is not None:
                    with write_atomically(self._idle_path) as temporary_path:
                        temporary_path.write_bytes(
                            msgspec.json.encode(_IdleFile(version=1, idle=request.idle))
                        )
        except (OSError, InputError) as error:
            raise MachineError(f"the server cannot store these settings: {error}") from None
