import csv
import itertools
import math
import os
from pathlib import Path

import numpy as np
import pytest
import tomllib
from click.testing import CliRunner
from matplotlib.image import imread

from cimcs import InputError
from cimcs.cli import main
from cimcs.ising.generators import generate_instance
from cimcs.studies.figures.time_to_solution import compute_curves, plot_time_to_solution
from cimcs.studies.ising_trial import IsingRun
from cimcs.studies.study import parse_study
from cimcs.studies.sweep import sweep

STUDY = """
[problem]
family = ["glass", "wishart"]
size = [8, 12]
[solver]
feedback = ["sign", "momentum"]
round_trips = 40
runs = 20
"""


def test_sweep_ising_study_finds_true_targets_equally_on_dask_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(STUDY)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    variable_names = set(os.environ)
    for arguments, new_count in (
        ("--workers 1", 8),
        ("--workers 2 -o dask.csv", 8),
        ("--plot tts.png", 0),
    ):
        result = CliRunner().invoke(main, f"sweep study.toml {arguments}", catch_exceptions=False)
        assert f"8 runs, {new_count} of them new" in result.output
    assert not {"MKL_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"} & (set(os.environ) - variable_names)
    assert Path("study.csv").read_text() == Path("dask.csv").read_text()
    assert imread("tts.png").std() > 0.05
    rows = list(csv.DictReader(Path("study.csv").read_text().splitlines()))
    assert [row["law"] for row in rows] == 4 * ["sign", "momentum"]
    for row in rows:
        size = int(row["size"])
        weights = generate_instance(row["family"], size, seed=int(row["seed"])).weights
        states = np.array(list(itertools.product([-1, 1], repeat=size)))
        minimum = ((states @ weights) * states).sum(axis=1).min() / 2
        assert float(row["target_energy"]) == minimum
        success_count = int(row["best_count"]) * (float(row["best_energy"]) == minimum)
        assert float(row["success_probability"]) == success_count / 20


def test_compute_curves_takes_lowest_target_median_and_best_length(tmp_path, monkeypatch):
    def compute_scores(run, machine):
        """Only the longer momentum runs of trial 2 find that instance's optimum."""
        law, length = run.solver["feedback"], run.solver["round_trips"]
        energy = -11 if (run.trial, law, length) == (2, "momentum", 30) else -10
        scores = {"law": law, "anneals": 100, "anneal_trips": length, "seconds": 2.0}
        best_count = {10: 10, 30: 90}[length] if law == "momentum" else 99 * (run.trial > 0) or 1
        return scores | {"best_energy": energy, "target_energy": energy, "best_count": best_count}

    monkeypatch.setattr(IsingRun, "compute_scores", compute_scores)
    solver = {"feedback": ["sign", "momentum"], "round_trips": [10, 30]}
    problem = {"family": "glass", "size": 9}
    study = parse_study({"trials": 3, "timed": True, "problem": problem, "solver": solver})
    path = tmp_path / "table.csv"
    sweep(study, path, workers=1)
    curves = compute_curves(study, path)["glass"]
    assert curves["momentum"][9] == pytest.approx((60, 60, 60))  # 0.1² = 1 − 0.99
    assert curves["sign"][9] == pytest.approx((10 * math.log(0.01, 0.99), 10, math.inf))
    in_seconds = compute_curves(study, path, in_seconds=True)["glass"]
    assert in_seconds["momentum"][9].median == pytest.approx(2 * 0.02)
    assert len(plot_time_to_solution(study, path).axes) == 2


def test_parse_study_ising_run_names_are_stable_and_ignore_defaults():
    (run,) = parse_study({"problem": {"family": "maxcut", "size": 10}}).runs
    explicit = {"family": "MaxCut", "size": 10, "density": 0.5}
    (same,) = parse_study({"problem": explicit, "solver": {"runs": 100}}).runs
    assert run.name == same.name == "r3a98b7491075112e"
    assert run.profile is None


def test_parse_study_ising_schedules_and_machine_keys_expand_to_grid():
    runs = parse_study(
        tomllib.loads(STUDY + "pump = [0.9, [0.5, 1.4]]\n[machine]\ncontroller.coupling_bits = 4")
    ).runs
    assert [run.solver["pump"] for run in runs[:2]] == [0.9, [0.5, 1.4]]
    assert len({run.name for run in runs}) == 16
    assert len({run.seed for run in runs}) == 4
    assert (runs[0].labels["profile"], runs[0].profile["controller"]["coupling_bits"]) == (
        "ising",
        4,
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("family", "famly", "Did you mean family"),
        ('"glass"', '"cubic"', "family must be one of"),
        ("size =", "density = 0.5\nsize =", "glass takes no density"),
        ("runs", "method", "unknown key 'method'"),
        ('"sign"', '"signs"', "feedback"),
    ],
)
def test_parse_study_invalid_ising_key_names_cause(old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_study(tomllib.loads(STUDY.replace(old, new)))
