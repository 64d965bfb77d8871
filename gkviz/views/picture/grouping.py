"""Groups that the program did not ask for, so that no picture is too large to read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gkviz.views.picture.outline import Item, Outline

MOST_CHILDREN = 100  # a group with more is cut into blocks or runs
RUN_LENGTH = 25
FEW_BLOCKS = 6  # with more, all but the first share a box
_PERIODS_TRIED = 24

Token = Callable[[Item], Hashable]


def group_crowds(outline: Outline, token: Token) -> None:
    """`token` gives the same for two items that do the same, in different blocks."""
    for group in [outline.root, *outline.items.values()]:
        if len(group.children) > MOST_CHILDREN:
            _cut_into_blocks(outline, group, token)
        if len(group.children) > FEW_BLOCKS:
            _gather_repeats(outline, group)
    for group in [outline.root, *outline.items.values()]:
        while len(group.children) > MOST_CHILDREN:
            crowd = group.children
            starts = range(0, len(crowd), RUN_LENGTH)
            group.children = [outline.gather(crowd[at : at + RUN_LENGTH]) for at in starts]


def _cut_into_blocks(outline: Outline, group: Item, token: Token) -> None:
    """Where the same ops come again and again, as from a loop, make a block of each turn."""
    crowd = group.children
    if 2 * sum(bool(item.children) for item in crowd) > len(crowd):
        return
    start, period, count = repetition(list(map(token, crowd)))
    if period < 3 or count < 2:
        return
    blocks = []
    for turn in range(count):
        number = count - turn if outline.upward else turn + 1
        block = outline.gather(crowd[start + turn * period : start + (turn + 1) * period])
        block.subject = (f"repeat {number}",)
        blocks.append(block)
    group.children = [*crowd[:start], *blocks, *crowd[start + count * period :]]


def repetition(tokens: Sequence[Hashable]) -> tuple[int, int, int]:
    """The start, period and count of the longest exact repetition."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(token, len(numbers)) for token in tokens])
    middle = len(codes) // 2
    # A period must bring back the rarest token that is near the middle.
    counts = np.bincount(codes)[codes]
    near = np.arange(max(0, middle - 50), middle + 1)
    anchor = int(near[np.argmin(np.where(counts[near] > 1, counts[near], len(codes)))])
    distances = np.abs(np.flatnonzero(codes == codes[anchor]) - anchor)
    best = (0, 0, 0)
    for period in np.unique(distances[distances > 0])[:_PERIODS_TRIED].tolist():
        breaks = np.flatnonzero(np.r_[True, codes[period:] != codes[:-period], True])
        longest = int(np.argmax(np.diff(breaks)))
        count = int(breaks[longest + 1] - breaks[longest] - 1) // period + 1
        if count > 1 and count * period > best[1] * best[2]:
            best = int(breaks[longest]), period, count
    return best


def _gather_repeats(outline: Outline, group: Item) -> None:
    """Of many numbered blocks, such as layer.0 to layer.47, show the first and fold the rest."""
    numbered: dict[str, list[Item]] = {}
    for item in group.children:
        if isinstance(item.subject, tuple):
            numbered.setdefault(re.sub(r"\d+", "#", item.subject[-1]), []).append(item)
    for stem, blocks in numbered.items():
        if len(blocks) <= FEW_BLOCKS or any(block.parent is not group for block in blocks):
            continue
        rest = blocks[:-1] if outline.upward else blocks[1:]
        crowd = group.children
        start, end = crowd.index(rest[0]), crowd.index(rest[-1]) + 1
        # The key is the same in every pane, so that the panes open it together.
        repeats = outline.gather(crowd[start:end], f"repeats of {stem} in {group.key}")
        repeats.blocks = len(rest)
        group.children = [*crowd[:start], repeats, *crowd[end:]]


def gather_loose_ops(
    outline: Outline, is_op: Callable[[Item], bool], fewest: int, small: int
) -> None:
    """Fold the stretches of ops between a large model's scopes, so that its outline shows."""
    for group in [outline.root, *outline.items.values()]:
        scoped = sum(item.size for item in group.children if isinstance(item.subject, tuple))
        if 2 * scoped < group.whole().size or group.whole().size <= small:
            continue
        children, group.children = group.children, []
        for loose, stretch in itertools.groupby(children, is_op):
            items = list(stretch)
            group.children += [outline.gather(items)] if loose and len(items) > fewest else items
