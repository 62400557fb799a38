"""Single stages of the controller model, each run as one round trip of a minimal program."""

import numpy as np

from cimcs_emulator.controller import sequencer
from cimcs_emulator.controller.couplings import CouplingMemory
from cimcs_emulator.controller.state import FLIPS, NEXT_PULSE
from cimcs_protocol.messages import Calibration, IdleState, Probe
from cimcs_protocol.program import Settings
from cimcs_protocol.spec import ControllerSpec

SIGNS, APPLIED = range(2)


def process_one_trip(adc_words, couplings=None, first_pulse=0, **changes):
    pulse_count = adc_words.size
    probe = Probe(pump_words=np.zeros(1, np.int16), drive_words=np.zeros(pulse_count, np.int16))
    settings = Settings(ControllerSpec(pulses=pulse_count), Calibration(), IdleState())
    program = settings.build_probe_program(probe)._replace(hold_off_trips=0, **changes)
    state = sequencer.create_controller_state(program)
    state.counters[NEXT_PULSE] = first_pulse
    couplings = couplings or CouplingMemory.allocate(pulse_count, np.int8)
    sequencer.process_adc_words(program, couplings, state, adc_words)
    return state


def read_signs(adc_words, adc_offsets, slot_signs, signs):
    state = process_one_trip(
        adc_words, adc_offsets=np.int16(adc_offsets), slot_signs=np.int8(slot_signs)
    )
    signs[:] = sequencer.build_readout(state, adc_words).signs


def create_flags(values, signs):
    """Return rows SIGNS, APPLIED and enabled."""
    return np.array([signs, signs, values != 0])


def pick_flips(flags, first_pulse, flips):
    signs, applied, values = flags
    changes = {"reference": applied, "values": np.int32(values), "flip_limit": flips.size}
    state = process_one_trip(np.int16(signs), None, first_pulse, **changes)
    flip_count = int(state.counters[FLIPS])
    flips[:flip_count] = state.changed_pulses[:flip_count]
    return flip_count, int(flips[flip_count - 1]) + 1 if flip_count else first_pulse


def apply_flips(couplings, values, flips, applied, sums):
    changes = {"reference": applied.copy(), "values": values, "flip_limit": values.size}
    applied[flips] ^= True
    sums[:] = process_one_trip(np.int16(applied), couplings, fields=sums, **changes).sums[
        : sums.size
    ]


def compute_drive_words(program, sums, drive_words):
    """Write the DAC words of the fields `sums`, and return the saturation count."""
    program = program._replace(fields=sums, open_loop=False, erase_trips=0)
    state = sequencer.create_controller_state(program)
    sequencer.compute_outputs(program, state)
    drive_words[:] = state.drive_words
    return sequencer.build_readout(state, drive_words).saturations
