"""Scopes and source lines, from what exporters leave in a node's name and metadata."""

from __future__ import annotations

import itertools
import re
from pathlib import PureWindowsPath

import onnx

from gkviz.base.source import Source
from gkviz.frontends.onnx.reader import label_of, op_name
from gkviz.ir.scopes import with_kinds

# Python's tracebacks run inward, and TorchScript's outward.
_PYTHON_FRAME = re.compile(r'^\s*File "(.+)", line (\d{1,9}).*(?:\n +(?!File ")(\S.*))?', re.M)
_TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py|<.+>)\((\d{1,9})\): \S+()$", re.M)
_QUOTED = re.compile(r"'([^']*)'")
_IN_TORCH = re.compile(r"[\\/]torch[\\/]")
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_MOST_TEXT = 20_000  # characters of a traceback that are searched


def _metadata(thing: onnx.NodeProto | onnx.GraphProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in thing.metadata_props}


def is_from_torch_export(graph: onnx.GraphProto) -> bool:
    return _SIGNATURE in _metadata(graph)


def stored_by_module(graph: onnx.GraphProto, kind: str) -> set[str]:
    """The initializers that `torch.export` says were each a "PARAMETER", or each a "BUFFER"."""
    return set(re.findall(rf"{kind} target='([^']*)'", _metadata(graph).get(_SIGNATURE, "")))


def scope_of(node: onnx.NodeProto) -> tuple[str, ...]:
    """The modules that the node is in, from the outermost."""
    metadata = _metadata(node)
    # Both of these list the modules' whole paths, and end with the op's own name.
    if "pkg.torch.onnx.name_scopes" in metadata:
        paths = _QUOTED.findall(metadata["pkg.torch.onnx.name_scopes"])
        classes = _QUOTED.findall(metadata.get("pkg.torch.onnx.class_hierarchy", ""))
        kinds = dict(zip(paths, classes, strict=False))
    elif "namespace" in metadata:
        parts = [part.partition(": ") for part in metadata["namespace"].split("/")]
        paths, kinds = [path for path, _, _ in parts], {path: kind for path, _, kind in parts}
    else:
        return tuple(filter(None, str(node.name).split("/")[:-1]))
    modules = ["", *filter(None, paths[:-1])]
    names = [inner.removeprefix(f"{outer}.") for outer, inner in itertools.pairwise(modules)]
    return with_kinds(names, [kinds.get(path, "") for path in modules[1:]])


def scope_within(node: onnx.NodeProto, around: tuple[str, ...]) -> tuple[str, ...]:
    """The node's scope without the modules that it shares with the branch or loop `around` it."""
    scope = scope_of(node)
    if not around:
        return scope
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(scope, around, strict=False))
    return scope[len(list(pairs)) :]


def source_of(node: onnx.NodeProto, model_file: str) -> Source:
    """The line that made the node, or else the node itself. No file that it names is opened."""
    trace = _metadata(node).get("pkg.torch.onnx.stack_trace") or str(node.doc_string)
    itself = f"{op_name(node)} node {label_of(node)}"
    return (trace and _line_in(trace, itself)) or Source(model_file, 0, itself, model_file)


def _line_in(trace: str, itself: str) -> Source | None:
    frames = _PYTHON_FRAME.findall(trace[-_MOST_TEXT:])[::-1]
    frames = frames or _TORCHSCRIPT_FRAME.findall(trace[:_MOST_TEXT])
    if not frames:
        return None
    file, line, text = next((f for f in frames if not _IN_TORCH.search(f[0])), frames[0])
    place = f"{PureWindowsPath(file).name}, line {line}"  # which splits at either slash
    context = ((int(line), text),) if text else ()
    return Source(file, int(line), text or itself, place, context)
