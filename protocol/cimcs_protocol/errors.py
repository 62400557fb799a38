"""The two error hierarchies: `InputError` for invalid input, and `MachineError` for failures."""


class InputError(ValueError):
    """Invalid input. The message names the argument and the cause."""

    code = "bad_request"


class MachineError(RuntimeError):
    """A machine, or the connection to it, failed. `code` identifies the class on the wire."""

    code = "fault"


class AbortedError(MachineError):
    """`abort` stopped the run."""

    code = "aborted"


class LockLostError(MachineError):
    """An optical lock was lost during the run, so its result is invalid."""

    code = "lock_lost"


class InterlockError(MachineError):
    """The interlock is open, or is not yet acknowledged. Never retry it automatically."""

    code = "interlock"


class UnknownCouplingsError(MachineError):
    """The machine no longer holds these couplings: load them again."""

    code = "unknown_couplings"


class RestartedError(UnknownCouplingsError):
    """The server restarted, and the call did not run on the new one."""

    code = "restarted"


class LeaseExpiredError(UnknownCouplingsError):
    """The lease has ended: the call was rejected or aborted, and temporary settings reverted."""

    code = "lease_expired"


class LeaseHeldError(MachineError):
    """Another client or thread owns the lease."""

    code = "lease_held"


class VersionError(MachineError):
    """Client and server use incompatible protocol versions or revisions."""

    code = "version"


class NoAnswerError(MachineError):
    """No server replied within the timeout. Raised by the client; never sent on the wire."""
