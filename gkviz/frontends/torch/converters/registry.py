"""Finding an FX node's converter in the table of ATen ops, and calling it with its arguments.

A parameter called `result` gets the type that PyTorch expects, and one called `node` the FX node.
One called `runs` is false if the graph is only to be looked at, and so has no foreign calls.
A converter returns `NotImplemented` to leave the op to a decomposition or a foreign call.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Node as FxNode

from gkviz.arrays.dtypes import FLOAT64, as_dtype
from gkviz.frontends.torch.sizes import Sizes
from gkviz.ops.aten.dispatch import CONVERTERS
from gkviz.tracing.define import Function
from gkviz.tracing.tensor import Tensor

# A value has no memory to lay out, and a graph runs wherever its arrays are.
_IGNORED = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}
_NUMBERS = {torch.SymInt: 1, torch.SymFloat: 1.0}


def convert(
    node: FxNode, args: Sequence[Any], kwargs: Mapping[str, Any], sizes: Sizes, runs: bool = True
) -> Any:
    op = node.target
    function = _find(op)
    if function is None:
        return NotImplemented
    args, kwargs = _like_numbers(node, args), dict(kwargs)
    for argument in op._schema.arguments[len(args) :] if hasattr(op, "_schema") else ():
        if not argument.kwarg_only:
            args.append(kwargs.pop(argument.name, argument.default_value))
    kwargs = {name: _plain(thing) for name, thing in kwargs.items() if name not in _IGNORED}
    if _takes(function, "result"):
        kwargs["result"] = sizes.type(node.meta["val"])
    if _takes(function, "node"):
        kwargs["node"] = node
    if _takes(function, "runs"):
        kwargs["runs"] = runs
    return function(*map(_plain, args), **kwargs)


def _like_numbers(node: FxNode, args: Sequence[Any]) -> list[Any]:
    """A Python number that data decides is a 0-d tensor here, but must promote as a number does."""
    examples = [x.meta.get("val") if isinstance(x, FxNode) else x for x in node.args]
    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())

    def converted(arg: Any, example: Any) -> Any:
        if not (isinstance(arg, Tensor) and type(example) in _NUMBERS):
            return arg
        if isinstance(node.meta["val"], torch.SymFloat):
            return arg.astype(FLOAT64)
        if is_pointwise and tensors and not any(x.ndim for x in tensors):
            like = torch.empty((), dtype=tensors[-1].dtype)
            return arg.astype(as_dtype(torch.result_type(like, _NUMBERS[type(example)])))
        return arg

    return list(map(converted, args, examples))


@cache
def _find(op: Any) -> Function | None:
    if not isinstance(op, torch._ops.OpOverload):
        return CONVERTERS.get(f"python::{op.__name__}")
    if op._schema.is_mutable:
        return None
    name = op.name().partition(".")[0]
    view = name.removesuffix("_copy")
    names = f"{op.namespace}::{op.__name__}", name, view, f"{view}_copy".replace("aten::", "prim::")
    return next((CONVERTERS[known] for known in names if known in CONVERTERS), None)


@cache
def _takes(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def _plain(thing: Any) -> Any:
    if isinstance(thing, list):
        return tuple(thing)
    if isinstance(thing, torch.device):
        return None
    return as_dtype(thing) if isinstance(thing, torch.dtype) else thing
