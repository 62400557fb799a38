"""The server's record of its one lease, which the owner renews by echoing heartbeats."""

import math
import secrets
import time

_HEARTBEAT_PERIOD_S = 0.25


class Lease:
    """The owner, and its last command's id and reply, so that a resent command runs only once."""

    def __init__(self, owner: str, route: bytes, lease_s: float, revision: int) -> None:
        self.owner = owner
        self.token = secrets.token_hex(16)
        self.revision = revision
        self.granted_route = self.heartbeat_route = route
        self.last_command_id = -1
        self.last_reply: bytes | None = None
        self._granted_at = time.monotonic()
        self._next_heartbeat_at = self._granted_at + _HEARTBEAT_PERIOD_S
        # Counting heartbeats instead of seconds prevents expiry while the server is stalled.
        self._max_missed_heartbeats = math.ceil(lease_s / _HEARTBEAT_PERIOD_S)
        self._missed_heartbeat_count = 0

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._granted_at

    @property
    def is_expired(self) -> bool:
        return self._missed_heartbeat_count > self._max_missed_heartbeats

    def renew(self) -> None:
        self._missed_heartbeat_count = 0

    def poll_heartbeat_timer(self) -> bool:
        """Return whether a heartbeat is due. If so, count it as missed until the next `renew`."""
        if (now := time.monotonic()) < self._next_heartbeat_at:
            return False
        self._next_heartbeat_at = now + _HEARTBEAT_PERIOD_S
        self._missed_heartbeat_count += 1
        return True
