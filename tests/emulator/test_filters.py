"""The filters' arithmetic, apart from the ring."""

import numpy as np
from numpy.testing import assert_allclose

from cimcs_emulator.jit import kernel
from cimcs_emulator.optics.filters import apply_filters, create_filters
from cimcs_emulator.profile import Profile


def test_ac_coupling_with_long_time_constant_decays_exponentially():
    slot_count, time_constant_slots = 10**6, 1e8
    filters = create_filters(Profile(), time_constant_slots, None, pulse_count=1)
    signal = np.ones(slot_count, np.float32)
    kernel(apply_filters)(filters, signal, slot_count)
    assert_allclose(signal, np.exp(-np.arange(slot_count) / time_constant_slots), rtol=1e-6)
