import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from cimcs.io.calibration import load_calibration, save_calibration
from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Calibration
from cimcs_protocol.schema import to_fields
from cimcs_protocol.spec import ControllerSpec

SPEC = ControllerSpec(pulses=3, dac_bits=4)
CALIBRATION = Calibration(
    loop_delay_trips=3,
    drive_delay_slots=5,
    polarity=-1,
    pump_threshold_word=3.25,
    drive_gains=np.array([1 / 3, 1.0, 1.1]),
    drive_offset_words=np.array([-7, 0, 2], np.int16),
    adc_offset_words=np.array([400, -3, 0], np.int16),
    slot_signs=np.array([1, -1, 1], np.int8),
    modulator_table=np.arange(8, dtype=np.int16),
    measured_at="2026-03-04T05:06:07+00:00",
)


@pytest.fixture
def path(tmp_path):
    save_calibration(tmp_path / "bench.json", CALIBRATION, SPEC)
    return tmp_path / "bench.json"


@pytest.mark.parametrize("calibration", [CALIBRATION, Calibration()])
def test_load_calibration_with_other_limits_round_trips_exactly(path, calibration):
    save_calibration(path, calibration, SPEC)
    loaded = load_calibration(path, replace(SPEC, pump_limit=0.5))
    for name, value in to_fields(calibration).items():
        assert_array_equal(getattr(loaded, name), value, strict=True)


@pytest.mark.parametrize("change", [{"pulses": 4}, {"adc_bits": 12}, {"modulator": "push_pull"}])
def test_load_calibration_of_other_controller_is_rejected(path, change):
    with pytest.raises(InputError, match=f"{next(iter(change))}.*calibrate again"):
        load_calibration(path, replace(SPEC, **change))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"version":1', '"version":2'),
        ("[400,", "[400.5,"),
        ("[400,", "[70000,"),
        ("[400,", "["),
        ("[1,-1,1]", "[1,0,1]"),
        ('"polarity"', '"polarty"'),
        ("2026-03-04T", "March"),
        ("}}", ""),
    ],
)
def test_load_calibration_corrupt_file_error_names_path(path, old, new):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"bench\.json"):
        load_calibration(path, SPEC)


def test_save_calibration_invalid_values_keep_old_file(path):
    with pytest.raises(InputError, match="drive_gains"):
        save_calibration(path, replace(CALIBRATION, drive_gains=np.full(3, np.nan)), SPEC)
    assert load_calibration(path, SPEC).polarity == -1
