"""Finding an op's converter, and calling it with the op's arguments.

A converter takes the positional arguments of the op's schema, defaults included, and the keyword
ones that were given. A parameter called `result` gets the type that PyTorch expects, and one called
`node` the FX node. It returns `NotImplemented` to leave the op to PyTorch's decomposition.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Node as FxNode

from gkviz.arrays.dtypes import as_dtype
from gkviz.frontends.torch.sizes import Sizes
from gkviz.ir.registry import FUNCTIONS
from gkviz.tracing.define import Function

_CONVERTERS: dict[str, Function] = {}
# A value has no memory to lay out, and a graph runs wherever its arrays are.
_IGNORED = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "requires_grad"}


def converter(*names: str) -> Callable[[Function], Function]:
    """Decorator that converts ops, given as `name`, `name.overload` or `namespace::name`."""

    def add(function: Function) -> Function:
        for name in names:
            name = name if "::" in name else f"aten::{name}"
            assert name not in _CONVERTERS, f"{name} has two converters"
            _CONVERTERS[name] = function
        return function

    return add


def converters(table: Mapping[str, Function]) -> None:
    """Add a converter for each key, which may be several names with spaces between."""
    for names, function in table.items():
        converter(*names.split())(function)


def convert(node: FxNode, args: Sequence[Any], kwargs: Mapping[str, Any], sizes: Sizes) -> Any:
    op = node.target
    function = _find(op)
    if function is None:
        return NotImplemented
    args, kwargs = list(args), dict(kwargs)
    for argument in op._schema.arguments[len(args) :] if hasattr(op, "_schema") else ():
        if not argument.kwarg_only:
            args.append(kwargs.pop(argument.name, argument.default_value))
    kwargs = {name: _plain(thing) for name, thing in kwargs.items() if name not in _IGNORED}
    if _takes(function, "result"):
        kwargs["result"] = sizes.type(node.meta["val"])
    if _takes(function, "node"):
        kwargs["node"] = node
    return function(*map(_plain, args), **kwargs)


@cache
def _find(op: Any) -> Function | None:
    if not isinstance(op, torch._ops.OpOverload):
        return _CONVERTERS.get(f"python::{op.__name__}")
    if op._schema.is_mutable:
        return None
    name = op.name().partition(".")[0]
    for known in (f"{op.namespace}::{op.__name__}", name, name.removesuffix("_copy")):
        if known in _CONVERTERS:
            return _CONVERTERS[known]
    # gk.op knows the rest by their ATen names.
    view = name.removesuffix("_copy").replace("aten::", "prim::") + "_copy"
    return FUNCTIONS.get(name) or (FUNCTIONS.get(view) if op.namespace == "aten" else None)


@cache
def _takes(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def _plain(thing: Any) -> Any:
    if isinstance(thing, list):
        return tuple(thing)
    return as_dtype(thing) if isinstance(thing, torch.dtype) else thing
