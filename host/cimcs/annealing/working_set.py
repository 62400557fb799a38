"""Assignment of a problem's entries to a machine's pulses, and loading of their columns.

A violator is an entry whose state disagrees with the threshold: inactive with F(h) > η, or active
with F(h) < η.
"""

import numpy as np

from cimcs.annealing.quantise import quantise_couplings
from cimcs.linalg.arrays import Indices, Mask, Vector, find_true_indices
from cimcs.problems.base import CouplingSource
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Load
from cimcs_protocol.spec import ControllerSpec

# Couplings computed per batch: 4 MB of float32.
_BATCH_WORDS = 1 << 20
# Each load costs a pass over A and a call to the machine, so it also prefetches likely columns:
# fewer when the whole problem is on the machine, because the columns are then long.
_PREFETCH_COLUMN_COUNT = 32
_WHOLE_PROBLEM_PREFETCH_COLUMN_COUNT = 12


class WorkingSet:
    """Loads each column once and on demand, because uploads to real hardware are slow."""

    def __init__(
        self,
        machine: Machine,
        spec: ControllerSpec,
        source: CouplingSource,
        max_pulse_count: int | None,
    ) -> None:
        self._machine = machine
        self._source = source
        self._coupling_bits = spec.coupling_bits
        self._entries: Indices | None = None  # None if the whole problem fits
        self.pulse_count = min(source.size, spec.pulses, max_pulse_count or spec.pulses)
        self.column_scales = np.zeros(self.pulse_count)  # 0 until the column is loaded
        self.couplings_id: int | None = None
        self.upload_count = 0
        self.pending_violator_count = 0  # violators in excess of `pulse_count`

    def select_entries(self, excess: Vector, support: Mask) -> Indices | slice:
        """Return the entries of the next anneal. They change only if a violator lies outside.

        `excess` is F(h) − η. It and `support` have shape (N,).
        """
        if self.pulse_count == self._source.size:
            self.upload_count = 1
            return slice(None)
        violations = np.where(support, -excess, excess)
        is_violator = violations > 0
        violator_count = int(np.count_nonzero(is_violator))
        self.pending_violator_count = max(0, violator_count - self.pulse_count)
        if self._entries is None or np.count_nonzero(is_violator[self._entries]) < violator_count:
            self._entries = _select_by_priority(violations, support, self.pulse_count)
            self.column_scales[:] = 0
            self.couplings_id = None
            self.upload_count += 1
        return self._entries

    def load_columns(self, required: Mask, excess: Vector) -> int:
        """Load the columns of the `required` pulses, and return the couplings' id.

        `excess` is F(h) − η, and ranks the columns to prefetch. Both have shape (pulse_count,).
        """
        is_missing = self.column_scales == 0
        if self.couplings_id is not None and not np.count_nonzero(required & is_missing):
            return self.couplings_id
        prefetched = find_true_indices(is_missing & ~required)
        is_whole_problem = self.pulse_count == self._source.size
        count = _WHOLE_PROBLEM_PREFETCH_COLUMN_COUNT if is_whole_problem else _PREFETCH_COLUMN_COUNT
        if prefetched.size > count:
            prefetched = prefetched[np.argpartition(-excess[prefetched], count)[:count]]
        pulses = np.sort(np.concatenate([find_true_indices(required & is_missing), prefetched]))
        batch_size = max(1, _BATCH_WORDS // self.pulse_count)
        for start in range(0, pulses.size, batch_size):
            self.couplings_id = couplings_id = self._load_batch(pulses[start : start + batch_size])
        return couplings_id

    def _load_batch(self, pulses: Indices) -> int:
        entries = self._entries
        columns = pulses if entries is None else entries[pulses]
        words, self.column_scales[pulses] = quantise_couplings(
            self._source.compute_couplings(columns, entries), pulses, self._coupling_bits
        )
        return self._machine.load(
            Load(
                pulses=self.pulse_count,
                columns=pulses.astype(np.int32),
                words=words,
                couplings_id=self.couplings_id,
            )
        )


def _select_by_priority(violations: Vector, support: Mask, count: int) -> Indices:
    """Return `count` sorted indices: the largest violators, then the smallest relative margins.

    A margin is relative to the mean margin of the entries in the same state, active or inactive.
    """
    margins = np.maximum(-violations, 0)
    state_counts = np.maximum(np.bincount(support, minlength=2), 1)
    mean_margins = np.maximum(np.bincount(support, margins, 2) / state_counts, 1e-300)
    sort_keys = np.where(violations > 0, -violations, margins / mean_margins[1 * support])
    return np.sort(np.argpartition(sort_keys, count - 1)[:count])
