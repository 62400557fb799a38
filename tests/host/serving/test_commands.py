import json
import os
import stat
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from cimcs.machines import load_baseline
from cimcs.serving.connection import connect
from cimcs.serving.keyring import load_server_keys
from cimcs.serving.settings_store import find_settings_store
from cimcs_protocol.errors import MachineError
from cimcs_protocol.messages import Calibration, Configure, IdleState

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"
PRINT_HEAVY_MODULES = (
    "import sys; print(*{'numba', 'scipy', 'matplotlib'} & set(sys.modules), end='.')"
)
PERSISTENT_SETTINGS = Configure(
    calibration=Calibration(loop_delay_trips=4, pump_threshold_word=4000.0),
    idle=IdleState(pump_word=5),
    keep=True,
)


def get_error_line(result):
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    return line


def test_serve_example_from_its_directory_passes_conformance(serve, cli):
    server = serve(
        "own_controller:Controller",
        "--set",
        "pulses=20",
        "--drive-limit=0.5",
        cwd=EXAMPLES_DIRECTORY,
    )
    check_result = cli("check", server.address)
    assert check_result.exit_code == 0
    assert "skipped  saturation is counted" in check_result.stdout
    assert "example, 20 pulses" in cli("status", server.address).stdout
    report = json.loads(cli("status", server.address, "--json").stdout)
    assert report["description"]["controller"]["drive_limit"] == 0.5
    assert (report["status"]["state"], report["status"]["lease_holder"]) == ("idle", None)
    assert "20 pulses, 50% up" in cli("monitor", server.address, "--once").stdout


def test_check_with_inverted_injection_fails(serve, cli, tmp_path):
    (tmp_path / "inverted.toml").write_text("[optics]\npolarity = -1\n")
    server = serve("emulator", "--pulses=16", "--profile", tmp_path / "inverted.toml")
    check_result = cli("check", server.address)
    assert "failed   pulses follow their fields" in check_result.stdout
    assert "the machine failed" in get_error_line(check_result)


def test_persistent_settings_after_kill_apply_only_to_same_machine(serve_journalled, tmp_path):
    def read_calibration_state(server):
        with connect(server.address) as machine:
            return machine.describe().loop_delay_trips, machine.status().calibrated

    first = serve_journalled()
    with connect(first.address) as machine:
        machine.configure(PERSISTENT_SETTINGS)
        machine.configure(Configure(calibration=Calibration(loop_delay_trips=9)))
    first.kill()
    assert read_calibration_state(serve_journalled("--pump-limit=0.6")) == (4, True)
    assert read_calibration_state(serve_journalled("--set=kill_in_run=-1")) == (1, False)
    assert read_calibration_state(serve_journalled("--temporary")) == (1, False)


def test_find_settings_store_for_different_machines_gives_different_paths(journalled_class):
    base = journalled_class().describe()
    variants = [
        (base, ""),
        (base, "another board"),
        (replace(base, kind="rtl"), ""),
        (replace(base, optics={"seed": 2}), ""),
        (replace(base, controller=replace(base.controller, pulses=81)), ""),
    ]
    stores = [find_settings_store(*variant, load_baseline=load_baseline) for variant in variants]
    assert len({store.calibration_path for store in stores}) == len(variants)


def test_serve_with_calibration_file_stores_and_validates_it(serve_journalled, cli, tmp_path):
    path = tmp_path / "bench.json"
    with connect(serve_journalled("--calibration", path).address) as machine:
        machine.configure(PERSISTENT_SETTINGS)
    example = (
        f"{EXAMPLES_DIRECTORY}/own_controller.py:Controller",
        "--bind=127.0.0.1:0",
        "--calibration",
        path,
    )
    assert "made with pulses = 80" in get_error_line(cli("serve", *example))
    assert "idle pump_word" in get_error_line(
        cli("serve", *example, "--set=pulses=80", "--pump-limit=0")
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["emulatr"], "serve emulator, rtl, fpga or MODULE:CLASS"),
        (["emulator", "--pulses=0"], "pulses"),
        (["emulator", "--profile=nonesuch"], "neither a file nor"),
        (["emulator", "--set=a=b"], "--set is for MODULE:CLASS"),
        (["emulator", "--uio=x"], "--uio is for"),
        (["emulator", "--secure"], "needs an allow-list"),
        (["emulator", "--calibration=no/directory/c.json"], "there is no directory"),
        (["no_such_module:Thing"], "No module named 'no_such_module'"),
        (["json:Thing"], "has no attribute 'Thing'"),
        (["json:JSONDecoder"], "is not a Machine: it has no describe, status"),
        (["json:JSONDecoder", "--set=speed"], "--set takes NAME=TEXT"),
        (["json:JSONDecoder", "--pulses=3"], "not --pulses"),
    ],
)
def test_serve_with_invalid_arguments_prints_one_line(cli, arguments, cause, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    assert cause in get_error_line(cli("serve", *arguments, "--bind=127.0.0.1:0"))


def test_serve_on_used_port_fails_before_opening_machine(serve_journalled, cli):
    result = cli("serve", "no_such_module:Thing", "--bind", serve_journalled().address)
    assert "cannot listen on" in get_error_line(result)


def test_status_and_serve_fpga_import_no_heavy_modules(serve_journalled, spawn, tmp_path):
    def run_cli(*arguments):
        script = f"""
from cimcs.cli import main
try:
    main({list(arguments)!r})
finally:
    {PRINT_HEAVY_MODULES}
"""
        return spawn("-c", script).communicate()

    output, _ = run_cli("status", serve_journalled().address)
    assert output.endswith("discarded\n.")
    output, error = run_cli("serve", "fpga", f"--uio={tmp_path}/uio9", "--bind=127.0.0.1:0")
    assert (output, "uio9" in error, "Traceback" in error) == (".", True, False)


def test_keys_from_creation_to_revocation_control_access(serve_journalled, cli, tmp_path):
    server_environment = {"CIMCS_KEYS": str(tmp_path / "keys" / "server.json")}
    client_key = cli("keys", "show").stdout.strip()
    assert cli("keys", "show").stdout.strip() == client_key
    assert cli("keys", "allow", "laptop", client_key.upper(), **server_environment).exit_code == 0
    server = serve_journalled("--secure", env=os.environ | server_environment)
    assert "requires keys" in get_error_line(cli("status", server.address))

    server_key = cli("keys", "show", **server_environment).stdout
    cli("keys", "trust", server.address.replace("127.0.0.1", "localhost"), server_key)
    assert "example, 80 pulses" in cli("monitor", server.address, "--once").stdout
    listing = cli("keys", "list", **server_environment).stdout
    assert f"client  {client_key}  laptop" in listing
    assert (
        json.loads(Path(server_environment["CIMCS_KEYS"]).read_text())["secret_key"] not in listing
    )
    for path in [tmp_path / "keys", *(tmp_path / "keys").iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0

    cli("keys", "revoke", "laptop", **server_environment)
    with pytest.raises(MachineError, match="does not list this client's key"):
        connect(server.address)
    cli("keys", "forget", server.address)
    assert "server" not in cli("keys", "list").stdout.split()


def test_keys_with_invalid_input_prints_one_line(cli):
    cli("keys", "allow", "a", "a" * 64)
    assert "64 hexadecimal digits" in get_error_line(cli("keys", "allow", "b", "abc"))
    assert "has another key" in get_error_line(cli("keys", "allow", "a", "b" * 64))
    assert "no client is called" in get_error_line(cli("keys", "revoke", "b"))
    path = Path(os.environ["CIMCS_KEYS"])
    path.chmod(0o640)
    assert "chmod 600" in get_error_line(cli("keys", "show"))
    path.write_text('{"version": 1, "secret_key": "do not print me"}')
    message = get_error_line(cli("keys", "allow", "b", "b" * 64))
    assert ("key file" in message, "print me" in message) == (True, False)
    assert "do not print me" in path.read_text(), "a damaged file is never overwritten"


def test_server_keys_with_unreadable_file_reject_all_clients(cli, monkeypatch):
    """An exception here would end the thread that answers every later handshake."""
    cli("keys", "allow", "a", "a" * 64)
    keys = load_server_keys()
    assert keys.is_authorised(bytes.fromhex("a" * 64))

    def raise_permission_error(*_, **__):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", raise_permission_error)
        assert not keys.is_authorised(bytes.fromhex("a" * 64))
