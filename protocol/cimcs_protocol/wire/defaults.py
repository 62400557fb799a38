"""Defaults that `--help` shows, in a module of their own so that they import quickly."""

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
DEFAULT_LEASE_S = 10.0
DEFAULT_TIMEOUT_S = 20.0
