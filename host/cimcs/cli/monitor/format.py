"""A machine's description and status as text, for `cimcs status` and `cimcs monitor`."""

from cimcs_protocol.messages import Description, Status
from cimcs_protocol.outputs import format_outputs
from cimcs_protocol.wire.envelope import sanitise_text


def format_machine_rows(description: Description) -> dict[str, str]:
    """Return the text of each row of the machine's description, by row label."""
    spec = description.controller
    versions = ", ".join(f"{name} {version}" for name, version in description.versions.items())
    return {
        "machine": sanitise_text(f"{description.kind}, {spec.pulses} pulses"),
        "words": (
            f"{spec.coupling_bits}-bit couplings, {spec.value_bits}-bit values, "
            f"{spec.adc_bits}-bit ADC, {spec.dac_bits}-bit DAC"
        ),
        "loop": (
            f"delay {description.loop_delay_trips} trips, up to {spec.flips_per_trip} flips a trip"
        ),
        "limits": f"pump {spec.pump_limit:.0%}, drive {spec.drive_limit:.0%} of the DAC's range",
        "versions": sanitise_text(f"{versions}; boot {description.boot_id}"),
    }


def format_status_rows(status: Status) -> dict[str, str]:
    """Return the text of each row of the machine's status, by row label."""
    flags = f" ({', '.join(status.flags)})" if status.flags else ""
    return {
        "state": sanitise_text(status.state + flags),
        "outputs": format_outputs(status),
        "calibrated": "yes" if status.calibrated else "no",
        "lease": sanitise_text(status.lease_holder or "free"),
        "runs": f"{status.runs}, of which {status.discarded_runs} discarded",
    }
