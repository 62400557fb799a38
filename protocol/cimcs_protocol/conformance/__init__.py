"""The checks that every `Machine` must pass: the emulator, the RTL, a board or a custom class."""

from cimcs_protocol.conformance.suite import Outcome, check_machine

__all__ = ["Outcome", "check_machine"]
