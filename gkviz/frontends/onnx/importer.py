"""Building a graph from an ONNX model, node by node."""

from __future__ import annotations

import inspect
from collections import Counter
from functools import cache
from typing import Any

import numpy as np

from gkviz.errors import GkvizError, ModelError, listing
from gkviz.frontends.onnx.converters import CONVERTERS, Converter
from gkviz.frontends.onnx.known import fold, to_tensor
from gkviz.frontends.onnx.model import OnnxModel, OnnxNode
from gkviz.ir import dtypes
from gkviz.ir.builder import Builder
from gkviz.ir.calls import run_or_defer
from gkviz.ir.graph import Graph
from gkviz.ir.source import Source
from gkviz.ir.tensor import Tensor, describe, value_of
from gkviz.ir.trees import LEAF, Tree
from gkviz.ir.types import TensorType

_OLDEST_OPSET = 7  # before it, broadcasting had other rules


def build_graph(model: OnnxModel) -> Graph:
    _check_supported(model)
    with _Importer(model) as importer:
        for node in model.nodes:
            importer.add(node)
        outputs = [value_of(to_tensor(importer.lookup(name))) for name in model.outputs]
        structure = Tree(tuple, tuple(range(len(outputs))), (LEAF,) * len(outputs))
        return importer.finish(outputs, structure)


def _check_supported(model: OnnxModel) -> None:
    missing = Counter(node.op for node in model.nodes if node.op not in CONVERTERS)
    if missing:
        counts = listing((f"{op} ({count})" for op, count in missing.most_common()), most=40)
        raise ModelError(
            f"{model.file} uses ops that gkviz cannot import: {counts}",
            f"It imports {listing(sorted(CONVERTERS), most=len(CONVERTERS))}.",
        )
    if model.opset < _OLDEST_OPSET:
        raise ModelError(
            f"{model.file} has opset {model.opset}, and gkviz reads {_OLDEST_OPSET} and newer",
            "Upgrade it with onnx.version_converter.convert_version.",
        )


class _Importer(Builder):
    def __init__(self, model: OnnxModel) -> None:
        super().__init__(model.name, copies=False)
        self.model = model
        # For each ONNX name: a tensor, or an array if the value is known now.
        self.known: dict[str, Any] = {}
        for name, type in model.inputs.items():
            self.known[name] = Tensor(self.input(name, type), self)
        for name, array in model.initializers.items():
            if dtypes.is_inexact(array.dtype):
                weight = self.parameter(name, TensorType(array.shape, array.dtype), array)
                self.known[name] = Tensor(weight, self)
            else:
                self._define(name, array)
        self.names.reserve([*self.known, *(name for n in model.nodes for name in n.outputs)])

    def lookup(self, name: str) -> Any:
        if name not in self.known:
            problem = f"{name} is used before anything in {self.model.file} defines it"
            raise ModelError(problem, "ONNX requires nodes in order: run onnx.checker on the file.")
        return self.known[name]

    def add(self, node: OnnxNode) -> None:
        label = node.name or "".join(node.outputs[:1])
        source = Source(self.model.file, 0, f"{node.op} node {label}", self.model.file)
        scope = tuple(filter(None, node.name.split("/")[:-1]))
        count = len(self.nodes)
        operands: list[Any] = []
        try:
            if len(node.outputs) != 1 or node.outputs[0] in self.known:
                raise ModelError(f"its outputs {list(node.outputs)} are not one new name")
            operands = [self.lookup(name) if name else None for name in node.inputs]
            with self.stamping(scope=scope, source=source, calling=node.op):
                result = self._convert(node, operands)
        except GkvizError as error:
            error.blame(node.op, [describe(x) for x in operands if x is not None], source)
            raise
        self._define(node.outputs[0], result)
        if node.name and len(self.nodes) > count:
            self.names.wish(self.nodes[-1], node.name)

    def _convert(self, node: OnnxNode, operands: list[Any]) -> Any:
        converter, attrs = CONVERTERS[node.op], dict(node.attrs)
        try:
            if (folded := fold(node.op, operands, attrs)) is not None:
                return folded
            if _takes_opset(converter):
                attrs["opset"] = self.model.opset
            return run_or_defer(node.op.lower(), converter, operands, attrs)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            problem = f"its inputs or attributes do not fit the op ({error})"
            raise ModelError(problem, "Run onnx.checker.check_model on the file.") from error

    def _define(self, name: str, result: Any) -> None:
        self.known[name] = result
        chosen = name in self.model.outputs
        if isinstance(result, Tensor):
            if not value_of(result).is_literal:
                self.names.keep(value_of(result), name, chosen=chosen)
        elif isinstance(result, np.ndarray) and result.ndim and result.dtype != object:
            self.names.keep(self.constant(result), name, chosen=chosen)


@cache
def _takes_opset(converter: Converter) -> bool:
    return "opset" in inspect.signature(converter).parameters
