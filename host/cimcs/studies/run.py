"""A run of a study, which is a row of its table: its settings, its seed and its name."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from cimcs.io.identity import select_identity
from cimcs.machines import load_baseline, open_machine
from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT
from cimcs_protocol.errors import InputError

CAPACITY_KEY = "controller.pulses"

Row = dict[str, Any]


def _compute_digest(*parts: object) -> str:
    """Return the SHA-256 hex digest of `parts` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def compute_seed(study_seed: int, trial: int, problem: Row) -> int:
    """Return a 48-bit seed, which a spreadsheet stores exactly."""
    return int(_compute_digest(study_seed, trial, problem)[:12], 16)


@dataclass(frozen=True)
class Run(ABC):
    """Plain data, so that a worker needs none of the study's files."""

    score_names: ClassVar[tuple[str, ...]]

    problem: Any  # a record with a `size`
    solver: Row  # the options that are not defaults
    profile: Row | None  # of the emulator, if the study selects one
    labels: Row  # the settings, as the table shows them
    trial: int
    study_seed: int

    @property
    def uses_machine(self) -> bool:
        return True

    @property
    def pulses(self) -> int | None:
        """The emulator's capacity, if the study sets it. Otherwise it fits the problem."""
        return self.labels.get(CAPACITY_KEY)

    @cached_property
    @abstractmethod
    def seed(self) -> int:
        """It does not depend on the solver or the machine, so all of them get the same problems."""

    @cached_property
    def name(self) -> str:
        """The run's key in a stored table. No later setting or release may change it."""
        capacity = [] if self.pulses is None else [self.pulses]
        profile = None
        if self.profile is not None:
            baseline = load_baseline(self.labels.get("profile", "default"))
            profile = {"version": 1, **select_identity(self.profile, [baseline])}
        return "r" + _compute_digest(self.seed, self.solver, profile, *capacity)[:16]

    @abstractmethod
    def compute_scores(self, machine: str | None = None) -> Row:
        """Return the scores, and the solver's duration in `seconds`. `machine` is an address."""

    @contextmanager
    def open_machine_options(self, address: str | None) -> Iterator[Row]:
        """Yield a solver's `machine` and `profile` arguments."""
        if self.pulses is None:
            yield {"machine": address, "profile": self.profile}
            return
        with open_machine(pulses=self.pulses - MONITOR_PULSE_COUNT, profile=self.profile) as sized:
            yield {"machine": sized}


def add_run(runs: dict[str, Run], run: Run) -> None:
    """Add `run` under its name, unless `runs` contains it.

    A shipped profile shares its run names with a file that omits only its later keys, because
    earlier releases stored both under one name. One table cannot hold both.
    """
    existing = runs.setdefault(run.name, run)
    if existing.profile != run.profile:
        first, second = (
            candidate.labels.get("profile", "default") for candidate in (existing, run)
        )
        raise InputError(
            f"profiles {first} and {second} differ, but their runs have the same names: use one "
            "profile, and set the keys that differ in [machine]"
        )
