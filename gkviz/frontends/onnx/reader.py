"""From an ONNX file or protobuf to plain Python data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gkviz.errors import GkvizError, ModelError
from gkviz.frontends.onnx.model import OnnxModel, OnnxNode
from gkviz.ir.dtypes import DType, as_dtype
from gkviz.ir.types import TensorType, spec

_DEFAULT_DOMAINS = ("", "ai.onnx")
_DTYPE_ATTRS = {("Cast", "to")}


def read(model_or_path: Any) -> OnnxModel:
    if isinstance(model_or_path, onnx.ModelProto):
        model, file, name = model_or_path, "the ONNX model", model_or_path.graph.name or "model"
    elif isinstance(model_or_path, str | os.PathLike):
        path = Path(model_or_path).expanduser()
        model, file, name = _parse(path), path.name, path.stem
    else:
        kind = type(model_or_path).__name__
        raise ModelError(f"a {kind} is not an ONNX model", "Pass a path or an onnx.ModelProto.")
    graph = model.graph
    if not graph.output:
        raise ModelError(f"{file} holds no graph with outputs", "Export or download it again.")
    versions = [entry.version for entry in model.opset_import if entry.domain in _DEFAULT_DOMAINS]
    initializers = {tensor.name: _array(tensor) for tensor in graph.initializer}
    return OnnxModel(
        name,
        file,
        max(versions, default=1),
        {info.name: _type(info) for info in graph.input if info.name not in initializers},
        initializers,
        tuple(map(_node, graph.node)),
        tuple(info.name for info in graph.output),
    )


def _parse(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except OSError as error:
        problem = f"cannot read {error.filename or path}: {error.strerror or error}"
        raise ModelError(problem, "Check the path.") from None
    except Exception as error:  # protobuf and onnx's checker each have their own types
        problem = f"{path} is not a readable ONNX model: {error}"
        raise ModelError(problem, "It may be cut short: export or download it again.") from None


def _dtype(code: int) -> DType:
    try:
        return as_dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"the element type {code} is not one of ONNX's") from None


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        _dtype(tensor.data_type)
        array = numpy_helper.to_array(tensor)
    except Exception as error:
        detail = error.problem if isinstance(error, GkvizError) else error
        raise ModelError(f"cannot read the tensor {tensor.name}: {detail}") from None
    array.flags.writeable = False
    return array


def _type(info: onnx.ValueInfoProto) -> TensorType:
    if not info.type.HasField("tensor_type"):
        raise ModelError(f"the input {info.name} is not a tensor", "gkviz handles tensors only.")
    declared = info.type.tensor_type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.shape.dim
    ]
    return spec(sizes if declared.HasField("shape") else None, _dtype(declared.elem_type))


def _node(node: onnx.NodeProto) -> OnnxNode:
    attrs = {}
    for attr in node.attribute:
        value = helper.get_attribute_value(attr)
        if isinstance(value, onnx.TensorProto):
            value = _array(value)
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        attrs[attr.name] = _dtype(value) if (node.op_type, attr.name) in _DTYPE_ATTRS else value
    op = node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}::{node.op_type}"
    return OnnxNode(node.name, op, tuple(node.input), tuple(node.output), attrs)
