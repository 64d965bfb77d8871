"""One node as a model of its own, which is what ONNX's runtimes take."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from gkviz.frontends.onnx import schemas
from gkviz.frontends.onnx.converters import UnsupportedError
from gkviz.frontends.onnx.reader import (
    FunctionKey,
    domain_of,
    function_key,
    nested,
    op_name,
    subgraphs,
)

_IR_VERSION = 10  # runtimes refuse one that is newer than they are, whatever the model holds
_DOMAINS = (
    "",
    "ai.onnx.ml",
    "ai.onnx.preview",
    "ai.onnx.preview.training",
    "com.microsoft",
    "com.microsoft.nchwc",
)
# In some builds of ONNX Runtime these load a file, or call a function, that an attribute names.
_LOADERS = {
    f"com.microsoft::{op}" for op in ("EPContext", "PythonOp", "PythonOpGrad", "Snpe", "TritonOp")
}
_LOCALE = re.compile(rb"[\w@-]*(\.[\w@-]+)?")  # a name; the C library would also take a path


def excerpt(
    node: onnx.NodeProto,
    inputs: Mapping[str, onnx.TypeProto],
    opsets: Mapping[str, int],
    functions: Mapping[FunctionKey, onnx.FunctionProto],
) -> onnx.ModelProto:
    """A model that takes the `inputs` and gives the node's outputs. It names no file."""
    graph = helper.make_graph(
        [node],
        "excerpt",
        [helper.make_value_info(name, type) for name, type in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    made = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
    if any(function_key(inner) in functions for inner in nodes_of(made)):
        made.functions.extend(functions.values())
        made = onnx.inliner.inline_local_functions(made)
        del made.functions[:]  # a call that could not be inlined is refused below
    for inner in nodes_of(made):
        _require_harmless(inner)
    _lower_opsets(made)
    return made


def nodes_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node, _ in nested(model.graph.node, "the model")]


def _require_harmless(node: onnx.NodeProto) -> None:
    if domain_of(node) not in _DOMAINS:
        raise UnsupportedError(f"no runtime that gkviz calls has the domain {node.domain}")
    is_path = any(a.name == "locale" and not _LOCALE.fullmatch(a.s) for a in node.attribute)
    is_external = any(t.data_location == t.EXTERNAL or t.external_data for t in _tensors(node))
    if op_name(node) in _LOADERS or is_path or is_external:
        raise UnsupportedError("a foreign call may not load the files or code that a model names")


def _tensors(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    sparse: list[Any] = []
    for attr in node.attribute:
        yield from (attr.t, *attr.tensors)
        sparse += [attr.sparse_tensor, *attr.sparse_tensors]
    for graph in subgraphs(node):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _lower_opsets(model: onnx.ModelProto) -> None:
    """Ask for the oldest opsets in which the ops mean the same: a runtime may lack the newest."""
    given = {domain_of(entry): entry.version for entry in model.opset_import}
    needed = {"": min(schemas.OLDEST_OPSET, given.get("", schemas.OLDEST_OPSET))}
    for node in nodes_of(model):
        node.domain = domain = domain_of(node)
        version = given.get(domain, 1)
        schema = schemas.schema_of(node.op_type, version, domain)
        needed[domain] = max(needed.get(domain, 1), schema.since_version if schema else version)
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in needed.items())


def _may_draw(node: onnx.NodeProto) -> bool:
    schema = schemas.schema_of(node.op_type, onnx.defs.onnx_opset_version())
    return not domain_of(node) and schema is not None and "seed" in schema.attributes


def draws(node: onnx.NodeProto) -> bool:
    """Whether the node, or one in its subgraphs, may draw random numbers."""
    return any(_may_draw(inner) for inner, _ in nested([node], "the model"))


def seeded(model: onnx.ModelProto, key: int) -> onnx.ModelProto:
    """The model with a seed for each random op that has none of its own."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for number, node in enumerate(filter(_may_draw, nodes_of(copy))):
        if all(attr.name != "seed" for attr in node.attribute):
            seed = (key + number) % 2**24  # all but Dropout keep it in a float32
            node.attribute.append(
                helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
            )
    return copy
