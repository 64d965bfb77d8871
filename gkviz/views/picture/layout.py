"""Placing a scene's boxes and edges. Graphviz gets ids and sizes only, never anyone's text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from gkviz.views import text
from gkviz.views.picture.engines import run_dot
from gkviz.views.picture.scene import BUTTON, LINE_SIZE, TAG_HEIGHT, Box, Edge, Frame

_POINTS_PER_INCH = 72
_TWIN_GAP = 3
_COURIER_WIDTH = 0.6 * 12  # of a character in a cluster's label, which only reserves the room

Point = tuple[float, float]


def lay_out(root: Frame, upward: bool) -> None:
    """Fill in the geometry of `root` and all that it holds. `upward` makes arrows point up."""
    frames = {f"cluster{i}": frame for i, frame in enumerate(root.frames())}
    boxes = {f"b{i}": box for i, box in enumerate(root.boxes())}
    edges = {f"e{i}": e for i, e in enumerate(e for frame in frames.values() for e in frame.edges)}
    placed = run_dot(_dot_source(root, {**frames, **boxes, **edges}, upward))
    _, _, root.width, root.height = _numbers(placed["bb"])

    def point(pair: str) -> Point:
        x, y = _numbers(pair)
        return x, root.height - y

    for part in placed.get("objects", ()):
        name = part["name"]
        if name in frames:
            left, bottom, right, top = _numbers(part["bb"])
            frame = frames[name]
            frame.x, frame.y = left, root.height - top
            frame.width, frame.height = right - left, top - bottom
        elif name in boxes:
            _place(boxes[name], *point(part["pos"]))
        else:
            edges[name].label_at = point(part["pos"])
    curves = (curve for curve in placed.get("edges", ()) if curve.get("id"))
    for curve in sorted(curves, key=lambda curve: curve["id"]):
        edge = edges[curve["id"].partition("_")[0]]
        points = [point(pair) for pair in curve.get("pos", "").split()]
        if edge.points and points:  # a straight piece passes behind the label
            edge.points += [edge.points[-1], points[0]]
        edge.points += points
    if note := root.face.heading:
        root.width = max(root.width, text.width(note, LINE_SIZE))
        root.height += TAG_HEIGHT
    by_key = {box.key: box for box in boxes.values()}
    for edge in edges.values():
        _aim(edge, by_key[edge.source], by_key[edge.target], upward)


def _room(box: Box) -> tuple[float, float]:
    """To Graphviz a box and its twin are one node, so nothing can come between them."""
    if box.twin is None:
        return box.width, box.height
    return box.width + _TWIN_GAP + box.twin.width, max(box.height, box.twin.height)


def _place(box: Box, x: float, y: float) -> None:
    half = _room(box)[0] / 2
    box.x, box.y = x - half + box.width / 2, y
    if box.twin:
        box.twin.x, box.twin.y = x + half - box.twin.width / 2, y


def _aim(edge: Edge, source: Box, target: Box, upward: bool) -> None:
    if len(edge.points) < 4:  # dot gives up on a few edges among clusters
        edge.points = [(source.x, source.y)] * 2 + [(target.x, target.y)] * 2
    elif upward:
        edge.points.reverse()


def _dot_source(root: Frame, parts: dict[str, Any], upward: bool) -> str:
    names = {id(part): name for name, part in parts.items()}
    box_names = {part.key: name for name, part in parts.items() if isinstance(part, Box)}
    clusters = {part.key: name for name, part in parts.items() if isinstance(part, Frame)}
    is_outline = any(part.is_main for part in parts.values() if isinstance(part, Edge))
    lines = [
        f"digraph {{ compound=true; ranksep={0.16 if is_outline else 0.26};",
        "graph [nodesep=0.25, fontname=Courier, fontsize=12, labeljust=l];",
        'node [shape=box, fixedsize=true, label=""]; edge [dir=none];',
    ]
    arrows = []

    def add(frame: Frame) -> None:
        for child in frame.children:
            if isinstance(child, Box):
                lines.append(_node(names[id(child)], *_room(child)))
            else:
                room = text.width(child.face.heading, LINE_SIZE, bold=True) + BUTTON
                room += sum(button.width for button in child.pager)
                label = "x" * math.ceil(room / _COURIER_WIDTH)
                lines.append(f"subgraph {names[id(child)]} {{ label={label}; margin=10;")
                add(child)
                lines.append("}")
        for edge in frame.edges:
            name, ends = names[id(edge)], [box_names[edge.source], box_names[edge.target]]
            tail, head = ends[::-1] if upward else ends
            weight = f"weight={12 if edge.is_main else 1 if edge.is_side_branch else 4}"
            rims = [("ltail", edge.leaves), ("lhead", edge.enters)]
            rims = [("ltail", edge.enters), ("lhead", edge.leaves)] if upward else rims
            start, end = (f", {side}={clusters[key]}" if key else "" for side, key in rims)
            if edge.label:  # a node of its own, so that nothing overlaps it
                lines.append(_node(name, edge.label.width, TAG_HEIGHT - 2))
                arrows.append(f"{tail} -> {name} [id={name}_0, {weight}{start}];")
                arrows.append(f"{name} -> {head} [id={name}_1, {weight}{end}];")
            else:
                arrows.append(f"{tail} -> {head} [id={name}, {weight}{start}{end}];")

    add(root)
    for pair in _in_turn(root, upward):
        tail, head = (box_names[key] for key in (pair[::-1] if upward else pair))
        arrows.append(f"{tail} -> {head} [style=invis, weight=3];")
    return " ".join([*lines, *arrows, "}"])


def _in_turn(root: Frame, upward: bool) -> Iterator[tuple[str, str]]:
    """Pairs of boxes to rank in this order, so that a frame comes wholly after what feeds it.

    A gradient has boxes that nothing in its pane feeds. They would reach back beside the frame
    before, and `dot` would set each frame further to the side, in a staircase.
    """
    edges = [edge for frame in root.frames() for edge in frame.edges]
    fed, feeding = {edge.target for edge in edges}, {edge.source for edge in edges}
    for frame in root.frames():
        frames = [child for child in frame.children if isinstance(child, Frame)]
        held = {id(child): [box.key for box in child.boxes()] for child in frames}
        homes = {key: id(child) for child in frames for key in held[id(child)]}
        # One edge for each frame is enough: the first to enter it, and the first to leave it.
        ordering = [edge for edge in frame.edges if upward or edge.enters or edge.leaves]
        main = [edge for edge in ordering if not edge.is_side_branch]
        for home, edge in {homes.get(edge.target): edge for edge in reversed(main)}.items():
            yield from ((edge.source, key) for key in held.get(home or 0, ()) if key not in fed)
        for home, edge in {homes.get(edge.source): edge for edge in reversed(main)}.items():
            yield from ((key, edge.target) for key in held.get(home or 0, ()) if key not in feeding)


def _node(name: str, width: float, height: float) -> str:
    return f"{name} [width={width / _POINTS_PER_INCH:.3f}, height={height / _POINTS_PER_INCH:.3f}];"


def _numbers(listed: str) -> list[float]:
    return [float(number) for number in listed.split(",")]
