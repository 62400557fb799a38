"""The host-machine contract: interfaces, messages, word formats and wire protocol."""

__version__ = "0.3.0"
