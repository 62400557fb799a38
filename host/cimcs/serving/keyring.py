"""This user's private key file: a key pair, the authorised clients and the trusted servers."""

import logging
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from cimcs.io.atomic import write_atomically
from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import Record
from cimcs_protocol.versioned_files import FileFormat, parse_json, read_record
from cimcs_protocol.wire.address import Address
from cimcs_protocol.wire.sockets import ClientKeys, ServerKeys, derive_public_key

_FORMAT = FileFormat("key file", parse_json, max_mebibytes=16)
# Hexadecimal, because ZeroMQ's Z85 encoding contains shell metacharacters.
_KEY_PATTERN = r"\A[0-9a-f]{64}\Z"
HexKey = Annotated[str, msgspec.Meta(pattern=_KEY_PATTERN)]


class Keyring(Record, frozen=True, kw_only=True):
    version: Literal[1]
    secret_key: HexKey
    clients: dict[str, HexKey] = msgspec.field(default_factory=dict)  # By name
    servers: dict[str, HexKey] = msgspec.field(default_factory=dict)  # By address

    @property
    def public_key(self) -> str:
        return derive_public_key(bytes.fromhex(self.secret_key)).hex()


def get_keyring_path() -> Path:
    """Return CIMCS_KEYS, or else `keys.json` in the user's configuration directory."""
    configured_path = os.environ.get("CIMCS_KEYS")
    return (
        Path(configured_path).expanduser()
        if configured_path
        else platformdirs.user_config_path("cimcs") / "keys.json"
    )


def parse_key(text: str) -> str:
    """Validate a hexadecimal public key, and return it in lower case."""
    if not re.search(_KEY_PATTERN, key := text.strip().lower()):
        raise InputError("a key is the 64 hexadecimal digits that `cimcs keys show` prints")
    return key


def read_keyring(path: Path) -> Keyring | None:
    """Return the keyring, or None if `path` does not exist. The file must be private."""
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"{_FORMAT.name} {path}: {error.strerror}") from None
    keyring = read_record(path, _FORMAT, Keyring)
    if os.name == "posix" and mode & 0o077:
        raise InputError(f"key file {path} is open to other users: make it private with chmod 600")
    return keyring


@contextmanager
def edit_keyring(path: Path) -> Iterator[Keyring]:
    """Lock and yield the keyring, with a new key pair if there was none, and then save it."""
    import filelock

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock", mode=0o600):
        keyring = read_keyring(path) or Keyring(version=1, secret_key=secrets.token_hex(32))
        yield keyring
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600, exist_ok=False)
            temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(keyring)) + b"\n")


def load_client_keys(address: Address) -> ClientKeys | None:
    """Return the keys for `address`, or None if it is not trusted (valid on loopback only)."""
    keyring = read_keyring(get_keyring_path())
    if keyring is None or (server_key := keyring.servers.get(str(address))) is None:
        return None
    return ClientKeys(bytes.fromhex(keyring.secret_key), bytes.fromhex(server_key))


def load_server_keys() -> ServerKeys:
    """Return the server's keys. Each connection rereads the allow-list, so edits apply at once."""
    path = get_keyring_path()
    keyring = read_keyring(path)
    if keyring is None or not keyring.clients:
        raise InputError(
            "serving beyond loopback, or with --secure, needs an allow-list: "
            "add each client with `cimcs keys allow NAME KEY`"
        )

    def is_authorised(key: bytes) -> bool:
        log = logging.getLogger("cimcs.server")
        try:
            current_keyring = read_keyring(path)
        except InputError as error:
            log.error("rejecting all clients: %s", error)
            return False
        is_listed = current_keyring is not None and key.hex() in current_keyring.clients.values()
        if not is_listed:
            log.warning("rejected the unlisted key %s", key.hex())
        return is_listed

    return ServerKeys(bytes.fromhex(keyring.secret_key), is_authorised)
