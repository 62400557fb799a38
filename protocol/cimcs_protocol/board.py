"""The `check_board` operation: one hardware check of a served board, for `cimcs board test`."""

from typing import Literal, Protocol, runtime_checkable

from cimcs_protocol.schema import Record
from cimcs_protocol.spec import ControllerSpec

# In the order in which they run. These change no output.
PASSIVE_CHECKS = ("identity", "clock", "registers", "marker", "interlock input", "lock input")
# These drive the outputs, and need a cable from the drive output to the detector input.
LOOPBACK_CHECKS = ("drive output", "pump output", "loop latency", "memories")
# The operator opens the interlock before this one.
INTERLOCK_CHECK = "interlock opening"
# The checks' maximum output, as a fraction of full scale. An unterminated input, which reads twice
# the voltage, then does not clip.
MAX_CHECK_LEVEL = 0.4


class BoardCheck(Record, frozen=True, kw_only=True):
    """The args of `check_board`."""

    name: str


class BoardCheckResult(Record, frozen=True, kw_only=True):
    """The reply to `check_board`. `detail` has the measurement, and a failure's likely cause."""

    verdict: Literal["passed", "failed", "skipped"]
    detail: str


@runtime_checkable
class Board(Protocol):
    """A machine that can check its own hardware."""

    def run_check(self, name: str, limited_spec: ControllerSpec) -> BoardCheckResult:
        """Run check `name` within the limits of `limited_spec`, and restore all settings."""
