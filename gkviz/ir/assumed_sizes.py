"""Choosing numbers for named sizes that a graph's constraints allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gkviz.errors import ShapeError
from gkviz.ir.constraints import Constraint
from gkviz.ir.sizes import Size
from gkviz.ir.types import substitute

_MOST_TRIES = 5000  # polynomial equations can be too hard, and a count of bytes must not hang
_SMALL = 64  # every size up to this is tried
_LARGEST = 1 << 40


def allowed_sizes(
    constraints: Iterable[Constraint], wished: Mapping[str, int]
) -> dict[str, int] | None:
    """Sizes near the `wished` ones that break no constraint, or `None` if none were found."""
    sizes = dict(wished)
    for names, group in _groups(c for c in constraints if c.names <= wished.keys()):
        if _narrowed(group, sizes) is None:
            if (found := _search(group, {name: wished[name] for name in names})) is None:
                return None
            sizes |= found
    return sizes


def _groups(constraints: Iterable[Constraint]) -> list[tuple[frozenset[str], list[Constraint]]]:
    """Constraints that share no name, even through others, can be met one group at a time."""
    groups: dict[frozenset[str], list[Constraint]] = {}
    for constraint in constraints:
        linked = [names for names in groups if names & constraint.names]
        members = [member for names in linked for member in groups.pop(names)]
        groups[constraint.names.union(*linked)] = [*members, constraint]
    return list(groups.items())


def _narrowed(
    constraints: Sequence[Constraint], sizes: Mapping[str, int]
) -> list[Constraint] | None:
    """The constraints that stay open with these sizes filled in, or `None` if one is broken."""
    still_open = []
    for old in constraints:
        try:
            new = replace(old, left=substitute(old.left, sizes), right=substitute(old.right, sizes))
        except ShapeError:  # a division by zero
            return None
        if (holds := new.holds()) is False:
            return None
        if holds is None:
            still_open.append(new)
    return still_open


def _search(constraints: list[Constraint], wished: Mapping[str, int]) -> dict[str, int] | None:
    """Choose one size after another, and go back where that leaves no choice for a later one."""
    choices = [_choices(constraints, {}, wished)]
    for _ in range(_MOST_TRIES):
        if (choice := next(choices[-1], None)) is None:
            choices.pop()
            if not choices:
                break
        elif (left := _narrowed(*choice)) == []:
            return choice[1]
        elif left is not None:
            choices.append(_choices(left, choice[1], wished))
    return None


def _choices(
    constraints: list[Constraint], chosen: dict[str, int], wished: Mapping[str, int]
) -> Iterator[tuple[list[Constraint], dict[str, int]]]:
    """The numbers to try for the most constrained name, from the nearest to the one wished for."""
    fewest: frozenset[str] = min((constraint.names for constraint in constraints), key=len)
    name = min(fewest)
    own = [constraint for constraint in constraints if name in constraint.names]
    wish = max(wished[name], 1)
    written = {n for c in own for side in (c.left, c.right) for n in _numbers_in(side)}
    divisors = {n for c in own for side in (c.left, c.right) for n in _divisors_in(side)}
    period = math.lcm(*divisors)
    landmarks = {wish, *written, *(_crossing(c, name, wished) for c in own)}
    multiples = {(n // period + k) * period for n in landmarks for k in (0, 1)}
    numbers = {n + k for n in landmarks | multiples for k in (-1, 0, 1)} | set(range(_SMALL + 1))

    def distance(number: int) -> tuple[bool, float, int]:
        """A size of 1 or 0 meets many constraints, but is seldom what was meant."""
        return number < 2, max(number / wish, wish / (number or 0.5)), number

    for number in (wished[name], *sorted((n for n in numbers if n >= 0), key=distance)):
        yield constraints, {**chosen, name: number}


def _crossing(constraint: Constraint, name: str, others: Mapping[str, int]) -> int:
    """A size at which one side of the constraint overtakes the other, found by halving."""

    def is_ahead(number: int) -> bool:
        return bool(substitute(constraint.left - constraint.right, {**others, name: number}) > 0)

    low, high = 1, _LARGEST
    try:
        at_first = is_ahead(low)
        if is_ahead(high) == at_first:
            return low
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if is_ahead(middle) == at_first else (low, middle)
    except ShapeError:  # a division by zero
        pass
    return low


def _numbers_in(size: Size) -> Iterator[int]:
    yield from [abs(size)] if isinstance(size, int) else map(abs, size.terms.values())


def _divisors_in(size: Size) -> Iterator[int]:
    """What it divides by: `N` is a multiple of 768 if `768*(N//768) == N`."""
    monomials = () if isinstance(size, int) else size.terms
    for atom in (atom for monomial in monomials for atom in monomial):
        if atom.kind == "floor" and isinstance(atom.parts[1], int):
            yield atom.parts[1]
        for part in atom.parts:
            yield from _divisors_in(part)
