"""Recording a foreign call. This one mechanism serves the long tail of every importer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gkviz.arrays.backends import backend_of, to_host
from gkviz.errors import GkvizError
from gkviz.ir.active import current_builder
from gkviz.ir.emit import emit
from gkviz.ir.foreign import ForeignCall, LibraryCall
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value
from gkviz.ir.sizes import name_of_size, symbol, wish_of
from gkviz.ir.types import TensorType, substitute
from gkviz.tracing.calls import new_op


def foreign_call(
    name: str,
    call: LibraryCall,
    operands: Sequence[Value],
    results: Sequence[TensorType],
    why: str,
    attrs: Mapping[str, Any] | None = None,
    *,
    saved_as: str = "",
) -> Node:
    """Record a node with the given result types. `attrs` are plain values, only to be shown.

    A size that only the data will tell is a `new_size` in `results`, and the node defines it.
    """
    builder = current_builder()
    places = {
        size: (position, axis)
        for position, type in enumerate(results)
        for axis, size in enumerate(type.sizes or ())
        if wish_of(size)
    }
    named = {name_of_size(size): symbol(builder.define_size(wish_of(size))) for size in places}
    op = new_op(
        name,
        Kind.LIBRARY,
        f"A foreign call, which {call.library} runs. {why}",
        array=partial(_run, call),
        builtin=False,
        foreign=ForeignCall(call, why, tuple(places.values()), saved_as),
    )
    types = [substitute(type, named) for type in results]
    return emit(builder, op, operands, attrs or {}, f"{call.library} says so.", declared=types)[0]


def _run(call: LibraryCall, xp: Any, /, *arrays: Any, **shown: Any) -> tuple[Any, ...]:
    try:
        results = call(*map(to_host, arrays))
    except (GkvizError, MemoryError):
        raise
    except Exception as error:  # another library's code runs here, and may raise anything
        said = str(error).strip().partition("\n")[0] or type(error).__name__
        raise GkvizError(f"{call.library} fails on it: {said}") from error
    return tuple(backend_of(xp).to_device(np.array(result)) for result in results)
