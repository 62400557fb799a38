"""Resuming a sweep loses nothing that a user has added to its table."""

import csv
import io
import random

import pytest

from cimcs.studies.study import parse_study
from cimcs.studies.sweep import sweep
from cimcs.studies.trial import ReconstructionRun
from cimcs_protocol.errors import InputError


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A table of two finished runs."""
    monkeypatch.setattr(
        ReconstructionRun, "compute_scores", lambda run, machine: {"rmse": run.trial + 0.5}
    )
    resume_sweep(tmp_path / "table.csv", trials=2)
    return tmp_path / "table.csv"


def resume_sweep(path, trials=3, solver=None, **fields):
    problem = {"size": 8, "alpha": 1, "sparseness": 0.2}
    fields |= {"trials": trials, "problem": problem, "solver": solver or {}}
    return sweep(parse_study(fields), path, workers=1)


def read_columns(path, encoding="utf-8"):
    rows = csv.reader(io.StringIO(path.read_bytes().decode(encoding), newline=""))
    return [list(column) for column in zip(*rows, strict=True)]


def write_columns(path, columns, encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1252", "5 µs – café €"), ("shift_jis", "表示"), ("utf-8", "η"), ("utf-8-sig", "η")],
)
def test_resume_user_text_keeps_its_encoding(path, encoding, text):
    write_columns(path, [[text, text, ""], *read_columns(path)], encoding)
    assert resume_sweep(path) == 1
    assert [text, text, "", ""] in read_columns(path, encoding)
    assert path.read_bytes().startswith("size".encode(encoding))


@pytest.mark.parametrize("seed", range(20))
def test_resume_random_user_columns_are_all_preserved(path, seed):
    rng = random.Random(seed)
    names = ["", "", " ", "notes", "notes", "rmse", "seed", "size", "run", "table_version", "a,b"]
    cells = ["", " ", "x", "007", "1,5", '"', "a\nb", "a\r\nb", "a\rb", "=A1", " padded "]
    added = [[rng.choice(names), f"cell {index}", rng.choice(cells)] for index in range(4)]
    columns = read_columns(path)
    for column in added:
        columns.insert(rng.randint(0, len(columns)), column)
    write_columns(path, columns)
    assert resume_sweep(path) == 1
    resumed, content = read_columns(path), path.read_bytes()
    assert len(resumed) == len(columns)
    assert all([*column, ""] in resumed for column in added)
    assert ["rmse", "0.5", "1.5", "2.5"] in resumed
    assert resume_sweep(path) == 0
    assert path.read_bytes() == content


def test_resume_empty_column_and_cell_beyond_header_are_preserved(path):
    header, first, second = path.read_text().splitlines()
    path.write_text(f"{header},to do\n{first}\n{second},,check this")
    resume_sweep(path)
    assert read_columns(path)[-4:-2] == [["to do", "", "", ""], ["", "", "check this", ""]]


def test_resume_user_column_named_like_new_setting_is_preserved(path):
    write_columns(path, [["eta", "high", "0.3"], *read_columns(path)])
    resume_sweep(path, trials=2, solver=[{}, {"eta": 0.1}])
    assert [column[1:] for column in read_columns(path) if column[0] == "eta"] == [
        ["", "", "0.1", "0.1"],
        ["high", "0.3", "", ""],
    ]


def test_resume_settings_reformatted_by_spreadsheet_are_restored(path):
    original, columns = path.read_bytes(), {column[0]: column for column in read_columns(path)}
    columns["seed"][1:] = [f"{int(seed):.5E}" for seed in columns["seed"][1:]]
    columns["nonnegative"][1:], columns["beta"][1:] = ["FALSE"] * 2, ["0"] * 2
    columns["table_version"][1:] = ["1.0"] * 2
    write_columns(path, columns.values())
    assert resume_sweep(path, trials=2) == 0
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("mean,1.0", "line 4 .* is damaged"),
        ("mean,1.0\n", "line 4 .* is damaged"),
        ('"unclosed\nnote\n', "line 4 .* is not valid CSV"),
        ("{row},a second opinion\n", "line 4 .* repeats run"),
    ],
)
def test_resume_user_row_is_rejected_and_file_unchanged(path, suffix, message):
    text = path.read_text()
    text += suffix.format(row=text.splitlines()[-1])
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        resume_sweep(path)
    assert path.read_text() == text


def test_resume_row_cut_at_any_byte_is_run_again(path):
    write_columns(path, [["notes", "first", ""], *read_columns(path)])
    resume_sweep(path, trials=2)
    content = path.read_bytes()
    for byte_count in range(content.rindex(b"\n", 0, -1), len(content)):
        path.write_bytes(content[:byte_count])
        resume_sweep(path, trials=2)
        assert path.read_bytes() == content


@pytest.mark.parametrize("saving_trial", [3, 4])
def test_sweep_table_saved_while_running_keeps_edits_and_rows(path, monkeypatch, saving_trial):
    stale_copy = [["notes", "a", "b"], *read_columns(path)]

    def compute_scores(run, machine):
        if run.trial == saving_trial:
            write_columns(path, stale_copy)
        return {"rmse": run.trial + 0.5}

    monkeypatch.setattr(ReconstructionRun, "compute_scores", compute_scores)
    resume_sweep(path, trials=5)
    assert ["notes", "a", "b", "", "", ""] in read_columns(path)
    assert ["rmse", "0.5", "1.5", "2.5", "3.5", "4.5"] in read_columns(path)


def test_sweep_unreadable_table_saved_while_running_is_not_overwritten(path, monkeypatch):
    def compute_scores(run, machine):
        path.write_text("my;own;table\n")
        return {"rmse": 0.0}

    monkeypatch.setattr(ReconstructionRun, "compute_scores", compute_scores)
    with pytest.raises(InputError, match="not a comma-separated table"):
        resume_sweep(path)
    assert path.read_text() == "my;own;table\n"
