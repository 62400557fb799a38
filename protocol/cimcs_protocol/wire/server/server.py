"""Serves a machine.

The worker thread receives a request, runs it and replies, without a thread switch. While it is in a
machine call it releases the socket lock, and the control thread (the caller of `run`) handles
requests instead, so that `status` and `abort` work during an anneal of any length.
"""

import threading
import time

import zmq

from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Status
from cimcs_protocol.outputs import OutputLog
from cimcs_protocol.spec import MAX_SERVED_PULSES
from cimcs_protocol.wire.codec import encode_record
from cimcs_protocol.wire.defaults import DEFAULT_LEASE_S
from cimcs_protocol.wire.envelope import SERVICE, Greeting
from cimcs_protocol.wire.revisions import FIRST_REVISION, LATEST_REVISION
from cimcs_protocol.wire.server.dispatcher import Command, Dispatcher, log
from cimcs_protocol.wire.server.listener import Listener
from cimcs_protocol.wire.server.request_handler import RequestHandler, SettingsCallback
from cimcs_protocol.wire.sockets import Socket
from cimcs_protocol.wire.telemetry import TELEMETRY_PERIOD_S

_TICK_S = 0.02
_STOP_TIMEOUT_S = 10.0
_MAX_DISCARDED_FRAMES = 256
# As plain integers: pyzmq's flag arithmetic costs microseconds.
_DONTWAIT = int(zmq.DONTWAIT)
_MORE_DONTWAIT = int(zmq.SNDMORE | zmq.DONTWAIT)


class Server:
    """Always enforces the machine's own limits; wrap it in a `LimitedMachine` to lower them.

    `lease_s` is how long a lease lasts without renewal. `store_settings` is called with each
    persistent `Configure`.
    """

    def __init__(
        self,
        machine: Machine,
        listener: Listener,
        *,
        lease_s: float = DEFAULT_LEASE_S,
        store_settings: SettingsCallback | None = None,
    ) -> None:
        if not 0.5 <= lease_s <= 86400:
            raise InputError(f"lease_s must be from 0.5 to 86400 seconds, not {lease_s}")
        limited = machine if isinstance(machine, LimitedMachine) else LimitedMachine(machine)
        if (pulse_count := limited.describe().controller.pulses) > MAX_SERVED_PULSES:
            raise InputError(
                f"pulses is {pulse_count}, but a served machine has at most {MAX_SERVED_PULSES}"
            )
        self.address = str(listener.requests.address)
        self._handler = RequestHandler(limited, store_settings)
        self._listener = listener
        self._router = self._configure_router()
        self._output_log = OutputLog(log)
        greeting = Greeting(
            service=SERVICE,
            boot_id=self._handler.boot_id,
            telemetry_port=listener.telemetry.address.port,
            revision=LATEST_REVISION,
        )
        self._dispatcher = Dispatcher(self._handler, greeting, lease_s, self._send_frame)
        self._socket_lock = threading.Lock()  # Guards the router and the dispatcher.
        self._is_stopping = False
        self._worker_error: BaseException | None = None

    def stop(self) -> None:
        """Make `run` return. Safe in a signal handler, and from any thread."""
        self._is_stopping = True

    def run(self) -> None:
        """Serve until `stop` or an interrupt, and leave the outputs idle."""
        worker = threading.Thread(target=self._run_worker_loop, name="cimcs machine", daemon=True)
        worker.start()
        try:
            self._run_control_loop()
        finally:
            self.stop()
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            while worker.is_alive() and time.monotonic() < deadline:
                self._dispatcher.abort_machine()
                worker.join(_TICK_S)
            self._dispatcher.abort_machine()
        if worker.is_alive():
            raise MachineError("the machine ignores abort: its outputs may not be idle")
        if self._worker_error is not None:
            raise MachineError(
                f"the server's worker thread failed: {self._worker_error!r}"
            ) from self._worker_error

    def _configure_router(self) -> Socket:
        router = self._listener.requests.socket
        router.set(zmq.ROUTER_MANDATORY, True)  # Raise on an unroutable frame; do not drop it.
        router.set(zmq.RCVTIMEO, round(1000 * _TICK_S))
        return router

    def _run_worker_loop(self) -> None:
        dispatcher = self._dispatcher
        try:
            while not self._is_stopping:
                with self._socket_lock:
                    self._process_timers()
                    dispatcher.revert_temporary_settings()
                    command = self._receive_request()
                if command is not None:
                    reply = dispatcher.execute_command(command)
                    with self._socket_lock:
                        # No reply at shutdown, so that the client waits for a restart.
                        if not self._is_stopping:
                            dispatcher.finish_command(command, reply)
            with self._socket_lock:
                dispatcher.end_lease("lost the lease: the server is stopping")
                dispatcher.revert_temporary_settings()
        except BaseException as error:
            self._worker_error = error
        finally:
            self.stop()

    def _run_control_loop(self) -> None:
        publish_at = 0.0
        while not self._is_stopping:
            command = self._dispatcher.running_command
            time.sleep(_TICK_S)
            if command is not None:
                self._serve_while_worker_busy(command)
            if time.monotonic() >= publish_at:
                publish_at = time.monotonic() + TELEMETRY_PERIOD_S
                self._publish_telemetry()

    def _serve_while_worker_busy(self, command: Command) -> None:
        """Handle requests while the worker runs `command`, for at most one telemetry period."""
        deadline = time.monotonic() + TELEMETRY_PERIOD_S
        while time.monotonic() < deadline and self._socket_lock.acquire(blocking=False):
            try:
                if self._dispatcher.running_command is not command:
                    return
                self._process_timers()
                if not self._router.poll(0):
                    return
                self._receive_request()
            finally:
                self._socket_lock.release()

    def _process_timers(self) -> None:
        self._listener.requests.evict_revoked()
        self._dispatcher.process_timers()

    def _publish_telemetry(self) -> None:
        self._listener.authoriser.detect_revoked_keys()
        self._listener.telemetry.evict_revoked()
        try:
            status = self._dispatcher.get_status()
        except Exception:
            status = Status(state="fault", flags=("status_failed",))
        self._output_log.record_status(status)
        # All subscribers get the same frame, and some may be of the first revision.
        frame = encode_record(
            self._handler.recorder.build_sample(status), FIRST_REVISION, drop_newer=True
        )
        self._listener.telemetry.socket.send(frame)

    def _receive_request(self) -> Command | None:
        router = self._router
        try:
            route = router.recv()
        except zmq.Again:
            return None
        frame = router.recv(copy=False)
        if not frame.more:
            self._listener.backlog_guard.record_delivery(frame)
            return self._dispatcher.handle_request(route, frame.buffer)
        self._discard_multipart(route)
        return None

    def _discard_multipart(self, route: bytes) -> None:
        """Reject a multipart message, or replace the socket if it has too many frames.

        Long messages arrive faster than Python reads them, and stay queued after a disconnection.
        """
        for _ in range(_MAX_DISCARDED_FRAMES):
            if not self._router.recv(copy=False).more:
                error = InputError("malformed message: send one frame, from a DEALER socket")
                self._dispatcher.send_error(route, None, error)
                return
        log.warning("disconnected all clients: a message had over %d frames", _MAX_DISCARDED_FRAMES)
        self._listener.requests.replace_socket()
        self._router = self._configure_router()

    def _send_frame(self, route: bytes, frame: bytes) -> bool:
        try:
            self._router.send(route, _MORE_DONTWAIT)
            self._router.send(frame, _DONTWAIT)
        except zmq.Again:
            log.debug("dropped a frame for a client that is not reading; it can resend")
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return False
        return True
