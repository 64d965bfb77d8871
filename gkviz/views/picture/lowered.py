"""Diagrams of a graph after a pass, in which the primitives of a composite stay together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gkviz.errors import counted
from gkviz.fusion.kernel_graph import Boundary
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.plan import Plan
from gkviz.fusion.reasons import ILLEGAL, Refusal
from gkviz.ir.graph import Graph
from gkviz.ir.op import Kind
from gkviz.ir.records import Node, Value, uncopied
from gkviz.views.labels import node_label
from gkviz.views.picture.diagram import Diagram, shared_scope
from gkviz.views.picture.faces import node_title
from gkviz.views.picture.outline import Item, Link
from gkviz.views.picture.scene import Face, Tag
from gkviz.views.text import shorten


class Expanded(Diagram):
    """A graph of primitives in which those from one composite form a group."""

    composites_start_open = True

    def __init__(self, title: str, graph: Graph, original: Graph) -> None:
        self._opened = set(original.nodes).difference(graph.nodes)
        super().__init__(title, graph)
        # By a composite's name: its groups, and any of its nodes that are in none.
        self.parts: dict[str, dict[Item, None]] = {}
        for leaf in self.outline.root.leaves():
            if isinstance(leaf.subject, Node) and (composite := self.composite_of(leaf.subject)):
                part = next((item for item in leaf.chain() if item.subject is composite), leaf)
                self.parts.setdefault(composite.name, {})[part] = None

    def groups(self, node: Node) -> list[Item]:
        return [*super().groups(node), *self.composite_group(node, "")]

    def composite_of(self, node: Node) -> Node | None:
        """The node of the original graph that was opened to give this one."""
        origin = uncopied(node).origin
        was_opened = origin and origin.made_by == "expand" and origin.parent in self._opened
        return origin.parent if origin and was_opened else None

    def composite_group(self, node: Node, place: str) -> list[Item]:
        composite = self.composite_of(node)
        if composite is None:
            return []
        key, selects = f"{place}composite {composite.name}", (composite.name,)
        return [Item(key, self._composite_face, selects, self.composites_start_open, composite)]

    def _composite_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Node)
        return self.group_face(item, *node_title(item.subject), "gk-composite")


class Fused(Expanded):
    """A plan's primitives in their kernels, with a reason on each edge between two kernels."""

    composites_start_open = False

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.kernel_of = plan.links.kernel_of
        self.boundaries = plan.links.crossings
        self._reasons: dict[Boundary, Refusal] = {}
        self._groups: dict[Kernel, list[Item]] = {}
        super().__init__("After fusion", plan.graph, plan.original)

    def reason(self, boundary: Boundary) -> Refusal:
        if boundary not in self._reasons:
            ends = self.boundaries[boundary]
            self._reasons[boundary] = self.plan.why_apart(*ends)
        return self._reasons[boundary]

    def groups(self, node: Node) -> list[Item]:
        kernel = self.kernel_of[node]
        if kernel not in self._groups:
            self._groups[kernel] = self._kernel_groups(kernel)
        if kernel.kind == "library":
            return self._groups[kernel]
        return [*self._groups[kernel], *self.composite_group(node, f"kernel {kernel.index} ")]

    def _kernel_groups(self, kernel: Kernel) -> list[Item]:
        computing = [node for node in kernel.nodes if node.definition.kind is not Kind.VIEW]
        scopes = self.scope_groups(kernel.nodes[0].stage, shared_scope(computing or kernel.nodes))
        if kernel.kind == "generated":
            return [*scopes, Item(f"kernel {kernel.index}", self._kernel_face, (), True, kernel)]
        call = Item(
            f"kernel {kernel.index}", self._call_face, (kernel.nodes[-1].name,), False, kernel
        )
        return [*scopes, call] if len(kernel.nodes) > 1 else scopes

    def _kernel_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Kernel)
        return self.group_face(
            item, "", f"kernel {item.subject.index} · {item.subject.pattern}", "gk-kernel"
        )

    def _call_face(self, item: Item) -> Face:
        """A library call that reads views is a group, but looks like the call alone."""
        assert isinstance(item.subject, Kernel)
        call = item.subject.nodes[-1]
        face = self.face(self.outline.items[f"={call.name}"])
        views = f"reads through {counted(len(item.subject.nodes) - 1, 'view')}"
        return replace(face, lines=(*face.lines, views))

    def face(self, item: Item) -> Face:
        face, node = super().face(item), item.subject
        kernel = self.kernel_of[node] if isinstance(node, Node) else None
        if kernel is None or kernel.kind != "library" or node is not kernel.nodes[-1]:
            return face
        if not face.name and self.composite_of(kernel.nodes[-1]):  # no frame says whose part it is
            face = replace(face, op=shorten(node_label(kernel.nodes[-1])))
        lines = (*face.lines, f"kernel {kernel.index} · library call")
        is_marked = face.style in ("gk-opaque", "gk-fault")
        return replace(face, lines=lines, style=face.style if is_marked else "gk-library")

    def contents(self, nodes: Sequence[Node]) -> str:
        kernels = len({self.kernel_of[node] for node in nodes})
        ops = counted(len(nodes), "op")
        return f"{ops}, {counted(kernels, 'kernel')}" if kernels > 1 else ops

    def link(self, value: Value, source: Item, target: Item) -> Link:
        link, maker, reader = super().link(value, source, target), source.subject, target.subject
        if not isinstance(maker, Node) or not isinstance(reader, Node):
            return link
        boundary = self.kernel_of[maker], self.kernel_of[reader]
        if boundary[0] is boundary[1]:
            return link
        ends = self.boundaries[boundary]

        def label() -> Tag:
            code = self.reason(boundary).code
            style = "blocking" if code.verdict == ILLEGAL else "reason"
            return Tag(code.label, style, (ends[0].name, ends[1].name))

        return replace(link, boundary=boundary, label=label)
