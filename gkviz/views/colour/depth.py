"""The chart of a magnitude by depth, which shows what folded blocks would hide."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gkviz.ir.graph import Graph
from gkviz.ir.records import FORWARD, Node
from gkviz.views.colour.scale import Scale
from gkviz.views.labels import node_label
from gkviz.views.markup import join, tag
from gkviz.views.picture.svg import Pane, bar
from gkviz.views.scopes import scope_of
from gkviz.views.text import shorten, width

T = TypeVar("T")

_MOST_BARS, _FEWEST_BARS, _HEIGHT, _WIDEST_BAR = 48, 3, 64, 40
_NUMBERED = re.compile(r"(.*\.)?\d+"), re.compile(r".*\d")  # `layer.3`, or failing that `layer3`


class Level(NamedTuple):
    label: str
    selects: str
    number: float


def largest(numbers: Sequence[float]) -> float:
    """NaN, if there is one."""
    return math.nan if any(map(math.isnan, numbers)) else max(numbers)


def thinned(things: Sequence[T], most: int) -> list[Sequence[T]]:
    """In at most so many runs of neighbours."""
    stride = math.ceil(len(things) / most) or 1
    return [things[at : at + stride] for at in range(0, len(things), stride)]


def levels_of(graph: Graph, numbers: Mapping[str, Sequence[float]]) -> list[Level]:
    """The largest number of each numbered block, or of each op if most are in no block."""
    nodes = [node for node in graph.nodes if node.stage == FORWARD and numbers.get(node.name)]
    blocks: dict[tuple[str, ...], list[float]] = {}
    for node in nodes:
        blocks.setdefault(_block(node), []).extend(numbers[node.name])
    loose = blocks.pop((), [])
    if len(blocks) >= _FEWEST_BARS and len(loose) < sum(map(len, blocks.values())):
        return [
            Level(".".join(b[-1 - b[-1].isdecimal() :]), ".".join(b), largest(each))
            for b, each in blocks.items()
        ]
    return [Level(node_label(node), node.name, largest(numbers[node.name])) for node in nodes]


def _block(node: Node) -> tuple[str, ...]:
    scope = scope_of(node)
    levels = list(enumerate(scope, 1))
    found = (n for pattern in _NUMBERED for n, name in levels if pattern.fullmatch(name))
    return scope[: next(found, 0)]


def depth_chart(
    levels: Sequence[Level], worded: Callable[[float], str], hue: str, room: int
) -> Pane | None:
    """`room` is its greatest width. A click on a bar selects what it stands for."""
    if len(levels) < _FEWEST_BARS:
        return None
    runs = thinned(levels, _MOST_BARS)
    tops = [largest([level.number for level in run]) for run in runs]
    scale = Scale.of(tops, from_zero=False)
    if not scale.is_log:
        scale = Scale(min(scale.low, 0), scale.high)
    ends = worded(scale.high), worded(scale.low), "log" * scale.is_log
    left = max(width(end, 12) for end in ends) + 8
    step = min((room - left) / len(runs), _WIDEST_BAR)
    parts = [
        tag("text", end, class_="gk-caption gk-end", x=left - 6, y=y)
        for end, y in zip(ends, (10, _HEIGHT, _HEIGHT // 2 + 5), strict=True)
    ]
    free = 0.0  # where the next label may start
    for index, (run, top) in enumerate(zip(runs, tops, strict=True)):
        x, label = left + index * step, shorten(run[0].label, 14)
        span = " to ".join(dict.fromkeys([run[0].label, run[-1].label]))
        share = scale.share(top) if math.isfinite(top) else math.nan
        drawn = bar(share, hue, x, _HEIGHT, step * 0.8, _HEIGHT)
        title = tag("title", f"{span}: {worded(top)}")
        parts.append(tag("g", title, drawn, data_selects=[run[0].selects]))
        middle, half = x + step * 0.4, width(label, 11) / 2
        if middle - half >= free and middle + half <= room:
            parts.append(tag("text", label, class_="gk-line", x=middle, y=_HEIGHT + 14))
            free = middle + half + 8
    return Pane("", join(parts), max(left + step * len(runs), free), _HEIGHT + 18)
