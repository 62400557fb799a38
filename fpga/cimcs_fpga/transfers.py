"""Write a `Program` to a core's registers and memories, and read back its `Readout`."""

import numpy as np

from cimcs_fpga.register_map import MODE
from cimcs_fpga.registers import Registers
from cimcs_protocol.feedback import FeedbackWords
from cimcs_protocol.program import Program, Readout


def upload_program(registers: Registers, program: Program) -> None:
    """Write everything that a run reads, except the couplings and the machine's settings."""
    feedback = program.feedback
    mode_flags = {
        "signed_source": program.signed,
        "open_loop": program.open_loop,
        "extended": feedback is not None,
        "dense": feedback is not None and feedback.dense,
    }
    registers.write(
        run_pulses=program.values.size,
        mode=MODE.encode_flags(*(flag for flag, is_set in mode_flags.items() if is_set)),
        threshold=program.threshold,
        gain_shift=program.gain_shift,
        flip_limit=program.flip_limit,
        erase_trips=program.erase_trips,
        round_trips=program.round_trips,
        hold_off_trips=program.hold_off_trips,
        trips_per_pump_word=program.trips_per_pump_word,
        drive_start_trip=program.drive_start_trip,
        drive_stop_trip=program.drive_stop_trip,
        capture_first_pulse=program.capture_first_pulse,
        capture_pulses=program.capture_pulses,
        capture_every_trips=program.capture_every_trips,
    )
    registers.upload(
        values=program.values,
        reference=program.reference,
        fields=program.fields,
        gains=program.gains,
        drive_offsets=program.drive_offsets,
        slot_signs=program.slot_signs < 0,  # A random gauge changes them in every run.
        pump_table=program.pump_words,
    )
    if feedback is not None:
        _upload_feedback(registers, program, feedback)


def download_readout(registers: Registers, program: Program) -> Readout:
    """Read the results of a finished run of `program`."""
    words = registers.download("readout", program.values.size)
    shape = program.capture_shape
    captured_words = registers.download("capture", shape[0] * shape[1]).reshape(shape)
    readout = Readout(
        signs=(words >> 16 & 1).astype(np.bool_),
        adc_words=words.astype(np.int16),
        flips=registers.read("flips"),
        saturations=registers.read("saturations"),
        adc_clips=registers.read("adc_clips"),
        trace=captured_words.astype(np.int16),
    )
    if program.feedback is None:
        return readout
    return readout._replace(
        best_signs=(words >> 17).astype(np.bool_),
        best_energy=registers.read("best_energy", signed=True),
        best_trip=registers.read("best_trip"),
        error_trace=(captured_words >> 16).astype(np.int16) if program.capture_errors else None,
    )


def _upload_feedback(registers: Registers, program: Program, feedback: FeedbackWords) -> None:
    coupled_reference = program.reference[program.values != 0]
    sign_sum = 2 * int(coupled_reference.sum()) - coupled_reference.size
    registers.write(
        uniform_coupling=feedback.uniform_coupling,
        coupled_threshold=program.threshold - feedback.uniform_coupling * sign_sum,
        first_update_trip=feedback.first_update_trip,
        self_shift=feedback.self_shift,
        integrator_limit=feedback.integrator_limit,
        amplitude_gain=feedback.amplitude_gain,
        error_rate=feedback.error_rate,
        error_shift=feedback.error_shift,
        error_mask=feedback.error_mask,
        error_min=feedback.error_min,
        error_max=feedback.error_max,
    )
    registers.upload(
        self_gains=feedback.previous_gains << 16 | feedback.current_gains & 0xFFFF,
        initial_drive=feedback.initial_levels << 15 | feedback.initial_weights,
        linear_fields=feedback.linear_fields,
        schedule_table=feedback.target_words << 16 | feedback.gain_words,
    )
