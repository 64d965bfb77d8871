"""Where in the user's code an op was called, and which variable its result went to."""

from __future__ import annotations

import bisect
import dis
import linecache
import os
import sys
import traceback
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType

_CONTEXT_LINES = 2
_LIBRARIES = ("gkviz", "numpy", "contextlib")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")
_RETURNED = ("<returned>",)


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


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_ours(frame: FrameType) -> bool:
    """Whether gkviz made a call for itself. `gk.trace(gk.sum, x)` calls `sum` for the user."""
    return _package(frame) == "gkviz" and frame.f_globals["__name__"] != "gkviz.ir.trace"


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs the user's code."""
    return _package(frame) not in _LIBRARIES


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


def assigned_names(frame: FrameType | None) -> tuple[tuple[str, ...], FrameType | None]:
    """The variable, or unpacked variables, that the call now running in `frame` is assigned to.

    A result that is returned at once takes its name from the caller, so the frame that assigns
    comes back too. This reads bytecode, not source, so it also works where there is none: at a
    bare prompt and under `exec`.
    """
    while frame and _package(frame) != "gkviz":
        names = _fate(frame.f_code, frame.f_lasti) if is_users(frame) else _RETURNED
        if names != _RETURNED:
            return names, frame
        frame = frame.f_back
    return (), None


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    return instructions, [instruction.offset for instruction in instructions]


@lru_cache(maxsize=8192)
def _fate(code: CodeType, offset: int) -> tuple[str, ...]:
    """Follow the result of the instruction at `offset` on the stack until something takes it."""
    instructions, offsets = _instructions(code)
    position = bisect.bisect_right(offsets, offset)
    if instructions[position - 1].opname == "PRECALL":  # Python 3.11 calls built-ins from here
        position += 1
    depth = 0
    while position < len(instructions):
        instruction = instructions[position]
        name, argument = instruction.opname, instruction.argval
        position += 1
        if name == "JUMP_FORWARD":
            position = bisect.bisect_left(offsets, argument)
        elif stored := _stored_names(instruction):
            if depth < len(stored):
                return (stored[depth],)
            depth += dis.stack_effect(instruction.opcode, instruction.arg)
        elif name == "SWAP":
            depth = {0: argument - 1, argument - 1: 0}.get(depth, depth)
        elif name == "COPY" and depth == argument - 1:
            depth = 0
        elif name == "UNPACK_SEQUENCE" and depth == 0:
            stores = [_stored_names(i) or ("_",) for i in instructions[position:][:argument]]
            return tuple(variable for names in stores for variable in names)[:argument]
        elif name == "RETURN_VALUE":
            return _RETURNED if depth == 0 else ()
        else:
            depth += dis.stack_effect(instruction.opcode, instruction.arg)
            if depth <= 0 or "JUMP" in name:
                return ()
    return ()


def _stored_names(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opname == "STORE_FAST_STORE_FAST":
        return tuple(instruction.argval)
    if instruction.opname == "STORE_FAST_LOAD_FAST":
        return (instruction.argval[0],)
    return (instruction.argval,) if instruction.opname in _STORES else ()
