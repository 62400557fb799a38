"""A `Machine` proxy for a server."""

import copy
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from cimcs_protocol import checks
from cimcs_protocol.errors import MachineError
from cimcs_protocol.limits import LimitEnforcer
from cimcs_protocol.loads import split_load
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
from cimcs_protocol.schema import validate_record
from cimcs_protocol.wire.address import parse_address
from cimcs_protocol.wire.client.session import ClientSession
from cimcs_protocol.wire.defaults import DEFAULT_TIMEOUT_S
from cimcs_protocol.wire.envelope import LoadAndAnneal
from cimcs_protocol.wire.revisions import FIRST_REVISION
from cimcs_protocol.wire.settings_merge import merge_settings, remove_settings
from cimcs_protocol.wire.sockets import ClientKeys
from cimcs_protocol.words import get_coupling_dtype

CHUNK_BYTES = 1 << 20
# A load of this size and the largest anneal together fit in one request.
MAX_DEFERRED_LOAD_BYTES = 1 << 18


class _LoadedMatrix(NamedTuple):
    """The matrix that this client loaded last, and any columns not yet sent."""

    couplings_id: int
    pulses: int
    deferred_load: Load | None = None


class RemoteMachine(LimitEnforcer):
    """Queries need no lease. The first command acquires it, and `close` releases it.

    The server enforces the limits. `timeout_s` is the longest wait for any reply, including
    `working`. `holder` is the name that other clients see; by default, the user and process.
    """

    def __init__(
        self,
        address: str,
        *,
        keys: ClientKeys | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        holder: str | None = None,
    ) -> None:
        self._description: Description | None = None
        self._is_description_current = False
        self._matrix: _LoadedMatrix | None = None
        self._temporary_settings = Configure()  # The server reverts them when the lease ends.
        self._configured_identity: tuple[object, ...] = ()
        self.session = ClientSession(
            parse_address(address), keys, timeout_s, holder, self._restore_temporary_settings
        )

    def __enter__(self) -> "RemoteMachine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the lease and disconnect."""
        self.session.close()

    def describe(self) -> Description:
        # The cache is valid only under the lease, when no other client can configure the machine.
        if not self._is_description_current or self.session.lease is None:
            self._description = self.session.send_query("describe")
            self._is_description_current = True
        return cast(Description, self._description)

    def status(self) -> Status:
        return cast(Status, self.session.send_query("status"))

    def get_calibration(self) -> Calibration | None:
        """Return the calibration in force, or None if the server is too old to report it."""
        if self.session.greeting.revision == FIRST_REVISION:
            return None
        return cast(Calibration | None, self.session.send_query("get_calibration").calibration)

    def configure(self, request: Configure) -> None:
        if request.calibration is not None and self.session.greeting.revision == FIRST_REVISION:
            # The date changes no correction, so an old server can still be calibrated without it.
            request = replace(request, calibration=replace(request.calibration, measured_at=None))
        try:
            self.session.send_command("configure", request)
        finally:
            self._is_description_current = False
        if request.keep:
            self._temporary_settings = remove_settings(self._temporary_settings, request)
        else:
            self._temporary_settings = merge_settings(
                self._temporary_settings, copy.deepcopy(request)
            )
            self._configured_identity = _get_identity(self.describe())

    def load(self, request: Load) -> int:
        """Upload in chunks. A small addition is deferred to the next anneal, to save a request."""
        # Validate before the first chunk, so that an invalid column cannot destroy the old matrix.
        request = validate_record(request)
        description = self._description  # The fields that a load needs are constant in a boot.
        if description is None or description.boot_id != self.session.greeting.boot_id:
            description = self.describe()
        checks.check_load(request, description.controller)
        checks.check_load_form(request, description)
        dtype = get_coupling_dtype(description.controller.coupling_bits)
        column_bytes = request.pulses * dtype().itemsize
        if request.column_starts is not None:  # The longest column, with its rows and its start
            entry_count = int(np.diff(request.column_starts).max(initial=0))
            column_bytes = entry_count * (dtype().itemsize + 4) + 8
        matrix = self._matrix
        if matrix is not None and matrix[:2] == (request.couplings_id, request.pulses):
            if matrix.deferred_load is not None:
                self.session.send_command("load", matrix.deferred_load)
                self._matrix = matrix._replace(deferred_load=None)
            if request.columns.size * column_bytes <= MAX_DEFERRED_LOAD_BYTES:
                deferred_load = replace(
                    request,
                    columns=request.columns.copy(),
                    words=request.words.astype(dtype),
                    rows=copy.copy(request.rows),
                    column_starts=copy.copy(request.column_starts),
                )
                self._matrix = matrix._replace(deferred_load=deferred_load)
                return matrix.couplings_id
        couplings_id = request.couplings_id
        for chunk in split_load(request, CHUNK_BYTES // (column_bytes + 4)):
            words = chunk.words.astype(dtype, copy=False)
            couplings_id = self.session.send_command(
                "load", replace(chunk, words=words, couplings_id=couplings_id)
            ).couplings_id
            self._matrix = _LoadedMatrix(couplings_id, request.pulses)
        return cast(int, couplings_id)

    def anneal(self, request: Anneal) -> AnnealResult:
        matrix = self._matrix
        if (
            matrix is None
            or matrix.deferred_load is None
            or matrix.couplings_id != request.couplings_id
        ):
            return cast(AnnealResult, self.session.send_command("anneal", request))
        result = self.session.send_command(
            "load_and_anneal", LoadAndAnneal(load=matrix.deferred_load, anneal=request)
        )
        # After an error the deferred load is resent, which is idempotent.
        self._matrix = matrix._replace(deferred_load=None)
        return cast(AnnealResult, result)

    def probe(self, request: Probe) -> ProbeResult:
        return cast(ProbeResult, self.session.send_command("probe", request))

    def abort(self) -> None:
        self.session.send_query("abort")

    def _restore_temporary_settings(self) -> None:
        """Called for each new lease, so that a solve never continues under different settings."""
        self._is_description_current = False
        if self._temporary_settings.calibration or self._temporary_settings.idle:
            if _get_identity(self.session.send_request("describe")) != self._configured_identity:
                raise MachineError(f"{self.session.address} now serves another machine")
            self.session.send_request("configure", self._temporary_settings)


def _get_identity(description: Description) -> tuple[object, ...]:
    return description.kind, description.controller, description.optics
