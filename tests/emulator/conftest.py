import numpy as np
import pytest

from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import Profile
from cimcs_protocol.interfaces import RunSetup
from cimcs_protocol.schema import from_fields


class OpticsHarness:
    """Drives optics in the units of Eq. 18, through 16-bit words. Noiseless by default."""

    def __init__(self, pulses=64, controller=None, **optics):
        controller = {"pulses": pulses, "adc_bits": 16, "dac_bits": 16} | (controller or {})
        tables = {"controller": controller, "optics": {"saturation_photons": 1e30} | optics}
        self.profile = from_fields(tables, Profile)
        self.spec = self.profile.controller
        self.optics = EmulatedOptics(self.profile)

    def begin_run(self, seed=0, pulses=None, drive_delay_slots=0, idle_word=0, reserved_pump=1.5):
        self.pulses = pulses or self.spec.pulses
        reserved_word = self._to_pump_word(reserved_pump)
        self.optics.begin_run(
            RunSetup(self.pulses, seed, drive_delay_slots, idle_word, reserved_word)
        )
        return self

    def run_trips(self, trip_count, drive=0.0, pump=0.0):
        """Return the detected amplitudes, of shape (trip_count, pulses)."""
        drive = np.broadcast_to(drive, self.pulses)
        words = np.rint(np.abs(drive) * self.spec.dac_max / self.spec.drive_full_scale)
        negative = -words if self.spec.modulator == "push_pull" else -words - 1
        words = np.where(np.signbit(drive), negative, words).astype(np.int16)
        rows = [self.optics.step(words, self._to_pump_word(pump)).copy() for _ in range(trip_count)]
        return np.array(rows) * self.spec.adc_full_scale / self.spec.adc_max

    def measure_drive(self, drive, **setup):
        """Return the drive at the pulses, from the unpumped steady state f = c + c³."""
        c = self.begin_run(**setup).run_trips(150, drive)[-1]
        return c + c**3

    def _to_pump_word(self, pump):
        return round(pump * self.spec.dac_max / self.spec.pump_full_scale)


@pytest.fixture
def make_ring():
    return OpticsHarness
