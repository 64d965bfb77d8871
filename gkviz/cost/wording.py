"""Counts, FLOPs and bytes in three digits, or as a formula if they depend on sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from gkviz.errors import counted
from gkviz.ir.estimate import bytes_text
from gkviz.ir.sizes import Size, is_unknown_name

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
