"""One connection to a server, which resends each request until a reply or a timeout."""

import math
import time
from contextlib import suppress
from typing import Any

import zmq
from zmq.utils.monitor import parse_monitor_message

from cimcs_protocol.errors import InputError, MachineError, NoAnswerError, VersionError
from cimcs_protocol.wire.address import Address
from cimcs_protocol.wire.codec import (
    FRAME_OVERHEAD_BYTES,
    MAX_REQUEST_BYTES,
    decode_record,
    encode_record,
    peek_field,
)
from cimcs_protocol.wire.envelope import OPERATIONS, PROTOCOL_VERSION, Reply, Request
from cimcs_protocol.wire.revisions import FIRST_REVISION
from cimcs_protocol.wire.sockets import ClientKeys, create_client_socket

# Allows for a server that is still starting, but reports a wrong port quickly.
CONNECT_TIMEOUT_S = 3.0
_FIRST_RESEND_S = 0.25
_WORKING_RESEND_S = 1.0
_CONCLUSIVE_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
)
_RETRIED_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_CLOSED


class RequestChannel:
    """Not thread-safe. `timeout_s` limits the time between replies, not the duration of a call."""

    def __init__(self, address: Address, keys: ClientKeys | None, timeout_s: float) -> None:
        self._address = address
        self._timeout_s = timeout_s
        self.is_cancelled = False  # Set by another thread to cancel a pending request.
        self._socket = create_client_socket(zmq.DEALER, address, keys)
        try:
            self._socket.set(zmq.IMMEDIATE, True)  # Queue nothing for a server that is down.
            self._socket.set(zmq.SNDTIMEO, 0)
            self._socket.set(zmq.RCVTIMEO, round(1000 * min(_FIRST_RESEND_S, timeout_s / 4)))
            self._connect_socket(has_keys=keys is not None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def send_request(
        self, request: Request, timeout_s: float | None = None, revision: int = FIRST_REVISION
    ) -> Any:
        """Return the operation's result record, or raise the server's error.

        `revision` is the server's: a request that sets a newer field raises `VersionError`.
        """
        frame = encode_record(request, revision)
        if len(frame) > MAX_REQUEST_BYTES - FRAME_OVERHEAD_BYTES:
            raise InputError(
                f"{request.op} request is {len(frame)} bytes, above the limit of "
                f"{MAX_REQUEST_BYTES - FRAME_OVERHEAD_BYTES}"
            )
        reply = self._send_until_reply(frame, request.id, timeout_s or self._timeout_s)
        if reply.error is not None:
            raise reply.error.to_exception()
        result_type = OPERATIONS[request.op].result
        try:
            return result_type and decode_record(reply.result, result_type)
        except InputError as error:
            raise self._make_wrong_service_error(error) from None

    def _send_until_reply(self, frame: bytes, request_id: int, timeout_s: float) -> Reply:
        """Resending is safe: the server runs a command once, and replies `working` meanwhile."""
        last_reply_at = resend_at = time.monotonic()
        resend_interval_s = _FIRST_RESEND_S
        while (now := time.monotonic()) < last_reply_at + timeout_s:
            if self.is_cancelled:
                raise MachineError(f"the connection to {self._address} was closed")
            if now >= resend_at:
                with suppress(zmq.Again):
                    self._socket.send(frame)
                    resend_at = now + min(resend_interval_s, timeout_s / 4)
                    # Exponential back-off, so that resends do not saturate a slow link.
                    resend_interval_s = min(2 * resend_interval_s, timeout_s)
            if (reply := self._receive_reply(request_id)) is not None:
                if not reply.working:
                    return reply
                last_reply_at = time.monotonic()
                resend_at = min(resend_at, last_reply_at + _WORKING_RESEND_S)
        raise NoAnswerError(f"the server at {self._address} has not answered for {timeout_s:g} s")

    def _receive_reply(self, request_id: int) -> Reply | None:
        try:
            reply = decode_record(frame := self._socket.recv(), Reply, "malformed message")
            if peek_field(frame, "protocol", int) is None:  # The field's default is for senders.
                raise InputError("its reply has no protocol field")
        except zmq.Again:
            return None
        except InputError as error:
            if (version := peek_field(frame, "protocol", int)) not in (PROTOCOL_VERSION, None):
                raise VersionError(
                    f"the server at {self._address} uses protocol {version} and this "
                    f"client {PROTOCOL_VERSION}: install the same cimcs version on both"
                ) from None
            if (
                peek_field(frame, "op", str) == "renew"
            ):  # A heartbeat from before the responder connected
                return None
            raise self._make_wrong_service_error(error) from None
        return reply if reply.id in (request_id, None) else None

    def _make_wrong_service_error(self, cause: InputError) -> MachineError:
        return MachineError(f"the peer at {self._address} is not a cimcs server: {cause}")

    def _connect_socket(self, has_keys: bool) -> None:
        address = self._address
        match self._wait_for_handshake():
            case zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._socket.poll(round(1000 * self._timeout_s), zmq.POLLOUT)
                return
            case zmq.EVENT_CLOSED:
                raise NoAnswerError(f"no server at {address}: start one with `cimcs serve`")
            case zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise MachineError(f"the server at {address} does not list this client's key")
            case zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL if not has_keys:
                raise NoAnswerError(
                    f"the server at {address} closes the connection during the handshake: "
                    "it is restarting, or is not cimcs"
                )
        cause = "has another key than the trusted one, or none" if has_keys else "requires keys"
        raise MachineError(
            f"the server at {address} {cause} (see `cimcs keys --help`), or is not cimcs"
        )

    def _wait_for_handshake(self) -> int:
        """The first conclusive monitor event, or the last one before the timeout.

        A server that stops in mid-handshake gives `FAILED_NO_DETAIL`, as one with another key
        does. libzmq connects again, and only a failure that persists is attributed to the keys.
        """
        socket = self._socket  # CLOSED: the connection was refused.
        event = int(zmq.EVENT_CLOSED)
        deadline = time.monotonic() + min(CONNECT_TIMEOUT_S, self._timeout_s)
        with socket.get_monitor_socket(_CONCLUSIVE_EVENTS | _RETRIED_EVENTS) as monitor:
            try:
                socket.connect(str(self._address))
                while event & _RETRIED_EVENTS and (remaining_s := deadline - time.monotonic()) > 0:
                    if monitor.poll(math.ceil(1000 * remaining_s)):
                        event = parse_monitor_message(monitor.recv_multipart())["event"]
            except zmq.ZMQError as error:
                raise InputError(f"cannot connect to {self._address}: {error.strerror}") from None
            finally:
                socket.disable_monitor()
        return event
