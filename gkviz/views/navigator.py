"""Moving around a subject: which view, which groups are open, and the pictures that result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from gkviz.errors import GkvizError
from gkviz.ir.records import FORWARD
from gkviz.views.expand_view import ExpandView
from gkviz.views.fusion_view import FusionView
from gkviz.views.gradient_view import GradientView
from gkviz.views.markup import tag
from gkviz.views.picture.diagram import SMALL_GRAPH
from gkviz.views.picture.layout import lay_out
from gkviz.views.picture.outline import Item, Outline
from gkviz.views.picture.svg import Pane, draw, figure
from gkviz.views.subject import Subject
from gkviz.views.view import Spot, View

VIEWS: dict[str, type[View]] = {
    "graph": View,
    "gradient": GradientView,
    "expand": ExpandView,
    "fusion": FusionView,
}

MOST_BOXES = 500  # in one pane; opening more closes the groups opened before

Opened = frozenset[str]


class Navigator:
    """One view of a subject. Its panes share their open groups, so they stay in step."""

    def __init__(self, subject: Subject, name: str) -> None:
        self.view = VIEWS[name](subject)
        self.outlines = [diagram.outline for diagram in self.view.diagrams]
        self.summary = " · ".join(filter(None, self.view.summary()))
        self.groups = {k: i for o in self.outlines for k, i in o.items.items() if i.children}
        self.initial = self._first_opened()
        self.opened = self.initial
        self._drawn: dict[int, tuple[Opened, Pane]] = {}

    def _first_opened(self) -> Opened:
        """All the scopes of a small graph; of a large one, those that hold most of it."""
        small = sum(node.stage == FORWARD for node in self.view.subject.graph.nodes) <= SMALL_GRAPH
        opened = set()
        for outline in self.outlines:
            for key, item in outline.items.items():
                wanted = small or 2 * item.size > outline.root.size
                if item.starts_open or (isinstance(item.subject, tuple) and wanted):
                    opened.add(key)
        return frozenset(opened)

    def toggle(self, key: str) -> None:
        if key in self.opened:
            self.opened -= {key}
        elif key in self.groups:
            self._open([group.key for group in self.groups[key].chain()])

    def reveal(self, names: Sequence[str]) -> None:
        """Open the groups around these names, as far as is needed to see each."""
        self._open(self.around(self.view.focus(names).selected))

    def around(self, spots: Iterable[Spot]) -> list[str]:
        """The keys of the groups that hide these spots."""
        return [
            group.key
            for _, item in spots
            for group in item.chain()[1:]
            if group.selects != item.selects or not item.selects  # else the group stands for it
        ]

    def _open(self, keys: list[str]) -> None:
        self.opened |= set(keys)
        if any(len(list(outline.shown(self.opened))) > MOST_BOXES for outline in self.outlines):
            self.opened = self.initial | set(keys)

    def panes(self, opened: Opened) -> list[Pane]:
        return [self._pane(index, outline, opened) for index, outline in enumerate(self.outlines)]

    def _pane(self, index: int, outline: Outline, opened: Opened) -> Pane:
        showing = frozenset(item.key for item in outline.shown(opened))
        if index not in self._drawn or self._drawn[index][0] != showing:
            scene = outline.scene(opened)
            lay_out(scene, outline.upward)
            self._drawn[index] = showing, draw(scene, outline.title)
        return self._drawn[index][1]

    def picture(self, opened: Opened) -> dict[str, Any]:
        """What the front end draws, as JSON."""
        panes = [asdict(pane) for pane in self.panes(opened)]
        return {"summary": self.summary, "hint": self.view.hint, "panes": panes}

    def focus(self, names: Sequence[str]) -> dict[str, Any]:
        """How the front end shows a selection, as JSON."""
        focus = self.view.focus(names)
        return {
            "card": focus.card,
            "hiding": self.around(focus.selected),
            "selected": list(map(_address, focus.selected)),
            "related": list(map(_address, focus.related)),
            "lines": [[_address(a), _address(b), style] for a, b, style in focus.lines],
        }

    def to_svg(self) -> str:
        return figure(self.panes(self.opened), self.summary)


def _address(spot: tuple[int, Item]) -> list[Any]:
    """A pane, then the keys from an item outward: the front end takes the first that is in view."""
    return [spot[0], *(item.key for item in spot[1].chain())]


def failed_picture(error: GkvizError) -> dict[str, Any]:
    return {"summary": "", "hint": "", "panes": [], "error": tag("pre", str(error))}
