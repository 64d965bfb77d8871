"""Nodes that gkviz cannot convert, as foreign calls to one of ONNX's runtimes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import onnx
from onnx import helper

from gkviz.arrays.dtypes import DType
from gkviz.frontends.onnx import schemas
from gkviz.frontends.onnx.converters import UnsupportedError
from gkviz.frontends.onnx.declared import Declared, Types
from gkviz.frontends.onnx.excerpts import draws, excerpt
from gkviz.frontends.onnx.known import operand_type, to_tensor
from gkviz.frontends.onnx.reader import op_name
from gkviz.frontends.onnx.runtimes import RuntimeCall, runtime_for
from gkviz.frontends.onnx.stand_ins import without_shapes
from gkviz.frontends.onnx.unconverted import onnx_types, operands_of, sentence
from gkviz.frontends.onnx.values import Frame, ModelBuilder
from gkviz.ir.sizes import new_size, unknown_size
from gkviz.ir.types import TensorType
from gkviz.ops.random import call_key
from gkviz.tracing.foreign import foreign_call
from gkviz.tracing.tensor import Tensor, value_of


def add_foreign(
    builder: ModelBuilder, node: onnx.NodeProto, frame: Frame, why: str
) -> list[Tensor | None]:
    """Record the node as a foreign call, or raise `UnsupportedError` if no runtime takes it."""
    node, operands = operands_of(builder, node, frame)
    types = {name: builder.type_proto(x) for name, x in operands.items()}
    model = excerpt(node, types, frame.opsets, builder.model.functions)
    runtime = runtime_for(model)
    inferred, own = onnx_types(builder, node, frame) or [None] * len(node.output), runtime.types()
    results = {}
    for name, found in zip(node.output, inferred, strict=True):
        if name:
            said = (
                builder.types.read(each.get(name, onnx.TypeProto()))
                for each in (own, frame.declared)
            )
            results[name] = _result_type(builder.types, found, *said)
    tensors = [*map(to_tensor, operands.values()), *keys_for(model.graph.node[0])]
    fresh = itertools.count()
    made = foreign_call(
        op_name(node),
        RuntimeCall(model, runtime, [declared.proto for declared in results.values()]),
        list(map(value_of, tensors)),
        [_with_new_sizes(builder.types, declared.held, fresh) for declared in results.values()],
        sentence(why),
        schemas.shown_attributes(node),
    )
    outputs = dict(zip(results, made.outputs, strict=True))
    for name, declared in results.items():
        if declared.lacked:
            outputs[name] = builder.stand_in(outputs[name], declared)
    builder.here.nodes[-1] = replace(made, outputs=tuple(outputs.values()))
    return [Tensor(outputs[name]) if name else None for name in node.output]


def _result_type(
    types: Types, by_onnx: Declared | None, by_runtime: Declared | None, in_file: Declared | None
) -> Declared:
    """What inference gives. The file is trusted for no size: runtimes ignore one that is stale."""
    inferred = types.best(by_onnx, by_runtime)
    if inferred and (inferred.lacked or inferred.type.sizes is not None):
        return inferred
    best = inferred or in_file
    if best is None:
        raise UnsupportedError("ONNX infers no dtype for a result of it, so it may be invalid")
    said = in_file.type.sizes if in_file else None
    sizes = None if said is None else [unknown_size() for _ in said]
    return Declared(best.type.with_shape(sizes), without_shapes(best.proto), best.lacked)


def _with_new_sizes(types: Types, type: TensorType, fresh: Iterator[int]) -> TensorType:
    """A size that does not follow from the operands' is one that the call defines."""
    if type.sizes is None:
        return type
    return type.with_shape(
        n if types.is_known(n) else new_size("n", next(fresh)) for n in type.sizes
    )


def keys_for(node: onnx.NodeProto) -> list[Tensor]:
    return [call_key()] if draws(node) else []


class Fallback:
    """The foreign call for a deferred node, should its converter refuse what it is called with."""

    def __init__(
        self, node: onnx.NodeProto, operands: Sequence[Any], dtypes: Sequence[DType], frame: Frame
    ) -> None:
        self._dtypes, self._opsets = dtypes, frame.opsets
        self._inputs = {
            f"x{i}": _unranked(operand_type(x).dtype)
            for i, x in enumerate(operands)
            if x is not None
        }
        self._node = onnx.NodeProto()
        self._node.CopyFrom(node)
        self._node.input[:] = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        self._node.output[:] = [f"y{i}" for i in range(len(dtypes))]

    @cached_property
    def _call(self) -> RuntimeCall:
        model = excerpt(self._node, self._inputs, self._opsets, {})
        return RuntimeCall(model, runtime_for(model), list(map(_unranked, self._dtypes)))

    def __call__(self, operands: Sequence[Any], why: str) -> list[Tensor]:
        """After the node's own `operands` comes its key, if it has one."""
        count = len(self._node.input) + draws(self._node)
        values = [value_of(to_tensor(x)) for x in operands[:count] if x is not None]
        types = [TensorType(None, dtype) for dtype in self._dtypes]
        try:
            made = foreign_call(op_name(self._node), self._call, values, types, sentence(why))
        except UnsupportedError as error:
            raise UnsupportedError(why, sentence(error.problem)) from None
        return list(map(Tensor, made.outputs))


def _unranked(dtype: DType) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)
