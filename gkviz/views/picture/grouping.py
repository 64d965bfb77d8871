"""Groups that the program did not ask for, so that its main path shows and nothing is crowded."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Sequence

from gkviz.arrays.dtypes import is_inexact
from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph
from gkviz.ir.guards import is_guard
from gkviz.ir.op import Kind
from gkviz.ir.records import FORWARD, Node, Value
from gkviz.ir.scopes import kind_of
from gkviz.views.picture.outline import Fold, Item, Outline
from gkviz.views.unfolded import TOP, is_port, place_of

MOST_CHILDREN = 100  # a group with more is cut into runs
RUN_LENGTH = 25
FEW = 3  # leaves: a group of no more is not worth a click


def plumbing_in(graph: Graph, nodes: Sequence[Node]) -> set[Node]:
    """The ops that no weight and no main input reaches: those for positions, masks and the like."""
    reached = {value for value in (*graph.inputs, *graph.weights) if is_inexact(value.dtype)}
    reached.update(graph.inputs[:1] if graph.weights else graph.inputs)
    reached.update(weight for weight in graph.weights if weight.dtype.itemsize == 1)  # quantised
    found = set()
    for node in nodes:
        if reached.isdisjoint(node.inputs) and _may_be_plumbing(graph, node):
            found.add(node)
        else:
            reached.update(node.outputs)
    return found if 2 * len(found) < len(nodes) else set()


def _may_be_plumbing(graph: Graph, node: Node) -> bool:
    matters = is_guard(node) or is_control(node) or not graph.results.isdisjoint(node.outputs)
    return node.stage == FORWARD and place_of(node) is TOP and not (matters or node.stream)


def set_aside(outline: Outline, fold: Fold, things: Collection[Node | Value]) -> None:
    """In each group, put the leaves of these nodes or inputs into one box."""
    for group in outline.groups() if things else ():
        members = [item for item in group.children if not item.children and item.subject in things]
        if group.is_plain and len(members) > FEW:
            box = outline.gather(members, fold, f"{fold} of {outline.title} in {group.key}")
            stays = (item for item in group.children if item.parent is group or item is members[0])
            group.children = [box if item is members[0] else item for item in stays]


def gather_calls(outline: Outline, fewest: int) -> None:
    """One box for the ops by which one line rearranges its data, as `np.stack` and `x[:, t]` do."""

    def line(item: Item) -> Hashable:
        node = item.subject
        if item.children or item.beside or not isinstance(node, Node) or is_port(node):
            return item
        moves = node.definition.kind is Kind.VIEW or node.primitive == "concat"
        return node.source if moves and node.source and node.source.line else item

    def is_one_call(items: list[Item]) -> bool:
        nodes = [item.subject for item in items if isinstance(item.subject, Node)]
        if nodes[0].stage != FORWARD:
            return len(items) > FEW
        is_split = len({node.op for node in nodes}) == 1 and len(nodes) > 2
        return is_split or not any(v.named for node in nodes[:-1] for v in node.outputs)

    _gather_runs(outline, outline.groups(), Fold.CALL, line, fewest, is_one_call)


def gather_loose_ops(outline: Outline, small: int) -> None:
    """Fold the stretches of ops between a large model's scopes, so that its outline shows."""

    def is_outline(group: Item) -> bool:
        scoped = sum(item.size for item in group.children if item.is_scope or item.pages)
        return 2 * scoped >= group.whole().size > small

    def loose(item: Item) -> Hashable:
        return isinstance(item.subject, Node) or item.fold is Fold.CALL or item

    _gather_runs(outline, list(filter(is_outline, outline.groups())), Fold.RUN, loose, FEW + 1)


def _gather_runs(
    outline: Outline,
    groups: Sequence[Item],
    fold: Fold,
    key: Callable[[Item], Hashable],
    fewest: int,
    accepts: Callable[[list[Item]], bool] = bool,
) -> None:
    for group in (group for group in groups if group.is_plain and not group.pages):
        children, group.children = group.children, []
        for _, stretch in itertools.groupby(children, key):
            items = list(stretch)
            is_run = len(children) > len(items) >= fewest and accepts(items)
            group.children += [outline.gather(items, fold)] if is_run else items


def cut_crowds(outline: Outline) -> None:
    for group in outline.groups():
        while len(group.children) > MOST_CHILDREN and not group.pages:
            crowd = group.children
            starts = range(0, len(crowd), RUN_LENGTH)
            group.children = [outline.gather(crowd[at : at + RUN_LENGTH]) for at in starts]


def drop_idle_frames(outline: Outline, small: bool) -> None:
    """A module that is one op is one box. A list of modules has no frame: they bear its name."""
    for group in reversed(outline.groups()[1:]):  # inner ones first
        path, first = group.subject, group.children[0]
        is_module = isinstance(path, tuple) and (bool(kind_of(path)) or not small)
        if group.size == 1 and (is_module or group.fold is Fold.TURN):
            group.is_one_op = first.is_one_op or (not first.children and not first.beside)
            group.selects = first.selects if group.is_one_op else ()
        elif isinstance(path, tuple) and kind_of(path) in ("", "ModuleList"):
            members = [member for item in group.children for member in item.pages or [item]]
            group.is_bare = all(map(_is_numbered, members))


def _is_numbered(item: Item) -> bool:
    if item.fold is Fold.TURN:
        return all(map(_is_numbered, item.children))
    return isinstance(item.subject, tuple) and item.subject[-1].isdecimal()
