"""Whether this is a board's installation, which has only the server's dependencies."""

import platform
import sys

from cimcs_protocol.errors import InputError


def is_server_only() -> bool:
    """Return whether the environment markers in pyproject.toml omit numba, SciPy and matplotlib."""
    return sys.version_info < (3, 11) or platform.machine() == "armv7l"


def require_full_installation(command_name: str) -> None:
    """Raise `InputError` if this installation cannot run `command_name`."""
    if is_server_only():
        raise InputError(
            f"`{command_name}` needs Python 3.11 or later on a workstation: on Python "
            f"{platform.python_version()} ({platform.machine()}), cimcs has only a board's server"
        )
