"""Writes files so that a failure, or a process that has one mapped, sees the old one whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from rushlight.errors import Error


def write_file(path: str | os.PathLike[str], chunks: Iterable[bytes | memoryview]) -> None:
    write_files({path: chunks})


def write_files(files: Mapping[str | os.PathLike[str], Iterable[bytes | memoryview]]) -> None:
    """None is replaced until all are written."""
    targets = {path: Path(os.path.realpath(path)) for path in files}
    temporaries = {path: target.parent / f".{secrets.token_hex(8)}.partial" for path, target in targets.items()}
    try:
        for path, target in targets.items():
            if target.exists() and not target.is_file():
                raise Error(f"cannot write {os.fspath(path)}: it is not a regular file")
            with temporaries[path].open("xb") as file:
                file.writelines(files[path])
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporaries[path])
        for path, target in targets.items():
            temporaries[path].replace(target)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from None
    finally:
        for temporary in temporaries.values():
            with contextlib.suppress(OSError):
                temporary.unlink()
