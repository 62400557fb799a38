"""State directories and sweeps of every release are found under the names that it gave them.

Each `stored/release-*` directory was written by that release: never edit one. Its `state` holds,
for the machine numbered n here, a calibration with `loop_delay_trips` n and an idle `pump_word` n.
`old_lab.toml` stands for a user's own profile, which never gains keys.
"""

import csv
import dataclasses
import shutil
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from cimcs import machines
from cimcs.machines import load_profile_tables, open_built_in_machine
from cimcs.serving.settings_store import find_settings_store
from cimcs.studies.run import add_run
from cimcs.studies.study import load_study, parse_study
from cimcs.studies.sweep import sweep
from cimcs.studies.trial import ProblemSettings
from cimcs_emulator.profile import list_shipped_profiles
from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Configure, IdleState
from cimcs_protocol.spec import ControllerSpec

STORED = Path(__file__).parent / "stored"
PROFILES = ["default", "ideal", "ising", "lab", "ntt2016", "stanford2016", "old_lab.toml"]
PROBLEM = {"size": 24, "alpha": 0.75, "sparseness": 0.1}


@pytest.fixture(params=sorted(STORED.glob("release-*")), ids=lambda directory: directory.name)
def _in_release_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    monkeypatch.setenv("CIMCS_STATE", "state")


def describe_emulator(profile):
    with open_built_in_machine("emulator", pulses=32, profile=profile) as machine:
        return machine.describe()


def find_store(description, hardware=""):
    return find_settings_store(description, hardware, load_baseline=machines.load_baseline)


def load_machine_numbers(description, hardware=""):
    settings = find_store(description, hardware).load()
    return (
        settings.calibration and settings.calibration.loop_delay_trips,
        settings.idle and settings.idle.pump_word,
    )


def read_rows():
    with Path("study.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("_in_release_copy")
def test_state_directory_of_release_is_found_for_every_machine():
    for number, profile in enumerate(PROFILES, start=1):
        assert load_machine_numbers(describe_emulator(profile)) == (number, number), profile
    board = replace(describe_emulator("lab"), kind="fpga", optics={})
    assert load_machine_numbers(board, "board") == (8, 8)


@pytest.mark.usefixtures("_in_release_copy")
def test_state_directory_of_release_is_updated_in_place():
    file_names, lab = set(Path("state").iterdir()), describe_emulator("lab")
    find_store(lab).store(Configure(idle=IdleState(pump_word=99)))
    assert load_machine_numbers(lab) == (4, 99)
    assert set(Path("state").iterdir()) == file_names


def test_state_directory_of_both_releases_gives_newest_of_each_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CIMCS_STATE", str(tmp_path))
    shutil.copytree(STORED / "release-0.1.0" / "state", tmp_path, dirs_exist_ok=True)
    for path in (STORED / "release-0.2.0" / "state").glob("*.idle.json"):
        (tmp_path / path.name).write_text('{"version": 1, "idle": {"pump_word": 99}}')
    assert load_machine_numbers(describe_emulator("lab")) == (4, 99)


@pytest.mark.usefixtures("_in_release_copy")
def test_sweep_of_release_resumes_with_every_cell():
    stored_rows = read_rows()
    assert {row["profile"] for row in stored_rows} == {"", *PROFILES[1:]}
    assert sweep(load_study(Path("study.toml")), Path("study.csv"), workers=1) == 0
    for stored, resumed in zip(stored_rows, read_rows(), strict=True):
        assert stored.items() <= resumed.items()


class LaterControllerSpec(ControllerSpec, frozen=True, kw_only=True):
    later_laws: tuple[str, ...] = ("first",)


class LaterProblemSettings(ProblemSettings, frozen=True, kw_only=True):
    later_key: float = 1.0


@pytest.fixture
def later_tables(monkeypatch):
    """`load_profile_tables` of a later release, with new keys that every shipped profile sets."""

    def get_later_tables(profile):
        tables, is_shipped = load_profile_tables(profile), profile in list_shipped_profiles()
        tables["optics"]["later_loss"] = len(profile) / 100 if is_shipped else 0.5
        tables["controller"]["later_laws"] = ("first", "second") if is_shipped else ("first",)
        return tables

    monkeypatch.setattr(machines, "load_profile_tables", get_later_tables)
    machines.load_baseline.cache_clear()
    yield get_later_tables
    machines.load_baseline.cache_clear()


@pytest.mark.usefixtures("_in_release_copy")
def test_calibration_name_with_later_keys_changes_only_if_user_sets_them(later_tables):
    for number, profile in enumerate(PROFILES, start=1):
        tables, description = later_tables(profile), describe_emulator(profile)
        laws = tables["controller"]["later_laws"]
        controller = LaterControllerSpec(**asdict(description.controller), later_laws=laws)
        later = replace(description, controller=controller, optics=tables["optics"])
        assert load_machine_numbers(later) == (number, number), profile
        changed = replace(later, optics=later.optics | {"later_loss": 0.9})
        assert load_machine_numbers(changed) == (None, None)


def build_run(tables, profile):
    (run,) = parse_study({"problem": PROBLEM}, profile=profile).runs
    return dataclasses.replace(run, profile=tables)


@pytest.mark.usefixtures("_in_release_copy")
@pytest.mark.parametrize("profile", PROFILES)
def test_run_name_with_later_keys_changes_only_if_user_sets_them(later_tables, profile):
    solver = {"method": "paper", "eta": 0.05, "nonnegative": False}
    (run,) = parse_study({"problem": PROBLEM, "solver": solver}, profile=profile).runs
    tables, problem = later_tables(profile), LaterProblemSettings(**PROBLEM)
    later = dataclasses.replace(run, profile=tables, problem=problem)
    assert later.name in {row["run"] for row in read_rows()}
    changed_tables = tables | {"optics": tables["optics"] | {"later_loss": 0.9}}
    assert dataclasses.replace(later, profile=changed_tables).name != later.name
    assert dataclasses.replace(later, problem=replace(problem, later_key=2.0)).seed != later.seed


def test_add_run_different_profiles_with_one_name_is_rejected(later_tables, tmp_path):
    path = tmp_path / "copy.toml"
    path.write_text("version = 1")
    runs = {}
    add_run(runs, build_run(later_tables("default"), "default"))
    with pytest.raises(InputError, match=r"profiles default and .*copy.toml differ"):
        add_run(runs, build_run(later_tables(path), str(path)))


def test_run_name_of_each_shipped_profile_is_distinct():
    study = parse_study({"problem": PROBLEM, "machine": {"profile": list(list_shipped_profiles())}})
    assert len(study.runs) == len(list_shipped_profiles())
