"""Measure the feedback's delays and polarity with random drive patterns on an unpumped ring.

Each pattern is correlated with the detector's readings. If the pulses do not follow the pattern,
the correlation is standard normal for any detector gain, offset and noise. An inverted run changes
only its sign.
"""

import bisect
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cimcs.lab.prober import Prober
from cimcs_protocol.errors import MachineError
from cimcs_protocol.messages import Probe

_PATTERN_COUNT = 24
_PATTERN_PULSE_COUNT = 512
_RESPONSE_LIFETIMES = 2.0
# Noise alone gives a mean square correlation above this with probability 10^-10.
_DETECTION_THRESHOLD = 4.0
_CANDIDATE_DELAYS_TRIPS = (16, 1024)
# If 30% of runs are inverted, the wrong polarity reaches this margin with probability 10^-9.
_MIN_VOTE_MARGIN = 25
_MAX_VOTE_COUNT = 2400


def find_drive_delay_slots(prober: Prober) -> int:
    """Return how many slots early the drive arrives. The controller's delay must be set to 0."""
    for delay_trips in _CANDIDATE_DELAYS_TRIPS:
        patterns, readings = _send_patterns(
            prober, delay_trips + prober.count_round_trips(_RESPONSE_LIFETIMES)
        )
        scores = [np.correlate(*pair, "full") for pair in zip(patterns, readings, strict=True)]
        power = np.mean(np.square(scores), axis=0)
        if power.max() > _DETECTION_THRESHOLD:
            break
    else:
        raise MachineError(
            "no pulse responds to the drive: check the injection path, the detector and the "
            "drive limit"
        )
    early_slots = int(power.argmax() - power.size // 2)
    max_delay_slots = prober.spec.max_drive_delay_slots
    if early_slots < 0:
        raise MachineError(f"the drive arrives {-early_slots} slots late: shorten its path")
    if early_slots > max_delay_slots:
        raise MachineError(
            f"the drive arrives {early_slots} slots early, but max_drive_delay_slots is "
            f"{max_delay_slots}: lengthen its path, or raise max_drive_delay_slots"
        )
    return early_slots


def find_loop_delay_trips(prober: Prober) -> int:
    """Return the length, in round trips, of the shortest run whose last trip shows the drive."""

    def is_drive_detected(round_trips: int) -> bool:
        return bool(np.mean(_measure_correlations(prober, round_trips) ** 2) > _DETECTION_THRESHOLD)

    upper_bound_trips = 1
    while not is_drive_detected(upper_bound_trips):
        if upper_bound_trips >= _CANDIDATE_DELAYS_TRIPS[-1]:
            raise MachineError(
                f"the pulses do not follow the drive within {upper_bound_trips} round trips "
                "after drive_delay_slots is applied"
            )
        upper_bound_trips *= 2
    return bisect.bisect_left(
        range(upper_bound_trips), True, lo=upper_bound_trips // 2 + 1, key=is_drive_detected
    )


def find_polarity(prober: Prober, loop_delay_trips: int) -> Literal[-1, 1]:
    """Return the sign of the injection in the majority of runs."""
    vote_margin = 0
    round_trips = loop_delay_trips + prober.count_round_trips(_RESPONSE_LIFETIMES)
    for _ in range(_MAX_VOTE_COUNT // _PATTERN_COUNT):
        vote_margin += int(np.sign(_measure_correlations(prober, round_trips)).sum())
        if abs(vote_margin) >= _MIN_VOTE_MARGIN:
            break
    return 1 if vote_margin >= 0 else -1


def _measure_correlations(prober: Prober, round_trips: int) -> NDArray[np.float64]:
    correlations: NDArray[np.float64] = np.vecdot(*_send_patterns(prober, round_trips))
    return correlations


def _send_patterns(
    prober: Prober, round_trips: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return random ±1 patterns and their readings, both of shape (patterns, pulses).

    Each slot's mean is subtracted from the readings, and each row is normalised to unit length.
    """
    spec = prober.spec
    pulse_count = min(spec.pulses, _PATTERN_PULSE_COUNT + spec.max_drive_delay_slots)
    patterns = prober.rng.choice([-1.0, 1.0], (_PATTERN_COUNT, pulse_count))
    zero_pump = np.zeros(1, np.int16)
    probes = (
        Probe(pump_words=zero_pump, drive_words=words, trips_per_pump_word=round_trips)
        for words in prober.encode_drive_words(prober.max_drive_word // 2, patterns < 0)
    )
    readings = np.array([prober.run_probe(probe).adc_words for probe in probes], np.float64)
    readings -= readings.mean(axis=0)
    return patterns, readings / np.maximum(np.linalg.norm(readings, axis=1, keepdims=True), 1e-9)
