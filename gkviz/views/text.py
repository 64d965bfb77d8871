"""Fitting text into boxes without a font at hand."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

TIMES = " \N{MULTIPLICATION SIGN} "

# Widths in ems, a little above those of Arial and Helvetica.
_WIDTHS = {
    **dict.fromkeys("ijl.,:;|!'[] ft/·", 0.29),
    **dict.fromkeys("r()-*", 0.36),
    **dict.fromkeys("mwMW@%…→←", 0.9),
}


@lru_cache(maxsize=4096)
def width(text: str, size: float, *, bold: bool = False) -> float:
    ems = sum(_WIDTHS.get(c) or _other_width(c) for c in text)
    return ems * size * (1.1 if bold else 1.0)


def _other_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.05
    return 0.72 if character.isupper() or not character.isascii() else 0.57


def shorten(text: str, most: int = 28) -> str:
    """`text` on one line, with its middle cut out if it is long."""
    text = " ".join(text.split()) or repr(text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


@lru_cache(maxsize=4096)
def wrap(text: str, most: int = 30) -> Sequence[str]:
    """`text` in lines of about equal length."""
    count = -(-len(text) // most)
    if count <= 1:
        return [text]
    lines = textwrap.wrap(text, min(most, len(text) // count + 7), break_on_hyphens=False)
    return lines if len(lines) <= 4 else [*lines[:3], shorten(" ".join(lines[3:]), most)]
