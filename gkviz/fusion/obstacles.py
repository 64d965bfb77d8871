"""What keeps two of gkviz's own kernels apart: the questions that merging asks, asked again.

They are put to the final kernels, because a refusal from earlier in the partitioning goes stale.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gkviz.errors import listing
from gkviz.fusion.explain import Explainer
from gkviz.fusion.legality import NOT_MERGED, stage_refusal
from gkviz.fusion.reasons import Code, Refusal
from gkviz.fusion.remedies import Change, remedy, splits_ending
from gkviz.ir.records import Node, uncopied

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
        names = uncopied(a).name, uncopied(b).name
        free = plan.changed(Change(split=(), merge=True))
        if not free.joins(*names):
            there = free.explainer.why_apart(*(free.graph.nodes_by_name[name] for name in names))
            if here.code is there.code:
                return here
            return replace(
                there, evidence=f"They are apart without your cuts too. {there.evidence}"
            )
        if plan.joins(*names):  # the question is about one copy of an op that has several
            return here
        if not plan.merge:
            return NOT_MERGED
        where = listing(splits_ending(plan, a) or plan.split_names)
        return Refusal(Code.USER_SPLIT, f"split= asks for a kernel to end at {where}.")

    def _obstacle(self, a: Node, b: Node) -> Refusal:
        first, second = self.kernel_of[a], self.kernel_of[b]
        ours, theirs = self.plan.nests[first.index], self.plan.nests[second.index]
        # What no option can change comes first: expanding an op will not join it to a product.
        calls = [nest.call for nest in (ours, theirs) if nest.call]
        across = [stage_refusal(a, b)] if a.stage != b.stage else []
        barriers = sorted([*calls, *across], key=lambda why: why.code is Code.NOT_EXPANDED)
        if refusal := barriers[0] if barriers else self.cycle(a, b):
            return refusal
        if isinstance(merged := ours.merged(theirs), Refusal):
            return merged
        if self.share_a_tensor(first, second):
            evidence = "Nothing forbids it, but the search for merges ended before finding it."
            return Refusal(Code.SEARCH_BUDGET, evidence)
        evidence = "Their kernels share no tensor with an axis, so one would move as many bytes."
        return Refusal(Code.NO_GAIN, evidence)
