"""Files from released versions must load fully. Add a directory per version; never edit one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cimcs
from cimcs.cli import main
from cimcs.io.calibration import load_calibration
from cimcs_protocol.messages import Configure

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(STORED.glob("version-*")), ids=lambda directory: directory.name)
def _change_to_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def run_cli(command_line):
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.usefixtures("_change_to_copy")
def test_repeat_stored_record_reproduces_result():
    run_cli("repeat x.csv.record.json -o again.npy")
    np.testing.assert_allclose(np.load("again.npy"), [0, 2, 0, -1], atol=1e-9)


@pytest.mark.usefixtures("_change_to_copy")
def test_open_machine_stored_profile_and_calibration_are_applied():
    with cimcs.open_machine(profile="profile.toml", pulses=32, supervised=False) as machine:
        spec = machine.describe().controller
        machine.configure(Configure(calibration=load_calibration("calibration.json", spec)))
        assert (spec.dac_bits, machine.describe().loop_delay_trips) == (10, 2)


@pytest.mark.usefixtures("_change_to_copy")
def test_sweep_stored_table_resumes_unchanged():
    before = Path("study.csv").read_text()
    assert "2 runs, 0 of them new" in run_cli("sweep study.toml --workers 1")
    assert Path("study.csv").read_text() == before


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
@pytest.mark.parametrize("name", ["x", "bits", "image"], ids=["solve", "ising", "mri"])
def test_repeat_record_of_release_keeps_its_meaning(release, name, tmp_path, monkeypatch):
    """Before 0.3.0, the table's `id` column was data, and the QUBO's couplings were halved."""
    monkeypatch.chdir(shutil.copytree(STORED / f"release-{release}" / "records", tmp_path / "copy"))
    run_cli(f"repeat {name}.npy.record.json -o again.npy")
    np.testing.assert_allclose(np.load("again.npy"), np.load(f"{name}.npy"), atol=1e-3)
