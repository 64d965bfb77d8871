"""The rows of the table of modules: one for each group or op that the picture has in view."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gkviz.cost.costs import Cost, Entry, elements
from gkviz.errors import counted, listing
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node, Value
from gkviz.ir.scopes import Scope, kind_of
from gkviz.ir.shapes import shape_text
from gkviz.views.labels import node_label
from gkviz.views.picture.outline import Item, Outline
from gkviz.views.scopes import Scoped, scope_label, scope_of
from gkviz.views.unfolded import is_port


@dataclass(frozen=True)
class Row:
    name: str
    kind: str
    result: str
    cost: Cost  # its parameters are all that it reads, each once
    tied_to: str = ""  # the module that read them first, if that holds for all of them
    selects: str = ""
    key: str = ""  # a selection marks the row if `Focus.rows` has this
    toggles: str = ""  # the key of its group
    is_open: bool = False
    depth: int = 0


class Rows:
    def __init__(
        self,
        graph: Graph,
        outline: Outline,
        entries: Mapping[str, Entry],
        scopes: Mapping[str, Scoped],
    ) -> None:
        self._graph, self._outline, self._entries = graph, outline, entries
        self._names = {scoped.path: name for name, scoped in scopes.items()}
        self._scopes = scopes
        self._made: dict[Item, list[tuple[Row, Item | None]]] = {}

    @cached_property
    def whole(self) -> Row:
        graph = self._graph
        row = self.row_of(graph.nodes, graph.name, "")
        cost = replace(row.cost, parameters=sum(map(elements, graph.weights)))
        return replace(row, cost=cost, result=_shape(graph.outputs[0]))

    def shown(self, opened: Collection[str]) -> Iterator[Row]:
        yield self.whole
        yield from self._inside(self._outline.root, opened, 1)

    def _inside(self, group: Item, opened: Collection[str], depth: int) -> Iterator[Row]:
        for row, item in self._rows_of(group):
            if item and item.key in opened:
                yield replace(row, depth=depth, is_open=True, key=f"open {row.key}")
                yield from self._inside(item, opened, depth + 1)
            else:
                yield replace(row, depth=depth)

    def _rows_of(self, group: Item) -> list[tuple[Row, Item | None]]:
        if group not in self._made:
            self._made[group] = list(self._children(group))
        return self._made[group]

    def _children(self, group: Item) -> Iterator[tuple[Row, Item | None]]:
        """Each row, with its group if it opens. The ops between modules share the last row."""
        around = _shared_scope(_nodes_in(group)) if group.parent else ()
        loose = []
        for item in group.children:
            if not (nodes := _nodes_in(item)):
                continue
            if len(nodes) > 1:
                yield replace(self._group_row(item, nodes, around), toggles=item.key), item
            elif len(scope := scope_of(nodes[0])) > len(around):
                yield replace(self._module_row(nodes, scope), key=item.key), None
            elif self._is_plain(nodes[0]):
                loose.append(nodes[0])
            else:
                yield replace(self.op_row(nodes[0]), key=item.key), None
        if loose:
            ops = listing(dict.fromkeys(node.op for node in loose), most=3)
            row = self.row_of(loose, counted(len(loose), "other op"), ops)
            row = self.op_row(loose[0]) if len(loose) == 1 else replace(row, result="")
            yield replace(row, key=f"others in {group.key}"), None

    def has_no_row(self, leaf: Item) -> bool:
        """Whether it is among the other ops of its group."""
        group = leaf.parent or self._outline.root
        return all(row.key != leaf.key for row, _ in self._rows_of(group))

    def _is_plain(self, node: Node) -> bool:
        """Whether an op has neither parameters nor products."""
        entry = self._entries[node.name]
        return entry.cost.flops == 0 and not entry.weights

    def _group_row(self, item: Item, nodes: list[Node], around: Scope) -> Row:
        scope, own = _shared_scope(nodes), item.subject
        if isinstance(own, tuple):  # its only child may be a scope further in
            scope = next((scope[:n] for n in range(len(scope), 0, -1) if own[-n:] == scope[:n]), ())
        if scope and (isinstance(own, tuple) or len(scope) > len(around)) and not item.blocks:
            return replace(self._module_row(nodes, scope), key=item.key)
        face = item.shown_face
        titles = (face.name, face.op) if item.blocks else (face.heading, counted(len(nodes), "op"))
        row = self.row_of(nodes, *titles)
        return replace(row, key=item.key, selects="".join(item.selects[:1]))

    def _module_row(self, nodes: Sequence[Node], scope: Scope) -> Row:
        kind = kind_of(scope) or (nodes[0].op if len(nodes) == 1 else "")
        row = self.row_of(nodes, scope_label(scope), kind)
        name = self._names.get(scope, "")
        is_its_own = name and self._scopes[name].last.stage == nodes[0].stage
        return replace(row, selects=name if is_its_own else nodes[0].name * (len(nodes) == 1))

    def op_row(self, node: Node) -> Row:
        return replace(self.row_of([node], node_label(node), node.op), selects=node.name)

    def row_of(self, nodes: Sequence[Node], name: str, kind: str) -> Row:
        entries = [self._entries[node.name] for node in nodes if not is_port(node)]
        cost = sum((entry.cost for entry in entries), Cost())
        weights = dict.fromkeys(weight for entry in entries for weight in entry.weights)
        tied_to = ""
        if weights and cost.parameters == 0:
            firsts = (self._first_readers[weight] for weight in weights)
            stage = entries[0].node.stage
            names = (_owner(first) for first in firsts if first.node.stage == stage)
            tied_to = listing(dict.fromkeys(names), most=1)
        cost = replace(cost, parameters=sum(map(elements, weights)))
        return Row(name, kind, self._result(nodes), cost, tied_to)

    @cached_property
    def _first_readers(self) -> dict[Value, Entry]:
        return {w: entry for entry in reversed(self._entries.values()) for w in entry.weights}

    def _result(self, nodes: Sequence[Node]) -> str:
        """The shape of the last value that is a result, or that the rest of their pass reads."""
        graph, inside = self._graph, set(nodes)
        leaving = (
            value
            for node in reversed(nodes)
            for value in node.outputs
            if value in graph.results
            or any(r not in inside and r.stage == node.stage for r in graph.readers.get(value, ()))
        )
        return _shape(next(leaving, nodes[-1].outputs[0])) if nodes else ""


def _shape(value: Value) -> str:
    return "unknown rank" if value.type.sizes is None else shape_text(value.type.sizes)


def _owner(entry: Entry) -> str:
    return scope_label(entry.scope) if entry.scope else node_label(entry.node)


def _nodes_in(item: Item) -> list[Node]:
    things = (leaf.subject for leaf in item.leaves())
    return [thing for thing in things if isinstance(thing, Node) and not is_port(thing)]


def _shared_scope(nodes: Sequence[Node]) -> Scope:
    """What the first and the last in sorted order share, all do."""
    scopes = set(map(scope_of, nodes)) or {()}
    first, last = min(scopes), max(scopes)
    return next(first[:n] for n in range(len(first), -1, -1) if first[:n] == last[:n])
