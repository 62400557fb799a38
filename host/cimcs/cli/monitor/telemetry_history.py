"""Subscribe to a server's telemetry across restarts, and convert its totals to rates."""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from cimcs.serving.connection import connect
from cimcs_protocol.errors import MachineError
from cimcs_protocol.messages import Description, Status
from cimcs_protocol.wire.client.telemetry_subscriber import subscribe_to_telemetry
from cimcs_protocol.wire.telemetry import TELEMETRY_PERIOD_S, Telemetry

_TELEMETRY_TIMEOUT_S = 3.0
_MAX_HISTORY_SAMPLES = 200
_RECENT_SAMPLE_COUNT = round(2 / TELEMETRY_PERIOD_S)


class Rates(NamedTuple):
    anneals_per_s: float
    flips_per_anneal: float
    saturated_fraction: float  # of drive words
    adc_clipped_fraction: float  # of ADC words
    discarded_fraction: float  # of runs

    @classmethod
    def compute_from_samples(cls, old: Telemetry, new: Telemetry) -> "Rates":
        """Return the mean rates over the interval between two samples of one boot."""

        def compute_increase(name: str) -> int:
            return int(getattr(new.totals, name) - getattr(old.totals, name))

        word_count = max(compute_increase("pulse_trips"), 1)
        anneals = compute_increase("anneals")
        # A host reports a discarded run with its next anneal, which may fall in the next sample.
        discarded = new.status.discarded_runs - old.status.discarded_runs
        return cls(
            anneals_per_s=anneals / (new.uptime_s - old.uptime_s),
            flips_per_anneal=compute_increase("flips") / max(anneals, 1),
            saturated_fraction=compute_increase("saturations") / word_count,
            adc_clipped_fraction=compute_increase("adc_clips") / word_count,
            discarded_fraction=discarded / max(new.status.runs - old.status.runs, discarded, 1),
        )


class MonitorSnapshot(NamedTuple):
    address: str
    description: Description
    samples: tuple[Telemetry, ...]  # At least two, oldest first, all of one boot
    seen_at: float  # Seconds since the epoch
    outage: str | None = None  # The connection error, if the samples are stale

    @property
    def status(self) -> Status:
        """The latest status, with state `running` if the machine is idle between two anneals."""
        previous, latest = (sample.status for sample in self.samples[-2:])
        is_busy = latest.state == "idle" and latest.lease_holder and latest.runs > previous.runs
        return replace(latest, state="running") if is_busy else latest

    @property
    def recent_rates(self) -> Rates:
        return Rates.compute_from_samples(self.samples[-_RECENT_SAMPLE_COUNT:][0], self.samples[-1])

    @property
    def rate_history(self) -> list[Rates]:
        return [Rates.compute_from_samples(old, new) for old, new in pairwise(self.samples)]


def stream_snapshots(address: str) -> Generator[MonitorSnapshot, None, None]:
    """Yield a snapshot for each telemetry sample of the server at `address`.

    Raise `MachineError` if the first connection fails. After a later failure, yield the last
    snapshot with `outage` set, and reconnect after 1 s.
    """
    snapshot = None
    while True:
        try:
            with closing(_stream_until_restart(address)) as snapshots:
                for snapshot in snapshots:
                    yield snapshot
        except MachineError as error:
            if snapshot is None:
                raise
            yield snapshot._replace(seen_at=time.time(), outage=str(error))
            time.sleep(1)


def _stream_until_restart(address: str) -> Generator[MonitorSnapshot, None, None]:
    with connect(address) as machine:
        description = machine.describe()
    samples: deque[Telemetry] = deque(maxlen=_MAX_HISTORY_SAMPLES)
    with (
        connect(address, _TELEMETRY_TIMEOUT_S) as status_client,
        closing(subscribe_to_telemetry(machine.session, _TELEMETRY_TIMEOUT_S)) as subscription,
    ):
        for sample in subscription:
            if sample.boot_id != description.boot_id:
                return
            # Telemetry omits `outputs`, which older subscribers would reject.
            status = replace(sample.status, outputs=status_client.status().outputs)
            samples.append(replace(sample, status=status))
            if len(samples) > 1:
                yield MonitorSnapshot(
                    str(machine.session.address), description, tuple(samples), time.time()
                )
