"""A calibration as a versioned JSON file. A board's server imports this, so it loads no SciPy."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from cimcs.io.atomic import write_atomically
from cimcs_protocol.checks import check_configure
from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Calibration, Configure
from cimcs_protocol.schema import Record, from_fields, to_fields
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.versioned_files import FileFormat, parse_json, read_record

# The size limit is five times the file of the largest controller.
_FORMAT = FileFormat("calibration file", parse_json, max_mebibytes=16)
_ARRAY_DTYPES = {
    "drive_gains": np.float64,
    "drive_offset_words": np.int16,
    "adc_offset_words": np.int16,
    "slot_signs": np.int8,
    "modulator_table": np.int16,
}
# A calibration is valid only for a controller with the same values of these settings.
_BINDING_SETTINGS = (
    "pulses",
    "first_slot",
    "modulator",
    "adc_bits",
    "dac_bits",
    "drive_full_scale",
)


class _CalibrationFile(Record, frozen=True, kw_only=True):
    format: Literal["cimcs calibration"]
    version: Literal[1]
    # The binding settings, and `measured_at`: only here does every release allow further keys.
    controller: dict[str, Any]
    calibration: dict[str, Any]


def save_calibration(path: str | Path, calibration: Calibration, spec: ControllerSpec) -> None:
    """Validate `calibration` against `spec`, and write it atomically with the binding settings."""
    check_configure(Configure(calibration=calibration), spec)
    fields = to_fields(calibration)
    date = {"measured_at": fields.pop("measured_at")}
    contents = _CalibrationFile(
        format="cimcs calibration",
        version=1,
        controller={name: getattr(spec, name) for name in _BINDING_SETTINGS} | date,
        calibration=fields,
    )
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(
            msgspec.json.encode(contents, enc_hook=np.ndarray.tolist) + b"\n"
        )


def load_calibration(path: str | Path, spec: ControllerSpec) -> Calibration:
    """Read a calibration. Raise `InputError` if the file is invalid or does not match `spec`."""
    contents = read_record(Path(path), _FORMAT, _CalibrationFile)
    try:
        for name in _BINDING_SETTINGS:
            if (saved_value := contents.controller.get(name)) != getattr(spec, name):
                raise InputError(
                    f"it was made with {name} = {saved_value!r}, but this machine has "
                    f"{getattr(spec, name)!r}: calibrate again"
                )
        date = {"measured_at": contents.controller.get("measured_at")}
        calibration = from_fields(_convert_array_fields(contents.calibration) | date, Calibration)
        check_configure(Configure(calibration=calibration), spec)
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise InputError(f"{_FORMAT.name} {path}: {error}") from None
    return calibration


def _convert_array_fields(fields: dict[str, Any]) -> dict[str, Any]:
    arrays = {
        name: np.array(
            msgspec.convert(fields[name], list[float] if dtype is np.float64 else list[int]), dtype
        )
        for name, dtype in _ARRAY_DTYPES.items()
        if fields.get(name) is not None
    }
    return fields | arrays
