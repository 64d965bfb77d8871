"""A graph in kernel order, with a copy of an op for each further kernel that computes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gkviz.ir.graph import Graph
from gkviz.ir.names import Namer
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Origin, Role, Value


@dataclass(eq=False)
class Draft:
    """A kernel, in terms of the graph that has each op once."""

    nodes: set[Node]
    stored: set[Node]
    reads: frozenset[int]  # other kernels
    stage: str


def assemble(graph: Graph, drafts: Sequence[Draft]) -> tuple[Graph, list[tuple[Node, ...]]]:
    """The graph and each kernel's nodes. The kernel that stores a result keeps its name."""
    assembly = _Assembly(graph, drafts)
    kernels = [assembly.kernel(index) for index in range(len(drafts))]
    assembly.loose([node for node in graph.nodes if node not in assembly.holders])
    return replace(graph, nodes=tuple(assembly.nodes)), kernels


class _Assembly:
    def __init__(self, graph: Graph, drafts: Sequence[Draft]) -> None:
        self.graph, self.drafts = graph, drafts
        self.namer = Namer([*graph.values, *graph.aliases, *graph.nodes_by_name])
        self.position = {node: i for i, node in enumerate(graph.nodes)}
        self.nodes: list[Node] = []
        self.versions: dict[Value, dict[int | None, Value]] = {}  # by the kernel that made each
        self.holders: dict[Node, list[int]] = {}
        placed = {node for draft in drafts for node in draft.nodes}
        for index, draft in enumerate(drafts):
            self._take_views(draft, placed)
            for node in draft.nodes:
                self.holders.setdefault(node, []).append(index)

    def _makers(self, node: Node) -> list[Node]:
        return list(filter(None, map(self.graph.producers.get, node.inputs)))

    def _take_views(self, draft: Draft, placed: set[Node]) -> None:
        """A view that the forward pass saved is, in the end, an index map of its reader."""
        pending = list(draft.nodes)
        while pending:
            for maker in self._makers(pending.pop()):
                is_loose = maker not in placed and maker not in draft.nodes
                # Nor can an operand come from a kernel that has yet to run.
                is_late = maker in placed and maker not in self.holders and maker not in draft.nodes
                if is_late or (is_loose and maker.definition.kind is Kind.VIEW):
                    draft.nodes.add(maker)
                    pending.append(maker)

    def kernel(self, index: int) -> tuple[Node, ...]:
        nodes = sorted(self.drafts[index].nodes, key=self.position.__getitem__)
        made = []
        for node in nodes:
            self.loose(self._makers(node))
            made.append(self._add(node, index))
        return tuple(made)

    def loose(self, wanted: list[Node]) -> None:
        """Add those of these nodes, and of what they need, that have no version yet."""
        found: set[Node] = set()
        while wanted:
            node = wanted.pop()
            if node not in found and node.outputs[0] not in self.versions:
                found.add(node)
                wanted += self._makers(node)
        for node in sorted(found, key=self.position.__getitem__):
            self._add(node, None)

    def _add(self, old: Node, index: int | None) -> Node:
        node = replace(old, inputs=tuple(self._operand(value, index) for value in old.inputs))
        holders: list[int | None] = list(self.holders.get(old, [None]))
        owner = next((i for i in holders if i is not None and old in self.drafts[i].stored), None)
        if index != (holders[0] if owner is None else owner):
            outputs = tuple(
                replace(value, name=self.namer.claim(f"{value.name}_copy"), named=False)
                for value in old.outputs
            )
            origin = Origin(old, "fuse", Role.COPY)
            node = replace(node, outputs=outputs, name=outputs[0].name, origin=origin)
        if index is not None:
            node = replace(node, stage=self.drafts[index].stage)
        for value, version in zip(old.outputs, node.outputs, strict=True):
            self.versions.setdefault(value, {})[index] = version
        self.nodes.append(node)
        return node

    def _operand(self, value: Value, index: int | None) -> Value:
        """A kernel's own version of a value, or else that of a kernel whose buffers it reads."""
        versions = self.versions.get(value)
        if versions is None:
            return value
        reads = () if index is None else self.drafts[index].reads
        maker = self.graph.producers[value]

        def rank(holder: int | None) -> tuple[bool, ...]:
            stores = holder is not None and maker in self.drafts[holder].stored
            return holder == index, holder in reads and stores, stores, holder in reads

        return versions[max(versions, key=rank)]
