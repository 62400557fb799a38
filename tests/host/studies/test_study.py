import pytest
import tomllib

from cimcs import InputError
from cimcs.studies.study import load_study, parse_study

PROBLEM = "[problem]\nsize = 40\nalpha = 0.5\nsparseness = 0.1\n"


def parse_runs(text, **options):
    return parse_study(tomllib.loads(text), **options).runs


def test_parse_study_lists_ranges_and_table_arrays_expand_to_grid():
    runs = parse_runs("""
        trials = 2
        [problem]
        size = { start = 20, stop = 80, count = 3, log = true }
        alpha = 0.5
        sparseness = { start = 0.05, stop = 0.25, count = 3 }
        source = "Gamma"
        [[solver]]
        method = ["paper", "lasso"]
        eta = 0.1
        [[solver]]
        method = "l1"
        [machine.controller]
        coupling_bits = [4, 8]
    """)
    assert len(runs) == 2 * 9 * (2 + 1 + 1)
    assert {run.problem.size for run in runs} == {20, 40, 80}
    assert {run.problem.sparseness for run in runs} == {0.05, 0.15, 0.25}
    assert all(run.solver["nonnegative"] for run in runs)
    bits = [run.profile and run.profile["controller"]["coupling_bits"] for run in runs[:8:2]]
    assert bits == [4, 8, None, None]
    assert len({run.seed for run in runs}) == 2 * 9


def test_parse_study_equivalent_settings_give_same_run_name():
    (single_run,) = parse_runs(PROBLEM)
    explicit_defaults = (
        PROBLEM + "beta = [0.1, 0, 0.0]\n[solver]\nanneal_lifetimes = 5\nstart = 'zero'"
    )
    grid_runs = parse_runs("trials = 2\n" + explicit_defaults + "\n[machine]\nprofile = 'default'")
    assert len(grid_runs) == 4
    assert (grid_runs[2].name, grid_runs[2].seed) == (single_run.name, single_run.seed)
    assert parse_runs("seed = 1\n" + PROBLEM)[0].seed != single_run.seed


def test_parse_study_feedback_key_adds_runs_on_same_problem():
    (default_run,) = parse_runs(PROBLEM)
    runs = parse_runs(PROBLEM + "[solver]\nfeedback = ['momentum', 'amplitude-control']")
    assert [run.solver["feedback"] for run in runs] == ["momentum", "amplitude-control"]
    assert len({run.name for run in [default_run, *runs]}) == 3
    assert {run.seed for run in runs} == {default_run.seed}


def test_load_study_bom_and_crlf_resolves_relative_profile(tmp_path):
    (tmp_path / "=mine.toml").write_text("[optics]\nsaturation_photons = 250")
    text = PROBLEM + "[machine]\nprofile = '=mine.toml'\n"
    (tmp_path / "study.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (run,) = load_study(tmp_path / "study.toml").runs
    assert run.profile["optics"]["saturation_photons"] == 250
    assert run.labels["profile"] == "./=mine.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 2\n" + PROBLEM, "'trails' at the top.*mean trials"),
        (
            PROBLEM.replace("sparseness", "sparsness"),
            r"'sparsness' in \[problem\].*mean sparseness",
        ),
        (PROBLEM.replace("sparseness", "sparsity"), "'sparsity'.*mean sparseness"),
        (PROBLEM.replace("alpha", "Alpha"), "mean alpha"),
        (PROBLEM + "trials = 2", "'trials'.*at the top"),
        (PROBLEM + "eta = 2", r"'eta'.*in \[solver\]"),
        (PROBLEM + "[solvers]", "mean solver"),
        (PROBLEM + "[solver]\neta_strat = 1", "'eta_strat'.*mean eta_start"),
        (PROBLEM + "[machine]\noptics.saturation = 1", "mean optics.saturation_photons"),
        (PROBLEM + "[machine]\ncoupling_bits = 4", "mean controller.coupling_bits"),
        (PROBLEM + "beta = { start = 0, stop = 1, cont = 3 }", "'cont'.*mean count"),
        (PROBLEM + "beta = { from = 0, to = 1 }", "beta: a range"),
        (PROBLEM + "beta = { start = 0, stop = 1, count = 3, log = true }", "positive"),
        (PROBLEM + "beta = []", "beta is an empty list"),
        (PROBLEM + "beta = [0, -1]", "beta"),
        (PROBLEM + "source = 'Gauss'", "source.*half-gaussian"),
        (PROBLEM + "[solver]\nmethod = 'omp'", "one of auto, paper"),
        (PROBLEM + "[solver]\nmethod = 'lasso'", "missing.*eta"),
        (PROBLEM + "[solver]\nmethod = ['paper', 'l1']\neta = 1", "l1 takes no eta"),
        (PROBLEM + "[solver]\nstart_dropped = 0.5", "needs start"),
        (PROBLEM + "[machine]\ncontroller.coupling_bits = 99", "coupling_bits"),
        (PROBLEM + "[machine]\ncontroller.pulses = 8", "pulses must be from 32"),
        (PROBLEM + "[machine]\nprofile = 3", "profile must be"),
        (PROBLEM.replace("40", "1000000"), "entries"),
        ("trials = 2000000\n" + PROBLEM, "the limit is"),
        ("version = 2\n" + PROBLEM, "version"),
        ("", "missing.*problem"),
    ],
)
def test_parse_study_invalid_input_reports_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_runs(text)


def test_parse_study_served_machine_with_profile_is_rejected():
    with pytest.raises(InputError, match="configure the emulator"):
        parse_runs(PROBLEM + "[machine]\nprofile = 'ideal'", machine="tcp://127.0.0.1:1")
