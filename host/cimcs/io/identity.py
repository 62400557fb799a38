"""The settings that identify stored data: calibrations, idle states, and a sweep's seeds and runs.

A name is a hash of settings, so a new key at its default must not change it. The lists here are
those of version 0.1.0. Never add to them: that would rename everything that users have stored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

# Settings by table name, then by key.
Tables = Mapping[str, Any]

VERSION_1_PROFILES = ("default", "ideal", "ising", "lab", "ntt2016", "stanford2016")
# fmt: off
VERSION_1_KEYS = {
    "problem": frozenset({"size", "alpha", "sparseness", "beta", "source", "correlation"}),
    "controller": frozenset({
        "pulses", "flips_per_trip", "pump_table_words", "capture_words", "erase_trips", "modulator",
        "coupling_bits", "value_bits", "sum_bits", "gain_bits", "adc_bits", "dac_bits",
        "drive_full_scale", "pump_full_scale", "adc_full_scale", "drive_limit", "pump_limit",
        "slots", "first_slot", "reserved_slots", "max_drive_delay_slots", "lanes",
        "samples_per_clock", "clock_mhz", "output_delay_slots",
    }),
    "optics": frozenset({
        "seed", "saturation_photons", "round_trip_lifetimes", "loop_delay_trips",
        "drive_lead_slots", "threshold_pump", "erasure_residue", "modulator_depth_rad",
        "extinction_db", "gain_spread", "offset_spread", "gain_drift", "offset_drift",
        "drift_period_runs", "phase_error_rad", "phase_jitter_rad", "polarity",
        "inversion_probability", "detector_efficiency", "detector_noise", "detector_gain",
        "detector_offset_spread", "ac_coupling_slots", "lock_lifetime_trips", "relock_s",
    }),
}
# fmt: on
# A version 1 value that a shipped profile has changed since: (key, new value) -> the hashed value.
# With the released 15, the core of stanford2016 needs 161 slots for all four laws, and it has 160.
_RELEASED_VALUES = {("max_drive_delay_slots", 7): 15}


def select_identity(tables: Tables, baselines: Sequence[Tables]) -> dict[str, dict[str, Any]]:
    """Return the settings to hash: version 1 keys, and later keys whose value is in no baseline.

    A baseline holds the values that apply when the user sets no later key: the defaults, or the
    shipped profile. A table that has only later keys is omitted if none of them is selected.
    """
    identity = {}
    for table_name, table in tables.items():
        if not isinstance(table, Mapping):  # A profile's format version identifies no machine.
            continue
        baseline_items = [item for base in baselines for item in base.get(table_name, {}).items()]
        selected = {
            key: _RELEASED_VALUES.get((key, value), value)
            if key in VERSION_1_KEYS.get(table_name, ()) and (key, value) in baseline_items
            else value
            for key, value in table.items()
            if key in VERSION_1_KEYS.get(table_name, ()) or (key, value) not in baseline_items
        }
        if selected or table_name in VERSION_1_KEYS:
            identity[table_name] = selected
    return identity
