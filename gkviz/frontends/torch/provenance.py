"""Where an FX node came from: its module's path, the user's line, and a name for its result."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from traceback import FrameSummary
from typing import NamedTuple

import torch
from torch.fx import Node as FxNode

from gkviz.ir.source import Source, source_at

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_LIBRARY = re.compile(
    r"-packages[/\\]torch[/\\]|gkviz[/\\]frontends[/\\]|contextlib\.py$|^<eval_with"
)
_ASSIGNMENT = re.compile(r"([^\W\d_]\w*) *(?:: *[\w.]+ *)?[-+*/@]?=(?!=)")


class Frame(NamedTuple):
    file: str
    line: int
    text: str


def scope_of(node: FxNode, prefix: str) -> tuple[str, ...]:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((str(path) for path, _ in reversed(stack.values())), "")
    path = re.sub(r"^L\['\w+'\]\.?|@\d+", "", path)  # Dynamo's root, and the count of a repeat
    return tuple(filter(None, f"{path}.".removeprefix(prefix).split(".")))


def source_of(node: FxNode) -> Source | None:
    """The user's line, or PyTorch's own if the model is built of nothing but its modules."""
    frames = _frames(node.meta.get("stack_trace") or "")
    return users_line(frames) or next(
        (_source(f) for f in frames[::-1] if "gkviz" not in f.file), None
    )


def users_line(frames: Sequence[Frame]) -> Source | None:
    own = _users_frames(frames)
    return _source(own[-1]) if own else None


def line_among(frames: Iterable[FrameSummary]) -> Source | None:
    """The last of the user's lines in a traceback."""
    return users_line([Frame(f.filename, f.lineno or 0, f.line or "") for f in frames])


def variable_names(nodes: Iterable[FxNode]) -> dict[FxNode, str]:
    """The variable that each line assigns to, for the last node that the line made."""
    names = {}
    calls = [(node, _statement(node)) for node in nodes if node.op.startswith("call")]
    for i, (node, frames) in enumerate(calls, 1):
        following = calls[i][1] if i < len(calls) else []
        # A result that is returned at once takes its name from the caller.
        while frames and frames[-1].text.startswith("return "):
            frames = frames[:-1]
        if not frames or following[: len(frames)] == frames or node.target is operator.getitem:
            continue
        assignment = _ASSIGNMENT.match(frames[-1].text)
        if assignment and not frames[-1].text.endswith(","):  # as a keyword argument does
            names[node] = assignment[1]
    return names


def _statement(node: FxNode) -> list[Frame]:
    return _users_frames(_frames(node.meta.get("stack_trace") or ""))


def _users_frames(frames: Sequence[Frame]) -> list[Frame]:
    return [
        frame
        for frame in frames
        if not _is_library(frame.file) and (frame.text or frame.file != "<string>")
    ]


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    return file.startswith(torch.__path__[0] + os.sep) or _LIBRARY.search(file) is not None


@lru_cache(maxsize=1024)
def _frames(trace: str) -> tuple[Frame, ...]:
    return tuple(Frame(file, int(line), text.strip()) for file, line, text in _FRAME.findall(trace))


def _source(frame: Frame) -> Source:
    source = source_at(frame.file, frame.line)
    if source.text == frame.text:
        return source
    # The program was exported elsewhere, or its file has changed since.
    return Source(*frame, f"{os.path.basename(frame.file)}, line {frame.line}")
