"""Request and reply envelopes, the records of server-only operations, and the operation table."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from cimcs_protocol import errors
from cimcs_protocol.board import BoardCheck, BoardCheckResult
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.messages import (
    Anneal,
    AnnealResult,
    Calibration,
    Configure,
    Description,
    Load,
    Probe,
    ProbeResult,
    Status,
)
from cimcs_protocol.schema import AddedIn, Positive, Record, Seed
from cimcs_protocol.wire.codec import encode_record
from cimcs_protocol.wire.revisions import FIRST_REVISION, Revision

PROTOCOL_VERSION = 1
Version = Annotated[int, Meta(ge=PROTOCOL_VERSION, le=PROTOCOL_VERSION)]
SERVICE = "cimcs"
_MAX_ERROR_CHARACTERS = 1000

ERRORS: dict[str, type[InputError | MachineError]] = {
    error_type.code: error_type
    for error_type in (
        InputError,
        MachineError,
        errors.AbortedError,
        errors.LockLostError,
        errors.InterlockError,
        errors.UnknownCouplingsError,
        errors.RestartedError,
        errors.LeaseExpiredError,
        errors.LeaseHeldError,
        errors.VersionError,
    )
}


def sanitise_text(text: str) -> str:
    """Replace non-printable characters with spaces, so that a peer cannot send terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in text)


class Request(Record, frozen=True, kw_only=True):
    protocol: Version
    id: Seed
    op: str
    boot_id: str | None = None
    lease: str | None = None
    args: Any = None


class Failure(Record, frozen=True, kw_only=True):
    """The error payload of a reply."""

    code: str
    message: str

    @classmethod
    def from_exception(cls, error: InputError | MachineError) -> "Failure":
        return cls(code=error.code, message=sanitise_text(str(error)[:_MAX_ERROR_CHARACTERS]))

    def to_exception(self) -> InputError | MachineError:
        return ERRORS.get(self.code, MachineError)(sanitise_text(self.message))


class Reply(Record, frozen=True, kw_only=True):
    protocol: Version = PROTOCOL_VERSION
    id: Seed | None  # None: the request's id could not be decoded
    result: Any = None
    error: Failure | None = None
    working: bool = False  # True: a command is in progress, so resend the request.


class Query(Record, frozen=True, kw_only=True):
    """The args of a query. Revision 1 servers ignore them, so they can precede the handshake."""

    revision: Revision = FIRST_REVISION


class Greeting(Record, frozen=True, kw_only=True):
    """The reply to `hello`."""

    service: str
    boot_id: str
    telemetry_port: Annotated[int, Meta(ge=1, le=65535)]
    revision: Annotated[Revision, AddedIn(2)] = FIRST_REVISION


class Acquire(Record, frozen=True, kw_only=True):
    holder: Annotated[str, Meta(min_length=1, max_length=200)]
    revision: Annotated[Revision, AddedIn(2)] = FIRST_REVISION  # of the replies to commands


class Grant(Record, frozen=True, kw_only=True):
    """The reply to `acquire`."""

    lease: str
    lease_s: Positive


class Loaded(Record, frozen=True, kw_only=True):
    """The reply to `load`."""

    couplings_id: Seed


class CalibrationReply(Record, frozen=True, kw_only=True):
    """The reply to `get_calibration`, an operation of revision 2."""

    calibration: Calibration | None  # None: unknown


class LoadAndAnneal(Record, frozen=True, kw_only=True):
    load: Load
    anneal: Anneal


class Operation(NamedTuple):
    """The record types of an operation's args and result."""

    args: type[Record] | None = None
    result: type[Record] | None = None
    is_command: bool = False  # It needs the lease, occupies the machine, and runs at most once.


OPERATIONS = {
    "hello": Operation(Query, Greeting),
    "describe": Operation(Query, Description),
    "status": Operation(Query, Status),
    "get_calibration": Operation(Query, CalibrationReply),
    "acquire": Operation(Acquire, Grant),
    "renew": Operation(),
    "release": Operation(),
    "abort": Operation(),
    "configure": Operation(Configure, is_command=True),
    "load": Operation(Load, Loaded, is_command=True),
    "anneal": Operation(Anneal, AnnealResult, is_command=True),
    "load_and_anneal": Operation(LoadAndAnneal, AnnealResult, is_command=True),
    "probe": Operation(Probe, ProbeResult, is_command=True),
    "check_board": Operation(BoardCheck, BoardCheckResult, is_command=True),
}


def encode_heartbeat(boot_id: str, lease_token: str) -> bytes:
    """Encode a `renew` request. The server sends it, and the lease owner echoes it unchanged."""
    return encode_record(
        Request(protocol=PROTOCOL_VERSION, id=0, op="renew", boot_id=boot_id, lease=lease_token)
    )
