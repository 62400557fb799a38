"""Renews a lease by echoing the server's heartbeats."""

import secrets
import threading
from contextlib import suppress

import zmq

from cimcs_protocol.wire.address import Address
from cimcs_protocol.wire.sockets import ClientKeys, Socket, create_client_socket


class HeartbeatResponder:
    """Echoes inside libzmq, so the lease is renewed even while a computation holds the GIL."""

    def __init__(self, address: Address, keys: ClientKeys | None, first_heartbeat: bytes) -> None:
        echo_socket = create_client_socket(zmq.DEALER, address, keys)
        echo_socket.set(zmq.SNDTIMEO, 0)  # A send would block if the server rejects the key.
        echo_socket.connect(str(address))
        with suppress(zmq.Again):
            echo_socket.send(
                first_heartbeat
            )  # Redirects the server's heartbeats to this connection.
        self._control, proxy_control = (echo_socket.context.socket(zmq.PAIR) for _ in range(2))
        endpoint = f"inproc://heartbeat-{secrets.token_hex(8)}"
        proxy_control.bind(endpoint)
        self._control.connect(endpoint)
        self._thread = threading.Thread(
            target=_echo_heartbeats,
            args=(echo_socket, proxy_control),
            name="cimcs lease",
            daemon=True,
        )
        self._thread.start()

    def close(self) -> None:
        with self._control:
            with suppress(zmq.Again):  # The proxy has already exited.
                self._control.send(b"TERMINATE", zmq.DONTWAIT)
            self._thread.join()


def _echo_heartbeats(echo_socket: Socket, proxy_control: Socket) -> None:
    with echo_socket, proxy_control, suppress(zmq.Again):
        zmq.proxy_steerable(echo_socket, echo_socket, None, proxy_control)
