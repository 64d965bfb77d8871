"""The two diagrams of a plan from Inductor: the calls that were traced, and the kernels."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gkviz.errors import counted
from gkviz.fusion.kernels import Kernel
from gkviz.fusion.plan import Plan
from gkviz.ir.op import Kind
from gkviz.ir.opaque import is_opaque
from gkviz.ir.records import BACKWARD, Node, Value, uncopied
from gkviz.views.picture.diagram import Diagram, shared_scope
from gkviz.views.picture.faces import opaque_tags
from gkviz.views.picture.lowered import Fused
from gkviz.views.picture.outline import Item, Link
from gkviz.views.picture.scene import Face, Tag


def _marks(plan: Plan, item: Item) -> list[Tag]:
    thing = item.subject
    if item.children or not isinstance(thing, Node) or thing not in plan.eliminated:
        return []
    is_view = thing.definition.kind is Kind.VIEW
    return [Tag("a view: no kernel") if is_view else Tag("eliminated", "blocking")]


class Traced(Diagram):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        super().__init__("As Dynamo traced it", plan.original)

    def face(self, item: Item) -> Face:
        face, node = super().face(item), item.subject
        if isinstance(node, Node) and node.stage == BACKWARD and len(node.outputs) > 1:
            lines = (counted(len(node.outputs), "gradient"),)
            return replace(face, name="", lines=lines, style="gk-backward")
        return face

    def tags(self, item: Item) -> list[Tag]:
        return _marks(self.plan, item)


class Scheduled(Fused):
    """Unlike gkviz's own, these kernels leave some ops out, and none of them is to be run."""

    plan: Plan

    def __init__(self, plan: Plan) -> None:
        self._shares: dict[Kernel, Counter[Node | None]] = {}
        super().__init__(plan)
        self.outline.title = "Inductor's kernels"

    def groups(self, node: Node) -> list[Item]:
        if node not in self.kernel_of:
            return self.scope_groups(node.stage, node.scope)
        kernel = self.kernel_of[node]
        if kernel not in self._groups:
            self._groups[kernel] = self._kernel_groups(kernel)
            self._shares[kernel] = Counter(map(self.composite_of, kernel.nodes))
        # A call with one op here needs no group around it.
        is_alone = self._shares[kernel][self.composite_of(node)] == 1
        return self._groups[kernel] if is_alone else super().groups(node)

    def _kernel_groups(self, kernel: Kernel) -> list[Item]:
        if kernel.kind == "generated":
            return super()._kernel_groups(kernel)
        call = kernel.main_op
        scopes = self.scope_groups(call.stage, shared_scope([call]))
        group = Item(f"kernel {kernel.index}", self._call_face, (call.name,), False, kernel)
        return [*scopes, group] if len(kernel.nodes) > 1 else scopes

    def _call_face(self, item: Item) -> Face:
        assert isinstance(item.subject, Kernel)
        call = item.subject.main_op
        face = self.face(self.outline.items[f"={call.name}"])
        return replace(face, lines=(*face.lines, counted(len(item.subject.nodes), "op")))

    def face(self, item: Item) -> Face:
        face, node = Diagram.face(self, item), item.subject
        if not isinstance(node, Node):
            return face
        if is_opaque(node):
            face = replace(face, tags=tuple(self.tags(item)), style=f"gk-{node.stage}")
        kernel = self.kernel_of.get(node)
        if kernel is None or kernel.kind != "library" or node is not kernel.main_op:
            return face
        lines = (*face.lines, f"kernel {kernel.index} · {kernel.pattern}")
        return replace(face, lines=lines, style="gk-library")

    def group_face(self, item: Item, name: str, op: str, style: str = "") -> Face:
        face = super().group_face(item, name, op, style)
        nodes = self.nodes_in(item)
        lines = list(face.lines)
        if isinstance(item.subject, Node):  # a call may be in many kernels, so say which part
            ops = [n.op.rpartition("::")[2] for n in nodes if n.definition.kind is not Kind.VIEW]
            said = f"{lines[-1]}: {', '.join(dict.fromkeys(ops)) or 'views'}"
            lines[-1] = textwrap.shorten(said, 36, placeholder=" …")
            lines += ["repeated in this kernel"] * all(uncopied(node) is not node for node in nodes)
        tags = tuple(tag for tag in face.tags if tag not in opaque_tags(nodes))
        return replace(face, lines=tuple(lines), tags=tags)

    def tags(self, item: Item) -> list[Tag]:
        return _marks(self.plan, item)

    def contents(self, nodes: Sequence[Node]) -> str:
        kernels = len({self.kernel_of[node] for node in nodes if node in self.kernel_of})
        ops = counted(len(nodes), "op")
        return f"{ops}, {counted(kernels, 'kernel')}" if kernels > 1 else ops

    def link(self, value: Value, source: Item, target: Item) -> Link:
        if source.subject in self.kernel_of and target.subject in self.kernel_of:
            return super().link(value, source, target)
        return Diagram.link(self, value, source, target)
