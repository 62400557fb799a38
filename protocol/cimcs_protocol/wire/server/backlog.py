"""Bounds on a server's connections, and on the memory of the input that it has not received yet.

libzmq buffers a multipart message until its last frame, and no option limits it. The kernel counts
each connection's input, so the backlog is that count less the delivered requests. Unlike the
process's size, it does not depend on what the machine allocates. The counters are Linux's.
Nor does any option limit the connections, and libzmq spins once it has no file descriptor left.
"""

import logging
import socket
import struct
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import zmq
from zmq.utils.monitor import parse_monitor_message

from cimcs_protocol.wire.codec import FRAME_OVERHEAD_BYTES
from cimcs_protocol.wire.sockets import Socket

MAX_CONNECTIONS = 128  # On both ports together. A lease owner or a monitor has two.
MAX_BACKLOG_MEMORY_BYTES = 256 << 20
# libzmq's worst cases: an empty frame of 2 bytes takes a 64-byte message, and a short frame that
# arrives alone pins two pages of a receive buffer.
_MEMORY_BYTES_PER_BYTE = 32
_MEMORY_BYTES_PER_SEGMENT = 8192
_CHECK_PERIOD_S = 0.02
_TCP_INFO = struct.Struct("=128xQ16xI")  # tcpi_bytes_received, tcpi_data_segs_in (Linux 4.6)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # A FIN would leave the sender blocked on a full window.

log = logging.getLogger("cimcs.server")


@dataclass
class _Backlog:
    """The input of one connection."""

    received_bytes: int = 0
    received_segments: int = 0
    pending_bytes: int = 0
    pending_segments: int = 0

    @property
    def memory_bytes(self) -> int:
        return (
            self.pending_bytes * _MEMORY_BYTES_PER_BYTE
            + self.pending_segments * _MEMORY_BYTES_PER_SEGMENT
        )

    def update_counts(
        self, received_bytes: int, received_segments: int, delivered_bytes: int
    ) -> None:
        """`delivered_bytes` counts since the last update; the others are the kernel's totals."""
        new_segments = (received_segments - self.received_segments) % 2**32
        earlier_segments = 0 if delivered_bytes else self.pending_segments
        pending_bytes = self.pending_bytes + received_bytes - self.received_bytes - delivered_bytes
        self.pending_bytes = max(pending_bytes, 0)
        self.pending_segments = min(earlier_segments + new_segments, self.pending_bytes)
        self.received_bytes = received_bytes
        self.received_segments = received_segments


class BacklogGuard:
    """Resets the newest connection past `MAX_CONNECTIONS`.

    Past `MAX_BACKLOG_MEMORY_BYTES` in all, resets the connection with the largest backlog.
    """

    def __init__(self) -> None:
        self._backlogs: dict[int, _Backlog] = {}  # by file descriptor, oldest first
        self._deliveries: deque[tuple[int, int]] = deque()
        self._monitors: list[Socket] = []
        self._monitors_lock = threading.Lock()
        self._ports: set[int] = set()
        self._is_running = False

    @contextmanager
    def monitor_socket(self, listening_socket: Socket) -> Iterator[None]:
        """Enter before binding, so that no connection is missed."""
        if sys.platform != "linux":
            yield
            return
        with listening_socket.get_monitor_socket(zmq.EVENT_ACCEPTED) as monitor:
            with self._monitors_lock:
                self._monitors.append(monitor)
            try:
                yield
            finally:
                listening_socket.disable_monitor()
                with self._monitors_lock:
                    self._monitors.remove(monitor)

    @contextmanager
    def run_checks(self, ports: Iterable[int]) -> Iterator[None]:
        """Check on a separate thread, so that the bound also holds while the machine is built."""
        self._ports = set(ports)
        stopping = threading.Event()

        def check_until_stopped() -> None:
            while not stopping.wait(_CHECK_PERIOD_S):
                self._update_backlogs()
                self._enforce_limits()

        with ExitStack() as stack:
            if self._monitors:
                thread = threading.Thread(
                    target=check_until_stopped, name="cimcs backlog", daemon=True
                )
                thread.start()
                self._is_running = True
                stack.callback(thread.join)
                stack.callback(stopping.set)
            yield

    def record_delivery(self, frame: zmq.Frame) -> None:
        """Subtract a request that the server has received from its connection's backlog."""
        if self._is_running:
            self._deliveries.append((frame.get(zmq.SRCFD), len(frame) + FRAME_OVERHEAD_BYTES))

    def _update_backlogs(self) -> None:
        # Deliveries are read first, so that the kernel's counts include all of them.
        delivered_bytes: Counter[int] = Counter()
        for _ in range(len(self._deliveries)):
            descriptor, size_bytes = self._deliveries.popleft()
            delivered_bytes[descriptor] += size_bytes
        with self._monitors_lock:
            for monitor in self._monitors:
                while monitor.poll(0):
                    descriptor = parse_monitor_message(monitor.recv_multipart())["value"]
                    self._backlogs.pop(descriptor, None)
                    self._backlogs[descriptor] = _Backlog()
        for descriptor, backlog in list(self._backlogs.items()):
            try:
                with self._wrap_descriptor(descriptor) as connection:
                    info = connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _TCP_INFO.size)
            except OSError:  # libzmq has closed it, and freed its unfinished message.
                del self._backlogs[descriptor]
            else:
                # An older kernel returns a shorter structure.
                size_bytes, segment_count = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
                backlog.update_counts(size_bytes, segment_count, delivered_bytes[descriptor])

    def _enforce_limits(self) -> None:
        backlogs = self._backlogs
        while len(backlogs) > MAX_CONNECTIONS:
            self._reset_connection(backlogs.popitem()[0], f"over {MAX_CONNECTIONS} connections")
        while sum(backlog.memory_bytes for backlog in backlogs.values()) > MAX_BACKLOG_MEMORY_BYTES:
            descriptor = max(backlogs, key=lambda key: backlogs[key].memory_bytes)
            pending_bytes = backlogs.pop(descriptor).pending_bytes
            self._reset_connection(descriptor, f"{pending_bytes} bytes of unfinished messages")

    def _reset_connection(self, descriptor: int, cause: str) -> None:
        # OSError: the peer has disconnected already.
        with suppress(OSError), self._wrap_descriptor(descriptor) as connection:
            host = connection.getpeername()[0]
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            connection.shutdown(socket.SHUT_RDWR)
            log.warning("disconnected %s: %s", host, cause)

    @contextmanager
    def _wrap_descriptor(self, descriptor: int) -> Iterator[socket.socket]:
        """Raises `OSError` if libzmq has closed `descriptor`, even if its number was reused."""
        # Not a duplicate: that fails at the limit on open files, and closing one releases locks.
        connection = socket.socket(fileno=descriptor)
        try:
            is_ip = connection.family in (socket.AF_INET, socket.AF_INET6)
            if not is_ip or connection.getsockname()[1] not in self._ports:
                raise OSError(f"descriptor {descriptor} is not a connection to this server")
            yield connection
        finally:
            connection.detach()
