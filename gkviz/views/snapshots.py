"""Pictures and cards worked out ahead, for a page that has no kernel to ask."""

from __future__ import annotations

from typing import Any

from gkviz.views.navigator import Navigator, Opened

BYTES_PER_VIEW = 5_000_000  # for pictures, and as much again for cards, before compression


def snapshots(navigator: Navigator) -> dict[str, Any]:
    """One view: its picture now, one more for each group toggled, and the card for each click.

    Outer groups come first, so what the budget cuts off is the deepest detail.
    """
    panes: dict[str, tuple[int, dict[str, Any]]] = {}
    visible: dict[tuple[str, ...], None] = {(): None}

    def state(opened: Opened) -> dict[str, Any]:
        drawn = navigator.picture(opened)["panes"]
        shown = [item for outline in navigator.outlines for item in outline.shown(opened)]
        visible.update(dict.fromkeys(item.selects for item in shown))
        return {
            "panes": [panes.setdefault(pane["svg"], (len(panes), pane))[0] for pane in drawn],
            "opened": sorted({item.key for item in shown if item.key in opened}),
        }

    start = navigator.opened
    first = state(start)
    toggled = {}
    groups = sorted(navigator.groups.values(), key=lambda g: (g.key in start, len(g.chain())))
    for group in groups:
        if sum(map(len, panes)) > BYTES_PER_VIEW:
            break
        around = start | {item.key for item in group.chain()}
        if group.key not in start or group.key in first["opened"]:
            toggled[group.key] = state(around - {group.key} if group.key in start else around)
            toggled[group.key]["around"] = [item.key for item in group.chain()[1:]]

    graphs = [diagram.graph for diagram in navigator.view.diagrams]
    linked = [(name,) for graph in graphs for name in (*graph.values, *graph.aliases)]
    focuses, size = [], 0
    for names in dict.fromkeys([*visible, *navigator.view.pairs(), *linked]):
        if size > BYTES_PER_VIEW:
            break
        focus = navigator.focus(names)
        focuses.append([names, focus])
        size += len(focus["card"])
    return {
        "summary": navigator.summary,
        "hint": navigator.view.hint,
        "panes": [pane for _, pane in panes.values()],
        "first": first,
        "toggled": toggled,
        "focuses": focuses,
    }
