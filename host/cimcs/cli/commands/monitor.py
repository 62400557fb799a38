"""`cimcs monitor`."""

import click

from cimcs.cli.options import add_address_argument


@click.command()
@add_address_argument
@click.option("--once", is_flag=True, help="Print the view once, and exit.")
def command(address: str, once: bool) -> None:
    """Watch a served machine live, until Ctrl-C.

    It shows the pulses' amplitudes, flips, saturation and discarded runs. It needs no lease, does
    not slow the machine, and waits for a server that restarts. Sent to a file or a pipe, it logs
    one line a second.

    \b
    Examples:
      cimcs monitor tcp://127.0.0.1:5555
      cimcs monitor >> overnight.log
    """
    from contextlib import closing, suppress

    from rich.console import Console
    from rich.live import Live

    from cimcs.cli.monitor.telemetry_history import stream_snapshots
    from cimcs.cli.monitor.view import format_log_line, render_snapshot

    console = Console()
    with suppress(KeyboardInterrupt), closing(stream_snapshots(address)) as snapshots:
        first_snapshot = next(snapshots)
        if once:
            console.print(render_snapshot(first_snapshot, console.width))
        elif console.is_terminal:
            with Live(
                render_snapshot(first_snapshot, console.width), console=console, auto_refresh=False
            ) as live:
                for snapshot in snapshots:
                    live.update(render_snapshot(snapshot, console.width), refresh=True)
        else:
            last_logged = first_snapshot
            click.echo(format_log_line(first_snapshot))
            for snapshot in snapshots:
                if snapshot.outage or snapshot.seen_at >= last_logged.seen_at + 1:
                    click.echo(format_log_line(last_logged := snapshot))
