"""Calibration of a `lab` machine. The error is the reported standard error of a slot's gain."""

from functools import partial

import cimcs
from harness.features import ALL_INTERFACES, Feature, Workload


def prepare_calibration(pulses, workspace):
    server = "emulator", "--profile=lab", f"--pulses={pulses}"

    def calibrate(address):
        if address:
            return cimcs.calibrate(address)
        with cimcs.open_machine(pulses=pulses, profile="lab", supervised=False) as machine:
            return cimcs.calibrate(machine)

    def prepare_command():
        return partial(workspace.run_cli, "calibrate", workspace.start_server(*server))

    return Workload(
        calibrate,
        lambda report: report and report.gain_error,  # The command returns no report.
        prepare_command=prepare_command,
        server=server,
    )


FEATURES = [Feature("calibrate", (64, 224, 2240), "", prepare_calibration, ALL_INTERFACES)]
