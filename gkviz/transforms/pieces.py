"""Handling a run of nodes as one piece: to set it aside, copy it, close it or compare it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from gkviz.base.trees import flat_tuple
from gkviz.errors import GkvizError
from gkviz.ir.active import current_builder
from gkviz.ir.builder import Builder
from gkviz.ir.graph import Graph, finish
from gkviz.ir.op import cache_key
from gkviz.ir.records import Node, Value
from gkviz.ir.replay import carried

_STAMPS = ("scope", "source", "stage", "origin", "recompute")


@contextmanager
def aside() -> Iterator[list[Node]]:
    """Leave the nodes of a block out of the graph. Once it ends, the list holds them."""
    builder, nodes = current_builder(), list[Node]()
    with builder.stamping(nodes=[]):
        yield nodes
        nodes += builder.nodes


@contextmanager
def in_place_of(node: Node, action: str) -> Iterator[None]:
    """New nodes take the place of `node`, and it gets the blame for an error."""
    stamps = {name: getattr(node, name) for name in _STAMPS}
    try:
        with current_builder().stamping(device=node.outputs[0].device, **stamps):
            yield
    except GkvizError as error:
        error.blame(f"cannot {action} {node.name} ({node.op})", place=node.source)
        raise


def copy_node(node: Node, values: dict[Value, Value]) -> list[Value]:
    """Record `node` on the `values` that stand for its inputs, and give its new results."""
    builder = current_builder()
    inputs = tuple(carried(builder, value, values, {}) for value in node.inputs)
    outputs = [Value(value.type, note=value.note) for value in node.outputs]
    builder.append_node(replace(node, name="", inputs=inputs, outputs=tuple(outputs)))
    return outputs


def read_from_outside(nodes: Sequence[Node], results: Sequence[Value]) -> list[Value]:
    """What it takes to compute `results` with `nodes`, but for literals."""
    made = {value for node in nodes for value in node.outputs}
    read = (*(value for node in nodes for value in node.inputs), *results)
    return [value for value in dict.fromkeys(read) if value not in made and not value.is_literal]


def enclosed(
    name: str, nodes: Sequence[Node], inputs: Sequence[Value], results: Sequence[Value]
) -> Graph:
    """A region that holds copies of `nodes`. What else they read must be a constant."""
    outer = current_builder()
    label = outer.names.label
    with Builder(name, outer=outer) as region:
        values = {value: region.input(label(value), value.type) for value in inputs}
        for node in nodes:
            for old, new in zip(node.outputs, copy_node(node, values), strict=True):
                values[old] = new
                region.names.wish(new, label(old), chosen=old.named or not old.name)
        outputs = [carried(region, value, values, {}) for value in results]
        return finish(region, outputs, flat_tuple(len(outputs)))


class Expressions:
    """Numbers for values, which are equal where the same ops compute them from the same inputs."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of(
        self, results: Sequence[Value], nodes: Sequence[Node], inputs: Mapping[Value, Hashable]
    ) -> list[Hashable]:
        """The number of each result, given what each of the `inputs` counts as."""
        known = dict(inputs)

        def number(value: Value | None) -> Hashable:
            if value and value.is_literal:
                return value.dtype, cache_key(value.data)
            return known.get(value, id(value.data) if value.is_constant else value) if value else ()

        for node in nodes:
            what = node.definition, node.regions, cache_key(node.attrs), node.stream
            call = self._numbers.setdefault(
                (*what, *map(number, node.operands)), len(self._numbers)
            )
            known.update((value, (call, i)) for i, value in enumerate(node.outputs))
        return list(map(number, results))
