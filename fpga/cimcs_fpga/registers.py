"""Access to a core's registers and memories by name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs_fpga.buses.base import Bus
from cimcs_fpga.register_map import (
    COMMAND,
    CORE_VERSION,
    IDENTITY_WORD,
    NO_CLOCK_WORD,
    REGISTERS,
    STATUS,
    WINDOWS,
    Register,
)
from cimcs_protocol.errors import MachineError
from cimcs_protocol.schema import from_fields, to_fields
from cimcs_protocol.spec import DENSE_LAWS, FEEDBACK_LAWS, ControllerSpec

_TEST_WORD = 0x5A  # Fits the minimum `sum_bits`.


class Registers:
    """Reads and writes the entries of `REGISTERS` and `WINDOWS` over `bus`."""

    def __init__(self, bus: Bus, registers: dict[str, Register] = REGISTERS) -> None:
        self._bus = bus
        self._registers = registers

    def read(self, name: str, signed: bool = False) -> int:
        """Return the value of register `name`. A `signed` one must fill its 32 or 64 bits."""
        register = self._registers[name]
        words = self._bus.read(register.offset, 1 + register.wide)
        return int.from_bytes(words.data, "little", signed=signed)

    def write(self, **values: int) -> None:
        """Write each value to the register of that name, in argument order."""
        for name, value in values.items():
            register = self._registers[name]
            words = np.array([value], np.int64).view(np.uint32)
            self._bus.write(register.offset, words[: 1 + register.wide])

    def send_command(self, flag: str) -> None:
        """Write one `flag` of the `command` register."""
        self.write(command=COMMAND.encode_flags(flag))

    def read_status(self) -> frozenset[str]:
        """Return the flags that are set in `status`, or only "no_clock"."""
        word = self.read("status")
        return frozenset(["no_clock"]) if word == NO_CLOCK_WORD else STATUS.decode_flags(word)

    def upload(self, **tables: NDArray[Any]) -> None:
        """Write each table to the start of the memory window of that name."""
        for name, entries in tables.items():
            window = WINDOWS[name]
            words = entries.astype(np.int64 if window.wide else np.int32)
            self._bus.write(window.offset, words.view(np.uint32))

    def download(self, name: str, word_count: int) -> NDArray[np.uint32]:
        """Return the first `word_count` words of memory window `name`."""
        return self._bus.read(WINDOWS[name].offset, word_count)

    def check_word_order(self) -> None:
        """Raise `MachineError` unless the bus writes each word once, low word first.

        A two-word register keeps its value only under that condition.
        """
        self.write(threshold=_TEST_WORD)
        if self.read("threshold") != _TEST_WORD:
            raise MachineError("the bus loses, repeats or reorders writes: the core cannot be used")

    def read_spec(self, spec: ControllerSpec) -> ControllerSpec:
        """Return `spec` with the core's build parameters, after checking identity and version."""
        identity = self.read("identity")  # First: other reads may disturb an unknown device.
        if identity == NO_CLOCK_WORD:
            raise MachineError("the core's clock is not running: start the converters' clock")
        if identity != IDENTITY_WORD:
            raise MachineError(
                f"this is not a cimcs core: its identity word is {identity:#010x}, not "
                f"{IDENTITY_WORD:#010x}. Check the device, and that the bitstream is loaded"
            )
        parameters = {
            name: self.read(name)
            for name, register in REGISTERS.items()
            if register.kind == "parameter"
        }
        del parameters["identity"]
        if (version := parameters.pop("version")) != CORE_VERSION:
            raise MachineError(
                f"the core is version {version}, but this driver is for version {CORE_VERSION}"
            )
        modulator = "push_pull" if parameters.pop("push_pull") else "im_pm"
        law_count = (
            1 + parameters.pop("momentum") + len(DENSE_LAWS) * (parameters["dense_lanes"] > 0)
        )
        fields = {
            **to_fields(spec),
            **parameters,
            "modulator": modulator,
            "feedback_laws": FEEDBACK_LAWS[:law_count],
        }
        return from_fields(fields, ControllerSpec, "the profile, with the core's parameters")
