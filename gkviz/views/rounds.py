"""The steps of the Run view: each op or kernel, in the branches and iterations that a tour kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gkviz.errors import counted
from gkviz.ir.records import Node
from gkviz.views.panel.visits import visits_text
from gkviz.views.tour import Iterations, Tour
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
    wanted, found, entered = set(ends), [], set()
    for node, at in tour.order:
        place = place_of(node)
        if node in wanted and (stay := tour.stay(place, at)):
            when = visits_text(stay.visits)
            skipped = [
                s.skipped
                for p in place.chain
                if p.label == "body" and (s := tour.stay(p, at)) and (p, s.visits) not in entered
            ]
            entered.update((p, s.visits) for p in place.chain if (s := tour.stay(p, at)))
            when += "".join(f" (skipping {counted(n, 'iteration')})" for n in skipped if n)
            found.append(Round(node, at, when))
    reached = {each.last for each in found}
    return found + [Round(n) for n in ends if place_of(n) is TOP and n not in reached]
