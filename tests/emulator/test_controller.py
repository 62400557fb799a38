"""The controller model in closed loop, against dense Eq. 5-6 and against plain Python."""

import itertools
import threading
import time

import numpy as np
import pytest
import scipy.sparse
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal

from cimcs_emulator.controller import couplings as couplings_module
from cimcs_emulator.controller import sequencer
from cimcs_emulator.controller.couplings import CouplingMemory
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import OpticsProfile, load_profile
from cimcs_protocol.errors import AbortedError
from cimcs_protocol.interfaces import RunSetup
from cimcs_protocol.messages import Anneal, Calibration, Capture, IdleState, Load, Probe
from cimcs_protocol.program import Settings
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import derive_seed, get_coupling_dtype, get_max_signed_value

PULSE_COUNT = 60
TRIP_COUNT = 80
GAIN = 0.7
ETA = 0.3


class ClosedLoop:
    """A sparse-recovery anneal on noisy optics, where signs change on most trips."""

    def __init__(self, profile_name, random_reference=False, **options):
        profile = load_profile(profile_name).with_pulses(PULSE_COUNT)
        self.profile = replace(profile, optics=OpticsProfile(saturation_photons=30.0))
        self.machine = EmulatorMachine(self.profile)
        spec = profile.controller
        rng = np.random.default_rng(3)
        A = rng.standard_normal((40, PULSE_COUNT)) / np.sqrt(40)
        self.gram = A.T @ A * (1 - np.eye(PULSE_COUNT))
        self.b = A.T @ rng.normal(0, 0.5, 40)
        self.r = rng.normal(0, 0.5, PULSE_COUNT) * (rng.random(PULSE_COUNT) < 0.8)
        reference = rng.random(PULSE_COUNT) < 0.5 * random_reference
        coupling_unit = np.abs(self.gram).max() / get_max_signed_value(spec.coupling_bits)
        value_unit = np.abs(self.r).max() / get_max_signed_value(spec.value_bits)
        unit = coupling_unit * value_unit
        self.words = np.rint(self.gram / coupling_unit).astype(
            get_coupling_dtype(spec.coupling_bits)
        )
        columns = np.arange(PULSE_COUNT, dtype=np.int32)
        self.request = Anneal(
            couplings_id=self.machine.load(
                Load(pulses=PULSE_COUNT, columns=columns, words=self.words)
            ),
            values=np.rint(self.r / value_unit).astype(np.int32),
            reference=reference,
            fields=np.rint((self.b - self.gram @ (self.r * reference)) / unit).astype(np.int64),
            threshold=round(ETA / unit),
            gain=float(GAIN * unit),
            pump=np.linspace(0, 1.5, TRIP_COUNT),
            round_trips=TRIP_COUNT,
            capture=Capture(pulses=PULSE_COUNT),
            **{"signed": True} | options,
        )

    def iterate_trips(self):
        """Yield the controller state and the ADC words after each round trip."""
        program = self.machine.settings.build_anneal_program(self.request)
        state = sequencer.create_controller_state(program)
        optics = EmulatedOptics(self.profile)
        optics.begin_run(RunSetup(PULSE_COUNT, derive_seed(self.request.seed, 0), 0, 0, 0))
        couplings = CouplingMemory.allocate(PULSE_COUNT, self.words.dtype.type)
        couplings.store_columns(np.arange(PULSE_COUNT), self.words)
        for _ in range(TRIP_COUNT):
            pump_word = sequencer.compute_outputs(program, state)
            adc_words = optics.step(state.drive_words, pump_word)
            sequencer.process_adc_words(program, couplings, state, adc_words)
            yield state, adc_words.copy()


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("random_reference", [False, True])
def test_controller_with_wide_words_matches_dense_eq_5_and_6(signed, random_reference):
    loop = ClosedLoop("ideal", random_reference, signed=signed, hold_off_trips=0)
    sigma = loop.request.reference
    measured = []
    saturation_count = 0
    for state, adc_words in loop.iterate_trips():
        h = loop.b - loop.gram @ (loop.r * sigma)
        f = GAIN * ((np.abs(h) if signed else h) - ETA)
        output_drive = (state.drive_words + (state.drive_words < 0)) / loop.machine.spec.dac_max
        assert_allclose(output_drive, np.clip(f, -1, 1), atol=1e-4)
        saturation_count += np.count_nonzero(np.abs(f) > 1)
        sigma = adc_words > 0
        measured.append(adc_words)
    result = loop.machine.anneal(loop.request)
    assert_array_equal(result.trace, measured)
    assert_array_equal(result.signs[0], sigma)
    assert result.flips[0] > TRIP_COUNT
    assert result.saturations[0] == saturation_count


@pytest.mark.parametrize(("limit", "hold_off"), [(1, 0), (3, 5), (32, 3)])
def test_controller_with_flip_limit_applies_flips_round_robin(limit, hold_off):
    loop = ClosedLoop("default", True, flip_limit=limit, hold_off_trips=hold_off)
    request = loop.request
    applied = request.reference.tolist()
    start = 0
    flips = 0
    deferred_count = 0
    for trip, (state, adc_words) in enumerate(loop.iterate_trips()):
        scan_order = itertools.chain(range(start, PULSE_COUNT), range(start))
        pending = [j for j in scan_order if request.values[j] and applied[j] != (adc_words[j] > 0)]
        for j in pending[:limit] if trip >= hold_off else []:
            applied[j] = not applied[j]
            start = (j + 1) % PULSE_COUNT
            flips = flips + 1
        deferred_count += len(pending[limit:])
        value_changes = request.values * (np.array(applied, np.int64) - request.reference)
        assert_array_equal(state.sums[:PULSE_COUNT], request.fields - value_changes @ loop.words)
    assert deferred_count or limit == 32
    assert loop.machine.anneal(request).flips[0] == flips


@pytest.mark.parametrize(("dtype", "value_bits"), [(np.int8, 18), (np.int8, 25), (np.int16, 32)])
def test_flips_of_sparse_dense_and_reloaded_extreme_columns_are_exact(
    dtype, value_bits, monkeypatch
):
    monkeypatch.setattr(couplings_module, "_INITIAL_POOL_WORDS", 0)
    rng = np.random.default_rng(value_bits)
    pulses = 333
    limits = np.iinfo(dtype)
    couplings = CouplingMemory.allocate(pulses, dtype)
    words = np.zeros((pulses, pulses), np.int64)
    extremes = [-(2 ** (value_bits - 1)), 2 ** (value_bits - 1) - 1, 3]
    settings = Settings(ControllerSpec(pulses=pulses), Calibration(), IdleState())
    probe = Probe(pump_words=np.zeros(1, np.int16), drive_words=np.zeros(pulses, np.int16))
    program = settings.build_probe_program(probe)._replace(hold_off_trips=0, flip_limit=pulses)
    for iteration in range(12):
        columns = rng.permutation(pulses)[: 250 if iteration else pulses]
        nonzero_mask = rng.random((columns.size, pulses)) < rng.choice(
            [0, 0.01, 0.03, 1], (columns.size, 1)
        )
        words[columns] = nonzero_mask * rng.choice(
            [limits.min, limits.min, limits.max, 1], nonzero_mask.shape
        )
        if iteration % 2:
            couplings.store_columns(columns, words[columns])
        else:
            sparse = scipy.sparse.csr_array(words[columns])
            couplings.store_sparse_columns(columns, sparse.data, sparse.indices, sparse.indptr)
        values = rng.choice(extremes, pulses, p=[0.8, 0.1, 0.1]).astype(np.int32)
        applied = rng.random(pulses) < iteration / 11
        program = program._replace(values=values, reference=applied)
        state = sequencer.create_controller_state(program)
        sequencer.process_adc_words(program, couplings, state, np.int16(~applied))
        assert_array_equal(state.sums[:pulses], (np.where(applied, 1, -1) * values) @ words)
    assert couplings.columns.used_counts[0] <= pulses * couplings.columns.dense_length


def test_capture_with_window_samples_first_repeat_without_changing_results():
    loop = ClosedLoop("default", repeats=3)
    full_capture = loop.machine.anneal(loop.request)
    window = Capture(first_pulse=5, pulses=9, every_trips=7)
    window_capture = loop.machine.anneal(replace(loop.request, capture=window))
    no_capture = loop.machine.anneal(replace(loop.request, capture=None))
    assert_array_equal(full_capture.trace[-1], full_capture.adc_words[0])
    assert_array_equal(window_capture.trace, full_capture.trace[::7, 5:14])
    assert no_capture.trace is None
    assert_array_equal(no_capture.adc_words, full_capture.adc_words)
    assert (full_capture.adc_words[0] != full_capture.adc_words[1]).any()


def test_abort_during_long_anneal_stops_it_and_next_anneal_runs():
    loop = ClosedLoop("default")
    long_request = replace(loop.request, round_trips=10_000_000, repeats=1000, capture=None)

    def abort_once_running():
        while loop.machine.status().state != "running":
            time.sleep(1e-3)
        loop.machine.abort()

    threading.Thread(target=abort_once_running, daemon=True).start()
    with pytest.raises(AbortedError):
        loop.machine.anneal(long_request)
    assert loop.machine.anneal(loop.request).flips[0] > 0


def test_sparse_load_of_100000_pulses_takes_memory_linear_in_its_entries():
    count = 100_000
    machine = EmulatorMachine(load_profile().with_pulses(count))
    columns = np.arange(count, dtype=np.int32)
    # Pulse j inverts the field of pulse j + 1 when it flips up, and the last pulse that of pulse 0.
    ring = Load(
        pulses=count,
        columns=columns,
        words=np.full(count, 2, np.int8),
        rows=np.roll(columns, -1),
        column_starts=np.arange(count + 1),
    )
    request = Anneal(
        couplings_id=machine.load(ring),
        values=np.int32(columns % 7000 == 6999) * 1000,
        reference=np.zeros(count, np.bool_),
        fields=np.full(count, 1000),
        threshold=0,
        gain=5e-4,
        signed=False,
        pump=np.zeros(1),
        round_trips=30,
    )
    down_pulses = np.flatnonzero(~machine.anneal(request).signs[0])
    assert_array_equal(down_pulses, np.arange(7000, count, 7000))
    assert machine._couplings.columns.used_counts.tolist() == [0, 4 * count]
