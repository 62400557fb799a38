"""Expand the tables of a study file into the points of a grid, and check their keys."""

import difflib
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from cimcs.studies.run import Row
from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import Record, from_fields

MAX_RUN_COUNT = 1_000_000
PROFILE_TABLES = ("controller", "optics")

ValidKeys = dict[str, Collection[str]]  # by table; "" is the top of the file


class _Range(Record, frozen=True, kw_only=True):
    start: float
    stop: float
    count: Annotated[int, Meta(ge=1, le=MAX_RUN_COUNT)]
    log: bool = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.stop - self.start) or (
            self.log and min(self.start, self.stop) <= 0
        ):
            raise ValueError("start and stop must be finite, and positive with log = true")

    def generate_values(self) -> list[float]:
        spaced = (np.geomspace if self.log else np.linspace)(self.start, self.stop, self.count)
        # Match a literal in the file: 0.15, not 0.15000000000000002, and an integer for a size.
        rounded = (float(f"{value:.12g}") for value in spaced)
        return [int(value) if value.is_integer() and value < 1e15 else value for value in rounded]


def list_tables(tables: Row | list[Row]) -> list[Row]:
    """Return a `[table]` or a list of `[[table]]`s as a list."""
    return tables if isinstance(tables, list) else [tables]


def expand_grid(tables: Row | list[Row], name: str, valid_keys: ValidKeys) -> list[Row]:
    """Return every combination of values in each of the tables called `name`."""
    points: list[Row] = []
    for table in list_tables(tables):
        table = dict(_flatten_profile_keys(table))
        check_keys(table, name, valid_keys)
        axes = [
            [_normalise_case(key, value) for value in _expand_axis(values, f"[{name}] {key}")]
            for key, values in table.items()
        ]
        check_run_count(len(points) + math.prod(map(len, axes)))
        points += (dict(zip(table, values, strict=True)) for values in itertools.product(*axes))
    return points


def _flatten_profile_keys(table: Row) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and _find_closest_key(key, PROFILE_TABLES, cutoff=0.6):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _normalise_case(key: str, value: Any) -> Any:
    return value.lower() if isinstance(value, str) and key != "profile" else value


def _expand_axis(values: Any, location: str) -> list[Any]:
    if isinstance(values, dict):
        for key in sorted(values.keys() - _Range.__struct_fields__):
            closest_key = _find_closest_key(key, _Range.__struct_fields__)
            raise InputError(f"{location}: a range has no key {key!r}. Did you mean {closest_key}?")
        return from_fields(values, _Range, location).generate_values()
    if values == []:
        raise InputError(f"{location} is an empty list, so the grid has no runs")
    return values if isinstance(values, list) else [values]


def check_keys(table: Collection[str], name: str, valid: ValidKeys) -> None:
    """Raise `InputError`, with the closest valid key, if table `name` has an unknown one."""
    for key in table:
        if key not in valid[name]:
            location_hints = [
                f" (It belongs {_describe_location(other_table)}.)"
                for other_table in valid
                if key in valid[other_table]
            ]
            hint = f"Did you mean {_find_closest_key(key, valid[name])}?{''.join(location_hints)}"
            raise InputError(f"unknown key {key!r} {_describe_location(name)}. {hint}")


def _describe_location(table: str) -> str:
    return f"in [{table}]" if table else "at the top of the file"


def _find_closest_key(key: str, valid: Collection[str], cutoff: float = 0) -> str:
    return "".join(difflib.get_close_matches(key.lower(), valid, n=1, cutoff=cutoff))


def check_run_count(run_count: int) -> None:
    """Raise `InputError` if `run_count` exceeds `MAX_RUN_COUNT`."""
    if run_count > MAX_RUN_COUNT:
        raise InputError(
            f"the grid makes at least {run_count} runs, and the limit is {MAX_RUN_COUNT}"
        )
