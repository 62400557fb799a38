"""Latencies of the core's pipeline stages, in cycles.

`python -m cimcs_fpga.generate` writes them to `cim_pkg.sv`, from which the RTL sizes its delay
lines. After adding a register stage to a module, raise its entry here: the benches fail if an
entry differs from the RTL.
"""

from typing import NamedTuple


class Latency(NamedTuple):
    name: str  # in cim_pkg
    cycles: int
    description: str


_RAM_READ = Latency("RamReadLatency", 2, "cim_ram: read address to word")
_EQ5_LEVEL = Latency("Eq5LevelLatency", 11, "cim_eq5_level: field to magnitude")
_MULTIPLIER = Latency("MultiplierLatency", 3, "cim_multiplier: operands to product")

# The stages from a trip's last ADC word to the first drive word that depends on it, in order:
# `_FLIP_STAGES`, then `_FIELD_STAGES`.
_FLIP_STAGES = (
    Latency("AdcAlignLatency", _RAM_READ.cycles, "cim_adc_aligner: ADC port to aligned beat"),
    Latency("SignLatency", 1, "cim_sign_reader: aligned beat to signs"),
    Latency("PassStartLatency", 1, "cim_sequencer: last signs to start of the pass"),
    Latency("ArbiterLatency", 1, "cim_flip_arbiter: start to end of row 0, minus FLIPS"),
)
_FIELD_STAGES = (
    Latency("Eq6ChangeLatency", _RAM_READ.cycles + 5, "cim_eq6_changes: end of a row to changes"),
    Latency("Eq6FieldLatency", 1, "cim_eq6_fields: changes to fields"),
    Latency(
        "Eq5DriveLatency",
        _EQ5_LEVEL.cycles + _RAM_READ.cycles + 1,
        "cim_eq5_drive: fields to words",
    ),
    Latency("DacOutputLatency", 4, "cim_drive_output, cim_pump_output: strobe to DAC port"),
)
# With MOMENTUM, every law also passes through these.
_MOMENTUM_STAGES = (
    Latency("FieldSelectLatency", 1, "cim_feedback: fields of Eq. 6 to those of Eq. 5"),
    Latency("Eq5WeightLatency", _MULTIPLIER.cycles, "cim_eq5_level: added by MOMENTUM"),
)
# Under a dense law these replace `_FLIP_STAGES`, and count from the trip's first ADC word.
_COLUMN_STAGES = (
    Latency("AmplitudeLatency", _RAM_READ.cycles + 2, "cim_pulse_state: ADC port to amplitude"),
    Latency("DenseColumnLatency", 11, "cim_dense_columns: amplitude to its column"),
)

LATENCIES = (
    _RAM_READ,
    Latency("HostReadLatency", _RAM_READ.cycles + 1, "cim_readout, cim_capture: index to word"),
    Latency("Eq5OffsetLatency", 9, "cim_eq5_level: field to the offset's adder"),
    _EQ5_LEVEL,
    *_FLIP_STAGES,
    *_FIELD_STAGES,
    _MULTIPLIER,
    Latency("ShifterLatency", 3, "cim_rounding_shifter: input to output"),
    Latency("SelfTermLatency", 9, "cim_self_term: amplitude to self term"),
    Latency("ErrorUpdateLatency", 19, "cim_error_update: amplitude to new error"),
    *_MOMENTUM_STAGES,
    *_COLUMN_STAGES,
)

# The parts of `latency_clocks` that do not depend on the core's size.
PIPELINE_CLOCKS = sum(stage.cycles for stage in _FLIP_STAGES + _FIELD_STAGES)
MOMENTUM_CLOCKS = sum(stage.cycles for stage in _MOMENTUM_STAGES)
DENSE_PIPELINE_CLOCKS = sum(
    stage.cycles for stage in _COLUMN_STAGES + _FIELD_STAGES + _MOMENTUM_STAGES
)
