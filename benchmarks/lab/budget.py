"""Algorithm 1's RMSE against the size of each imperfection, calibrated and not.

Each is added alone to optics that have only the noise of the `lab` profile.
"""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

import cimcs
from cimcs.lab.calibration import calibrate
from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from harness.tables import print_table
from lab.machines import build_profile

SIZE = 400
PROBLEM_COUNT = 6
FIRST_SEED = 2000
BETA = 0.01
ETA = 0.04
NOISE = {"saturation_photons": 1000, "detector_noise": 0.03}
MAX_RMSE_RATIO = 1.5  # times the RMSE with the noise alone
REJECTED_MARKER_RMSE = 30.0  # the RMSE at which a rejected machine is plotted

# Each from mild to severe.
IMPERFECTION_SIZES = {
    "gain_spread": (0.2, 0.4, 0.6, 0.8, 0.9, 0.99),
    "offset_spread": (0.05, 0.1, 0.2, 0.3, 0.4, 0.5),
    "gain_drift": (0.1, 0.2, 0.4, 0.6, 0.8, 0.99),
    "offset_drift": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3),
    "detector_offset_spread": (0.1, 0.2, 0.4, 0.6, 0.8, 1.0),
    "detector_noise": (0.05, 0.1, 0.15, 0.2, 0.25, 0.3),
    "detector_efficiency": (0.5, 0.2, 0.1, 0.03, 0.01),
    "detector_gain": (2, 4, 8, 16, 64),
    "ac_coupling_slots": (5000, 500, 50, 15, 5, 2),
    "modulator_depth_rad": (1.0, 1.5, 2.0, 2.5, 3.0),
    "extinction_db": (40, 30, 20, 10, 3),
    "phase_error_rad": (0.3, 0.6, 0.9, 1.2, 1.4, 1.5),
    "phase_jitter_rad": (0.1, 0.3, 0.6, 1.0, 1.5),
    "inversion_probability": (0.1, 0.3, 0.5, 0.7, 1.0),
    "erasure_residue": (0.03, 0.1, 0.3, 0.6, 1.0),
    "threshold_pump": (0.8, 0.6, 0.4, 0.3, 0.2),
    "loop_delay_trips": (2, 4, 8, 16, 24, 32),
    "drive_lead_slots": (1, 2, 8, 15),
    "lock_lifetime_trips": (10_000, 1000, 300, 100, 20),
    "saturation_photons": (250, 50, 20, 10, 5, 3),
}


def measure_mean_rmse(calibrated, **optics):
    """Return the mean RMSE, or infinity if calibration or the monitor pulses raise an error."""
    optics = NOISE | optics | {"seed": FIRST_SEED, "relock_s": 1e-3}
    machine = EmulatorMachine(build_profile("default", SIZE + MONITOR_PULSE_COUNT, **optics))
    options = {"method": "paper", "eta": ETA, "eta_start": 0.6, "machine": machine}
    errors = []
    try:
        if calibrated:
            calibrate(machine, precision=0.01)
        machine.optics.run_count += 50_000  # half a drift period: the maximum calibration error
        for seed in range(FIRST_SEED, FIRST_SEED + PROBLEM_COUNT):
            A, y, _ = problem = random_instance(SIZE, 0.6, 0.15, BETA, seed=seed)
            errors.append(problem.rmse(cimcs.reconstruct(A, y, seed=seed, **options).x))
    except (cimcs.MachineError, cimcs.InputError):
        return np.inf
    return np.mean(errors)


def plot_curves(axes, key, curves, baseline):
    for (label, rmse), style in zip(curves.items(), ("C3o--", "C0.-"), strict=True):
        positions = np.arange(rmse.size)
        axes.semilogy(
            positions, np.where(np.isinf(rmse), np.nan, rmse), style, label=label, mfc="none"
        )
        rejected = positions[np.isinf(rmse)]
        marker = style[:2] + ("+" if label == "calibrated" else "x")
        axes.plot(
            rejected, [REJECTED_MARKER_RMSE] * rejected.size, marker, label=f"{label}: refused"
        )
    axes.axhline(
        MAX_RMSE_RATIO * baseline, color="grey", lw=0.6, label=f"{MAX_RMSE_RATIO} × noise alone"
    )
    axes.set_xticks(positions, [f"{size:g}" for size in IMPERFECTION_SIZES[key]])
    axes.set_title(key, size=9)
    axes.tick_params(labelsize=8)


def find_tolerated_size(key, rmse, baseline):
    """Return the most severe size such that it and all milder ones are within the tolerance."""
    count = int(np.cumprod(rmse <= MAX_RMSE_RATIO * baseline).sum())
    return (
        "none"
        if count == 0
        else "all"
        if count == rmse.size
        else f"{IMPERFECTION_SIZES[key][count - 1]:g}"
    )


@click.command(help=__doc__)
@click.option("-o", "--output", type=Path, default="budget.png", show_default=True)
def main(output):
    baseline = measure_mean_rmse(calibrated=False)
    figure = Figure(figsize=(11, 8), layout="constrained")

    def generate_rows():
        for axes, key in zip(
            figure.subplots(4, 5, sharey=True).flat, IMPERFECTION_SIZES, strict=True
        ):
            curves = {
                label: np.array(
                    [
                        measure_mean_rmse(calibrated, **{key: size})
                        for size in IMPERFECTION_SIZES[key]
                    ]
                )
                for label, calibrated in (("not calibrated", False), ("calibrated", True))
            }
            plot_curves(axes, key, curves, baseline)
            limits = (find_tolerated_size(key, rmse, baseline) for rmse in curves.values())
            yield (
                f"`{key}`",
                f"{IMPERFECTION_SIZES[key][0]:g} to {IMPERFECTION_SIZES[key][-1]:g}",
                *limits,
            )

    print_table(("key", "tried", "tolerated, not calibrated", "calibrated"), generate_rows())
    figure.supylabel("mean RMSE")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(output, dpi=85)
    print(f"Noise alone: RMSE {baseline:.3g}. Saved {output}.")
