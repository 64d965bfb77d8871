"""The one table of ATen ops, which serves both `gk.op("aten::name")` and the PyTorch importer.

A converter takes an op's arguments in the order of its schema, defaults included, and emits native
ops. One that is added under a bare name, `"stack"`, is for the importer alone, since PyTorch
supplies the schema. One added with a schema, `"silu(Floats self)"`, is offered to users too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from gkviz.errors import GkvizError
from gkviz.ir.registry import FUNCTIONS
from gkviz.ops.aten.schemas import Mismatch, Schema
from gkviz.tracing.define import Function, function

CONVERTERS: dict[str, Function] = {}
_OVERLOADS: dict[str, dict[Schema, Function]] = defaultdict(dict)


def converters(table: Mapping[str, Function]) -> None:
    """Add converters. A key is one or more names, and then perhaps the parameters of a schema.

    The names have spaces between. Each is `name`, `name.overload` or `namespace::name`.
    """
    for key, convert in table.items():
        names, _, parameters = key.removesuffix(")").partition("(")
        for name in names.split():
            name = name if "::" in name else f"aten::{name}"
            is_overload = parameters and name in _OVERLOADS
            assert is_overload or name not in CONVERTERS, f"{name} has two converters"
            if parameters:
                _OVERLOADS[name][Schema(parameters)] = convert
                CONVERTERS[name] = FUNCTIONS[name] = _dispatcher(name, _OVERLOADS[name])
            else:
                CONVERTERS[name] = convert


def converter(*keys: str) -> Callable[[Function], Function]:
    """The same as a decorator."""

    def add(convert: Function) -> Function:
        converters(dict.fromkeys(keys, convert))
        return convert

    return add


def _dispatcher(name: str, overloads: Mapping[Schema, Function]) -> Function:
    """A function that runs the first overload whose schema accepts all of its arguments."""
    usages = [f"{name}({schema.text})" for schema in overloads]

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        problems = set()
        for schema, convert in overloads.items():
            try:
                bound = schema.bind(args, kwargs)
            except Mismatch as mismatch:
                problems.add(str(mismatch))
            else:
                return convert(*bound.args, **bound.kwargs)
        problem = problems.pop() if len(problems) == 1 else "no overload takes these arguments"
        raise GkvizError(problem, f"It is called as {' or '.join(usages)}.")

    dispatch.__name__, dispatch.__doc__ = name, "\n".join(usages)
    if len(overloads) == 1:
        dispatch.__signature__ = next(iter(overloads)).signature  # type: ignore[attr-defined]
    return function(dispatch)
