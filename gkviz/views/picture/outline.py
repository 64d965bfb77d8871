"""A graph as nested groups, and the scene that it makes when some of them are open."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gkviz.errors import counted
from gkviz.views.picture.scene import Box, Edge, Face, Frame, Tag
from gkviz.views.text import shorten

LONGEST_EDGE = 16  # in ranks; `dot` adds a hidden node for each rank that an edge crosses
RANKS_CROSSED = 1500  # by all edges together


@dataclass(eq=False)
class Item:
    """A leaf, or a group of items. Its face is made only when it is shown."""

    key: str
    face: Callable[[Item], Face]
    selects: tuple[str, ...] = ()
    starts_open: bool = False  # whenever its parent is open
    subject: object = None  # what the view made it for
    parent: Item | None = None
    children: list[Item] = field(default_factory=list)
    size: int = 0  # the leaves in it
    blocks: int = 0  # for a group of repeated blocks, how many
    is_region: bool = False  # of a branch or a loop
    beside: Item | None = None  # for a tangent, its value: while closed it is that box's twin

    @cached_property
    def shown_face(self) -> Face:
        return self.face(self)

    def chain(self) -> list[Item]:
        """This item and the groups around it, innermost first."""
        items = [self]
        while items[-1].parent and items[-1].parent.parent:
            items.append(items[-1].parent)
        return items

    def whole(self) -> Item:
        """The region that it is or is in, or else the pane: what its size is to be judged by."""
        item = self
        while item.parent and not item.is_region:
            item = item.parent
        return item

    def leaves(self) -> Iterator[Item]:
        pending = [self]
        while pending:
            item = pending.pop()
            pending += reversed(item.children)
            if not item.children:
                yield item


@dataclass(frozen=True)
class Link:
    """One leaf reads a value that another makes."""

    source: Item
    target: Item
    name: str
    boundary: object = None  # the links across one kernel boundary share this
    label: Callable[[], Tag] | None = None


class Outline:
    """All that one pane can show. Leaves are added in an order in which they can run."""

    def __init__(self, title: str, run_face: Callable[[Item], Face], upward: bool = False) -> None:
        self.title = title
        self.upward = upward
        self.root = Item("", run_face)
        self.items: dict[str, Item] = {}
        self.links: list[Link] = []

    def add(self, item: Item, groups: Sequence[Item]) -> Item:
        """Add a leaf inside `groups`, outermost first. A group that is there already is reused."""
        parent = self.root
        for wanted in (*groups, item):
            if wanted.key not in self.items:
                self.items[wanted.key], wanted.parent = wanted, parent
                parent.children.append(wanted)
            parent.size += 1
            parent = self.items[wanted.key]
        item.size = 1
        return item

    def gather(self, members: list[Item], key: str = "") -> Item:
        """A new group for some neighbours. The caller puts it in their place."""
        key = key or f"run {len(self.items)} of {self.title}"
        run = Item(key, self.root.face, parent=members[0].parent, children=members)
        run.size = sum(member.size for member in members)
        for member in members:
            member.parent = run
        self.items[key] = run
        return run

    def shown(self, opened: Collection[str]) -> Iterator[Item]:
        """The items in view, each group before what it holds."""
        pending = self.root.children[::-1]
        while pending:
            item = pending.pop()
            yield item
            if item.key in opened:
                pending += reversed(item.children)

    @cached_property
    def _links_within(self) -> dict[Item, list[int]]:
        """For each group, the links that no smaller one holds. A scene needs only open groups'."""
        within: dict[Item, list[int]] = {}
        for index, link in enumerate(self.links):
            within.setdefault(self._around(link.source, link.target), []).append(index)
        return within

    def _around(self, a: Item, b: Item) -> Item:
        if a.parent is b.parent:
            return a.parent or self.root
        groups = set(a.chain()[1:])
        return next((group for group in b.chain() if group in groups), self.root)

    def scene(self, opened: Collection[str]) -> Frame:
        root = Frame("", Face("", ""))
        frames: dict[Item | None, Frame] = {self.root: root}
        boxes: dict[str, Box] = {}
        twins: dict[Item, Item] = {}
        for item in self.shown(opened):
            part: Box | Frame
            if item.children and item.key in opened:
                part = frames[item] = Frame(item.key, item.shown_face, item.selects)
            else:
                part = Box(item.key, item.shown_face, item.selects, bool(item.children))
                boxes[item.key] = part
                value = item.beside
                if value and value.parent is item.parent and value.key in boxes:
                    boxes[value.key].pair_with(part)
                    twins[item] = value
                    continue
            frames[item.parent].children.append(part)

        def box_of(item: Item) -> Item:
            while item.parent and item.key not in boxes:
                item = item.parent
            return twins.get(item, item)

        bundles: dict[tuple[Item, Item], list[Link]] = {}
        for index in sorted(i for g in frames if g for i in self._links_within.get(g, ())):
            link = self.links[index]
            ends = box_of(link.source), box_of(link.target)
            if ends[0] is not ends[1]:
                bundles.setdefault(ends, []).append(link)
        long, fed = _long_edges(list(bundles)), {target for _, target in bundles}
        for (source, target), links in bundles.items():
            label = _label(links)
            if (source, target) in long:
                _add_stub(boxes[target.key], source, links, label)
            else:
                edge = Edge(source.key, target.key, label, source not in fed)
                frames[self._around(source, target)].edges.append(edge)
        return root


def _label(links: list[Link]) -> Tag | None:
    labelled = {link.boundary: link.label for link in reversed(links) if link.label}
    if not labelled:
        return None
    first = next(link.label for link in links if link.label)()
    return replace(first, text=f"{first.text} +{len(labelled) - 1}") if len(labelled) > 1 else first


def _add_stub(box: Box, source: Item, links: list[Link], label: Tag | None) -> None:
    names = list(dict.fromkeys(link.name for link in links))
    what = shorten(names[0], 20) if len(names) == 1 else counted(len(names), "value")
    stub = Tag(f"from {what}", "stub", source=source.key)
    if label:
        stub = replace(label, text=f"{stub.text} · {label.text}", source=source.key)
    box.face = replace(box.face, tags=(*box.face.tags, stub))


def _long_edges(edges: list[tuple[Item, Item]]) -> set[tuple[Item, Item]]:
    """The edges to draw as stubs. They come in the order in which their targets first run."""
    rank: dict[Item, int] = {}
    below: dict[Item, list[Item]] = {}
    for source, target in edges:
        rank[target] = max(rank.get(target, 0), rank.setdefault(source, 0) + 1)
        below.setdefault(source, []).append(target)
    for item in sorted(below, key=lambda item: -rank[item]):  # `dot` sinks a node to its readers
        rank[item] = max(rank[item], min(rank[target] for target in below[item]) - 1)
    long, crossed = set(), 0
    for source, target in sorted(edges, key=lambda edge: abs(rank[edge[1]] - rank[edge[0]])):
        span = abs(rank[target] - rank[source])
        crossed += span - 1
        if span > LONGEST_EDGE or (span > 1 and crossed > RANKS_CROSSED):
            long.add((source, target))
    return long
