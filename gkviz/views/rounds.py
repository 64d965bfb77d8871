"""The steps of the Run view: each op or kernel, in the branches and iterations that a tour kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gkviz.errors import counted
from gkviz.ir.records import Node
from gkviz.views.panel.visits import visits_text
from gkviz.views.tour import Iterations, Stay, Tour
from gkviz.views.unfolded import TOP, place_of


class Round(NamedTuple):
    """One run of an op or a kernel."""

    last: Node  # the op, or the kernel's last
    at: Iterations = ()
    when: str = ""  # such as `iteration 3 of h (scan)`


def rounds(ends: Sequence[Node], tour: Tour | None) -> list[Round]:
    """`ends` has the last node of each op or kernel. With no run to go by, each comes once."""
    if tour is None:
        return [Round(node, (), place_of(node).path[:-1]) for node in ends]
    wanted, found, before = set(ends), [], list[Stay]()
    for node, at in (pair for pair in tour.order if pair[0] in wanted):
        chain = place_of(node).chain
        stays = [stay for place in chain if (stay := tour.stay(place, at))]
        entered = (s for s in stays if s not in before and s.visits[-1].label == "body")
        skips = (f" (skipping {counted(s.skipped, 'iteration')})" for s in entered if s.skipped)
        found.append(
            Round(node, at, visits_text(stays[-1].visits) + "".join(skips) if stays else "")
        )
        before = stays
    reached = {each.last for each in found}
    rest = (node for node in ends if place_of(node) is TOP and node not in reached)
    return found + [
        Round(node, (), "not reached: press Compute values" * tour.is_cut) for node in rest
    ]
