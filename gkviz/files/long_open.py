"""Opening a file that is read much later, perhaps by several forked processes at once."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any


def open_for_long(path: Path) -> io.BufferedReader:
    """Like `open(path, "rb")`. It closes, with no warning, once nothing refers to it."""
    return io.BufferedReader(_OwnPosition(io.FileIO(path)))


class _OwnPosition(io.RawIOBase):
    """Forked processes share an open file's position, so this keeps one of its own."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._position = file, 0

    def readinto(self, buffer: Any) -> int:
        if hasattr(os, "preadv"):
            count = os.preadv(self.fileno(), [buffer], self._position)
        else:  # Windows, which does not fork
            self._file.seek(self._position)
            count = self._file.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset, whence = self._position + offset, os.SEEK_SET
        self._position = self._file.seek(offset, whence)
        return self._position

    def fileno(self) -> int:
        return self._file.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
