"""The costs of the ops that a view draws, as `gk.summary` counts them."""

from __future__ import annotations

from gkviz.cost.costs import Entry, entries, gradient_of
from gkviz.errors import GkvizError
from gkviz.ir.estimate import Estimate
from gkviz.ir.graph import Graph
from gkviz.ir.sizes import Size
from gkviz.ir.types import size_names, substitute
from gkviz.views.unfolded import folded


def costs_in(graph: Graph, joint: Graph | GkvizError | None) -> dict[str, Entry]:
    """By the names of an unfolded graph's nodes. Without its `joint`, nothing counts as saved."""
    found = entries(folded(graph), joint if isinstance(joint, Graph) else None)
    return {entry.path: entry for entry in found}


def joint_of(graph: Graph) -> Graph | GkvizError:
    return gradient_of(folded(graph))


def number_at(size: Size, estimate: Estimate) -> int:
    """A cost at the estimate's sizes."""
    if isinstance(size, int):
        return size
    sizes = {name: estimate.sizes.get(name, estimate.unknown) for name in size_names(size)}
    return int(substitute(size, sizes))
