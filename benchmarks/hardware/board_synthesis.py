"""The Red Pitaya's top level under Yosys. Each command takes minutes, and exits 1 on a miss."""

from contextlib import closing
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

import cimcs
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import OpticsProfile, Profile, load_profile
from cimcs_fpga.boards.red_pitaya.export import AVAILABLE_RESOURCES, DEFAULT_PROFILE
from cimcs_fpga.boards.red_pitaya.simulation.machine import (
    PinBus,
    SimulatedBoardMachine,
    build_harness_library,
)
from cimcs_fpga.boards.red_pitaya.synthesis import estimate_resources, synthesise_netlist
from cimcs_protocol.messages import AnnealResult
from cimcs_protocol.schema import to_fields
from cimcs_protocol.wrapper import MachineWrapper
from harness.tables import print_table

MAX_UTILISATION = 0.85
OUTPUT_DIRECTORY = Path("sim_build", "red-pitaya")


class RecordingMachine(MachineWrapper):
    def __init__(self, machine):
        super().__init__(machine)
        self.results: list[AnnealResult] = []

    def anneal(self, request):
        self.results.append(super().anneal(request))
        return self.results[-1]


@click.group(help=__doc__)
def main():
    pass


@main.command("resources")
@click.option("--profile", default=DEFAULT_PROFILE, type=Path, help="Instead of the shipped one.")
def check_resources(profile):
    """Compare the cell counts with 85% of the XC7Z010."""
    counts = estimate_resources(load_profile(profile).controller, OUTPUT_DIRECTORY / "resources")
    rows = [
        (name, f"{counts[name]:g}", f"{counts[name] / available:.0%} of {available}")
        for name, available in AVAILABLE_RESOURCES.items()
    ]
    print_table(["resource", "count", "utilisation"], rows)
    if any(counts[name] > MAX_UTILISATION * count for name, count in AVAILABLE_RESOURCES.items()):
        raise click.ClickException(f"the top level exceeds {MAX_UTILISATION:.0%} of the part")


@main.command("netlist")
def compare_netlist():
    """Simulate a 16-pulse netlist at its pins, and compare each anneal with the emulator's."""
    spec = replace(
        load_profile(DEFAULT_PROFILE).controller,
        **{"pulses": 16, "lanes": 8, "flips_per_trip": 4, "capture_words": 256},
        **{"slots": 110, "marker": "external", "samples_per_slot": 2, "clock_mhz": 62.5},
    )
    optics = OpticsProfile(saturation_photons=1000, round_trip_lifetimes=0.5)
    profile = Profile(controller=spec, optics=optics)
    library_path = build_harness_library(synthesise_netlist(spec, OUTPUT_DIRECTORY / "netlist"))
    bus = PinBus(spec, EmulatedOptics(profile), library_path=library_path)
    A, y, _ = random_instance(8, 0.75, 0.25, seed=31)
    couplings = np.triu(np.random.default_rng(2).choice([-1.0, 1.0], (8, 8)), 1)
    with closing(SimulatedBoardMachine(bus, spec, 0.5, to_fields(optics))) as board:
        board.clear_interlock_latch()
        machines = RecordingMachine(board), RecordingMachine(EmulatorMachine(profile))
        for machine in machines:
            cimcs.reconstruct(A, y, machine=machine, method="paper", eta=0.05, alternations=3)
            cimcs.solve_ising(couplings + couplings.T, machine=machine, runs=1, round_trips=40)
    np.testing.assert_equal(*(list(map(to_fields, machine.results)) for machine in machines))
    results = machines[0].results
    flip_count = sum(result.flips.sum() for result in results)
    print(f"{len(results)} anneals, with {flip_count} flips, equal the emulator's")
