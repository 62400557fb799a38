"""A `Machine` across a network: msgpack over ZeroMQ, as specified in `docs/protocol.md`."""
