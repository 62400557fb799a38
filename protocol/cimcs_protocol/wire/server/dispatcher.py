"""The protocol's rules: version and boot checks, the lease, and at-most-once commands."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from cimcs_protocol.errors import (
    InputError,
    LeaseExpiredError,
    LeaseHeldError,
    MachineError,
    RestartedError,
    VersionError,
)
from cimcs_protocol.messages import Status
from cimcs_protocol.schema import Seed
from cimcs_protocol.wire.codec import Frame, decode_record, encode_record, peek_field
from cimcs_protocol.wire.envelope import (
    OPERATIONS,
    PROTOCOL_VERSION,
    Acquire,
    Failure,
    Grant,
    Greeting,
    Query,
    Reply,
    Request,
    encode_heartbeat,
    sanitise_text,
)
from cimcs_protocol.wire.revisions import FIRST_REVISION, Revision
from cimcs_protocol.wire.server.lease import Lease
from cimcs_protocol.wire.server.request_handler import RequestHandler

log = logging.getLogger("cimcs.server")

# (route, frame) -> whether the peer at that route is still connected
SendFunction = Callable[[bytes, bytes], bool]


class Command(NamedTuple):
    """An accepted command, with its decoded args and the route for its reply."""

    route: bytes
    request: Request
    args: Any
    lease: Lease


class Dispatcher:
    """Not thread-safe, except that `execute_command` may run concurrently with other methods."""

    def __init__(
        self, handler: RequestHandler, greeting: Greeting, lease_s: float, send_frame: SendFunction
    ) -> None:
        self._handler = handler
        self._greeting = greeting
        self._lease_s = lease_s
        self._send_frame = send_frame
        self._lease: Lease | None = None
        self.running_command: Command | None = None
        self._is_aborting = False
        self._needs_revert = False

    def handle_request(self, route: bytes, frame: Frame) -> Command | None:
        """Reply immediately, or return a command for `execute_command` and `finish_command`."""
        try:
            return self._dispatch_request(route, decode_record(frame, Request, "malformed message"))
        except Exception as error:
            self.send_error(
                route, peek_field(frame, "id", Seed), _find_version_error(frame) or error
            )
            return None

    def send_error(self, route: bytes, request_id: int | None, error: Exception) -> None:
        self._send_frame(route, encode_record(Reply(id=request_id, error=_to_failure(error))))

    def execute_command(self, command: Command) -> bytes:
        """Run `command` on the machine, blocking until it ends, and return the encoded reply."""
        request = command.request
        try:
            result = self._handler.commands[request.op](command.args)
            return _encode_result(request, result, command.lease.revision)
        except Exception as error:
            if not isinstance(error, InputError):
                self.abort_machine()
            return encode_record(Reply(id=request.id, error=_to_failure(error)))

    def finish_command(self, command: Command, reply: bytes) -> None:
        """Send and cache `reply`, or send an error if the command's lease has ended."""
        self.running_command = None
        self._is_aborting = False
        if command.lease is self._lease:
            command.lease.last_reply = reply
            self._send_frame(command.route, reply)
        else:
            self.send_error(
                command.route, command.request.id, self._make_lease_expired_error(command.request)
            )

    def process_timers(self) -> None:
        """Send a heartbeat if due, expire the lease on timeout, and repeat a pending abort."""
        if (lease := self._lease) is not None and lease.poll_heartbeat_timer():
            if lease.is_expired:
                self.end_lease(f"lost the lease: no renewal for {self._lease_s:g} s")
            else:
                self._send_heartbeat(lease)
        if self._is_aborting:  # Repeated, since a machine ignores an abort that precedes its run.
            self.abort_machine()

    def revert_temporary_settings(self) -> None:
        """Restore the persistent settings after a lease ends. Call on the idle worker thread."""
        if self._needs_revert:
            self._needs_revert = False
            self._handler.revert_temporary_settings()

    def end_lease(self, cause: str) -> None:
        """End any lease, logging `cause` after the owner's name, and abort any run."""
        if self._lease is not None:
            log.info("%s %s", self._lease.owner, cause)
            self._lease = None
            self._needs_revert = True
        self._is_aborting = self.running_command is not None
        self.abort_machine()

    def get_status(self) -> Status:
        lease = self._lease
        return replace(self._handler.status(), lease_holder=lease.owner if lease else None)

    def abort_machine(self) -> None:
        """Abort any run and make the outputs idle. A failure is logged, not raised."""
        try:
            self._handler.abort()
        except Exception:
            log.exception("the machine failed to abort: its outputs may not be idle")

    def _dispatch_request(self, route: bytes, request: Request) -> Command | None:
        if (operation := OPERATIONS.get(request.op)) is None:
            raise InputError(f"op must be one of {', '.join(OPERATIONS)}, not {request.op!r:.40}")
        sender_lease = self._lease if self._lease and request.lease == self._lease.token else None
        if sender_lease is not None:
            sender_lease.renew()
        if request.op == "renew":  # No reply: the sender echoes every frame that it receives.
            if sender_lease is not None:
                sender_lease.heartbeat_route = route
            return None
        if operation.args in (None, Query):
            revision = peek_field(request.args or b"", "revision", Revision) or FIRST_REVISION
            result = self._handle_query(request.op, sender_lease)
        elif request.boot_id is None:
            raise InputError(f"{request.op} needs the boot_id from hello")
        elif request.boot_id != self._greeting.boot_id:
            raise RestartedError(
                "the server has restarted, and the call did not run on the new one"
            )
        elif not operation.is_command:
            args = decode_record(request.args, Acquire)
            revision = args.revision
            result = self._grant_lease(route, args)
        elif request.lease is None:
            raise InputError(f"{request.op} needs the lease from acquire")
        elif sender_lease is None:
            raise self._make_lease_expired_error(request)
        elif self._accept_command(route, request, sender_lease):
            command = Command(
                route, request, decode_record(request.args, operation.args), sender_lease
            )
            sender_lease.last_command_id = request.id
            sender_lease.last_reply = None
            self.running_command = command
            return command
        else:
            return None
        self._send_frame(route, _encode_result(request, result, revision))
        return None

    def _accept_command(self, route: bytes, request: Request, lease: Lease) -> bool:
        """Return whether to run the command now. Otherwise send its cached reply, or `working`."""
        if request.id < lease.last_command_id:
            raise InputError(
                f"id {request.id} is stale: the last command has id {lease.last_command_id}"
            )
        if request.id == lease.last_command_id and lease.last_reply is not None:
            self._send_frame(route, lease.last_reply)
        elif self.running_command is not None:
            self._send_frame(route, encode_record(Reply(id=request.id, working=True)))
        else:
            return True
        return False

    def _handle_query(self, op: str, sender_lease: Lease | None) -> object:
        match op:
            case "hello":
                return self._greeting
            case "describe":
                return self._handler.describe()
            case "status":
                return self.get_status()
            case "get_calibration":
                return self._handler.get_calibration()
            case "release" if sender_lease is not None:
                self.end_lease("released the lease")
            case "abort":
                if sender_lease is None:
                    self._require_no_lease()
                self._is_aborting = self.running_command is not None
                self._handler.abort()
        return None

    def _grant_lease(self, route: bytes, args: Acquire) -> Grant:
        if self._lease is None or self._lease.granted_route != route:
            self._require_no_lease()
            self._lease = Lease(sanitise_text(args.holder), route, self._lease_s, args.revision)
            log.info("%s acquired the lease", self._lease.owner)
        return Grant(lease=self._lease.token, lease_s=self._lease_s)

    def _require_no_lease(self) -> None:
        if self._lease is not None:
            self._send_heartbeat(self._lease)  # Ends the lease if its owner has just disconnected.
        if (lease := self._lease) is not None:
            raise LeaseHeldError(
                f"the machine is in use by {lease.owner}, "
                f"who acquired the lease {lease.age_s:.0f} s ago"
            )

    def _send_heartbeat(self, lease: Lease) -> None:
        heartbeat = encode_heartbeat(self._greeting.boot_id, lease.token)
        if not self._send_frame(lease.heartbeat_route, heartbeat):
            self.end_lease("lost the lease: disconnected")

    def _make_lease_expired_error(self, request: Request) -> LeaseExpiredError:
        return LeaseExpiredError(
            f"{request.op}: the lease has expired or was released (lease_s={self._lease_s:g}); "
            "call acquire again"
        )


def _encode_result(request: Request, result: object, revision: int) -> bytes:
    return encode_record(Reply(id=request.id, result=result), revision, drop_newer=True)


def _find_version_error(frame: Frame) -> VersionError | None:
    """Reported in preference to other errors, since another version's envelope may differ."""
    if (version := peek_field(frame, "protocol", int)) in (PROTOCOL_VERSION, None):
        return None
    return VersionError(f"this server uses protocol {PROTOCOL_VERSION}, not {version}")


def _to_failure(error: Exception) -> Failure:
    if isinstance(error, InputError | MachineError):
        return Failure.from_exception(error)
    log.error("the machine failed", exc_info=error)
    return Failure.from_exception(
        MachineError(f"the machine failed: {type(error).__name__}: {error}")
    )
