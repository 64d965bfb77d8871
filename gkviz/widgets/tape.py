"""`gk.tape`: from whatever the user has to its Wengert list."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gkviz.base.trees import flatten
from gkviz.errors import GkvizError, listing
from gkviz.gradient.joint import Names
from gkviz.tracing.tensor import is_example
from gkviz.tracing.trace import parameter_names
from gkviz.typeset.tape import Tape, require_mode, tape_of
from gkviz.widgets.explore import program_of


def tape(
    thing: Any, /, *args: Any, mode: str = "reverse", wrt: Names = None, **kwargs: Any
) -> Tape:
    """The Wengert list of one call: each op's formula and value, and those of its derivative.

    `thing` and its arguments are as for `gk.explore`, and `wrt` is as for `gk.grad`. Reverse mode
    lists the adjoints; `mode="forward"` the tangents, with a column for each scalar input.
    The result displays as a typeset table, prints as text, and has `.to_latex()`.
    """
    require_mode(mode)
    fixed: list[str] = []
    if inspect.isroutine(thing):
        args, fixed = _with_floats(thing, args, kwargs, wrt)
    program = program_of(thing, args, kwargs, "gk.tape")
    if program.fault:
        raise program.fault
    graph = program.graph
    if program.given is None and not (args or kwargs):
        raise GkvizError(
            f"the tape of {graph.name} needs {listing(graph.signature.names)}",
            "Pass its arguments after it: arrays for a tape with values, or specs for one without.",
        )
    made = tape_of(graph, program.given, program.key, mode, wrt)
    notes = [f"An int is fixed into the program, and has no derivative: {listing(fixed)}."]
    return replace(made, notes=[*made.notes, *notes]) if fixed else made


def _with_floats(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any
) -> tuple[tuple[Any, ...], list[str]]:
    """`gk.tape(f, 2, 5)` means floats. Beside other inputs an int stays one, unless `wrt` names it.

    Also gives the names of the ints that stay.
    """
    names, _ = parameter_names(fn, fn.__name__, args, kwargs)
    has_inputs = flatten((args, kwargs), is_example)[0] or any(isinstance(x, float) for x in args)
    asked = [wrt] if isinstance(wrt, str) else wrt if isinstance(wrt, list | tuple | set) else None
    pairs = list(zip(names, args, strict=True))
    ints = [name for name, x in pairs if type(x) is int]
    floats = [name for name in ints if (name in asked if asked else not has_inputs)]
    converted = tuple(float(x) if name in floats else x for name, x in pairs)
    return converted, [name for name in ints if name not in floats]
