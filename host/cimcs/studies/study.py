"""Read a study file, check every key and value, and list its runs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, structs

from cimcs.ising.generators import Family, InstanceSettings
from cimcs.lab.calibration import MIN_PULSE_COUNT
from cimcs.machines import MAX_EMBEDDED_PULSES, load_profile_tables
from cimcs.solvers.options import Options, parse_options
from cimcs.studies.grid import (
    PROFILE_TABLES,
    ValidKeys,
    check_keys,
    check_run_count,
    expand_grid,
    list_tables,
)
from cimcs.studies.ising_trial import IsingRun, IsingSolver
from cimcs.studies.run import CAPACITY_KEY, Row, Run, add_run
from cimcs.studies.trial import (
    BASELINES,
    MACHINE_METHODS,
    ProblemSettings,
    ReconstructionRun,
    Start,
)
from cimcs.synthetic import NONNEGATIVE_SOURCES, Source
from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import PositiveCount, Record, Seed, from_fields
from cimcs_protocol.versioned_files import FileFormat, parse_toml, read_fields

_FORMAT = FileFormat("study", parse_toml)

# Complete profiles, each with the settings that the study specifies.
_Emulators = Sequence[tuple[Row | None, Row]]
_NO_PROFILE: _Emulators = [(None, {})]


class _StudyFile(Record, frozen=True, kw_only=True):
    """A list of tables, `[[solver]]`, is the union of their grids."""

    version: Literal[1] = 1
    seed: Seed = 0
    trials: PositiveCount = 1
    timed: bool = False
    problem: Row | Annotated[list[Row], Meta(min_length=1)]
    solver: Row | Annotated[list[Row], Meta(min_length=1)] = {}  # noqa: RUF012
    machine: Row | Annotated[list[Row], Meta(min_length=1)] = {}  # noqa: RUF012


class Study(NamedTuple):
    """A validated study. With `timed`, the table records each solver's duration."""

    runs: list[Run]
    timed: bool = False
    machine: str | None = None  # a served machine's address


def load_study(path: Path, *, machine: str | None = None, profile: str | None = None) -> Study:
    """Read and validate the study file at `path`.

    `machine` is a served machine's address. `profile` applies where the file specifies none.
    Profile paths in the file are relative to its directory.
    """
    fields = read_fields(path, _FORMAT)
    try:
        return parse_study(fields, machine=machine, profile=profile, base_directory=path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_study(
    fields: Mapping[str, Any],
    *,
    machine: str | None = None,
    profile: str | None = None,
    base_directory: Path = Path(),
) -> Study:
    """Validate the tables of a study file, given as `fields`, and expand them into runs.

    `machine` and `profile` are as in `load_study`. Profile paths in `fields` are relative to
    `base_directory`.
    """
    check_keys(fields, "", _list_valid_keys(is_ising=False))
    file = from_fields(fields, _StudyFile, "study")
    is_ising = any("family" in table for table in list_tables(file.problem))
    valid_keys = _list_valid_keys(is_ising)
    problems, solvers, machines = (
        expand_grid(getattr(file, name), name, valid_keys)
        for name in ("problem", "solver", "machine")
    )
    check_run_count(len(problems) * len(solvers) * len(machines) * file.trials)
    if machine is not None and (file.machine or profile):
        raise InputError("[machine] and --profile configure the emulator: omit them, or --machine")
    if machine or (is_ising and not file.machine and not profile):
        emulators = _NO_PROFILE  # `solve_ising` then fits its emulator to the problem.
    else:
        profile = profile or ("ising" if is_ising else None)
        emulators = [_parse_machine(point, profile, base_directory) for point in machines]
    generate_runs = _generate_ising_runs if is_ising else _generate_reconstruction_runs
    runs: dict[str, Run] = {}
    for run in generate_runs(file, problems, solvers, emulators):
        add_run(runs, run)
    return Study(list(runs.values()), file.timed, machine)


def _generate_reconstruction_runs(
    file: _StudyFile, problems: list[Row], solvers: list[Row], emulators: _Emulators
) -> Iterator[Run]:
    solvers_by_signedness = {
        signed: [
            _parse_solver({"method": "auto", "nonnegative": not signed, **point})
            for point in solvers
        ]
        for signed in (True, False)
    }
    for problem in map(_parse_problem, problems):
        is_signed = problem.source not in NONNEGATIVE_SOURCES
        for solver, solver_labels in solvers_by_signedness[is_signed]:
            for tables, labels in emulators if solver["method"] in MACHINE_METHODS else _NO_PROFILE:
                labels = structs.asdict(problem) | solver_labels | labels
                for trial in range(file.trials):
                    yield ReconstructionRun(problem, solver, tables, labels, trial, file.seed)


def _generate_ising_runs(
    file: _StudyFile, problems: list[Row], solvers: list[Row], emulators: _Emulators
) -> Iterator[Run]:
    parsed_solvers = [
        _select_options(point, [from_fields(point, IsingSolver, "[solver]")]) for point in solvers
    ]
    for point in problems:
        _check_choice(point.get("family"), get_args(Family), "[problem] family")
        problem = from_fields(point, InstanceSettings, "[problem]")
        for (solver, solver_labels), (tables, labels) in itertools.product(
            parsed_solvers, emulators
        ):
            labels = problem.to_arguments() | solver_labels | labels
            for trial in range(file.trials):
                yield IsingRun(problem, solver, tables, labels, trial, file.seed)


def _parse_problem(point: Row) -> ProblemSettings:
    _check_choice(point.get("source", "gaussian"), get_args(Source), "[problem] source")
    return from_fields(point, ProblemSettings, "[problem]")


def _parse_solver(point: Row) -> tuple[Row, Row]:
    """Return the options that differ from their defaults, and those that `point` specifies."""
    method = point["method"]
    _check_choice(method, (*MACHINE_METHODS, *BASELINES), "[solver] method")
    for name in sorted(point.keys() - _get_solver_keys(method)):
        raise InputError(f"method {method} takes no {name}: give each method its own [[solver]]")
    records: list[Record]
    if method in BASELINES:
        options = {name: value for name, value in point.items() if name != "method"}
        records = [from_fields(options, BASELINES[method], f"[solver] for {method}")]
    else:
        start = {name: value for name, value in point.items() if name in Start.__struct_fields__}
        options = {name: value for name, value in point.items() if name not in start}
        records = [from_fields(start, Start, "[solver]"), parse_options(options, "[solver]")]
    non_default_options, labels = _select_options(point, records)
    return {"method": method} | non_default_options, labels


def _select_options(point: Row, records: list[Record]) -> tuple[Row, Row]:
    """Return the values of `records` that are not defaults, and all that `point` specifies."""
    non_default_options = {}
    labels = dict(point)
    for record in records:
        for field in structs.fields(record):
            if field.name in point:
                labels[field.name] = value = getattr(record, field.name)
                if value != field.default:
                    non_default_options[field.name] = value
    return non_default_options, labels


def _parse_machine(
    point: Row, default_profile: str | None, base_directory: Path
) -> tuple[Row, Row]:
    """Return the complete profile, and the settings that the study specifies."""
    labels = ({"profile": default_profile} if default_profile else {}) | point
    source = labels.get("profile")
    is_relative_file = (
        "profile" in point and isinstance(source, str) and (base_directory / source).is_file()
    )
    tables = load_profile_tables(base_directory / point["profile"] if is_relative_file else source)
    for key in point.keys() - {"profile"}:
        table, name = key.split(".")
        tables[table][name] = point[key]
    if source and source[0] in "=+-@":  # A spreadsheet would read this cell as a formula.
        labels["profile"] = f"./{source}"
    tables = load_profile_tables(tables)
    if not MIN_PULSE_COUNT <= point.get(CAPACITY_KEY, MIN_PULSE_COUNT) <= MAX_EMBEDDED_PULSES:
        raise InputError(
            f"[machine] {CAPACITY_KEY} must be from {MIN_PULSE_COUNT} to {MAX_EMBEDDED_PULSES}"
        )
    return tables, labels


def _get_solver_keys(method: str) -> set[str]:
    if method in BASELINES:
        return {"method", *BASELINES[method].__struct_fields__}
    unsupported_keys = {"seed", "trace", "intercept", "levels", "runs"}
    return {*Options.__struct_fields__, *Start.__struct_fields__} - unsupported_keys


def _list_valid_keys(is_ising: bool) -> ValidKeys:
    profile = load_profile_tables(None)
    valid: ValidKeys = {
        "": _StudyFile.__struct_fields__,
        "problem": (*ProblemSettings.__struct_fields__, "family"),
        "solver": set().union(*map(_get_solver_keys, ("auto", *BASELINES))),
        "machine": [
            "profile",
            *(f"{part}.{key}" for part in PROFILE_TABLES for key in profile[part]),
        ],
    }
    if is_ising:
        valid["problem"] = InstanceSettings.__struct_fields__
        valid["solver"] = IsingSolver.__struct_fields__
    return valid


def _check_choice(value: object, choices: tuple[str, ...], location: str) -> None:
    if value not in choices:
        raise InputError(f"{location} must be one of {', '.join(choices)}, not {value!r}")
