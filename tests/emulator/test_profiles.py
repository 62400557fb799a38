import re
from pathlib import Path

import pytest

from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import OpticsProfile, Profile, list_shipped_profiles, load_profile
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import ControllerSpec

TEXT = "version = 1\n[controller]\npulses = 64\n[optics]\ndetector_noise = 0.25  # µ\n"


def test_default_profile_equals_record_defaults():
    assert load_profile("default") == Profile()


def test_needs_calibration_for_shipped_profiles_is_true_for_imperfect_optics():
    uncalibrated_names = {
        name for name in list_shipped_profiles() if load_profile(name).optics.needs_calibration
    }
    assert uncalibrated_names == {"lab", "ntt2016", "stanford2016"}


@pytest.mark.parametrize(
    ("name", "spins", "slots"), [("stanford2016", 100, 160), ("ntt2016", 2048, 5082)]
)
def test_published_profiles_have_capacity_for_spins_and_monitor_pulses(name, spins, slots):
    spec = load_profile(name).controller
    assert (spec.pulses - 8, spec.slots) == (spins, slots)
    assert load_profile(name).with_pulses(spec.pulses + 40).controller.slots == slots + 40


def test_description_before_calibration_reports_nominal_loop_delay():
    profile = load_profile("lab")
    assert profile.optics.loop_delay_trips > 1
    assert EmulatorMachine(profile).describe().loop_delay_trips == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_load_profile_with_partial_file_keeps_other_defaults(tmp_path, encoding, newline):
    (path := tmp_path / "bench.toml").write_text(TEXT, encoding, newline=newline)
    assert load_profile(path) == Profile(
        controller=ControllerSpec(pulses=64), optics=OpticsProfile(detector_noise=0.25)
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("detector_noise", "detector_nois", "unknown field `detector_nois`"),
        ("0.25", "-1", "optics.detector_noise"),
        ("0.25", "nan", "optics.detector_noise"),
        ("0.25", "0,25", "line 5"),
        (TEXT, "", "is empty"),
        ("version = 1", "version = 2", "version"),
        ("pulses = 64", "pulses = 64\nslots = 60", "need 64 slots"),
        ("pulses = 64", "drive_full_scale = 1e300", "drive_full_scale"),
    ],
)
def test_load_profile_with_invalid_file_names_file_and_cause(tmp_path, old, new, cause):
    (path := tmp_path / "bench.toml").write_text(TEXT.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=rf"bench\.toml.*{re.escape(cause)}"):
        load_profile(path)


def test_load_profile_with_unknown_name_lists_shipped_profiles():
    with pytest.raises(InputError, match=r"ideal.*lab"):
        load_profile("labb")


def test_manual_documents_every_profile_key():
    manual = (Path(__file__).parents[2] / "docs" / "emulator.md").read_text("utf-8")
    keys = (*ControllerSpec.__struct_fields__, *OpticsProfile.__struct_fields__)
    assert [key for key in (*keys, *list_shipped_profiles()) if f"`{key}`" not in manual] == []
