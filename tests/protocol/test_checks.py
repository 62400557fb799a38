import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cimcs_protocol.checks import check_anneal, check_load
from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, Load, Probe
from cimcs_protocol.spec import ControllerSpec

NARROW_SPEC = ControllerSpec(pulses=3, coupling_bits=3, value_bits=5, sum_bits=8)


def is_accepted(check, *arguments):
    try:
        check(*arguments)
    except InputError:
        return False
    return True


@given(
    st.lists(st.integers(-16, 15), min_size=3, max_size=3),
    st.lists(
        st.integers(-130, 130) | st.sampled_from([-(2**63), 2**63 - 1]), min_size=3, max_size=3
    ),
)
def test_check_anneal_with_any_words_accepts_exactly_those_that_cannot_overflow(values, fields):
    request = Anneal(
        couplings_id=0,
        values=np.array(values, np.int32),
        reference=np.zeros(3, np.bool_),
        fields=np.array(fields, np.int64),
        threshold=0,
        gain=0.0,
        signed=False,
        pump=np.zeros(1),
        round_trips=1,
    )
    max_sum = max(
        abs(field + sum(step * value for step, value in zip(steps, values, strict=True)))
        for field in fields
        for steps in itertools.product([-4, 4], repeat=3)
    )
    assert is_accepted(check_anneal, request, NARROW_SPEC, np.ones(3, np.bool_)) == (max_sum <= 127)


@given(st.integers(-1, 3), st.lists(st.integers(-5, 4), min_size=3, max_size=3))
def test_check_load_with_any_column_accepts_exactly_valid_words_and_indices(column, words):
    request = Load(pulses=3, columns=np.array([column], np.int32), words=np.array([words]))
    fits = 0 <= column < 3 and words[column] == 0 and all(-4 <= word <= 3 for word in words)
    assert is_accepted(check_load, request, NARROW_SPEC) == fits


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"values": np.ones(8)}, "Expected an array of int32, got float64"),
        ({"values": [1] * 8}, "Expected an array of int32, got list"),
        ({"values": np.full(8, 2**17, np.int32)}, "values must be from"),
        ({"reference": np.zeros((8, 1), np.bool_)}, "reference must have shape"),
        ({"gain": np.nan}, "gain"),
        ({"threshold": 2**35}, "threshold must be from"),
        ({"pump": np.zeros(21)}, "pump must be a vector of 1 to 20"),
        ({"flip_limit": 33}, "flip_limit must be from 1 to 32"),
        ({"seed": -1}, "seed"),
        ({"capture": np.zeros(2)}, "Expected a map"),
        ({"capture": Capture(pulses=8), "round_trips": 2**20}, "capture needs"),
    ],
)
def test_anneal_with_an_invalid_field_names_the_cause(create_machine, load_problem, changes, cause):
    machine = create_machine()
    with pytest.raises(InputError, match=cause):
        machine.anneal(load_problem(machine, **changes))
    assert machine.status().runs == 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"drive_gains": np.full(16, np.nan)}, "drive_gains must be from"),
        ({"drive_gains": np.ones(15)}, "drive_gains must have shape"),
        ({"slot_signs": np.zeros(16, np.int8)}, "slot_signs must be -1 or 1"),
        ({"modulator_table": np.full(8192, -1, np.int16)}, "modulator_table must be from"),
        ({"drive_delay_slots": 16}, "drive_delay_slots must be from 0 to 15"),
    ],
)
def test_configure_with_an_invalid_calibration_names_the_cause(create_machine, fields, cause):
    with pytest.raises(InputError, match=cause):
        create_machine().configure(Configure(calibration=Calibration(**fields)))


def test_probe_longer_than_the_trip_counter_is_rejected(create_machine):
    words = np.zeros(2, np.int16)
    with pytest.raises(InputError, match="round trips"):
        create_machine().probe(
            Probe(pump_words=words, drive_words=words, trips_per_pump_word=2**23)
        )


def test_anneal_with_big_endian_fields_builds_a_native_program(create_machine, load_problem):
    machine = create_machine()
    programs = []
    run = machine.run
    machine.run = lambda program, setup: programs.append(program) or run(program, setup)
    request = load_problem(machine)
    machine.anneal(replace(request, fields=request.fields.astype(">i8")))
    assert programs[0].fields.dtype.isnative
    assert np.array_equal(programs[0].fields, request.fields)
