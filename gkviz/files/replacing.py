"""Writing a file all or not at all. Everything that gkviz writes goes through here."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from gkviz.errors import GkvizError


def write_bytes(file: Path, contents: bytes) -> None:
    """Replace `file`. A pipe or a device, such as a link to /dev/stdout, has nothing to lose."""
    try:
        is_stream = file.exists() and not os.path.isfile(os.path.realpath(file))
        with file.open("wb") if is_stream else replacing(file) as stream:
            stream.write(contents)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        pass
    except OSError as error:
        raise GkvizError(f"cannot write {file}: {error.strerror}", "Save it elsewhere.") from None


@contextlib.contextmanager
def replacing(file: Path, rename: Callable[[Path, Path], None] | None = None) -> Iterator[BinaryIO]:
    """A stream to a new file, which takes the place of `file` only once it is whole on disk."""
    target = Path(os.path.realpath(file))  # a link stays a link
    partly = target.parent / f".gkviz-{secrets.token_hex(6)}.tmp"
    try:
        _check_target(file)
        with partly.open("xb") as stream:
            if target.exists():
                _copy_access(target, partly)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        (rename or os.replace)(partly, target)
    except OSError as error:
        problem = f"cannot write {file}: {error.strerror or error}"
        raise GkvizError(problem, "Nothing was changed. Save it elsewhere.") from None
    finally:
        with contextlib.suppress(OSError):
            partly.unlink()
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _check_target(file: Path) -> None:
    folder = Path(os.path.realpath(file)).parent
    if file.exists() and not file.is_file():
        what = "a folder" if file.is_dir() else "not a regular file"
        raise GkvizError(f"{file} is {what}", "Name a file.")
    if not folder.is_dir():
        raise GkvizError(f"there is no folder {folder}", "Make it, or save elsewhere.")
    if file.exists() and not os.access(file, os.W_OK):  # renaming would not mind
        raise GkvizError(f"{file} is read-only", "Make it writable, or save elsewhere.")


def _copy_access(old: Path, new: Path) -> None:
    """Root, as in a container, may save over a user's file. It stays that user's."""
    status = old.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(new, user, group)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copymode(old, new)
