"""Which variable the result of a running call is assigned to, read from the caller's bytecode."""

from __future__ import annotations

import bisect
import dis
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeAlias

from gkviz.base.source import is_users, package_of

_STORES = ("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")
_RETURNED = "<returned>"

Target: TypeAlias = "str | tuple[Target, ...]"  # what is assigned to: `h`, or `(h, c), ys`


def variable_holding(thing: object, frame: FrameType) -> str:
    """The name under which the user's code in `frame` knows `thing`, if it has one."""
    if not is_users(frame):
        return ""
    known = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
    known |= {} if frame.f_locals is frame.f_globals else frame.f_locals
    return next((name for name, held in known.items() if held is thing), "")


def assigned_names(frame: FrameType | None) -> tuple[Target, FrameType | None]:
    """The variable, or unpacked variables, that the call now running in `frame` is assigned to.

    A result that is returned at once takes its name from the caller, so the frame that assigns
    comes back too. This reads bytecode, not source, so it also works where there is none: at a
    bare prompt and under `exec`.
    """
    while frame and package_of(frame) != "gkviz":
        names = _fate(frame.f_code, frame.f_lasti) if is_users(frame) else _RETURNED
        if names != _RETURNED:
            return names, frame
        frame = frame.f_back
    return "_", None


def assigned_at(code: CodeType, offset: int) -> Target | None:
    """The same for a call that has ended, at this instruction. `None` if its result is returned."""
    names = _fate(code, offset)
    return None if names == _RETURNED else names


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    return instructions, [instruction.offset for instruction in instructions]


@lru_cache(maxsize=8192)
def _fate(code: CodeType, offset: int) -> Target:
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
                return stored[depth]
            depth += dis.stack_effect(instruction.opcode, instruction.arg)
        elif name == "SWAP":
            depth = {0: argument - 1, argument - 1: 0}.get(depth, depth)
        elif name == "COPY" and depth == argument - 1:
            depth = 0
        elif name == "UNPACK_SEQUENCE" and depth == 0:
            return _unpacked(_targets(instructions[position - 1 :]))
        elif name == "RETURN_VALUE":
            return _RETURNED if depth == 0 else "_"
        else:
            depth += dis.stack_effect(instruction.opcode, instruction.arg)
            if depth <= 0 or "JUMP" in name:
                return "_"
    return "_"


def _targets(instructions: Iterable[dis.Instruction]) -> Iterator[str | int]:
    """The variables that are stored to in a row. A number says that so many are unpacked."""
    for instruction in instructions:
        if instruction.opname == "UNPACK_SEQUENCE":
            yield instruction.argval
        elif stored := _stored_names(instruction):
            yield from stored
        else:
            return


def _unpacked(targets: Iterator[str | int]) -> Target:
    target = next(targets, "_")
    return target if isinstance(target, str) else tuple(_unpacked(targets) for _ in range(target))


def unpacking_of(function: Callable[..., Any], parameter: str) -> Target:
    """The variables into which a function unpacks a parameter, as in `h, c = state`."""
    instructions = _instructions(function.__code__)[0] if isinstance(function, FunctionType) else []
    for position, (first, second) in enumerate(itertools.pairwise(instructions), 1):
        if first.argval == parameter and second.opname == "UNPACK_SEQUENCE":
            return _unpacked(_targets(instructions[position:]))
    return parameter


def assignments(target: Target, result: Any) -> Iterator[tuple[str, Any]]:
    """Each variable of `target`, with the part of `result` that it gets."""
    if isinstance(target, str):
        yield target, result
    elif isinstance(result, tuple | list) and len(result) == len(target):
        for part, item in zip(target, result, strict=True):
            yield from assignments(part, item)


def _stored_names(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opname == "STORE_FAST_STORE_FAST":
        return tuple(instruction.argval)
    if instruction.opname == "STORE_FAST_LOAD_FAST":
        return (instruction.argval[0],)
    return (instruction.argval,) if instruction.opname in _STORES else ()
