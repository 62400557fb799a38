"""Checks of a machine's results, request validation, calibration and abort."""

import copy
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from cimcs_protocol.conformance.fixture import (
    CheckSkippedError,
    ConformanceFixture,
    NonconformingError,
    assert_conforms,
    retry_on_lock_loss,
)
from cimcs_protocol.errors import AbortedError, InputError, LockLostError, UnknownCouplingsError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import (
    MAX_ROUND_TRIPS,
    Anneal,
    Calibration,
    Capture,
    Configure,
    Load,
    Probe,
)
from cimcs_protocol.schema import to_fields, validate_record

_ABORT_TIMEOUT_S = 10.0
_MAX_ABORT_ATTEMPTS = 24


def check_description(fixture: ConformanceFixture) -> None:
    """`describe` and `status` return valid records, and the description is stable."""
    description = validate_record(fixture.machine.describe())
    assert_conforms(description == fixture.description, "two calls of describe differ")
    assert_conforms(
        description.boot_id and description.kind, "the description has an empty kind or boot_id"
    )
    validate_record(fixture.machine.status())


def check_result_format(fixture: ConformanceFixture) -> None:
    """An anneal's result has the documented shapes and ranges, and its request is unmodified."""
    request = fixture.build_uncoupled_request(repeats=3)
    original = copy.deepcopy(request)
    result = validate_record(fixture.anneal(request))
    shapes: dict[str, tuple[int, ...]] = {}
    shapes |= dict.fromkeys(("signs", "adc_words"), (3, fixture.pulse_count))
    shapes |= dict.fromkeys(("flips", "saturations", "adc_clips"), (3,))
    for name, value in to_fields(result).items():
        expected_shape = shapes.get(name, ())  # The optional fields must be None.
        assert_conforms(
            np.shape(value) == expected_shape,
            f"{name} has shape {np.shape(value)}, not {expected_shape}",
        )
    min_word = result.adc_words.min()
    max_word = result.adc_words.max()
    assert_conforms(
        ~fixture.spec.adc_max <= min_word <= max_word <= fixture.spec.adc_max,
        "ADC words exceed adc_bits",
    )
    for name, value in to_fields(original).items():
        assert_conforms(
            np.array_equal(getattr(request, name), value), f"anneal modified its {name}"
        )
    assert_conforms(
        fixture.machine.status().state != "running", "the state stays running after a run"
    )


def check_capture(fixture: ConformanceFixture) -> None:
    """The trace has the requested shape, and its last row equals the final ADC words."""
    row_count = min(4, fixture.spec.capture_words)
    first_pulse = fixture.pulse_count // 3
    pulse_count = min(fixture.pulse_count - first_pulse, fixture.spec.capture_words // row_count)
    every_trips = -(-fixture.trip_count // 3)
    capture = Capture(first_pulse=first_pulse, pulses=pulse_count, every_trips=every_trips)
    result = fixture.anneal(
        fixture.build_uncoupled_request(
            capture=capture, round_trips=(row_count - 1) * every_trips + 1
        )
    )
    if result.trace is None or result.trace.shape != (row_count, pulse_count):
        raise NonconformingError(f"the trace does not have shape {(row_count, pulse_count)}")
    last_words = result.adc_words[0, first_pulse : first_pulse + pulse_count]
    assert_conforms(
        np.array_equal(result.trace[-1], last_words), "the trace's last row is not the last trip"
    )


def check_request_validation(fixture: ConformanceFixture) -> None:
    """Invalid requests raise errors. None exceeds a limit, in case the machine runs it anyway."""
    machine = fixture.machine
    spec = fixture.spec
    valid_request = fixture.build_uncoupled_request()
    one_column = np.zeros(1, np.int32)
    excess_pulse_count = spec.pulses + 1
    invalid_calls: dict[str, Callable[[], object]] = {
        "more pulses than its capacity": partial(
            machine.load,
            Load(
                pulses=excess_pulse_count,
                columns=one_column,
                words=np.zeros((1, excess_pulse_count), np.int8),
            ),
        ),
        "a coupling on the diagonal": partial(
            machine.load, Load(pulses=1, columns=one_column, words=np.ones((1, 1), np.int8))
        ),
        "fields of the wrong length": partial(
            machine.anneal,
            replace(valid_request, fields=np.zeros(fixture.pulse_count + 1, np.int64)),
        ),
        "a value whose column is not loaded": partial(
            machine.anneal, replace(valid_request, values=np.ones(fixture.pulse_count, np.int32))
        ),
        "an empty pump table": partial(machine.anneal, replace(valid_request, pump=np.zeros(0))),
        "a capture past the last pulse": partial(
            machine.anneal,
            replace(valid_request, capture=Capture(first_pulse=fixture.pulse_count, pulses=1)),
        ),
        "a probe of more pulses than its capacity": partial(
            machine.probe,
            Probe(
                pump_words=np.zeros(1, np.int16), drive_words=np.zeros(excess_pulse_count, np.int16)
            ),
        ),
    }
    for label, call in invalid_calls.items():
        _assert_raises(InputError, call, label)
    unknown_id_request = replace(valid_request, couplings_id=valid_request.couplings_id ^ (1 << 40))
    _assert_raises(
        UnknownCouplingsError, partial(machine.anneal, unknown_id_request), "an unknown matrix"
    )
    machine.configure(Configure())
    fixture.anneal(valid_request)  # Rejected requests must not invalidate the matrix.


def check_calibration(fixture: ConformanceFixture) -> None:
    """With maximum ADC offsets, `slot_signs` alone determines the signs, whatever the optics do."""
    spec = fixture.spec
    max_offset_calibration = Calibration(
        pump_threshold_word=fixture.description.pump_threshold_word,
        adc_offset_words=np.full(spec.pulses, spec.adc_max, np.int16),
    )
    for sign in (1, -1):
        slot_signs = np.full(spec.pulses, sign, np.int8)
        fixture.machine.configure(
            Configure(calibration=replace(max_offset_calibration, slot_signs=slot_signs))
        )
        fixture.assert_signs(
            fixture.build_uncoupled_request(),
            np.full(fixture.pulse_count, sign < 0),
            "adc_offset_words and slot_signs do not decide the signs",
        )


def check_abort(fixture: ConformanceFixture) -> None:
    """`abort` from another thread raises `AbortedError` in a run, and the machine recovers."""
    machine = fixture.machine
    short_request = fixture.build_uncoupled_request()
    for seed in range(_MAX_ABORT_ATTEMPTS):
        long_request = replace(short_request, round_trips=MAX_ROUND_TRIPS, seed=seed)
        run_error, was_running = _run_and_abort(machine, long_request)
        assert_conforms(machine.status().state != "running", "the state stays running after abort")
        fixture.anneal(short_request)  # The machine must run again; this also waits for its locks.
        if not isinstance(run_error, LockLostError):
            assert_conforms(isinstance(run_error, AbortedError), "the run raised no AbortedError")
            assert_conforms(was_running, "the state was never running during the run")
            return
    raise CheckSkippedError("a lock was lost in every run before it could be aborted")


def _run_and_abort(machine: Machine, long_request: Anneal) -> tuple[Exception | None, bool]:
    """Return the run's exception, if any, and whether the state was ever "running"."""
    run_errors: list[Exception] = []

    def run_anneal() -> None:
        try:
            machine.anneal(long_request)
        except Exception as error:
            run_errors.append(error)

    def wait_until(condition: Callable[[], bool], on_poll: Callable[[], None]) -> bool:
        deadline = time.monotonic() + _ABORT_TIMEOUT_S
        while not (is_met := condition()) and thread.is_alive() and time.monotonic() < deadline:
            on_poll()
            thread.join(0.002)
        return is_met

    thread = threading.Thread(target=run_anneal, daemon=True)
    thread.start()
    try:
        was_running = wait_until(lambda: machine.status().state == "running", lambda: None)
    finally:
        wait_until(lambda: False, machine.abort)
    assert_conforms(
        not thread.is_alive(), f"the run continued for {_ABORT_TIMEOUT_S:g} s after abort"
    )
    return run_errors[0] if run_errors else None, was_running


def _assert_raises(error_type: type[Exception], call: Callable[[], object], label: str) -> None:
    try:
        retry_on_lock_loss(call)
    except error_type:
        return
    except Exception as error:
        raise NonconformingError(f"{label} raised {error!r}, not {error_type.__name__}") from None
    raise NonconformingError(f"the machine accepted {label}")
