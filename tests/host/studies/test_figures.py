import csv
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from cimcs import theory
from cimcs.cli import main
from cimcs.solvers.baselines import lasso
from cimcs.studies import sign_recovery
from cimcs.studies.figures.registry import FIGURE_PLOTTERS, load_plotter
from cimcs.studies.figures.request import FigureRequest


@dataclass(frozen=True)
class SmallFigureRequest(FigureRequest):
    """Every size and count far below the quick mode's."""

    def select_by_mode(self, quick, full):
        if isinstance(quick, tuple):
            return quick[-2:]
        return 40 if quick > 100 else 2


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("figure_name", "panel_count"),
    [("2", 4), ("3", 4), ("4", 4), ("5", 12), ("7", 13), ("z1", 1), ("z3", 1)],
)
def test_plotter_small_request_records_data_for_every_panel(figure_name, panel_count, tmp_path):
    builder = load_plotter(figure_name)(SmallFigureRequest(tmp_path / "figure", workers=1))
    builder.save(tmp_path / "figure.png", tmp_path / "figure.csv")
    data = read_rows(tmp_path / "figure.csv")
    assert len({row["panel"] for row in data}) == panel_count
    if figure_name == "2":
        name = "(b) Eq. 13, A_s² = 10⁷, gaussian", "CIM, η = 0.05, low branch"
        a, rmse = np.array(
            [(r["x"], r["y"]) for r in data if (r["panel"], r["series"]) == name], float
        ).T
        assert rmse == pytest.approx(theory.predict(0.6, a, 0.05).rmse, rel=1e-5)


def test_load_plotter_every_name_resolves_to_its_own_figure():
    for name in FIGURE_PLOTTERS:
        assert load_plotter(name).__doc__.startswith(f"Fig. {name}:")


def test_figure_command_new_directory_gets_image_and_data(tmp_path):
    assert CliRunner().invoke(main, ["figure", "8", "-o", str(tmp_path / "new")]).exit_code == 0
    assert imread(tmp_path / "new" / "figure-8.png").std() > 0.05
    data = read_rows(tmp_path / "new" / "figure-8.csv")
    for source, mean_square in {"half-gaussian": 1, "bilateral-gamma": 0.96}.items():
        x, y = np.array([(row["x"], row["y"]) for row in data if row["series"] == source], float).T
        assert np.trapezoid([y, x**2 * y], x) == pytest.approx([1, mean_square], rel=0.02)


def test_compute_lasso_path_any_penalty_matches_lasso():
    problem = sign_recovery.generate_instance(3, np.random.default_rng(1))
    penalties = np.array([0.01, 0.13, 0.6, 5])
    direct = [lasso(problem.A, problem.y, penalty) for penalty in penalties]
    np.testing.assert_allclose(
        sign_recovery.compute_lasso_path(problem, penalties), direct, atol=1e-9
    )


def test_extended_lasso_sign_recovery_rate_is_twice_the_oracle_rate():
    errors = sign_recovery.measure_recovery_errors(3, trial_count=600, seed=1)
    extended, oracle, bpdn = np.isfinite(errors).mean(axis=0)
    assert extended >= 2 * oracle > 2 * bpdn
    assert np.nanmean(errors[:, 0]) < 0.5 * np.nanmean(errors[:, 1])
