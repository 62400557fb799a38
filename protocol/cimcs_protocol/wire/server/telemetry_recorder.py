"""Accumulates the counters that the server publishes."""

import time

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.messages import Anneal, AnnealResult, ProbeResult, Status
from cimcs_protocol.wire.telemetry import Telemetry, Totals


class TelemetryRecorder:
    """Recording adds to the latency of every anneal, so it only sums counters."""

    def __init__(self, boot_id: str) -> None:
        self._boot_id = boot_id
        self._started_at = time.monotonic()
        self._totals = Totals()
        self._adc_words: NDArray[np.int16] = np.zeros(0, np.int16)

    def record_anneal(self, request: Anneal, result: AnnealResult) -> None:
        totals = self._totals
        self._totals = Totals(
            anneals=totals.anneals + request.repeats,
            pulse_trips=totals.pulse_trips + result.signs.size * request.round_trips,
            flips=totals.flips + sum(result.flips.tolist()),
            saturations=totals.saturations + sum(result.saturations.tolist()),
            adc_clips=totals.adc_clips + sum(result.adc_clips.tolist()),
        )
        self._adc_words = result.adc_words[-1]

    def record_probe(self, result: ProbeResult) -> None:
        self._adc_words = result.adc_words

    def build_sample(self, status: Status) -> Telemetry:
        return Telemetry(
            boot_id=self._boot_id,
            uptime_s=time.monotonic() - self._started_at,
            status=status,
            totals=self._totals,
            adc_words=self._adc_words,
        )
