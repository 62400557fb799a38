from unittest.mock import create_autospec

import pytest

from cimcs_protocol.interfaces import Machine
from cimcs_protocol.wrapper import MachineWrapper, is_supervised, remove_supervision


class SupervisingWrapper(MachineWrapper):
    supervises_runs = True
    discarded_runs = 0


@pytest.mark.parametrize("name", [name for name in vars(Machine) if not name.startswith("_")])
def test_wrapper_with_each_machine_call_forwards_arguments_and_result(name):
    machine = create_autospec(Machine, instance=True)
    arguments = () if name in ("describe", "status", "abort") else (object(),)
    result = getattr(MachineWrapper(machine), name)(*arguments)
    method = getattr(machine, name)
    method.assert_called_once_with(*arguments)
    assert result is (None if name in ("configure", "abort") else method.return_value)


def test_remove_supervision_with_a_supervising_wrapper_returns_its_machine(create_machine):
    machine = create_machine()
    wrapper = SupervisingWrapper(machine)
    assert is_supervised(wrapper)
    assert remove_supervision(wrapper) is machine


def test_is_supervised_with_other_wrappers_or_matching_attributes_is_false(create_machine):
    machine = create_machine()
    machine.supervises_runs = True
    machine.discarded_runs = 0
    for candidate in (machine, MachineWrapper(machine), "tcp://127.0.0.1:5555"):
        assert not is_supervised(candidate)
        assert remove_supervision(candidate) is candidate
