"""What is known so far about which nodes and values of two graphs belong together."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gkviz.ir.graph import Graph
from gkviz.ir.op import cache_key
from gkviz.ir.records import Node, Role, Value

_REPEATS = (Role.COPY, Role.RECOMPUTE)


@dataclass(eq=False)
class Group:
    before: list[Node]
    after: list[Node]
    why: str = ""

    @property
    def sides(self) -> tuple[list[Node], list[Node]]:
        return self.before, self.after


@dataclass
class Side:
    """One of the two graphs."""

    graph: Graph
    reads_file_ops: bool
    groups: dict[Node, Group] = field(default_factory=dict)
    links: dict[Value, Value] = field(default_factory=dict)  # to the other graph's values

    def __post_init__(self) -> None:
        self.originals: dict[Value, Value] = {}  # for what a copy or a recomputation gives
        for node in self.graph.nodes:
            if (origin := node.origin) and origin.parent and origin.role in _REPEATS:
                for value, first in zip(node.outputs, origin.parent.outputs, strict=True):
                    if first.name in self.graph:
                        self.originals[value] = self.graph[first.name]
        self._constants: dict[Value, Hashable] = {}
        self._signatures: dict[Node, Hashable] = {}

    def left(self) -> list[Node]:
        """The nodes that are in no group yet, in order."""
        return [node for node in self.graph.nodes if node not in self.groups]

    def operands(self, node: Node) -> list[Value]:
        return [self.originals.get(value, value) for value in node.inputs]

    def label(self, node: Node) -> Hashable:
        """What two nodes must share to be the same op, whatever their attributes."""
        return node.op, file_op(node) if self.reads_file_ops else ""

    def signature(self, node: Node) -> Hashable:
        """All that a node is, apart from where its operands come from."""
        if node not in self._signatures:
            constants = tuple(self._constant(v) if v.is_constant else None for v in node.inputs)
            attrs = repr(shown_attrs(node))  # a file's attributes need not be hashable
            self._signatures[node] = self.label(node), attrs, constants, node.absent
        return self._signatures[node]

    def _constant(self, value: Value) -> Hashable:
        if value not in self._constants:
            is_array = isinstance(value.data, np.ndarray)
            self._constants[value] = hash(cache_key(value.data)) if is_array else repr(value.data)
        return self._constants[value]


class Pairing:
    def __init__(self, before: Graph, after: Graph) -> None:
        from_files = all(any(map(file_op, graph.nodes)) for graph in (before, after))
        self.old, self.new = self.sides = Side(before, from_files), Side(after, from_files)

    def link(self, old: Value, new: Value) -> None:
        """Note that two values correspond, unless one of them has a partner already."""
        if old not in self.old.links and new not in self.new.links:
            self.old.links[old], self.new.links[new] = new, old

    def pair(self, old: Node, new: Node) -> None:
        """Match two nodes. That outweighs any earlier guess about their results."""
        self.join([old], [new])
        for a, b in zip(old.outputs, new.outputs, strict=False):
            if a in self.old.links:
                del self.new.links[self.old.links.pop(a)]
            if b in self.new.links:
                del self.old.links[self.new.links.pop(b)]
            self.link(a, b)

    def join(self, before: Iterable[Node], after: Iterable[Node], why: str = "") -> None:
        group = Group(list(before), list(after), why)
        self.old.groups.update(dict.fromkeys(group.before, group))
        self.new.groups.update(dict.fromkeys(group.after, group))


def shown_attrs(node: Node) -> dict[str, object]:
    return {name: node.attrs[name] for name in sorted(node.attrs) if not name.startswith("_")}


def file_op(node: Node) -> str:
    """The type of the ONNX node that this one was imported from, if it was."""
    if node.source is None or node.source.line or " node " not in node.source.text:
        return ""
    return node.source.text.partition(" node ")[0]


def file_node(node: Node) -> Hashable:
    """The same for all the ops that one node of a model file was imported as."""
    return node.source if file_op(node) else node


def trusted_names(before: Graph, after: Graph) -> dict[Value, Value]:
    """For values of `after`, their namesakes in `before`, where the name was chosen and stays put.

    Inserting an op shifts a made-up `add_3`, and inserting a layer shifts a repeated `h_3`.
    """
    repeats = [
        Counter(_stem(v.name) for v in g.values.values() if v.named) for g in (before, after)
    ]

    def is_trusted(graph: Graph, value: Value) -> bool:
        maker, stem = graph.producers.get(value), _stem(value.name)
        if maker is None:
            return not value.is_constant or stem != "constant"
        if file_op(maker):
            return stem.rpartition(".")[2] != maker.op.rpartition("::")[2]
        return value.named and repeats[0][stem] == repeats[1][stem]

    pairs = ((value, before[name]) for name, value in after.values.items() if name in before)
    return {new: old for new, old in pairs if is_trusted(after, new) and is_trusted(before, old)}


def _stem(name: str) -> str:
    return re.sub(r"_\d+(?=_grad|$)", "", name)


def paired_outputs(before: Graph, after: Graph) -> list[tuple[int, int]]:
    """Positions of corresponding outputs: by key where both have the same keys, else in order."""
    old, new = ({path: i for i, path in enumerate(g.structure.paths("y"))} for g in (before, after))
    if old.keys() == new.keys() and len(old) == len(before.outputs) == len(after.outputs):
        return [(old[path], new[path]) for path in new]
    return [(i, i) for i in range(min(len(before.outputs), len(after.outputs)))]
