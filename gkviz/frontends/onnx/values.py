"""What each name in a model stands for, while its graph is being built."""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from gkviz.arrays import dtypes
from gkviz.errors import ModelError
from gkviz.frontends.onnx.clamping import ClampingBuilder
from gkviz.frontends.onnx.declared import Declared, Types
from gkviz.frontends.onnx.known import FOLD_LIMIT, Operand, operand_type
from gkviz.frontends.onnx.provenance import is_from_torch_export, stored_by_module
from gkviz.frontends.onnx.reader import CHECK, Model
from gkviz.frontends.onnx.tensors import Stored, stored
from gkviz.ir.parameters import Unread
from gkviz.ir.records import Value
from gkviz.tracing.tensor import Tensor, value_of

_MOST_CONSTANT = 4096  # elements; an integer tensor with more is a weight, and is not read


@dataclass(frozen=True)
class Frame:
    """The main graph, or one call of a function or a branch."""

    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    declared: Mapping[str, onnx.TypeProto]
    attrs: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    prefix: str = ""  # for the names of its values; the main graph has none
    depth: int = 0
    standard: bool = False  # it is inside ONNX's own definition of an op
    nodes: Sequence[onnx.NodeProto] = ()

    @cached_property
    def readers(self) -> Mapping[str, list[onnx.NodeProto]]:
        readers: dict[str, list[onnx.NodeProto]] = {}
        for node in self.nodes:
            for name in node.input:
                readers.setdefault(name, []).append(node)
        return readers


class ModelBuilder(ClampingBuilder):
    """A builder that knows a model's inputs, its initializers and their types."""

    def __init__(self, model: Model, in_range: set[str]) -> None:
        super().__init__(model.name, in_range)
        self.model = model
        self.types = Types(model.proto.graph)
        self._outputs = {info.name for info in model.proto.graph.output}
        self.foreign: dict[Value, Declared] = {}  # what no tensor of gkviz's can hold
        self.assumed: set[Value] = set()  # whose dtypes rest on a guess
        self.fixed: set[Value] = set()  # parameters whose elements were built into a node

    def add_inputs(self, frame: Frame) -> None:
        graph = self.model.proto.graph
        defaults = initializers(graph)
        for info in graph.input:
            if info.name in defaults:
                continue
            declared = self.types.read(info.type)
            if declared is None or not info.name or info.name in frame.values:
                raise ModelError(
                    f"the input {info.name!r} has no type, or no name of its own", CHECK
                )
            value = self.input(str(info.name), declared.type)
            if declared.foreign:
                value = self.inputs[-1] = replace(value, note=declared.note)
                self.foreign[value] = declared
            frame.values[info.name] = Tensor(value, self)

    def add_initializers(self, graph: onnx.GraphProto, frame: Frame) -> None:
        """Floats are parameters. Short tensors of integers are constants, such as shapes."""
        untrained = _untrained(graph)
        for name, tensor in initializers(graph).items():
            raw = None if frame.depth else self.model.left_in_file.get(name)
            held = stored(tensor, self.model.path, raw)
            declared = self._stored_type(held)
            is_float = dtypes.is_inexact(declared.type.dtype)
            if held.data is None:
                frame.values[name] = held  # it becomes a parameter only if a node reads it
            elif name not in untrained and (is_float or math.prod(held.shape) > _MOST_CONSTANT):
                weight = self.parameter(f"{frame.prefix}{name}", declared.type, held.data)
                frame.values[name] = Tensor(weight, self)
            else:
                self.define(name, held.data.array, frame)

    def _stored_type(self, held: Stored) -> Declared:
        declared = self.types.read(helper.make_tensor_type_proto(held.code, held.shape))
        if declared is None:
            raise ModelError(f"{self.model.file} has an initializer with no element type", CHECK)
        return declared

    def lookup(self, name: str, frame: Frame) -> Any:
        if name not in frame.values:
            raise ModelError(f"nothing in {self.model.file} defines {name!r}", CHECK)
        if isinstance(held := frame.values[name], Stored):
            declared = self._stored_type(held)
            value = Value(declared.type, f"{frame.prefix}{name}", declared.note, named=True)
            self.weights[value], self.foreign[value] = declared.type, declared
            frame.values[name] = Tensor(value, self)
        return frame.values[name]

    def define(self, name: str, result: Operand, frame: Frame) -> None:
        """Let `result` answer to an ONNX name. Those of the main graph are kept as they are."""
        frame.values[name] = result
        if isinstance(result, Tensor):
            value = value_of(result)
        elif result is not None and result.ndim and result.dtype != object:
            value = self.constant(result)
        else:
            return
        if value.is_literal:
            return
        if not frame.prefix:
            self.names.keep(value, str(name), chosen=name in self._outputs)
        elif not self.names.is_named(value):
            self.names.wish(value, f"{frame.prefix}{name}", chosen=False)

    def known(self, operand: Operand) -> Operand:
        """An operand as an array if it can be: exporters store scales as initializers."""
        if not isinstance(operand, Tensor):
            return operand
        value = value_of(operand)
        held = self.weights.get(value)
        if isinstance(held, Unread) and math.prod(map(int, value.type.dims)) <= FOLD_LIMIT:
            self.fixed.add(value)
            return held.array
        return operand

    def type_proto(self, operand: Tensor | np.ndarray) -> onnx.TypeProto:
        declared = self.foreign.get(value_of(operand)) if isinstance(operand, Tensor) else None
        return declared.proto if declared else self.types.write(operand_type(operand))


def initializers(graph: onnx.GraphProto) -> dict[str, Any]:
    dense = {tensor.name: tensor for tensor in graph.initializer}
    return dense | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


def _untrained(graph: onnx.GraphProto) -> set[str]:
    """The initializers that no gradient step may change, and that so become constants.

    PyTorch's exporter tells of more: buffers, and lone numbers such as an exponent.
    """
    names = _running_statistics(graph)
    if is_from_torch_export(graph):
        numbers = {tensor.name for tensor in graph.initializer if list(tensor.dims) in ([], [1])}
        short = {t.name for t in graph.initializer if math.prod(t.dims) <= _MOST_CONSTANT}
        names |= numbers - stored_by_module(graph, "PARAMETER")
        names |= short & stored_by_module(graph, "BUFFER")
    return names


def _running_statistics(graph: onnx.GraphProto) -> set[str]:
    """The names that are read as a batch norm's mean or variance, and as nothing else."""
    originals: dict[str, str] = {}  # exporters store equal tensors once, and rename by Identity
    statistics, others = set(), set()
    for node in graph.node:
        if node.op_type == "Identity":
            originals.update(zip(node.output, node.input, strict=False))
            continue
        names = [originals.get(name, name) for name in node.input]
        first_statistic = 3 if node.op_type == "BatchNormalization" else len(names)
        others.update(names[:first_statistic])
        statistics.update(names[first_statistic:])
    return statistics - others


def declared_types(*groups: Any) -> dict[str, onnx.TypeProto]:
    return {info.name: info.type for group in groups for info in group}
