from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Anneal, Calibration, IdleState
from cimcs_protocol.program import Settings
from cimcs_protocol.spec import ControllerSpec


def build_program(spec, calibration=None, **changes):
    fields = {
        "couplings_id": 0,
        "values": np.zeros(spec.pulses, np.int32),
        "reference": np.zeros(spec.pulses, np.bool_),
        "fields": np.zeros(spec.pulses, np.int64),
        "threshold": 0,
        "gain": 0.0,
        "signed": False,
        "pump": np.zeros(1),
        "round_trips": 10,
    }
    settings = Settings(spec, calibration or Calibration(), IdleState())
    return settings.build_anneal_program(Anneal(**fields | changes))


@given(
    gain=st.floats(0, 1e300) | st.floats(1e-12, 1),
    slot_gains=st.lists(st.floats(0, 16), min_size=3, max_size=3),
    slot_signs=st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3),
    polarity=st.sampled_from([-1, 1]),
    gain_bits=st.integers(4, 24),
)
@example(gain=1e300, slot_gains=[0, 0, 0], slot_signs=[1, 1, 1], polarity=1, gain_bits=24)
def test_gain_words_for_any_gain_are_within_one_lsb(
    gain, slot_gains, slot_signs, polarity, gain_bits
):
    spec = ControllerSpec(pulses=3, gain_bits=gain_bits)
    calibration = Calibration(
        drive_gains=np.array(slot_gains, float),
        slot_signs=np.array(slot_signs, np.int8),
        polarity=polarity,
    )
    exact = [
        Fraction(gain) * spec.dac_max * Fraction(slot_gain) * sign * polarity
        for slot_gain, sign in zip(slot_gains, slot_signs, strict=True)
    ]
    limit = 2 ** (gain_bits - 1) - 1
    if max(map(abs, exact)) > limit * (1 + Fraction(1, 10**12)):
        with pytest.raises(InputError, match=r"gain=.* is too large"):
            build_program(spec, calibration, gain=gain)
        return
    program = build_program(spec, calibration, gain=gain)
    max_shift = spec.sum_bits + gain_bits - 1
    assert 0 <= program.gain_shift <= max_shift
    for word, expected in zip(program.gains.tolist(), exact, strict=True):
        assert abs(word) <= limit
        assert abs(word - expected * 2**program.gain_shift) <= 1
    if program.gain_shift < max_shift and max(map(abs, exact)) > 1e-300:
        assert np.abs(program.gains).max() > limit // 2, "a bit of precision is wasted"


@given(st.integers(1, 200), st.integers(0, 500))
def test_pump_table_of_any_length_runs_from_its_first_entry_to_its_last(entry_count, extra_trips):
    spec = ControllerSpec(pulses=1)
    trips = entry_count + extra_trips
    calibration = Calibration(pump_threshold_word=1.0)
    program = build_program(
        spec, calibration, pump=np.arange(entry_count, dtype=float), round_trips=trips
    )
    played = program.pump_words[np.arange(trips) // program.trips_per_pump_word]
    assert (played[0], played[-1]) == (0, entry_count - 1)
    assert np.abs(played - np.arange(trips) * entry_count / trips).max() <= 3
    if extra_trips % entry_count == 0:
        assert np.array_equal(played, np.repeat(np.arange(entry_count), trips // entry_count))


@pytest.mark.parametrize("pump", [-0.1, 2.01, np.nan, np.inf])
def test_pump_outside_the_dac_range_is_rejected(pump):
    with pytest.raises(InputError, match="pump must be from 0 to 2 times"):
        build_program(ControllerSpec(pulses=1), pump=np.array([1.0, pump]))


def test_settings_when_the_callers_arrays_change_are_unaffected():
    gains = np.ones(2)
    offsets = np.zeros(2, np.int16)
    calibration = Calibration(drive_gains=gains, drive_offset_words=offsets, polarity=-1)
    settings = Settings(ControllerSpec(pulses=2), calibration, IdleState())
    offsets += 5
    assert gains.tolist() == [1, 1]
    assert settings.drive_offsets.tolist() == [0, 0]
