"""Checks of the feedback laws that a machine lists. Each is skipped if it lacks the law."""

import numpy as np
from msgspec.structs import replace

from cimcs_protocol.conformance.feedback import build_coupled_pairs
from cimcs_protocol.conformance.fixture import (
    CheckSkippedError,
    ConformanceFixture,
    require_min_successes,
)
from cimcs_protocol.feedback import UNIT_WEIGHT
from cimcs_protocol.messages import Anneal, Capture, Feedback
from cimcs_protocol.spec import FeedbackLaw


def check_gain_schedule_and_start(fixture: ConformanceFixture) -> None:
    """A gain schedule of 0 removes the fields' drive, and a random start drives the pulses."""
    request = _build_enabled_request(fixture, "momentum")
    undriven = Feedback(gain_schedule=np.zeros(1))
    _assert_amplifies(fixture, request, undriven, Feedback(), "raising gain_schedule")
    start = replace(undriven, start_drive=fixture.drive, start_trips=fixture.trip_count - 1)
    _assert_amplifies(fixture, request, undriven, start, "start_drive")


def check_gauge_and_best_state(fixture: ConformanceFixture) -> None:
    """Under a random gauge, the best state has the fields' signs and its exact energy."""
    request = _build_enabled_request(fixture, "momentum")
    request = replace(request, feedback=Feedback(random_gauge=True, linear_fields=request.fields))
    lowest_energy = -2 * fixture.pulse_count * fixture.half_product

    def has_expected_best_state() -> bool:
        result = fixture.anneal(request)
        has_best_signs = np.all(result.best_signs == fixture.pattern)
        return bool(has_best_signs and result.best_energies == lowest_energy)

    def has_reported_gauge() -> bool:
        result = fixture.anneal(request)
        raw_signs = np.sign(fixture.remove_adc_offsets(result)) * np.where(fixture.pattern, 1, -1)
        return bool(np.all(result.slot_signs == raw_signs))

    require_min_successes(has_expected_best_state, "the best state or its energy is wrong")
    require_min_successes(has_reported_gauge, "the ADC words do not have the signs of slot_signs")


def check_momentum_law(fixture: ConformanceFixture) -> None:
    """Negative gains on X and on X′ lower the amplitudes, and the integrator raises them."""
    request = _build_enabled_request(fixture, "momentum")
    plain = Feedback(law="momentum")
    damped = replace(plain, self_gain=-0.6)
    _assert_amplifies(fixture, request, damped, plain, "raising self_gain to 0")
    delayed = replace(damped, momentum=0.6)  # g X + m (X − X′) = −0.6 X′
    _assert_amplifies(fixture, request, delayed, plain, "removing the term in X′")
    if fixture.spec.drive_limit == 1:  # The integrator saturates the drive.
        weak = replace(plain, gain_schedule=np.array([0.2]))
        integrated = replace(weak, integrator_limit=fixture.spec.adc_full_scale)
        _assert_amplifies(fixture, request, weak, integrated, "integrator_limit")


def check_amplitude_law(fixture: ConformanceFixture) -> None:
    """Sources act like signs above `amplitude_limit`, and by half far below it."""
    _require_law(fixture, "amplitude")
    pairs = build_coupled_pairs(fixture, fixture.pulse_count)
    clamped = Feedback(law="amplitude", amplitude_limit=fixture.spec.adc_full_scale / 31)
    fixture.assert_signs(
        replace(pairs.request, feedback=clamped),
        pairs.coupled_signs,
        "with clamped amplitudes, the signs are not those of Eq. 6",
    )
    # Half of a source's coupling cancels its target's field.
    linear = replace(clamped, amplitude_limit=100 * fixture.spec.adc_full_scale)
    fixture.assert_amplifies(
        replace(pairs.request, feedback=linear),
        replace(pairs.request, feedback=clamped),
        "a high amplitude_limit does not weaken the couplings",
        pulses=slice(fixture.pulse_count // 2, None),
    )


def check_amplitude_control_law(fixture: ConformanceFixture) -> None:
    """Below the target amplitude, e rises from 1 to `error_max` and multiplies the drive."""
    request = _build_enabled_request(fixture, "amplitude-control")
    uncontrolled = Feedback(law="amplitude", gain_schedule=np.array([1 / 3]))
    controlled = replace(
        uncontrolled,
        law="amplitude-control",
        error_rate=0.75,
        error_max=3.0,
        target_amplitude=np.array([fixture.spec.adc_full_scale]),
    )
    _assert_amplifies(fixture, request, uncontrolled, controlled, "a high target_amplitude")
    row_count = min(2, fixture.spec.capture_words)
    capture = Capture(pulses=1, every_trips=fixture.trip_count + 1 - row_count, errors=True)
    captured = replace(request, feedback=controlled, capture=capture)
    expected_words = [[UNIT_WEIGHT], [3 * UNIT_WEIGHT]][:row_count]
    require_min_successes(
        lambda: np.all(fixture.anneal(captured).error_trace == np.array(expected_words)),
        "error_trace does not rise from 1 to error_max",
    )


def _require_law(fixture: ConformanceFixture, law: FeedbackLaw) -> None:
    if law not in fixture.description.feedback_laws:
        raise CheckSkippedError(f"the machine does not list the law {law!r}")


def _build_enabled_request(fixture: ConformanceFixture, law: FeedbackLaw) -> Anneal:
    """Build an uncoupled anneal with non-zero values, since a law ignores the other pulses."""
    _require_law(fixture, law)
    pulse_count = fixture.pulse_count
    request = fixture.build_uncoupled_request(values=np.ones(pulse_count, np.int32))
    zero_columns = {(j, j): 0 for j in range(pulse_count)}
    return replace(request, couplings_id=fixture.load_entries(pulse_count, zero_columns))


def _assert_amplifies(
    fixture: ConformanceFixture, request: Anneal, weak: Feedback, strong: Feedback, change: str
) -> None:
    fixture.assert_amplifies(
        replace(request, feedback=weak),
        replace(request, feedback=strong),
        f"{change} does not increase the pulse amplitudes",
    )
