"""Set operations on the `calibration` and `idle` of a `Configure`, which persist independently."""

from cimcs_protocol.messages import Configure


def merge_settings(old: Configure, new: Configure) -> Configure:
    """Return `old`, overridden by each part that `new` sets."""
    return Configure(calibration=new.calibration or old.calibration, idle=new.idle or old.idle)


def remove_settings(settings: Configure, removed: Configure) -> Configure:
    """Return `settings` without the parts that `removed` sets."""
    return Configure(
        calibration=None if removed.calibration else settings.calibration,
        idle=None if removed.idle else settings.idle,
    )
