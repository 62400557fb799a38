"""A client's session with one server: handshake, lease, and recovery after a restart or expiry."""

import getpass
import itertools
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from cimcs_protocol.errors import (
    InputError,
    LeaseExpiredError,
    MachineError,
    NoAnswerError,
    RestartedError,
)
from cimcs_protocol.schema import Record
from cimcs_protocol.wire.address import Address
from cimcs_protocol.wire.client.heartbeat_responder import HeartbeatResponder
from cimcs_protocol.wire.client.request_channel import RequestChannel
from cimcs_protocol.wire.envelope import (
    OPERATIONS,
    PROTOCOL_VERSION,
    SERVICE,
    Acquire,
    Greeting,
    Query,
    Request,
    encode_heartbeat,
)
from cimcs_protocol.wire.revisions import LATEST_REVISION
from cimcs_protocol.wire.sockets import ClientKeys

_MAX_TIMEOUT_S = 1e6
# For `release` and `abort` at exit. If they are lost, the lease ends when the connection closes.
_CLOSE_TIMEOUT_S = 1.0
_QUERY = Query(revision=LATEST_REVISION)


class ClientSession:
    """Calls `on_lease_acquired` each time it acquires the lease, before any other command."""

    def __init__(
        self,
        address: Address,
        keys: ClientKeys | None,
        timeout_s: float,
        owner_name: str | None,
        on_lease_acquired: Callable[[], None],
    ) -> None:
        if not 0.01 <= timeout_s <= _MAX_TIMEOUT_S:
            raise InputError(f"timeout_s must be from 0.01 to 1e6 seconds, not {timeout_s}")
        self.address = address
        self.keys = keys
        self._timeout_s = timeout_s
        self._owner_name = owner_name
        self._on_lease_acquired = on_lease_acquired
        self._request_ids = itertools.count(1)
        self.lease: str | None
        self._heartbeat_responder: HeartbeatResponder | None
        self._open_channel()
        try:
            self._perform_handshake()
        except BaseException:
            self._channel.close()
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"the connection to {self.address} cannot be pickled or copied: "
            "pass the address, and open it in the other process"
        )

    def close(self) -> None:
        """Release the lease and disconnect. A query on another thread's channel is unaffected."""
        if self._channel.is_cancelled:
            return
        if self._process_id != os.getpid():  # The sockets and the lease are the parent's.
            self._channel.is_cancelled = True
            return
        try:
            if self.lease is not None:
                with suppress(MachineError), self._acquire_channel() as channel:
                    channel.send_request(self._build_request("release"), _CLOSE_TIMEOUT_S)
        finally:
            self._channel.is_cancelled = True
            with self._channel_lock:
                self._drop_lease()
                self._channel.close()

    def send_query(self, op: str) -> Any:
        """Send an operation that needs no lease, even while another thread's command runs."""
        with self._acquire_channel() as channel:
            return channel.send_request(self._build_request(op))

    def send_command(self, op: str, args: Record) -> Any:
        """Send a command, acquiring the lease first if necessary, and return its result.

        After a restart or a lease expiry it acquires a new lease, then raises the error.
        """
        self._reconnect_after_fork()
        with self._channel_lock:
            self._require_open()
            try:
                if self.lease is None:
                    self._acquire_lease()
                return self.send_request(op, args)
            except (RestartedError, LeaseExpiredError):
                self._drop_lease()
                self._perform_handshake()
                self._acquire_lease()
                raise
            except NoAnswerError:
                self._drop_lease()  # If the server is still running, it then aborts the run.
                raise
            except (KeyboardInterrupt, SystemExit):
                if self.lease is not None:
                    with suppress(MachineError):
                        self._channel.send_request(self._build_request("abort"), _CLOSE_TIMEOUT_S)
                raise

    def send_request(self, op: str, args: Record | None = None) -> Any:
        """Send without locking. For `on_lease_acquired`, whose caller holds the channel lock."""
        return self._channel.send_request(
            self._build_request(op, args), revision=self.greeting.revision
        )

    def _acquire_lease(self) -> None:
        revision = min(self.greeting.revision, LATEST_REVISION)
        grant = self.send_request(
            "acquire", Acquire(holder=self._owner_name or _describe_process(), revision=revision)
        )
        first_heartbeat = encode_heartbeat(self.greeting.boot_id, grant.lease)
        self._heartbeat_responder = HeartbeatResponder(self.address, self.keys, first_heartbeat)
        self.lease = grant.lease
        try:
            self._on_lease_acquired()
        except BaseException:
            self._drop_lease()
            raise

    def _drop_lease(self) -> None:
        if self._heartbeat_responder is not None:
            self._heartbeat_responder.close()
        self.lease = self._heartbeat_responder = None

    def _perform_handshake(self) -> None:
        hello = Request(
            protocol=PROTOCOL_VERSION, id=next(self._request_ids), op="hello", args=_QUERY
        )
        self.greeting: Greeting = self._channel.send_request(hello)
        if self.greeting.service != SERVICE:
            raise MachineError(f"{self.address} serves {self.greeting.service!r}, not {SERVICE}")

    def _build_request(self, op: str, args: Record | None = None) -> Request:
        return Request(
            protocol=PROTOCOL_VERSION,
            id=next(self._request_ids),
            op=op,
            boot_id=self.greeting.boot_id,
            lease=self.lease,
            args=_QUERY if OPERATIONS[op].args is Query else args,
        )

    def _open_channel(self) -> None:
        self._channel = self._create_channel()
        self._channel_lock = threading.Lock()
        self.lease = self._heartbeat_responder = None
        self._process_id = os.getpid()

    def _reconnect_after_fork(self) -> None:
        """libzmq's threads do not survive a fork, so a child becomes a client of its own."""
        if self._process_id != os.getpid():
            self._require_open()
            self._open_channel()

    def _create_channel(self) -> RequestChannel:
        return RequestChannel(self.address, self.keys, self._timeout_s)

    def _require_open(self) -> None:
        if self._channel.is_cancelled:
            raise MachineError(f"the connection to {self.address} is closed")

    @contextmanager
    def _acquire_channel(self) -> Iterator[RequestChannel]:
        """Yield the main channel if it is free, and otherwise a temporary one."""
        self._reconnect_after_fork()
        self._require_open()
        is_free = self._channel_lock.acquire(blocking=False)
        channel = self._channel if is_free else self._create_channel()
        try:
            yield channel
        finally:
            if is_free:
                self._channel_lock.release()
            else:
                channel.close()


def _describe_process() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = "someone"
    return f"{user}@{platform.node()} (process {os.getpid()})"
