"""Random valid requests that cover the full range of every word and table."""

import numpy as np
from msgspec.structs import replace
from signals import generate_random_words

from cimcs_protocol.messages import (
    Anneal,
    Calibration,
    Capture,
    Configure,
    Feedback,
    IdleState,
    Load,
    Probe,
)
from cimcs_protocol.spec import DENSE_LAWS
from cimcs_protocol.words import get_coupling_dtype, get_max_signed_value


def generate_random_configure(rng, spec):
    pulses = spec.pulses
    dac_max = spec.dac_max
    calibration = Calibration(
        drive_delay_slots=int(rng.integers(spec.max_drive_delay_slots + 1)),
        polarity=int(rng.choice([-1, 1])),
        drive_gains=rng.uniform(0, 2, pulses),
        drive_offset_words=generate_random_words(rng, spec.dac_bits, pulses, True).astype(np.int16),
        adc_offset_words=generate_random_words(rng, spec.adc_bits, pulses, True).astype(np.int16),
        slot_signs=rng.choice([-1, 1], pulses).astype(np.int8),
        modulator_table=rng.integers(0, dac_max + 1, dac_max + 1).astype(np.int16),
    )
    idle = IdleState(
        drive_word=int(rng.integers(-dac_max - 1, dac_max + 1)),
        pump_word=int(rng.integers(1, dac_max + 1)),
        reserved_pump_word=int(rng.integers(1, dac_max + 1)),
    )
    return Configure(calibration=calibration, idle=idle)


def generate_random_anneal(rng, machine, pulses, max_columns=64, law=None, **overrides):
    """Load random couplings, and return a request whose sums may reach the overflow limit.

    With a `law`, the request has random `feedback`, and captures the error variables.
    """
    spec = machine.spec
    sum_max = get_max_signed_value(spec.sum_bits)
    values = generate_random_words(rng, spec.value_bits, pulses)
    values[rng.permutation(pulses)[max_columns:]] = 0
    while (max_change := int(np.abs(values).sum()) << (spec.coupling_bits - 1)) > sum_max:
        values = np.sign(values) * (np.abs(values) // 2)
    columns = rng.permutation(np.flatnonzero(values)).astype(np.int32)
    words = generate_random_words(rng, spec.coupling_bits, (columns.size, pulses))
    words[np.arange(columns.size), columns] = 0
    load = Load(
        pulses=pulses, columns=columns, words=words.astype(get_coupling_dtype(spec.coupling_bits))
    )

    # Most runs keep the flips' effect within the DAC's range; the others use full-width words.
    typical_bits = min((max_change // max(columns.size, 1)).bit_length() + 2, spec.sum_bits)
    bits = int(rng.choice([typical_bits, typical_bits, spec.sum_bits]))
    max_gain = get_max_signed_value(spec.gain_bits) / spec.dac_max / 2.01
    trips = int(rng.integers(4, 12))
    random_fields = {
        "couplings_id": machine.load(load),
        "values": values.astype(np.int32),
        "reference": rng.random(pulses) < 0.5,
        "fields": np.clip(
            generate_random_words(rng, bits, pulses), max_change - sum_max, sum_max - max_change
        ),
        "threshold": int(generate_random_words(rng, bits, 1, True)[0]),
        "gain": min(2.0 ** (rng.uniform(0, 4) - bits), max_gain),
        "signed": bool(rng.integers(2)),
        "pump": rng.uniform(0, 1.9, rng.integers(1, min(trips, spec.pump_table_words) + 1)),
        "round_trips": trips,
        "hold_off_trips": int(rng.integers(4)),
        "flip_limit": int(rng.choice([spec.flips_per_trip, rng.integers(spec.flips_per_trip) + 1])),
        "capture": generate_random_capture(rng, spec, pulses, trips),
    }
    request = Anneal(**{**random_fields, **overrides})
    if law is None:
        return request
    return replace(
        request,
        feedback=generate_random_feedback(rng, spec, request, law, bits),
        capture=request.capture and replace(request.capture, errors=True),
        seed=int(rng.integers(1 << 32)),
    )


def generate_random_feedback(rng, spec, request, law, field_bits):
    """Return a `Feedback` with every term of `law`, each from negligible to saturating."""
    pulses = request.values.size
    full_scale = spec.adc_full_scale

    def draw_log_uniform(minimum, maximum):
        return float(np.exp(rng.uniform(np.log(minimum), np.log(maximum))))

    def draw_schedule(minimum, maximum):
        """A quarter of the entries are at a limit."""
        margin = (maximum - minimum) / 6
        points = rng.uniform(minimum - margin, maximum + margin, request.pump.size)
        return points.clip(minimum, maximum)

    terms = {}
    if law in DENSE_LAWS:
        terms["amplitude_limit"] = full_scale * draw_log_uniform(1 / 31, 2)
    else:
        max_coupling = (get_max_signed_value(field_bits) - abs(request.threshold)) // pulses
        terms["uniform_coupling"] = int(rng.integers(-max_coupling, max_coupling + 1))
    if law == "momentum":
        for name in ("self_gain", "momentum"):
            terms[name] = float(rng.choice([-1, 1])) * draw_log_uniform(0.05, 5) / full_scale
        terms["integrator_limit"] = full_scale * float(rng.choice([0, 0.02, 0.3, 2]))
    if law in ("momentum", "amplitude-control"):
        period_trips = int(rng.choice([1, 1, 2, 4]))
        terms |= {
            "error_rate": float(rng.choice([1, 0.3, draw_log_uniform(1e-4, 1)])) / period_trips,
            "error_period_trips": period_trips,
            "target_amplitude": draw_schedule(full_scale / 16, full_scale),
            "error_min": draw_log_uniform(2**-11, 1),
            "error_max": float(rng.choice([15.99, draw_log_uniform(1, 4)])),
        }
    return Feedback(
        law=law,
        gain_schedule=draw_schedule(0, 1),
        start_drive=rng.uniform(0, spec.drive_full_scale),
        start_trips=int(rng.integers(4)),
        random_gauge=bool(rng.integers(2)),
        linear_fields=generate_random_words(rng, field_bits, pulses, True),
        **terms,
    )


def generate_random_probe(rng, spec, pulses):
    pump_words = rng.integers(0, spec.dac_max + 1, min(3, spec.pump_table_words))
    return Probe(
        pump_words=pump_words.astype(np.int16),
        drive_words=generate_random_words(rng, spec.dac_bits, pulses).astype(np.int16),
        trips_per_pump_word=2,
        drive_start_trip=int(rng.integers(3)),
        drive_stop_trip=int(rng.integers(3, 6)),
        capture=generate_random_capture(rng, spec, pulses, 2 * pump_words.size),
    )


def generate_random_capture(rng, spec, pulses, trips):
    every_trips = int(rng.integers(1, 4))
    first = int(rng.integers(pulses))
    count = min(
        int(rng.integers(pulses - first)) + 1, spec.capture_words // -(-trips // every_trips)
    )
    return Capture(pulses=count, first_pulse=first, every_trips=every_trips) if count else None
