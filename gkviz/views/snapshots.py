"""Pictures and cards worked out ahead, for a page that has no kernel to ask."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from gkviz.base.progress import tracked
from gkviz.errors import GkvizError
from gkviz.views.navigator import Navigator, Opened

# For each view, before compression.
PICTURE_BYTES, CARD_BYTES, SHEET_BYTES = 3_000_000, 5_000_000, 1_000_000


def snapshots(navigator: Navigator, selected: Sequence[str]) -> dict[str, Any]:
    """One view: its picture now, one more for each group toggled, and the card for each click.

    Outer groups come first, so what the budget cuts off is the deepest detail.
    """
    panes: dict[str, tuple[int, dict[str, Any]]] = {}
    visible: dict[tuple[str, ...], None] = {(): None, tuple(selected): None}

    def state(opened: Opened) -> dict[str, Any]:
        drawn = navigator.picture(opened)
        shown = [item for outline in navigator.outlines for item in outline.shown(opened)]
        visible.update(dict.fromkeys(item.selects for item in shown))
        return {
            "panes": [panes.setdefault(pane["svg"], (len(panes), pane))[0] for pane in drawn],
            "opened": sorted({item.key for item in shown if item.key in opened}),
        }

    start, view = navigator.opened, navigator.view
    first = state(start)
    toggled = {}
    groups = sorted(navigator.groups.values(), key=lambda g: (g.key in start, len(g.chain())))
    for group in tracked(groups, "Drawing groups"):
        if sum(map(len, panes)) > PICTURE_BYTES:
            break
        around = start | {item.key for item in group.chain()}
        if group.key not in start or group.key in first["opened"]:
            toggled[group.key] = state(around - {group.key} if group.key in start else around)
            toggled[group.key]["around"] = [item.key for item in group.chain()[1:]]

    index = view.index()
    names = [*view.steps(), *(n.name for n in view.graph.nodes), *(entry[0] for entry in index)]
    names += view.iterations()
    selections = dict.fromkeys([*visible, *view.pairs(), *((name,) for name in names)])
    return {
        "frame": navigator.frame,
        "panes": [pane for _, pane in panes.values()],
        "first": first,
        "toggled": toggled,
        "index": index,
        "focuses": _within(CARD_BYTES, tracked(selections, "Writing cards"), navigator.focus),
        "sheets": _within(SHEET_BYTES, view.sheets(), navigator.sheet),
    }


def _within(
    budget: int, requests: Iterable[Sequence[Any]], answer: Callable[[Any], Any]
) -> list[Any]:
    """Pairs of a request and its answer, until the budget is spent."""
    pairs = []
    for request in requests:
        if budget <= 0:
            break
        with suppress(GkvizError):
            pairs.append([request, answer(request)])
            budget -= len(json.dumps(pairs[-1]))
    return pairs
