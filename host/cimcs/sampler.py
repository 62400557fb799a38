"""A dimod sampler, so that Ocean programs can run on a coherent Ising machine."""

import secrets
from typing import Any

import numpy as np

from cimcs.ising.api import sample_ising
from cimcs.ising.inputs import order_variables
from cimcs.machines import ProfileSource
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.interfaces import Machine

with require_extra("ising"):
    import dimod

_SAMPLING_OPTIONS = (
    "feedback",
    "round_trips",
    "gain",
    "pump",
    "target_energy",
    "stop_at_target",
    "time_limit_s",
)
_INFO_FIELDS = (
    "feedback",
    "round_trips",
    "target_energy",
    "success_probability",
    "success_interval",
    "time_to_solution_s",
    "time_to_solution_trips",
    "elapsed_s",
    "rounding_error",
    "discarded_runs",
)


class CIMSampler(dimod.Sampler):  # type: ignore[misc]
    """Samples on `machine`, an address or an opened machine, or else on the embedded emulator.

    `profile` is that emulator's. A sample is one run of the machine, with no local search.
    """

    def __init__(
        self, machine: Machine | str | None = None, *, profile: ProfileSource | None = None
    ) -> None:
        self.machine = machine
        self.profile = profile

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The keyword arguments of the sampling methods."""
        return {name: [] for name in ("num_reads", "seed", *_SAMPLING_OPTIONS)}

    @property
    def properties(self) -> dict[str, Any]:
        """Empty, because the machine is opened only to sample."""
        return {}

    def sample(
        self, bqm: Any, *, num_reads: int | None = None, seed: int | None = None, **options: Any
    ) -> Any:
        """Return a `dimod.SampleSet` of `num_reads` runs, with their statistics in its `info`.

        `options` are those of `cimcs.sample_ising`. Without a `seed`, each call draws a new one,
        as dimod's composites expect.
        """
        options = self.remove_unknown_kwargs(**options)
        if not bqm.num_variables:
            return dimod.SampleSet.from_samples_bqm([{}] * (num_reads or 1), bqm)
        seed = secrets.randbits(48) if seed is None else seed
        result = sample_ising(
            bqm, runs=num_reads, seed=seed, machine=self.machine, profile=self.profile, **options
        )
        samples = result.samples
        if bqm.vartype is dimod.BINARY:
            samples = (samples > 0).astype(np.int8)
        info = {"seed": seed} | {name: getattr(result, name) for name in _INFO_FIELDS}
        variables = list(order_variables(bqm.variables))
        return dimod.SampleSet.from_samples_bqm((samples, variables), bqm, info=info)
