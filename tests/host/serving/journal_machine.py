"""The example controller, with a journal file that the tests read after its process exits."""

import os
import runpy
import signal
from pathlib import Path

Controller = runpy.run_path(str(Path(__file__).parents[3] / "examples/own_controller.py"))[
    "Controller"
]


class Journalled(Controller):
    def __init__(self, journal=os.devnull, kill_in_run="0"):
        self.journal = Path(journal)
        self.remaining_run_count = int(kill_in_run)
        super().__init__(pulses="80")

    def append_to_journal(self, line):
        with self.journal.open("a") as journal:
            print(line, file=journal)

    def run(self, program, setup):
        self.append_to_journal(f"run {setup.seed}")
        self.remaining_run_count -= 1
        if self.remaining_run_count == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().run(program, setup)

    def apply_settings(self):
        super().apply_settings()
        self.append_to_journal("idle")

    def close(self):
        self.append_to_journal("closed")
