"""Load a custom machine class, given as MODULE:CLASS."""

import importlib
import sys
from collections.abc import Mapping
from pathlib import Path

from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Description
from cimcs_protocol.schema import from_fields, to_fields

_MACHINE_METHODS = [name for name in vars(Machine) if not name.startswith("_")]


def build_custom_machine(target: str, arguments: Mapping[str, str]) -> Machine:
    """Instantiate `target` with the keyword `arguments`, and check that it is a `Machine`.

    MODULE is importable from the current directory, or is the path of a .py file.
    """
    module_name, _, class_name = target.rpartition(":")
    directory = Path.cwd()
    if module_name.endswith(".py"):
        path = Path(module_name).resolve()
        if not path.is_file():
            raise InputError(f"there is no file {module_name}")
        directory = path.parent
        module_name = path.stem
    sys.path.insert(0, str(directory))
    try:
        factory = getattr(importlib.import_module(module_name), class_name)
        machine = factory(**arguments)
        missing_methods = [
            name for name in _MACHINE_METHODS if not callable(getattr(machine, name, None))
        ]
        if missing_methods:
            raise InputError(f"{target} is not a Machine: it has no {', '.join(missing_methods)}")
        from_fields(to_fields(machine.describe()), Description, f"{target}: describe")
    except (InputError, MachineError):
        raise
    except Exception as error:
        raise MachineError(f"cannot start {target}: {type(error).__name__}: {error}") from error
    validated_machine: Machine = machine
    return validated_machine
