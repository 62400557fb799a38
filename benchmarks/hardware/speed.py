"""Algorithm 1 on the Verilated core, beside the in-process emulator; and the board's export."""

from functools import partial

from cimcs.synthetic import random_instance
from harness.features import CLI, SEED, SOCKET, Feature, Workload
from solver.speed import build_workload


def prepare_rtl_solve(size, workspace, feedback):
    problem = random_instance(size, 0.5, 0.12, beta=0.01, seed=SEED)
    options = {"method": "paper", "eta": 0.05, "eta_start": 0.6, "feedback": feedback}
    # The default core has 8192 pulses, so one build serves every size.
    return build_workload(problem, workspace, **options)._replace(server=("rtl",))


def prepare_export(_, workspace):
    def export_board():
        workspace.run_cli("board", "export", "red-pitaya", "-o", workspace.create_directory())

    return Workload(prepare_command=lambda: export_board)


FEATURES = [
    *(
        Feature(f"RTL, {law}", sizes, "", partial(prepare_rtl_solve, feedback=law), (SOCKET,))
        for law, sizes in (("sign", (60, 220, 2200)), ("amplitude-control", (15, 30, 95)))
    ),
    Feature("board export", (1,), "board", prepare_export, (CLI,)),
]
