"""What would change the answer for two ops. A remedy is offered only after it has been tried."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gkviz.errors import GkvizError
from gkviz.expander.expand import is_expanded_by
from gkviz.expander.policy import Policy
from gkviz.fusion.reasons import MEANINGS, Code, Refusal
from gkviz.ir.estimate import Estimate
from gkviz.ir.opaque import is_opaque
from gkviz.ir.printer import keywords
from gkviz.ir.records import Node, Role

if TYPE_CHECKING:
    from gkviz.fusion.plan import Plan


@dataclass(frozen=True)
class Change:
    """Other arguments for `gk.fuse`, and sizes to bind first. `None` leaves one as it is."""

    policy: Policy | None = None
    split: tuple[str, ...] | None = None
    merge: bool | None = None
    sizes: tuple[tuple[str, int], ...] = ()

    def __str__(self) -> str:
        options = [f"policy=gk.{self.policy!r}"] if self.policy else []
        options += [] if self.split is None else [f"split={list(self.split)!r}"]
        options += [] if self.merge is None else [f"merge={self.merge}"]
        parts = [f"after .bind({keywords(dict(self.sizes))})"] if self.sizes else []
        parts += [f"with {', '.join(options)}"] if options else []
        return f"Fusing {' and '.join(parts)}"


def uncopied(node: Node) -> str:
    """The name that a node has in every plan of its graph: a copy goes by its original's."""
    origin = node.origin
    return (
        origin.parent.name if origin and origin.parent and origin.role is Role.COPY else node.name
    )


def remedy(plan: Plan, a: Node, b: Node, why: Refusal | None) -> str:
    """A change that joins two nodes which are apart for `why`, or that parts two fused ones."""
    names = uncopied(a), uncopied(b)
    changes = _joining(plan, a, b, why) if why else _parting(plan, a, b)
    for change in changes if plan.joins(*names) is (why is None) else ():
        try:
            if plan.changed(change).joins(*names) is (why is not None):
                return f"{change} {'joins' if why else 'parts'} them."
        except GkvizError:  # sizes that a constraint forbids, or a name that the new plan lacks
            continue
    needed = MEANINGS[why.code].needs if why else ""
    return f"No option was found that {'joins' if why else 'parts'} them. {needed}".strip()


def _parting(plan: Plan, a: Node, b: Node) -> Iterator[Change]:
    for name in dict.fromkeys(map(uncopied, (a, b))):
        yield Change(split=(*plan.split_names, plan.graph[name].name))
    yield Change(merge=False)


def _joining(plan: Plan, a: Node, b: Node, why: Refusal) -> Iterator[Change]:
    """The least changes first: each alone, and then with the user's cuts taken back as well."""
    uncut = Change(split=() if plan.split else None, merge=None if plan.merge else True)
    if why.code is Code.USER_SPLIT:
        ends = {value.name for node in plan.explainer.kernel_of[a].nodes for value in node.outputs}
        others = tuple(name for name in plan.split_names if name not in ends)
        yield from [Change(split=others)] * (plan.merge and others != plan.split_names)
        yield uncut
        return
    change = Change()
    if why.code is Code.UNPROVED_DIMS:
        sizes = Estimate.default(plan.original).sizes
        change = Change(sizes=tuple((name, int(sizes[name])) for name in plan.original.size_names))
    elif why.code in (Code.NOT_EXPANDED, Code.CYCLE):
        change = Change(policy=_opening(plan, [a, b, *why.find_path()]))
    if change != Change():
        yield change
        yield replace(change, split=uncut.split, merge=uncut.merge)


def _opening(plan: Plan, nodes: list[Node]) -> Policy | None:
    """A policy that expands the library calls which hold these nodes, if all are composites."""
    kernel_of = plan.explainer.kernel_of
    kernels = dict.fromkeys(kernel_of[node] for node in nodes if node in kernel_of)
    calls = [kernel.nodes[-1] for kernel in kernels if kernel.kind == "library"]
    policy, default = plan.policy or Policy(), Policy()
    if not calls or any(node.primitive or is_opaque(node) for node in calls):
        return None
    for node in calls:
        policy, default = (each.switched(node.definition, True) for each in (policy, default))
    candidates = (policy, replace(policy, dynamic_shapes=True), default)
    return next(
        (p for p in candidates if all(is_expanded_by(p, n, plan.graph) for n in calls)), None
    )
