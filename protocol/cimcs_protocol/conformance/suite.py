"""The table of checks, and the function that runs them in order."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from cimcs_protocol.conformance import feedback, interface, laws
from cimcs_protocol.conformance.fixture import (
    CheckSkippedError,
    ConformanceFixture,
    NonconformingError,
)
from cimcs_protocol.errors import InterlockError, LeaseHeldError, NoAnswerError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.wire.client.remote_machine import RemoteMachine

# By display name, which `cimcs check` prints.
CHECKS: dict[str, Callable[[ConformanceFixture], None]] = {
    "describes itself": interface.check_description,
    "results are well formed": interface.check_result_format,
    "bad requests are refused": interface.check_request_validation,
    "capture records the run": interface.check_capture,
    "probe drives the pulses": feedback.check_probe_drive,
    "pulses follow their fields": feedback.check_field_response,
    "slot offsets are calibrated": feedback.check_slot_offsets,
    "threshold and signedness apply": feedback.check_threshold_and_signedness,
    "pump amplifies": feedback.check_pump_gain,
    "saturation is counted": feedback.check_saturation_count,
    "couplings decide the answer": feedback.check_couplings,
    "couplings reach the last pulse": feedback.check_couplings_at_capacity,
    "hold off and flip limit apply": feedback.check_hold_off_and_flip_limit,
    "gain schedule and random start apply": laws.check_gain_schedule_and_start,
    "gauge and best state are reported": laws.check_gauge_and_best_state,
    "momentum law applies": laws.check_momentum_law,
    "amplitude law applies": laws.check_amplitude_law,
    "amplitude-control law applies": laws.check_amplitude_control_law,
    "calibration applies": interface.check_calibration,
    # Last, since a machine that fails it stays busy.
    "abort stops a run": interface.check_abort,
}


class Outcome(NamedTuple):
    """The result of one check. `detail` gives the reason for a failure or a skip."""

    name: str
    verdict: Literal["passed", "failed", "skipped"]
    detail: str = ""

    @property
    def passed(self) -> bool:
        return self.verdict != "failed"


def check_machine(machine: Machine) -> Iterator[Outcome]:
    """Run each check on an unsupervised machine, within its limits. It replaces the couplings.

    The calibration check runs only on a served machine, which reverts it when the lease ends.
    """
    fixture = ConformanceFixture(machine)
    for name, check in CHECKS.items():
        try:
            if check is interface.check_calibration and not isinstance(machine, RemoteMachine):
                raise CheckSkippedError("only a server can restore the current calibration")
            check(fixture)
        except (InterlockError, LeaseHeldError, NoAnswerError):
            raise
        except CheckSkippedError as reason:
            yield Outcome(name, "skipped", str(reason))
        except NonconformingError as failure:
            yield Outcome(name, "failed", str(failure))
        except Exception as error:
            yield Outcome(name, "failed", f"{type(error).__name__}: {error}")
        else:
            yield Outcome(name, "passed")
