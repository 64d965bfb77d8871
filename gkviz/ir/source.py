"""Where in the user's code an op was called."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType

from gkviz.ir.public import public

_CONTEXT_LINES = 2
_LIBRARIES = ("gkviz", "numpy", "contextlib")


@public("file line text")
@dataclass(frozen=True)
class Source:
    """A line of the user's code. For a model file it is the node's name, and `line` is 0."""

    file: str
    line: int
    text: str
    place: str = field(compare=False)
    context: tuple[tuple[int, str], ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.place}:  {self.text}" if self.text else self.place


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    """Whether gkviz made a call for itself. `gk.trace(gk.sum, x)` calls `sum` for the user."""
    return package_of(frame) == "gkviz" and frame.f_globals["__name__"] != "gkviz.ir.trace"


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs the user's code."""
    return package_of(frame) not in _LIBRARIES


def _user_frame(frame: FrameType | None) -> FrameType | None:
    """The nearest frame, from `frame` outward, that runs the user's code."""
    while frame and not is_users(frame):
        frame = frame.f_back
    return frame


def user_source(frame: FrameType | None = None) -> Source | None:
    """The user's line that is running now."""
    frame = _user_frame(frame or sys._getframe(1))
    return _source_at(frame.f_code, frame.f_code.co_filename, frame.f_lineno) if frame else None


def source_of_error(error: BaseException) -> Source | None:
    """The last line of the user's that ran before `error` was raised."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return user_source(next(filter(is_users, reversed(frames)), None))


@lru_cache(maxsize=4096)
def _source_at(code: CodeType, file: str, line: int) -> Source:
    # `code` is in the cache key so that a file edited and reloaded is read again.
    return source_at(file, line)


def source_at(file: str, line: int) -> Source:
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    numbers = range(max(1, line - _CONTEXT_LINES), min(len(lines), line + _CONTEXT_LINES) + 1)
    context = tuple((number, lines[number - 1].rstrip()) for number in numbers)
    text = dict(context).get(line, "").strip()
    return Source(file, line, text, f"{_file_label(file)}, line {line}", context)


def _file_label(file: str) -> str:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    cell = shell.compile.format_code_name(file) if shell else None
    return (
        f"cell {cell[1].removeprefix('In[').removesuffix(']')}" if cell else os.path.basename(file)
    )
