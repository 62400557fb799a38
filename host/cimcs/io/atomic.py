"""Atomic writes: a file, or a group of files, is replaced completely or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from cimcs_protocol.errors import InputError

RECORD_SUFFIX = ".record.json"


class WriteError(OSError):
    """An `OSError` whose message names the output path, not the temporary file."""


@dataclass
class Transaction:
    """Files that are written and synced, but not yet renamed over their destinations."""

    cleanup: ExitStack
    staged_files: dict[Path, Path] = field(default_factory=dict)  # destination: temporary file
    stale_records: set[Path] = field(default_factory=set)  # deleted at commit

    def commit_files(self) -> None:
        """Delete `stale_records`, then rename each staged file over its destination."""
        # Deleted first, so that a crash between the two steps leaves no record of another result.
        for path in self.stale_records:
            with translate_write_errors(path):
                if path.resolve() not in self.staged_files:
                    path.unlink()
        for destination, temporary_path in self.staged_files.items():
            with translate_write_errors(destination):
                temporary_path.replace(destination)


_transaction: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


def check_writable(path: Path) -> None:
    """Raise `InputError` if `path` cannot be replaced. Call it before a long computation."""
    destination = Path(os.path.realpath(path)) if path.is_symlink() else path
    if not destination.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {destination.parent}")
    if destination.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if os.path.lexists(destination) and not destination.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not os.access(destination.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the directory is read-only")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` from the block as a `WriteError` that names `path`, with its errno."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        write_error = WriteError(f"cannot write {path}: {error.strerror or error}")
        write_error.errno = error.errno
        raise write_error from error


@contextmanager
def open_transaction() -> Iterator[Transaction]:
    """Defer every `write_atomically` in the block until the outermost transaction succeeds."""
    if (outer := _transaction.get()) is not None:
        yield outer
        return
    with ExitStack() as cleanup:
        transaction = Transaction(cleanup)
        cleanup.callback(_transaction.reset, _transaction.set(transaction))
        yield transaction
        transaction.commit_files()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same name, which replaces `path` if the block succeeds.

    The file keeps its permissions, and the run record of its previous content is deleted. Write
    through Python file objects only: `ndarray.tofile` ignores an error in its final flush.
    """
    check_writable(path)
    destination = path.resolve()
    with open_transaction() as transaction, translate_write_errors(path):
        # The directory has mode 0700, so the content is private whatever mode a writer gives it.
        directory = TemporaryDirectory(prefix=".cimcs-", dir=destination.parent)
        temporary_path = Path(transaction.cleanup.enter_context(directory), path.name)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            if destination.exists():
                _copy_permissions(destination, temporary_path)
            os.fsync(file.fileno())
        transaction.staged_files[destination] = temporary_path
        records = (f"{name}{RECORD_SUFFIX}" for name in (path, destination))
        transaction.stale_records.update(
            Path(record).parent.resolve() / Path(record).name
            for record in filter(os.path.isfile, records)
        )


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the mode and the ACL, and the owner and the group where this user may set them."""
    status = source.stat()
    if os.name == "posix":
        for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, user_id, group_id)
    # File systems with fixed permissions, such as FAT and SMB mounts, reject chmod.
    with suppress(PermissionError):
        shutil.copystat(source, target)
        os.utime(target)  # copystat also copied the modification time.
    if target.stat().st_gid != status.st_gid:
        target.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
