"""What keeps two of gkviz's own kernels apart: the questions that merging asks, asked again.

They are put to the final kernels, because a refusal from earlier in the partitioning goes stale.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gkviz.errors import listing
from gkviz.fusion.explain import Explainer
from gkviz.fusion.legality import NOT_MERGED, stage_refusal
from gkviz.fusion.reasons import Code, Refusal
from gkviz.fusion.remedies import Change, remedy, uncopied
from gkviz.ir.records import Node

if TYPE_CHECKING:
    from gkviz.fusion.plan import Plan


class NestExplainer(Explainer):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.graph, plan.kernels)
        self.plan = plan

    def remedy(self, a: Node, b: Node, why: Refusal | None = None) -> str:
        return remedy(self.plan, *self.in_order(a, b), why)

    def why_apart(self, a: Node, b: Node) -> Refusal:
        """The user's options get the blame only if the two share a kernel without them."""
        a, b = self.in_order(a, b)
        here, plan = self._obstacle(a, b), self.plan
        if plan.merge and not plan.split:
            return here
        names = uncopied(a), uncopied(b)
        free = plan.changed(Change(split=(), merge=True))
        if not free.joins(*names):
            there = free.explainer.why_apart(*(free.graph.nodes_by_name[name] for name in names))
            return here if here.code is there.code else there
        if plan.joins(*names):  # the question is about one copy of an op that has several
            return here
        if not plan.merge:
            return NOT_MERGED
        ends = plan.split.intersection(v for node in self.kernel_of[a].nodes for v in node.outputs)
        where = listing(sorted(value.name for value in ends or plan.split))
        return Refusal(Code.USER_SPLIT, f"split= asks for a kernel to end at {where}.")

    def _obstacle(self, a: Node, b: Node) -> Refusal:
        first, second = self.kernel_of[a], self.kernel_of[b]
        ours, theirs = self.plan.nests[first.index], self.plan.nests[second.index]
        # What no option can change comes first: expanding an op will not join it to a product.
        calls = [nest.call for nest in (ours, theirs) if nest.call]
        across = [stage_refusal(a, b)] if a.stage != b.stage else []
        barriers = sorted([*calls, *across], key=lambda why: why.code is Code.NOT_EXPANDED)
        merged = barriers[0] if barriers else self.cycle(a, b) or ours.merged(theirs)
        if isinstance(merged, Refusal):
            return merged
        if self.share_a_tensor(first, second):
            evidence = "Nothing forbids it, but the search for merges ended before finding it."
            return Refusal(Code.SEARCH_BUDGET, evidence)
        evidence = "Their kernels share no tensor, so one would move as many bytes."
        return Refusal(Code.NO_GAIN, evidence)
