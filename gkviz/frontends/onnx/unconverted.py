"""Nodes that do not become native ops: what ONNX says of their types, and making them opaque."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import onnx

from gkviz.arrays import dtypes
from gkviz.frontends.onnx import schemas
from gkviz.frontends.onnx.declared import Declared
from gkviz.frontends.onnx.known import is_small, to_tensor
from gkviz.frontends.onnx.reader import captured, op_name
from gkviz.frontends.onnx.undeclared import ASSUMED, dtype_of
from gkviz.frontends.onnx.values import Frame, ModelBuilder
from gkviz.ir.types import TensorType
from gkviz.tracing.opaque import opaque
from gkviz.tracing.tensor import Tensor, value_of


def operands_of(
    builder: ModelBuilder, node: onnx.NodeProto, frame: Frame
) -> tuple[onnx.NodeProto, dict[str, Any]]:
    """The node, and by name what it and its subgraphs read."""
    read = {name: builder.lookup(name, frame) for name in (*node.input, *captured(node)) if name}
    given = {name: x for name, x in read.items() if x is not None}
    if left_out := read.keys() - given.keys():  # a function's inputs, by its caller
        node = _without_inputs(node, left_out)
    return node, given


def sentence(problem: str) -> str:
    return f"{problem if problem.startswith('gkviz') else problem[:1].upper() + problem[1:]}."


def onnx_types(
    builder: ModelBuilder, node: onnx.NodeProto, frame: Frame
) -> list[Declared | None] | None:
    """What ONNX's own rule gives for each output, or `None` if it has none for this node."""
    node, given = operands_of(builder, node, frame)
    types = {name: builder.type_proto(x) for name, x in given.items()}
    # No floats: its rule for a Resize multiplies by the scales more exactly than runtimes do.
    arrays = {name: x for name, x in given.items() if is_small(x) and x.dtype.kind in "biu"}
    found = schemas.infer_types(node, frame.opsets, types, arrays)
    if found is None:
        return None
    unused = Declared(TensorType(None, dtypes.INT64), onnx.TypeProto())
    return [
        builder.types.read(found.get(name, onnx.TypeProto())) if name else unused
        for name in node.output
    ]


def add_opaque(
    builder: ModelBuilder, node: onnx.NodeProto, operands: list[Any], frame: Frame, why: str
) -> list[Tensor | None]:
    """Record the node as an opaque one, which also reads what its subgraphs do."""
    operands = [*operands, *(builder.lookup(name, frame) for name in captured(node))]
    values = [None if x is None else value_of(to_tensor(x)) for x in operands]
    inferred = onnx_types(builder, node, frame) or [None] * len(node.output)
    typed = {}
    for name, found in zip(node.output, inferred, strict=True):
        if name and (
            best := _best_type(builder, frame.declared.get(name, onnx.TypeProto()), found)
        ):
            typed[name] = best
        elif name:
            dtype, note = dtype_of(builder, node, values, name, frame)
            typed[name] = Declared(TensorType(None, dtype), onnx.TypeProto()), note
    made = opaque(
        op_name(node),
        values,
        [declared.held for declared, _ in typed.values()],
        why,
        schemas.shown_attributes(node),
    )
    outputs = {}
    for (name, (declared, note)), value in zip(typed.items(), made.outputs, strict=True):
        outputs[name] = replace(value, note=note)
        if note == ASSUMED:
            builder.assumed.add(outputs[name])
        elif declared.lacked:
            builder.stand_ins[outputs[name]] = declared
    builder.here.nodes[-1] = replace(made, outputs=tuple(outputs.values()))
    return [Tensor(outputs[name]) if name else None for name in node.output]


def _best_type(
    builder: ModelBuilder, in_file: onnx.TypeProto, inferred: Declared | None
) -> tuple[Declared, str] | None:
    """An output's type, if anything is known of it, and a note on where that came from."""
    declared = builder.types.read(in_file)
    best = builder.types.best(declared, inferred)
    if best is None:
        return None
    if best.lacked:
        return best, best.note
    return best, "The model declares it." if declared else "ONNX's type rule for the op gives it."


def _without_inputs(node: onnx.NodeProto, names: set[str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in names else name for name in node.input]
    return copy
