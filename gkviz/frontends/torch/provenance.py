"""Where an FX node came from: what it calls, its module's path, and the user's line."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from traceback import FrameSummary
from typing import NamedTuple

import torch
from torch.fx import GraphModule
from torch.fx import Node as FxNode

from gkviz.base.source import Source, source_at
from gkviz.ir.scopes import Scope, with_kinds

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n +(?!File ")(.*))?')
_LIBRARY = re.compile(r"-packages[/\\]torch[/\\]|gkviz[/\\]frontends[/\\]|^<eval_with")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    text: str


def short_name(node: FxNode) -> str:
    """What a node calls, as `add` for a function, a method or `aten.add.Tensor`."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def scope_of(node: FxNode, prefix: str, kinds: Mapping[str, str]) -> Scope:
    """`kinds` has the class of each module by its path. An export notes only those called."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    names, called = [], {}
    for path, kind in stack.values():
        # Dynamo's root, that of a strict export, and the count of a repeat.
        path = re.sub(r"^(L\['\w+'\]|_export_root)\.?|@\d+", "", str(path))
        names = [*filter(None, f"{path}.".removeprefix(prefix).split("."))]
        called[".".join(names)] = getattr(kind, "__name__", str(kind))
    paths = accumulate(names, lambda outer, name: f"{outer}.{name}")
    return with_kinds(names, [kinds.get(path) or called.get(path, "") for path in paths])


def tidy_notes(graph: GraphModule, root: torch.nn.Module) -> None:
    """Mend what Dynamo, which traces branches and loops, has noted on the nodes of an export.

    It knows a module by its id, and by a path through closures. Its `custom` notes, on its own
    workings, would clash with those of a second trace.
    """
    paths = {str(id(module)): path for path, module in root.named_modules()}
    regions = (part for part in graph.modules() if isinstance(part, GraphModule))
    for node in (node for region in regions for node in region.graph.nodes):
        node.meta.pop("custom", None)
        for key, (_, kind) in (stack := node.meta.get("nn_module_stack") or {}).items():
            if (identity := key.partition("@")[0]).isdigit():
                stack[key] = paths.get(identity, ""), kind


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
    return users_line([Frame(f.filename, f.lineno or 0, f.name, f.line or "") for f in frames])


def users_frames(node: FxNode) -> list[Frame]:
    """The user's lines that were running when a node was made, outermost first."""
    return _users_frames(_frames(node.meta.get("stack_trace") or ""))


def _users_frames(frames: Sequence[Frame]) -> list[Frame]:
    return [
        frame
        for frame in frames
        if not _is_library(frame.file) and (frame.text or frame.file != "<string>")
    ]


@lru_cache(maxsize=1024)
def _is_library(file: str) -> bool:
    is_pythons = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    return (
        is_pythons
        or file.startswith(torch.__path__[0] + os.sep)
        or _LIBRARY.search(file) is not None
    )


@lru_cache(maxsize=1024)
def _frames(trace: str) -> tuple[Frame, ...]:
    found = _FRAME.findall(trace)
    return tuple(Frame(file, int(line), name, text.strip()) for file, line, name, text in found)


def _source(frame: Frame) -> Source:
    source = source_at(frame.file, frame.line)
    if source.text == frame.text:
        return source
    # The program was exported elsewhere, or its file has changed since.
    place = f"{os.path.basename(frame.file)}, line {frame.line}"
    return Source(frame.file, frame.line, frame.text, place)
