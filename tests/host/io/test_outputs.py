"""What every command guarantees about the files that it writes, and about its terminal output."""

import os
import resource
import shutil
import stat
import warnings
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from cimcs.cli import main
from cimcs.imaging.formats.bart import write_cfl
from cimcs.io.atomic import write_atomically
from cimcs.lab import calibration
from cimcs.machines import open_machine

STUDY = Path(__file__).parents[1] / "stored" / "version-1" / "study.toml"
SOLVE = "solve A.npy y.npy --method paper --eta 0.1 --alternations 2"
MRI = "mri scan.cfl --rounds 0 --wavelets haar"
ISING = "ising graph --runs 1"
calibrate = calibration.calibrate

# A command line, and the files that it must replace together or not at all.
WRITERS = [
    *((f"{SOLVE} -o x.{suffix}", f"x.{suffix}") for suffix in ("npy", "csv", "mat")),
    *((f"{SOLVE} --plot x.{suffix}", f"x.{suffix}") for suffix in ("png", "pdf", "svg")),
    (f"{SOLVE} --trace x.npy", "x.npy"),
    (f"{SOLVE} -o x.npy --record", "x.npy x.npy.record.json"),
    ("solve table.csv --target y --sparsity 1 -o x.csv", "x.csv"),
    *((f"{MRI} -o x.{suffix}", f"x.{suffix}") for suffix in ("npy", "mat", "nii", "nii.gz", "png")),
    (f"{MRI} -o x.cfl", "x.cfl x.hdr"),
    (f"{MRI} -o x.cfl --record", "x.cfl x.hdr x.cfl.record.json"),
    ("mri --simulate image.npy --rounds 0 --wavelets haar -o x.png", "x.png"),
    (f"{ISING} -o x.npy --record", "x.npy x.npy.record.json"),
    (f"{ISING} --trace x.png", "x.png"),
    ("coherence --shape 32 32 -o x.npy", "x.npy"),
    ("calibrate -o x.json --plot x.svg", "x.svg"),
    ("figure 8 -o .", "figure-8.png figure-8.csv"),
    (f"keys allow laptop {'a' * 64}", "keys.json"),
    ("sweep study.toml --workers 1", "study.csv"),
]


@cache
def get_calibration_report():
    with open_machine(pulses=64) as machine:
        return calibrate(machine, precision=0.02)


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CIMCS_KEYS", "keys.json")
    monkeypatch.setattr(calibration, "calibrate", lambda *_, **__: get_calibration_report())
    generator = np.random.default_rng(0)
    A, image = generator.standard_normal((20, 500)), generator.random((16, 16))
    np.save("A.npy", A)
    np.save("y.npy", A[:, 3])
    np.save("image.npy", image)
    np.savetxt("table.csv", A[:, [0, 1, 1]], delimiter=",", header="a,b,y", comments="")
    write_cfl(Path("scan.cfl"), np.fft.fftshift(np.fft.fft2(image)))
    Path("graph").write_text("3 2\n1 2 1\n2 3 1\n")
    shutil.copy(STUDY, "study.toml")


def run_command(command_line, exit_code=0):
    result = CliRunner().invoke(main, command_line.split(" "), catch_exceptions=False, color=True)
    assert result.exit_code == exit_code, result.output
    return result


def read_directory():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@contextmanager
def limit_file_size(size_bytes):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("command_line", "output_names"), WRITERS)
def test_writer_on_full_disk_keeps_old_files_and_fails_in_one_line(command_line, output_names):
    paths = list(map(Path, output_names.split()))
    run_command(command_line)
    max_size_bytes = max(path.stat().st_size for path in paths)
    for path in paths:
        path.chmod(0o600)
        if path.name in ("keys.json", "study.csv"):  # The command reads these first.
            path.write_bytes(path.read_bytes() + b"\n")
        else:
            path.write_bytes(b"old")
    expected = read_directory()
    # The second limit fails only the final flush.
    for limit_bytes in (max_size_bytes // 2, max_size_bytes - 16):
        with limit_file_size(limit_bytes):
            (line,) = run_command(command_line, exit_code=1).stderr.splitlines()
        assert line in [f"Error: cannot write {path}: File too large" for path in paths]
        assert read_directory() == expected
    run_command(command_line)
    for path in paths:
        assert path.read_bytes() != expected[path.name]
        assert get_mode(path) == 0o600


def test_calibrate_on_full_disk_keeps_old_calibration():
    get_calibration_report()
    Path("x.json").write_text("old")
    with limit_file_size(64):
        result = run_command("calibrate -o x.json", exit_code=1)
    assert result.stderr == "Error: cannot write x.json: File too large\n"
    assert Path("x.json").read_text() == "old"


def test_sweep_on_disk_that_fills_keeps_finished_rows_and_resumes():
    command_line = "sweep study.toml --workers 1"
    run_command(command_line)
    table = Path("study.csv")
    expected = table.read_bytes()
    first_rows = b"".join(expected.splitlines(keepends=True)[:-1])
    table.write_bytes(first_rows)
    with limit_file_size(len(expected) - 16):
        result = run_command(command_line, exit_code=1)
    assert result.stderr == "Error: cannot write study.csv: File too large\n"
    assert table.read_bytes().startswith(first_rows)
    run_command(command_line)
    assert table.read_bytes() == expected


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_write_atomically_existing_file_keeps_mode_and_hides_content_until_commit(mode):
    path = Path("y.npy")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert get_mode(temporary_path.parent) == 0o700
    assert (path.read_text(), get_mode(path)) == ("new", mode)
    assert path.stat().st_mtime > 0


def test_write_atomically_new_file_with_longest_name_follows_umask():
    path = Path("x" * 255)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert get_mode(path) == get_mode("graph")


def test_output_through_symlink_replaces_target_in_format_of_link():
    Path("x.png").symlink_to("graph")
    run_command(f"{MRI} -o x.png")
    assert Path("x.png").is_symlink()
    assert Path("graph").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command_line", [SOLVE, MRI, ISING, "coherence --shape 32 32"])
def test_output_without_record_option_deletes_stale_record(command_line):
    run_command(f"{ISING} -o x.npy --record")
    run_command(f"{command_line} -o x.npy")
    assert not Path("x.npy.record.json").exists()


def test_repeat_onto_recorded_result_keeps_record_valid():
    run_command(f"{ISING} -o x.npy --record")
    expected = read_directory()
    Path("x.npy").unlink()
    run_command("repeat x.npy.record.json -o x.npy")
    assert read_directory() == expected

    record = Path("x.npy.record.json")
    record.write_text(record.read_text().replace('"result_sha256": "', '"result_sha256": "0'))
    Path("x.npy").write_text("old")
    expected = read_directory()
    assert "differs" in run_command("repeat x.npy.record.json -o x.npy", exit_code=1).stderr
    assert read_directory() == expected


@pytest.mark.parametrize(
    ("command_line", "symlink", "expected_message"),
    [
        (f"{MRI} -o scan.CFL", None, "scan.hdr: this command already uses it"),
        ("mri A.npy --maps scan.cfl -o scan.Cfl", None, "the input scan.cfl"),
        (f"{MRI} -o x.cfl", ("x.hdr", "scan.cfl"), "the input scan.cfl"),
        (f"{MRI} -o x.npy", ("x.npy", "scan.hdr"), "the input scan.cfl"),
        (f"{MRI} -o x.cfl", ("x.hdr", "x.cfl"), "the output x.cfl"),
        (f"{SOLVE} -o x.npy --record", ("x.npy.record.json", "A.npy"), "the input A.npy"),
        (f"{SOLVE} -o x.npy --trace X.npy", None, "the output x.npy"),
        (f"{SOLVE} -o table.csv --profile table.csv", None, "the input table.csv"),
        ("ising x.npy.record.json -o x.npy", ("x.npy.record.json", "graph"), "the input x.npy."),
        ("demo --profile study.toml -o x.png", ("x.png", "study.toml"), "the input study.toml"),
        ("repeat graph -o x.npy", ("x.npy", "graph"), "the input graph"),
        ("calibrate -o keys.json", None, "the input keys.json"),
        ("sweep study.toml -o study.toml", None, "study.toml"),
        (f"{SOLVE} -o x.npy", ("x.npy", "x.npy"), "not a regular file"),
    ],
)
def test_output_on_input_or_other_output_is_rejected(command_line, symlink, expected_message):
    if symlink:
        Path(symlink[0]).symlink_to(symlink[1])
    expected = read_directory()
    (line,) = run_command(command_line, exit_code=1).stderr.splitlines()
    assert expected_message in line
    assert read_directory() == expected


def test_output_on_fifo_is_rejected():
    os.mkfifo("x.npy")
    assert "not a regular file" in run_command(f"{SOLVE} -o x.npy", exit_code=1).stderr


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
@pytest.mark.parametrize("name", ["a\x1b]0;b\x07\x9b\u202e", r"$\unknown{$", "long" * 500])
def test_column_name_in_plot_and_report_stays_plain_text(name, suffix):
    text = Path("table.csv").read_text().replace("a,b,y", f"a,{name},y")
    Path("table.csv").write_text(text, encoding="utf-8")
    with warnings.catch_warnings(action="error", category=UserWarning):
        result = run_command(f"solve table.csv --target y --sparsity 1 --plot x.{suffix}")
    assert name[:1] in result.output
    assert result.output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("command_line", "exit_code"),
    [
        (f"{MRI} -o {{}}.npy", 0),
        ("coherence --shape 32 32 -o {}.npy", 0),
        ("calibrate -o {}.json", 0),
        (f"{SOLVE} -o {{}}.xlsx", 1),
    ],
)
def test_file_name_with_control_characters_is_printed_without_them(command_line, exit_code):
    output = run_command(command_line.format("name\x1b]0;title\x07"), exit_code).output
    assert "title" in output
    assert output.replace("\n", "").isprintable()
