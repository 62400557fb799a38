"""The client end of the wire protocol."""
