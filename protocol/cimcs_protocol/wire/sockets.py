"""Sockets with bounded queues and frames, and the keys that secure them."""

from collections.abc import Callable
from typing import NamedTuple

import zmq
from zmq.utils import z85

from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.address import Address
from cimcs_protocol.wire.codec import MAX_REPLY_BYTES

Context = zmq.Context[zmq.Socket[bytes]]
Socket = zmq.Socket[bytes]

_MAX_QUEUED_MESSAGES_PER_PEER = 32
_KEEPALIVE_IDLE_S = 30
_KEEPALIVE_INTERVAL_S = 10
_KEEPALIVE_PROBE_COUNT = 3
_DEAD_PEER_TIMEOUT_S = _KEEPALIVE_IDLE_S + _KEEPALIVE_PROBE_COUNT * _KEEPALIVE_INTERVAL_S


class ClientKeys(NamedTuple):
    """CURVE keys, of 32 bytes each."""

    secret_key: bytes
    server_key: bytes


class ServerKeys(NamedTuple):
    """A CURVE secret key, and the allow-list as a predicate on a client's public key."""

    secret_key: bytes
    is_authorised: Callable[[bytes], bool]


def derive_public_key(secret_key: bytes) -> bytes:
    """Return the 32-byte CURVE public key of a 32-byte secret key."""
    key: bytes = z85.decode(zmq.curve_public(z85.encode(secret_key)))
    return key


def create_client_socket(socket_type: int, address: Address, keys: ClientKeys | None) -> Socket:
    """Create an unconnected socket. `keys` is required unless `address` is loopback."""
    if keys is None and not address.is_loopback:
        raise InputError(
            f"{address} is beyond loopback, and no key is known for it: see `cimcs keys --help`"
        )
    socket = create_bounded_socket(Context.instance(), socket_type, address, MAX_REPLY_BYTES)
    if keys is not None:
        socket.curve_secretkey = keys.secret_key
        socket.curve_publickey = derive_public_key(keys.secret_key)
        socket.curve_serverkey = keys.server_key
    return socket


def create_bounded_socket(
    context: Context, socket_type: int, address: Address, max_frame_bytes: int
) -> Socket:
    """Create a socket with limits on frame size and queue length, and with TCP keepalive."""
    socket = context.socket(socket_type)
    socket.set(zmq.LINGER, 0)  # By default, unsent messages block process exit.
    socket.set(zmq.MAXMSGSIZE, max_frame_bytes)
    socket.set(zmq.RCVHWM, _MAX_QUEUED_MESSAGES_PER_PEER)
    socket.set(zmq.SNDHWM, _MAX_QUEUED_MESSAGES_PER_PEER)
    socket.set(zmq.TCP_KEEPALIVE, True)  # Detects a peer that has lost power.
    socket.set(zmq.TCP_KEEPALIVE_IDLE, _KEEPALIVE_IDLE_S)
    socket.set(zmq.TCP_KEEPALIVE_INTVL, _KEEPALIVE_INTERVAL_S)
    socket.set(zmq.TCP_KEEPALIVE_CNT, _KEEPALIVE_PROBE_COUNT)
    # TCP sends no keepalive probe while data is unacknowledged.
    socket.set(zmq.TCP_MAXRT, 1000 * _DEAD_PEER_TIMEOUT_S)
    socket.set(zmq.IPV6, address.is_ipv6)
    return socket
