# Sourced by `demo` and `test`.

# apt_install PACKAGE...
apt_install() {
  [ $# -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Install $* first. docs/fpga.md names the simulators' packages." >&2
    exit 1
  fi
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" -eq 0 ] || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# pip_install REQUIREMENT: into .venv, which then leads PATH.
pip_install() {
  if [ ! -x .venv/bin/pip ]; then
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "python3 must be 3.11 or later: 3.10 runs only a board's server." >&2
      exit 1
    fi
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv .venv
  fi
  export PATH="$PWD/.venv/bin:$PATH"
  echo "Installing cimcs in .venv" >&2
  pip install --quiet --editable "$1"
}

SERVER_ENVIRONMENT=.venv/board-server

# install_board_server: a wheel of this checkout, into $SERVER_ENVIRONMENT.
install_board_server() {
  if [ ! -x "$SERVER_ENVIRONMENT/bin/pip" ]; then
    python scripts/install_python.py 3.10 "$PWD/.venv/python-3.10"
    .venv/python-3.10/bin/python -m venv "$SERVER_ENVIRONMENT"
  fi
  echo "Installing the board's server in $SERVER_ENVIRONMENT" >&2
  "$SERVER_ENVIRONMENT/bin/pip" install --quiet --disable-pip-version-check '.[test-server]'
}
