"""The Verilated RTL as a machine, against the emulator. Each profile here costs one build."""

import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import cimcs
from cimcs.cli.commands.solve import command as solve
from cimcs.machines import load_profile_tables, open_built_in_machine
from cimcs.serving.child_process import run_child_server
from cimcs.synthetic import random_instance
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_fpga.buses.verilated import VerilatedBus
from cimcs_protocol.conformance import check_machine
from cimcs_protocol.errors import AbortedError, InputError, LockLostError, MachineError
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, Feedback, Load, Probe
from cimcs_protocol.schema import to_fields
from cimcs_protocol.spec import FEEDBACK_LAWS
from cimcs_protocol.words import get_coupling_dtype

PROBE = Probe(pump_words=np.full(5, 5000, np.int16), drive_words=np.arange(30, dtype=np.int16))


@pytest.fixture
def open_machine_of_kind():
    with ExitStack() as stack:
        yield lambda kind, profile=None, pulses=256: stack.enter_context(
            open_built_in_machine(kind, pulses=pulses, profile=profile)
        )


def build_feedback(law, linear_fields):
    control_terms = {"error_rate": 0.05, "target_amplitude": np.linspace(0.3, 0.9, 20)}
    terms = {
        "momentum": {"self_gain": -0.5, "momentum": 2, "uniform_coupling": 50, **control_terms},
        "amplitude-control": control_terms,
    }
    return Feedback(
        law=law,
        gain_schedule=np.linspace(0.4, 1, 20),
        start_drive=0.5,
        start_trips=3,
        random_gauge=True,
        linear_fields=linear_fields,
        **terms.get(law, {}),
    )


def run_frustrated_anneal(machine, pulses, law=None):
    """Anneal random couplings on noisy optics, so that flips are deferred."""
    spec, rng = machine.describe().controller, np.random.default_rng(pulses)
    word_limit = 1 << (spec.coupling_bits - 1)
    columns = rng.permutation(pulses)[:100].astype(np.int32)
    words = rng.integers(
        -word_limit, word_limit, (columns.size, pulses), get_coupling_dtype(spec.coupling_bits)
    )
    words[np.arange(columns.size), columns] = 0
    values = np.zeros(pulses, np.int32)
    values[columns] = rng.integers(-1000, 1000, columns.size)
    request = Anneal(
        couplings_id=machine.load(Load(pulses=pulses, columns=columns, words=words)),
        values=values,
        reference=rng.random(pulses) < 0.5,
        fields=rng.integers(-1000 * word_limit, 1000 * word_limit, pulses),
        threshold=100 * word_limit,
        gain=2e-4 / word_limit,
        signed=False,
        pump=np.linspace(0, 1.5, 20),
        round_trips=40,
        repeats=2,
        capture=Capture(pulses=pulses - 3, first_pulse=2, every_trips=7, errors=bool(law)),
        feedback=law and build_feedback(law, rng.integers(-1000, 1000, pulses)),
    )
    return machine.anneal(request)


def test_solve_command_on_rtl_and_emulator_servers_writes_equal_results(tmp_path):
    A, y, _ = problem = random_instance(248, 0.6, 0.15, beta=0.01, seed=31)
    np.savez(tmp_path / "problem.npz", A=A, y=y)
    for kind in ("rtl", "emulator"):
        with run_child_server(kind, "--pulses=256") as address:
            files = [str(tmp_path / "problem.npz"), "-o", str(tmp_path / f"{kind}.npy")]
            options = ["--method=paper", "--eta=0.05", "--seed=3", f"--machine={address}"]
            assert CliRunner().invoke(solve, files + options).exit_code == 0
    x = np.load(tmp_path / "rtl.npy")
    np.testing.assert_array_equal(x, np.load(tmp_path / "emulator.npy"))
    assert problem.rmse(x) < 0.02


def test_reconstruct_with_working_sets_has_equal_history_on_rtl_and_emulator(open_machine_of_kind):
    A, y, _ = random_instance(600, 0.5, 0.08, seed=32)
    options = {"method": "paper", "eta": 0.02, "off_support": "field", "flip_limit": 4}
    rtl, model = (
        cimcs.reconstruct(A, y, machine=open_machine_of_kind(kind), **options)
        for kind in ("rtl", "emulator")
    )
    assert rtl.history == model.history
    assert rtl.uploads == model.uploads > 1


def test_rtl_machine_passes_conformance_suite(open_machine_of_kind):
    assert [
        outcome for outcome in check_machine(open_machine_of_kind("rtl")) if not outcome.passed
    ] == []


@pytest.mark.parametrize(
    ("profile", "pulses", "law_count"),
    [("stanford2016", None, 4), ("ntt2016", None, 2), ("ideal", 40, 4)],
)
def test_rtl_machine_with_shipped_profiles_matches_emulator_words(
    open_machine_of_kind, profile, pulses, law_count
):
    laws = FEEDBACK_LAWS[:law_count]
    results = []
    for kind in ("rtl", "emulator"):
        machine = open_machine_of_kind(kind, profile, pulses)
        spec = machine.describe().controller
        machine.configure(Configure(calibration=Calibration(drive_delay_slots=7)))
        assert machine.describe().feedback_laws == (laws if kind == "rtl" else FEEDBACK_LAWS)
        runs = [(spec.pulses, None), (21, None), *((spec.pulses, law) for law in laws[1:])]
        results.append([to_fields(run_frustrated_anneal(machine, *run)) for run in runs])
    np.testing.assert_equal(*results)
    assert results[0][0]["flips"].min() > min(spec.flips_per_trip, 20)


def test_rtl_machine_after_lock_loss_fails_runs_and_sets_status_flag(open_machine_of_kind):
    profile = load_profile_tables("default")
    profile["optics"].update(lock_lifetime_trips=3, relock_s=1000)
    machine = open_machine_of_kind("rtl", profile)
    assert machine.status().flags == ()
    for _ in range(2):
        with pytest.raises(LockLostError):
            machine.probe(replace(PROBE, trips_per_pump_word=100))
        assert machine.status().flags == ("lock_lost",)


def test_abort_from_another_thread_leaves_machine_usable(open_machine_of_kind):
    machine = open_machine_of_kind("rtl")
    expected = machine.probe(PROBE).adc_words

    def abort_once_running():
        while machine.status().runs < 2:
            time.sleep(0.001)
        time.sleep(0.05)
        machine.abort()

    threading.Thread(target=abort_once_running).start()
    with pytest.raises(AbortedError):
        machine.probe(replace(PROBE, trips_per_pump_word=3_000_000))
    assert machine.status().state == "idle"
    np.testing.assert_array_equal(machine.probe(PROBE).adc_words, expected)


def test_keyboard_interrupt_inside_optics_leaves_machine_usable(open_machine_of_kind, monkeypatch):
    machine = open_machine_of_kind("rtl")
    expected = machine.probe(PROBE).adc_words

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(EmulatedOptics, "step", raise_interrupt)
        machine.probe(replace(PROBE, trips_per_pump_word=1000))
    assert "busy" not in machine.registers.read_status()
    np.testing.assert_array_equal(machine.probe(PROBE).adc_words, expected)


@pytest.mark.parametrize("order", [reversed, lambda words: sorted(2 * words)])
def test_rtl_machine_with_reordered_or_repeated_writes_raises(
    open_machine_of_kind, monkeypatch, order
):
    write = VerilatedBus.write

    def write_out_of_order(bus, address, words):
        for index in order(list(range(words.size))):
            write(bus, address + 4 * index, words[index : index + 1])

    monkeypatch.setattr(VerilatedBus, "write", write_out_of_order)
    with pytest.raises(MachineError, match="repeats or reorders"):
        open_machine_of_kind("rtl")


def test_rtl_machine_with_too_short_loop_raises(open_machine_of_kind):
    profile = load_profile_tables("stanford2016")
    profile["controller"].update(flips_per_trip=32)
    with pytest.raises(InputError, match="slots is 160, but the loop is too short"):
        open_machine_of_kind("rtl", profile, None)


def test_rtl_machine_without_verilator_uses_cached_build_or_explains_installation(
    open_machine_of_kind, monkeypatch, tmp_path
):
    open_machine_of_kind("rtl")
    monkeypatch.setenv("PATH", str(tmp_path))
    open_machine_of_kind("rtl")
    with pytest.raises(MachineError, match="apt install verilator"):
        open_machine_of_kind("rtl", pulses=255)
