"""Counts of the work that a machine has done."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class AnnealCounters:
    """Running totals. The difference of two snapshots is the work done between them."""

    uploads: int = 0  # coupling matrices, each sent column by column on demand
    anneals: int = 0
    round_trips: int = 0
    discarded_runs: int = 0  # runs that failed validation and were repeated

    def __add__(self, other: "AnnealCounters") -> "AnnealCounters":
        return self._add_multiple(other, 1)

    def __sub__(self, other: "AnnealCounters") -> "AnnealCounters":
        return self._add_multiple(other, -1)

    def to_dict(self) -> dict[str, Any]:
        """Return the counts as keyword arguments for a result class."""
        return dict(vars(self))

    def _add_multiple(self, other: "AnnealCounters", factor: int) -> "AnnealCounters":
        return AnnealCounters(
            uploads=self.uploads + factor * other.uploads,
            anneals=self.anneals + factor * other.anneals,
            round_trips=self.round_trips + factor * other.round_trips,
            discarded_runs=self.discarded_runs + factor * other.discarded_runs,
        )
