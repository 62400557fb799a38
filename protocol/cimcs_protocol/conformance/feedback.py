"""Checks that the loop computes Eq. 5-6, and that pump and drive reach the optics."""

import itertools
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs_protocol.conformance.fixture import (
    CheckSkippedError,
    ConformanceFixture,
    NonconformingError,
    assert_conforms,
    require_min_successes,
)
from cimcs_protocol.limits import get_max_pump
from cimcs_protocol.messages import Anneal, Probe
from cimcs_protocol.words import get_max_signed_value

# The largest slot offset that passes, as a drive of Eq. 18. It exceeds the field that leaks
# through a modulator with 30 dB of extinction, which calibration cannot remove.
_WEAK_DRIVE = 0.04
# A pulse with a random sign has fewer successes than this once in 18,000 checks.
_WEAK_DRIVE_MIN_SUCCESS_COUNT = 6
_WEAK_DRIVE_RUN_COUNT = 32


class CoupledPairs(NamedTuple):
    request: Anneal
    coupled_signs: NDArray[np.bool_]  # The expected result
    uncoupled_signs: NDArray[np.bool_]  # The result of the fields alone


def build_coupled_pairs(fixture: ConformanceFixture, pulse_count: int) -> CoupledPairs:
    """Load a matrix that couples source pulses, at low indices, to target pulses, at high ones.

    A source has the sign of its own field. If that differs from its reference, its target must
    flip; otherwise it must not. The matrix is asymmetric, and is loaded in two batches.
    """
    if pulse_count < 2:
        raise CheckSkippedError("a single pulse has no couplings")
    fields = np.full(pulse_count, -fixture.half_product, np.int64)
    values = np.zeros(pulse_count, np.int32)
    reference = np.zeros(pulse_count, np.bool_)
    cases = itertools.product((True, False), (True, False), (1, -1), (1, -1))
    entries = {}
    flipped_targets = []
    for source, case in zip(range(fixture.pulse_count // 2), itertools.cycle(cases)):
        source_flips, source_is_up, value_sign, coupling_sign = case
        target = pulse_count - 1 - source
        entries[target, source] = coupling_sign * fixture.coupling
        values[source] = value_sign * fixture.value
        reference[source] = source_is_up != source_flips
        fields[source] = fixture.half_product if source_is_up else -fixture.half_product
        # Eq. 6 subtracts coupling x value x (σ − ref) from this field, which reverses its sign.
        fields[target] = (
            fixture.half_product * value_sign * coupling_sign * (1 if source_is_up else -1)
        )
        flipped_targets += [target] if source_flips else []
    batches = [dict(list(entries.items())[start::2]) for start in (0, 1)]
    couplings_id = fixture.load_entries(pulse_count, batches[0])
    second_id = fixture.load_entries(pulse_count, batches[1], couplings_id=couplings_id)
    assert_conforms(second_id == couplings_id, "adding columns to a matrix changed its id")
    coupled_signs = fields > 0
    coupled_signs[flipped_targets] ^= True
    request = fixture.build_request(couplings_id, fields, values=values, reference=reference)
    return CoupledPairs(request, coupled_signs, fields > 0)


def check_field_response(fixture: ConformanceFixture) -> None:
    """An uncoupled pulse ends with the sign of its field."""
    failure_message = "uncoupled pulses do not follow their drive: is the machine calibrated?"
    fixture.assert_signs(fixture.build_uncoupled_request(), fixture.pattern, failure_message)


def check_slot_offsets(fixture: ConformanceFixture) -> None:
    """No pulse has an offset that outweighs a weak drive of either sign."""
    drive = min(_WEAK_DRIVE, fixture.drive)
    request = fixture.build_uncoupled_request(
        gain=drive / fixture.half_product,
        pump=np.array([min(0.75, get_max_pump(fixture.description))]),  # Gain, but no oscillation
    )
    for sign in (1, -1):
        signed_request = replace(request, fields=sign * request.fields)
        success_counts = np.zeros(fixture.pulse_count, np.int64)
        for _ in range(_WEAK_DRIVE_RUN_COUNT):
            agrees = fixture.anneal(signed_request).signs[0] == (signed_request.fields > 0)
            success_counts += agrees if agrees.mean() >= 0.5 else ~agrees  # A run may be inverted.
            if not (biased_mask := success_counts < _WEAK_DRIVE_MIN_SUCCESS_COUNT).any():
                break
        else:
            raise NonconformingError(
                f"{biased_mask.sum()} of {fixture.pulse_count} pulses, first pulse "
                f"{biased_mask.argmax()}, have an offset that outweighs a drive of {drive:g}: "
                "run cimcs calibrate"
            )


def check_threshold_and_signedness(fixture: ConformanceFixture) -> None:
    """The drive has the sign of |h| − η if `signed`, and of h − η otherwise."""
    step = fixture.half_product
    levels = np.resize(np.array([-2, 2, 0, 0], np.int64), fixture.pulse_count)
    request = fixture.build_uncoupled_request(fields=levels * step, threshold=step, signed=True)
    fixture.assert_signs(request, levels != 0, "with signed, the signs are not those of |h| − η")
    request = replace(request, fields=np.abs(levels) * step, signed=False)
    fixture.assert_signs(request, levels != 0, "the signs are not those of h − η")


def check_couplings(fixture: ConformanceFixture) -> None:
    """A source's flip changes its target's field as in Eq. 6."""
    pairs = build_coupled_pairs(fixture, fixture.pulse_count)
    fixture.assert_signs(pairs.request, pairs.coupled_signs, "the signs are not those of Eq. 6")


def check_couplings_at_capacity(fixture: ConformanceFixture) -> None:
    """Eq. 6 also holds between the first and last pulses at full capacity."""
    pairs = build_coupled_pairs(fixture, fixture.spec.pulses)
    # The middle pulses alternate in sign, so that an AC-coupled detector receives a zero mean.
    middle_indices = np.arange(
        fixture.pulse_count // 2, fixture.spec.pulses - fixture.pulse_count // 2
    )
    pairs.request.fields[middle_indices[::2]] *= -1
    end_indices = np.delete(np.arange(fixture.spec.pulses), middle_indices)
    require_min_successes(
        lambda: np.array_equal(
            fixture.anneal(pairs.request).signs[0, end_indices], pairs.coupled_signs[end_indices]
        ),
        "at full capacity, the signs are not those of Eq. 6",
    )


def check_hold_off_and_flip_limit(fixture: ConformanceFixture) -> None:
    """No flip is applied during the hold-off, and at most `flip_limit` in one trip."""
    pairs = build_coupled_pairs(fixture, fixture.pulse_count)
    held_off = replace(pairs.request, hold_off_trips=fixture.trip_count)
    assert_conforms(
        fixture.anneal(held_off).flips[0] == 0, "flips were applied during the hold-off"
    )
    fixture.assert_signs(held_off, pairs.uncoupled_signs, "couplings acted during the hold-off")
    last_trip_only = replace(pairs.request, hold_off_trips=fixture.trip_count - 1, flip_limit=1)
    require_min_successes(
        lambda: fixture.anneal(last_trip_only).flips[0] == 1,
        "one trip with flip_limit=1 did not count one flip",
    )


def check_saturation_count(fixture: ConformanceFixture) -> None:
    """`saturations` is 0 at zero gain, and positive for a drive beyond full scale."""
    spec = fixture.spec
    assert_conforms(
        fixture.anneal(fixture.build_uncoupled_request(gain=0.0)).saturations[0] == 0,
        "saturations is not 0 at gain=0",
    )
    if spec.drive_limit < 1:
        raise CheckSkippedError(f"a saturated drive would exceed drive_limit={spec.drive_limit:g}")
    field = get_max_signed_value(spec.sum_bits) // 2
    fields = np.where(fixture.pattern, field, -field).astype(np.int64)
    request = fixture.build_uncoupled_request(fields=fields, gain=4 * spec.drive_full_scale / field)
    assert_conforms(
        fixture.anneal(request).saturations[0] > 0,
        "saturations is 0 for a drive of 4 times drive_full_scale",
    )


def check_pump_gain(fixture: ConformanceFixture) -> None:
    """The pump increases the mean amplitude by over 25%."""
    pump = min(1.0, get_max_pump(fixture.description))
    if pump < 0.5:
        raise CheckSkippedError(f"the pump limit, p = {pump:.3g}, is below 0.5")
    unpumped = fixture.build_uncoupled_request(gain=0.4 * fixture.drive / fixture.half_product)
    pumped = replace(unpumped, pump=np.array([pump]))
    fixture.assert_amplifies(unpumped, pumped, "the pump does not increase the pulse amplitudes")


def check_probe_drive(fixture: ConformanceFixture) -> None:
    """The drive acts until `drive_stop_trip`. Words are raw, so either polarity passes."""
    spec = fixture.spec
    word = int(fixture.drive / spec.drive_full_scale * spec.dac_max)

    def measure_response(drive_stop_trip: int) -> float:
        plus, minus = (
            fixture.probe(
                Probe(
                    pump_words=np.zeros(1, np.int16),
                    drive_words=np.full(fixture.pulse_count, sign * word, np.int16),
                    trips_per_pump_word=fixture.trip_count,
                    drive_stop_trip=drive_stop_trip,
                )
            ).adc_words.mean()
            for sign in (1, -1)
        )
        return float(abs(plus - minus) / 2 * spec.adc_full_scale / spec.adc_max / fixture.drive)

    require_min_successes(
        lambda: measure_response(fixture.trip_count) > 0.25,
        "opposite drive_words give similar adc_words",
    )
    require_min_successes(
        lambda: measure_response(1) < 0.25, "the drive continues after drive_stop_trip"
    )
