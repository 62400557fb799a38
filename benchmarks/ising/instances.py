"""The instances of the Ising benchmarks. The defaults were fitted on others."""

from typing import NamedTuple

import scipy.sparse

from cimcs.io.graphs.reader import read_problem
from cimcs.ising.generators import generate_instance

FIRST_SEED = 9001
# By family: the generator's family and parameters, and the sizes.
GENERATED = {
    "±1 glass": ("glass", {}, (50, 100, 200, 400)),
    "dense MAX-CUT": ("maxcut", {}, (50, 100, 200, 400)),
    "sparse, unit": ("sparse", {"degree": 10}, (100, 200)),
    "sparse, signed": ("sparse", {"degree": 10, "signed": True}, (100, 200, 400)),
    "toroidal": ("toroidal", {}, (100, 196, 400)),
    "planar": ("planar", {}, (100, 200)),
    "Wishart": ("wishart", {}, (50, 60, 70)),
}
# By name: the family and the best known cut.
GSET = {
    "G1": ("sparse, unit", 11624),
    "G43": ("sparse, unit", 6660),
    "G7": ("sparse, signed", 2006),
    "G11": ("toroidal", 564),
    "G20": ("planar", 941),
    "G22": ("sparse, unit", 13358),  # The annealer never reached the record, 13359.
}


class Instance(NamedTuple):
    """`weights` is a symmetric CSR array. `known_energy` is infinite if no record is published."""

    family: str
    name: str
    weights: scipy.sparse.csr_array
    known_energy: float


def generate_instances():
    for family, (generator, parameters, sizes) in GENERATED.items():
        for seed, size in enumerate(sizes, FIRST_SEED):
            weights, planted_energy, _ = generate_instance(generator, size, seed=seed, **parameters)
            yield Instance(family, f"{family}, {size}", weights, planted_energy or float("inf"))


def read_gset_instances(directory):
    for name, (family, cut) in GSET.items():
        weights = read_problem(directory / f"{name}.txt").weights
        yield Instance(family, name, (weights + weights.T).tocsr(), weights.sum() - 2 * cut)
