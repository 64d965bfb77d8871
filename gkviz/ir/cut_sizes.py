"""The sizes of a graph that was cut out of another, whose inputs may be `[B*T, 64]` or `[H//2]`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gkviz.errors import ShapeError, listing
from gkviz.ir.control import with_regions
from gkviz.ir.names import Namer
from gkviz.ir.records import Value
from gkviz.ir.replay import with_sizes
from gkviz.ir.sizes import Polynomial, Size, is_unknown, name_of_size, symbol, unknown_size
from gkviz.ir.symbolic import Symbolic
from gkviz.ir.types import size_names, substitute

if TYPE_CHECKING:
    from gkviz.ir.graph import Graph

_FAR = 1 << 30  # a size so large that rounding and padding hardly change a stride's ratio


def readable_sizes(inputs: Iterable[Value]) -> tuple[set[str], list[Polynomial]]:
    """The names that a call can read off these inputs' shapes, and the sizes that it cannot."""
    sizes = [n for value in inputs for n in value.type.sizes or () if isinstance(n, Polynomial)]
    known, unread = {name_of_size(size) for size in sizes} - {""}, []
    for size in sizes:
        new = size.names - known
        if len(new) == 1 and _is_linear(size, *new):
            known |= new
        elif new:
            unread.append(size)
    return known, unread


def _is_linear(size: Polynomial, name: str) -> bool:
    at_zero, at_one = (size.substitute({name: n}) for n in (0, 1))
    return bool(size == at_zero + (at_one - at_zero) * symbol(name))


def with_readable_sizes(graph: Graph) -> Graph:
    """`graph`, in which each formula that a call could not solve has become a name of its own.

    That is right only if no op needs the formula's parts, as a reshape to `[B, T]` does.
    """
    known, unread = readable_sizes(graph.inputs)
    while unread:
        attempts = (_renamed(graph, size, known) for size in unread)
        if (renamed := next(filter(None, attempts), None)) is None:
            break
        graph = renamed
        known, unread = readable_sizes(graph.inputs)
    if lacking := sorted(graph.free_sizes - known):
        names = listing(str(symbol(name)) for name in lacking)
        numbers = ", ".join(f"{name}=..." for name in lacking if name.isidentifier())
        raise ShapeError(
            f"the part needs the size{'s' * (len(lacking) > 1)} {names}, which cannot be read off "
            + (listing(map(repr, graph.inputs)) or "any input"),
            f"Add an input that has {'them' if len(lacking) > 1 else 'it'} in its shape"
            + f", or give numbers first: graph.bind({numbers}).extract(...)" * bool(numbers)
            + ".",
        )
    return graph


def _renamed(graph: Graph, size: Polynomial, known: Set[str]) -> Graph | None:
    """For `B*T`, let `B` be the new name and `T` be 1; for `H//2`, let `H` be twice the new name.

    No op can tell if putting the formula back for the name gives every size as it was.
    """
    name = Namer(graph.all_sizes).claim(_name_for(graph, size))
    size //= math.gcd(*size.terms.values())  # a call can solve `12*N` for `N`
    new = unknown_size() if is_unknown(size) else symbol(name)

    def survives(thing: Any, trial: Mapping[str, Size]) -> bool:
        return bool(substitute(substitute(thing, trial), {name_of_size(new): size}) == thing)

    for trial in _inverses(size, new, known):
        if size.substitute(trial) == new and all(survives(x, trial) for x in _sizes_used(graph)):
            rules = tuple(c for c in graph.constraints if survives((c.left, c.right), trial))
            return with_sizes(replace(graph, constraints=rules), trial)
    return None


def _name_for(graph: Graph, size: Polynomial) -> str:
    """`B_T` for a product of names. Any other is called after its axis, as in `h_dim2`."""
    factors, *others = size.terms
    if not others and all(atom.kind == "name" for atom in factors):
        return "_".join(atom.text for atom in factors)
    axes = ((v, i) for v in graph.inputs for i, n in enumerate(v.type.sizes or ()) if n == size)
    value, axis = next(axes)
    return re.sub(r"\W+", "_", value.name).strip("_") + f"_dim{axis}"


def _inverses(size: Polynomial, new: Polynomial, known: Set[str]) -> Iterator[Mapping[str, Size]]:
    """Guesses at values for the names in `size` that make it equal to `new`."""
    first, *others = sorted(size.names - known)
    for neutral in (1, 0):  # of a product, and of a sum
        rest = dict.fromkeys(others, neutral)
        far = size.substitute({**dict.fromkeys(known, 1), **rest, first: _FAR})
        stride = max(round(_FAR / far), 1) if isinstance(far, int) and far > 0 else 1
        offset = size.substitute({**rest, first: stride * new}) - new
        yield {**rest, first: stride * (new - offset)}


def _sizes_used(graph: Graph) -> set[Any]:
    """The shapes, attributes and numbers that depend on a size, at any depth."""
    parts = [part for _, part in with_regions(graph)]
    nodes = [node for part in parts for node in part.nodes]
    values = [v for part in parts for v in (*part.inputs, *part.outputs)]
    values += (value for node in nodes for value in (*node.inputs, *node.outputs))
    things = [value.data if isinstance(value.data, Symbolic) else value.type for value in values]
    things += (attr for node in nodes for attr in node.attrs.values())
    return set(filter(size_names, things))
