"""A machine's output words as text, for `cimcs status` and the server's log."""

import logging

from cimcs_protocol.interlock import find_interlock_cause
from cimcs_protocol.messages import Status


def format_outputs(status: Status) -> str:
    """Format the DAC words outside a run's pulses, starting with whether any slot is pumped."""
    if (outputs := status.outputs) is None:
        return "unknown: the machine does not report them"
    words = f"pump word {outputs.pump_word}, drive word {outputs.drive_word}"
    if outputs.reserved_pump_word is not None:
        words = f"reserved pump word {outputs.reserved_pump_word}, {words}"
    if outputs.pump_word or outputs.reserved_pump_word:
        return f"PUMP ON: {words}"
    return f"pump off: {words}"


class OutputLog:
    """Logs the outputs and the interlock's state at the first status, and at each change."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._last_message: str | None = None

    def record_status(self, status: Status) -> None:
        """Log `status`, unless its outputs and interlock flags are those logged last."""
        message = f"outputs between runs: {format_outputs(status)}"
        level = logging.INFO
        if cause := find_interlock_cause(status.flags):
            message = f"{message}; {cause}"
            level = logging.WARNING
        if message != self._last_message:
            self._last_message = message
            self._logger.log(level, "%s", message)
