"""The installed commands that a board runs. scripts/test repeats these on Python 3.10."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from cimcs.cli.installation import is_server_only
from cimcs_emulator.profile import load_profile
from cimcs_fpga import register_map
from cimcs_fpga.boards.red_pitaya import registers as board
from cimcs_fpga.core import compute_address_space_bytes, rtl_parameters


def create_device_file(path, spec):
    """Return passive memory with the identities and parameters of a board built for `spec`."""
    words = np.memmap(path, np.uint32, "w+", shape=compute_address_space_bytes(spec) // 4)
    values = {name.lower(): value for name, value in rtl_parameters(spec).items()}
    values |= {"identity": register_map.IDENTITY_WORD, "version": register_map.CORE_VERSION}
    for name, register in register_map.REGISTERS.items():
        words[register.offset // 4] = values.get(name, 0) * (register.kind == "parameter")
    words[board.BOARD_REGISTERS["identity"].offset // 4] = board.IDENTITY_WORD
    words[board.BOARD_REGISTERS["version"].offset // 4] = board.BOARD_VERSION
    return words


def test_installed_dependencies_match_is_server_only():
    is_installed = {find_spec(name) is not None for name in ("numba", "scipy", "matplotlib")}
    assert is_installed == {not is_server_only()}


def test_service_command_with_exported_profile_enables_the_board(run_cli, tmp_path):
    project = tmp_path / "project"
    assert run_cli("board", "export", "red-pitaya", "-o", project).exit_code == 0
    words = create_device_file(tmp_path / "uio", load_profile(project / "profile.toml").controller)
    unit_lines = (project / "linux" / "cimcs.service").read_text().splitlines()
    (start_line,) = (line for line in unit_lines if line.startswith("ExecStart="))
    paths = {"/dev/cimcs": tmp_path / "uio", "/opt/cimcs/profile.toml": project / "profile.toml"}
    arguments = [paths.get(argument, argument) for argument in start_line.split()[1:]]
    command = [sys.executable, "-m", "cimcs", *arguments, "--bind=tcp://127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announcement = server.stdout.readline()
            assert "Serving fpga, 256 pulses" in announcement
            assert "interlock" in run_cli("status", announcement.split()[-1]).output
        finally:
            server.terminate()
    assert server.returncode == 0
    assert words[board.BOARD_REGISTERS["last_slot_index"].offset // 4] == 624
    assert words[board.BOARD_CONTROL.offset // 4] == board.BOARD_CONTROL.encode_flags("enable")


@pytest.mark.parametrize("arguments", ["demo", "serve emulator --bind tcp://127.0.0.1:0"])
def test_workstation_command_on_a_board_prints_one_line(run_cli, monkeypatch, arguments):
    monkeypatch.setattr("platform.machine", lambda: "armv7l")
    assert "demo " not in run_cli("--help").output.partition("Commands:")[2]
    result = run_cli(*arguments.split())
    assert (result.exit_code, len(result.output.splitlines())) == (1, 1)
    assert "needs Python 3.11 or later on a workstation" in result.output


def test_board_test_on_a_bare_core_is_rejected(create_board, serve_machine, run_cli, monkeypatch):
    monkeypatch.setattr("cimcs_fpga.machines.is_red_pitaya", lambda bus: False)
    with serve_machine(create_board().open_machine()) as address:
        assert "is not a board of `cimcs board export`" in run_cli("board", "test", address).output
