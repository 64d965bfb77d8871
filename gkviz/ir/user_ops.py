"""`gk.composite`, with which users define ops of their own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from gkviz.errors import TraceError
from gkviz.ir.op import Kind, Op
from gkviz.ir.registry import USER_OPS

Body = Callable[..., Any]


@overload
def composite(body: Body, /, *, name: str | None = None) -> Op: ...
@overload
def composite(*, name: str | None = None) -> Callable[[Body], Op]: ...
def composite(body: Body | None = None, /, *, name: str | None = None) -> Op | Callable[[Body], Op]:
    """Decorator that makes an op from a function of other ops.

    Positional parameters are its operands, and keyword-only ones its attributes. The body gives
    its types, its value, its expansion and, unless `@op.gradient` sets a rule, its gradient.
    The body is traced once per operand types and attributes, so it should depend on nothing else.
    """
    if not isinstance(name, str | None):
        raise TraceError(f"an op's name must be a string, not {name!r}", "Write name='my_op'.")
    if body is None:
        return functools.partial(composite, name=name)
    if not callable(body):
        raise TraceError(f"gk.composite needs a function, not {body!r}", "Write @gk.composite.")
    name = name or getattr(body, "__name__", "composite").strip("<>")
    op = Op(name, Kind.COMPOSITE, inspect.signature(body), body=body, builtin=False)
    op.__doc__ = body.__doc__
    USER_OPS[op.name] = op
    return op
