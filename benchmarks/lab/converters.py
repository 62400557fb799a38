"""What an AC-coupled or band-limited converter does to a solve."""

import click

import cimcs
from cimcs.synthetic import random_instance
from cimcs_protocol.errors import MachineError
from harness.tables import print_table

PROBLEM_COUNT = 10
CASES = [
    ("im_pm", {}),
    *(
        ("im_pm", {"dac_bandwidth": 0.48 * k, "detector_bandwidth": 0.48 * k})
        for k in (1, 0.5, 0.25)
    ),
    *(
        (modulator, {"dac_ac_coupling_slots": slots})
        for modulator in ("push_pull", "im_pm")
        for slots in (100_000, 100)
    ),
]


def count_recoveries(profile):
    recovered_count = 0
    for seed in range(PROBLEM_COUNT):
        problem = random_instance(200, 0.6, 0.2, seed=seed)
        options = {"method": "paper", "eta": 0.01, "eta_start": 0.6, "profile": profile}
        recovered_count += problem.rmse(cimcs.reconstruct(problem.A, problem.y, **options).x) < 0.01
    return f"{recovered_count} of {PROBLEM_COUNT}"


def measure_case(modulator, optics):
    try:
        outcome = count_recoveries({"controller": {"modulator": modulator}, "optics": optics})
    except MachineError:
        outcome = "stops: the monitor pulses fail"
    return modulator, ", ".join(f"{key} = {value:g}" for key, value in optics.items()), outcome


@click.command(help=__doc__)
def main():
    print_table(("modulator", "optics", "recovered"), [measure_case(*case) for case in CASES])
