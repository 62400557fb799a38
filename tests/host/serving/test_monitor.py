import io
from contextlib import closing

import numpy as np
import pytest
from rich.console import Console

from cimcs.cli.monitor.telemetry_history import MonitorSnapshot, stream_snapshots
from cimcs.cli.monitor.view import format_log_line, render_snapshot
from cimcs_protocol.messages import Status
from cimcs_protocol.wire.telemetry import Telemetry, Totals


@pytest.fixture
def snapshot(journalled_class):
    def make_sample(uptime_s, runs):
        return Telemetry(
            boot_id="b",
            uptime_s=uptime_s,
            status=Status(
                state="idle", runs=runs, discarded_runs=runs // 4, lease_holder="[red]me\x1b[2J"
            ),
            totals=Totals(
                anneals=runs, pulse_trips=1000 * runs, flips=7 * runs, saturations=20 * runs
            ),
            adc_words=np.int16([-8192, 4096, 4096, 4096]),
        )

    samples = make_sample(10.0, 100), make_sample(12.0, 140)
    return MonitorSnapshot("tcp://127.0.0.1:1", journalled_class().describe(), samples, seen_at=0.0)


def render_text(snapshot, width):
    console = Console(file=io.StringIO(), width=width)
    console.print(render_snapshot(snapshot, width))
    return console.file.getvalue()


def test_monitor_view_shows_rates_and_amplitudes(snapshot):
    lines = render_text(snapshot, 80).splitlines()
    assert len(lines) < 24
    words = " ".join(" ".join(lines).split())
    for figure in ("anneals/s 20.0", "flips/anneal 7.0", "saturated 2.0%", "discarded 25.0%"):
        assert figure in words
        assert figure in format_log_line(snapshot)
    assert "state running" in words
    assert "4 pulses, 75% up" in words
    bottom_row = lines[-3][2:-2]
    assert [i for i, block in enumerate(bottom_row) if block != " "] == [0, 76 * 3 // 4]


@pytest.mark.parametrize("width", [20, 80, 300])
def test_monitor_view_at_any_width_shows_lease_holder_as_plain_text(snapshot, width):
    text = render_text(snapshot, width)
    assert "\x1b" not in text + format_log_line(snapshot)
    assert width < 80 or "[red]me" in text


def test_monitor_after_server_restart_follows_new_server(serve_journalled):
    first = serve_journalled()
    with closing(stream_snapshots(first.address)) as snapshots:
        old_boot = next(snapshots).description.boot_id
        first.kill()
        assert "no telemetry" in next(snapshot.outage for snapshot in snapshots if snapshot.outage)
        serve_journalled(bind=first.address)
        new_snapshot = next(snapshot for snapshot in snapshots if not snapshot.outage)
    assert new_snapshot.samples[0].boot_id == new_snapshot.description.boot_id != old_boot
