"""For each command, the settings that an older run record implies but does not store."""

from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]  # by command-line name, with the paths of the inputs


def upgrade_settings(command_name: str, settings: Settings, version: int) -> Settings:
    """Return the `settings` of a record of format `version`, completed to keep their meaning."""
    migrate = _MIGRATIONS.get((command_name, version))
    return migrate(settings) if migrate else settings


def _upgrade_solve_settings(settings: Settings) -> Settings:
    return {"numeric-only": True} | settings


def _upgrade_ising_settings(settings: Settings) -> Settings:
    from cimcs.io.graphs.reader import has_gset_header

    file_format = "gset" if has_gset_header(settings["graph"]) else "matrix"
    return {"format": file_format, "qubo-entries": "coefficient", "feedback": "sign"} | settings


_MIGRATIONS: dict[tuple[str, int], Callable[[Settings], Settings]] = {
    ("solve", 1): _upgrade_solve_settings,
    ("ising", 1): _upgrade_ising_settings,
}
