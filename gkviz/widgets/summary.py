"""`gk.summary`: from whatever the user has to its cost by scope."""

from __future__ import annotations

from typing import Any

from gkviz.cost.summary import Summary, summary_of
from gkviz.ir.replay import with_shapes
from gkviz.ir.signature import match_types
from gkviz.widgets.explore import program_of


def summary(thing: Any, /, *args: Any, **kwargs: Any) -> Summary:
    """Parameters, FLOPs, activations and saved tensors by scope, with no run and no weights.

    `thing` and its arguments are as for `gk.explore`. A figure that depends on a symbolic size is
    a formula, unless the arguments settle that size.
    """
    program = program_of(thing, args, kwargs, "gk.summary")
    if program.fault:
        raise program.fault
    shapes = {x: type.dims for x, type in program.types.items() if type.sizes is not None}
    sizes = match_types((x, program.types[x]) for x in shapes)
    return summary_of(with_shapes(program.graph, shapes, sizes))
