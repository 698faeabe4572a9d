"""Replaces files in one step. runtime/platform/replace_file.cpp does the same for checkpoints."""

import contextlib
import errno
import fcntl
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from rushlight.errors import Error

AnyPath = str | os.PathLike[str]
Chunks = Iterable[bytes | memoryview]

_PARTIAL = ".rushlight-{}.partial"
_ACL = "system.posix_acl_access"


def write_file(path: AnyPath, chunks: Chunks) -> None:
    """After a failure, a kill or a power cut, the file is the old one or the new. It keeps its owner and readers."""
    write_files([(path, chunks)])


def write_files(files: Sequence[tuple[AnyPath, Chunks]]) -> None:
    """None is replaced until all are written. Then they are replaced in order; a path may come more than once."""
    try:
        with contextlib.ExitStack() as stack:
            written = []
            for path, chunks in files:
                target = Path(os.path.realpath(path))
                if target.exists() and not target.is_file():
                    raise OSError(errno.EINVAL, "it is not a regular file")
                # A new file is no more open than one that it goes with.
                model = next((Path(other) for other in (target, *dict(files)) if Path(other).is_file()), None)
                partial, file = stack.enter_context(_partial_file(target.parent, 0o600 if model else 0o666))
                if model:
                    _copy_access(model, file.fileno())
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
                written.append((path, partial, target))
            for path, partial, target in written:  # noqa: B007 (a failure names the path)
                partial.replace(target)
                _flush_folder(target.parent)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from None


@contextlib.contextmanager
def _partial_file(folder: Path, mode: int) -> Iterator[tuple[Path, BinaryIO]]:
    """It stays locked while it is written, which tells it from one that a killed save has left."""
    _remove_abandoned(folder)
    while True:
        path = folder / _PARTIAL.format(secrets.token_hex(8))
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            try:
                with contextlib.suppress(OSError):  # Where there are no locks, nothing is removed either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # Another save may have removed it just before the lock.
                    yield path, file
                    return
            finally:
                path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(_PARTIAL.format("*")):
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)) as file,
        ):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def _copy_access(source: Path, descriptor: int) -> None:
    old, new = source.stat(), os.fstat(descriptor)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.fchown(descriptor, old.st_uid, old.st_gid)
        except OSError:
            raise OSError(errno.EPERM, "it would lose its owner or group; remove it, or choose another name") from None
    if hasattr(os, "getxattr"):
        try:
            acl = os.getxattr(source, _ACL)
        except OSError:
            with contextlib.suppress(OSError):
                os.removexattr(descriptor, _ACL)  # The folder may have given it one.
        else:
            os.setxattr(descriptor, _ACL, acl)
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        os.fchmod(descriptor, old.st_mode & 0o777)


def _flush_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # The file is in place, even if its folder can't be read.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
