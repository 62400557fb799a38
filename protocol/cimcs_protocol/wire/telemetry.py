"""The records that a server publishes to every authorised subscriber."""

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.messages import Status
from cimcs_protocol.schema import Record

TELEMETRY_PERIOD_S = 0.2


class Totals(Record, frozen=True, kw_only=True):
    """Counts since the server started, so a dropped sample loses none. Each repeat is an anneal."""

    anneals: int = 0
    pulse_trips: int = 0
    flips: int = 0
    saturations: int = 0
    adc_clips: int = 0


class Telemetry(Record, frozen=True, kw_only=True):
    """One sample of the telemetry feed."""

    boot_id: str
    uptime_s: float
    status: Status
    totals: Totals
    adc_words: NDArray[np.int16]  # At the end of the last run
