"""Counts, FLOPs and bytes in three digits, or as a formula if they depend on sizes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Mapping

from gkviz.errors import counted
from gkviz.ir.estimate import bytes_text
from gkviz.ir.names import Namer
from gkviz.ir.sizes import Size, is_unknown_name

_LONGEST_NAME = 5
_TIMES = " \N{MULTIPLICATION SIGN} "
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def count_text(count: Size) -> str:
    """`81.9 M`, or a sum of terms such as `B·T²` times `18.4 k`."""
    return _formula(count, lambda n: _prefixed(n).rstrip())


def flops_text(count: Size) -> str:
    return _formula(count, lambda n: f"{_prefixed(n)}FLOP")


def size_text(count: Size) -> str:
    """In a formula, `B` might be the batch."""
    if isinstance(count, int):
        return bytes_text(count)
    return _formula(count, lambda n: bytes_text(n) if n >= 1024 else counted(n, "byte"))


def short_names(sizes: Collection[str]) -> dict[str, str]:
    """A letter for each long name of a size: `S` for `sequence_length`."""
    taken = Namer(sizes)
    initials = {name: re.search("[A-Za-z]|$", name) for name in sizes if len(name) > _LONGEST_NAME}
    return {name: taken.claim(m[0].upper() or "N") for name, m in initials.items() if m}


def shortened(text: str, short: Mapping[str, str]) -> str:
    names = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
    pattern = f"(?<![A-Za-z0-9_])({names})(?![A-Za-z0-9_])"
    return re.sub(pattern, lambda found: short[found[0]], text) if short else text


def _prefixed(count: float) -> str:
    for prefix in ("", "k", "M", "G", "T", "P", "E"):
        if count < 999.5 or prefix == "E":
            break
        count /= 1000
    return f"{count:.3g} {prefix}"


def _formula(count: Size, number: Callable[[int], str]) -> str:
    if isinstance(count, int):
        return number(count)
    text = ""
    for monomial, coefficient in count.terms.items():
        factors = []
        for atom, same in itertools.groupby(monomial):
            name = "?" if is_unknown_name(atom.text) else atom.text
            name = f"({name})" if atom.kind == "floor" else name
            power = len(list(same))
            factors.append(name + str(power).translate(_SUPERSCRIPTS) * (power > 1))
        amount = number(abs(coefficient))
        parts = filter(None, ["·".join(factors), "" if amount == "1" and factors else amount])
        text += f" {'-' if coefficient < 0 else '+'} {_TIMES.join(parts)}"
    return text.removeprefix(" +").strip()
