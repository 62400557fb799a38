"""A server's two ports, and client authorisation."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import zmq
from zmq.utils import z85

from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.wire.address import Address, parse_address
from cimcs_protocol.wire.codec import MAX_REQUEST_BYTES
from cimcs_protocol.wire.defaults import DEFAULT_ADDRESS
from cimcs_protocol.wire.server.backlog import BacklogGuard
from cimcs_protocol.wire.sockets import ServerKeys, Socket, create_bounded_socket

_ZAP_DOMAIN = "cimcs"
_REBIND_TIMEOUT_S = 5.0

SocketFactory = Callable[[], AbstractContextManager[Socket]]


class ClientAuthoriser:
    """Applies the allow-list, and detects the revocation of a key that it has accepted."""

    def __init__(self, keys: ServerKeys | None) -> None:
        self.keys = keys
        self.revocation_count = 0
        self._accepted_keys: set[bytes] = set()

    def callback(self, domain: str, z85_key: bytes) -> bool:
        """Return whether the key is authorised. pyzmq calls this by name, on its own thread."""
        key = z85.decode(z85_key)
        if is_listed := self.keys is not None and self.keys.is_authorised(key):
            self._accepted_keys.add(key)
        return is_listed

    def detect_revoked_keys(self) -> None:
        """Increment `revocation_count` for each accepted key that has left the allow-list."""
        for key in self._accepted_keys.copy():
            if self.keys is not None and not self.keys.is_authorised(key):
                self._accepted_keys.remove(key)
                self.revocation_count += 1


class Port:
    """A bound socket. Its address has the port number filled in."""

    def __init__(
        self, open_socket: SocketFactory, address: Address, authoriser: ClientAuthoriser
    ) -> None:
        self._open_socket = open_socket
        self._authoriser = authoriser
        self._revocation_count = authoriser.revocation_count
        self._stack = ExitStack()
        self.socket = socket = self._stack.enter_context(open_socket())
        try:
            socket.bind(str(address))
        except zmq.ZMQError as error:
            self.close()
            cause = zmq.strerror(error.errno or 0)
            raise MachineError(f"cannot listen on {address}: {cause}") from None
        self._endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.address = address._replace(port=int(self._endpoint.rpartition(":")[2]))

    def close(self) -> None:
        self._stack.close()

    def replace_socket(self) -> None:
        """Drop every connection and every queued message. Unbinding would keep the messages."""
        self.close()
        self.socket = self._stack.enter_context(self._open_socket())
        self._bind_with_retry()

    def evict_revoked(self) -> None:
        """After a revocation, disconnect all peers: ZeroMQ cannot disconnect just one.

        The peers that are still authorised reconnect.
        """
        if self._revocation_count == (revocation_count := self._authoriser.revocation_count):
            return
        self._revocation_count = revocation_count
        self.socket.unbind(self._endpoint)
        self._bind_with_retry()

    def _bind_with_retry(self) -> None:
        deadline = time.monotonic() + _REBIND_TIMEOUT_S
        while True:
            try:
                self.socket.bind(self._endpoint)
                return
            except zmq.ZMQError:  # Unbinding finishes in the background.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.005)


class Listener(NamedTuple):
    """The bound ports of a server, and the guards of their connections."""

    requests: Port
    telemetry: Port
    authoriser: ClientAuthoriser
    backlog_guard: BacklogGuard


@contextmanager
def bind_listener(
    address: str = DEFAULT_ADDRESS, *, keys: ServerKeys | None = None, telemetry_port: int = 0
) -> Iterator[Listener]:
    """Bind the request and telemetry ports. Port 0 selects a free port.

    Call it before opening hardware, so that a second server fails without affecting the first.
    """
    request_address = parse_address(address)
    authoriser = ClientAuthoriser(keys)
    if keys is None and not request_address.is_loopback:
        raise InputError(
            f"{request_address} is beyond loopback, which needs keys: see `cimcs keys --help`"
        )
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        if keys is not None:  # CURVE alone encrypts, but accepts any client key.
            from zmq.auth.thread import ThreadAuthenticator

            authenticator = ThreadAuthenticator(context)
            authenticator.configure_curve_callback(_ZAP_DOMAIN, authoriser)
            authenticator.start()
            stack.callback(authenticator.stop)

        backlog_guard = BacklogGuard()

        @contextmanager
        def open_socket(socket_type: int) -> Iterator[Socket]:
            with (
                create_bounded_socket(
                    context, socket_type, request_address, MAX_REQUEST_BYTES
                ) as socket,
                backlog_guard.monitor_socket(socket),
            ):
                if keys is not None:
                    socket.curve_secretkey = keys.secret_key
                    socket.curve_server = True
                    socket.zap_domain = _ZAP_DOMAIN.encode()
                    socket.zap_enforce_domain = True
                yield socket

        def bind_port(socket_type: int, port_address: Address) -> Port:
            return stack.enter_context(
                closing(Port(partial(open_socket, socket_type), port_address, authoriser))
            )

        requests = bind_port(zmq.ROUTER, request_address)
        telemetry = bind_port(zmq.PUB, request_address._replace(port=telemetry_port))
        with backlog_guard.run_checks([requests.address.port, telemetry.address.port]):
            yield Listener(requests, telemetry, authoriser, backlog_guard)
