"""Receives a server's telemetry feed."""

from collections.abc import Generator

import zmq

from cimcs_protocol.errors import InputError, MachineError, NoAnswerError
from cimcs_protocol.wire.client.session import ClientSession
from cimcs_protocol.wire.codec import decode_record
from cimcs_protocol.wire.sockets import create_client_socket
from cimcs_protocol.wire.telemetry import Telemetry


def subscribe_to_telemetry(
    session: ClientSession, timeout_s: float
) -> Generator[Telemetry, None, None]:
    """Yield the latest sample repeatedly. Raise `NoAnswerError` after `timeout_s` without one."""
    address = session.address._replace(port=session.greeting.telemetry_port)
    with create_client_socket(zmq.SUB, address, session.keys) as socket:
        socket.set(zmq.CONFLATE, True)
        socket.subscribe(b"")
        socket.connect(str(address))
        while socket.poll(round(1000 * timeout_s)):
            try:
                sample = decode_record(socket.recv(), Telemetry)
            except InputError as error:
                raise MachineError(f"invalid telemetry from {address}: {error}") from None
            yield sample
    raise NoAnswerError(f"no telemetry from {address} for {timeout_s:g} s")
