"""Building SVG and HTML so that text stays text: only `tag` makes markup, and it escapes."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

_NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Markup(str):
    """Text that is markup already, and is not escaped again."""


def join(*parts: Any) -> Markup:
    """Concatenate markup, text and nested lists of both. `None` and `False` add nothing."""
    pieces = []
    for part in parts:
        if isinstance(part, Markup):
            pieces.append(str(part))
        elif not isinstance(part, str) and isinstance(part, Iterable):
            pieces.append(join(*part))
        elif part is not None and part is not False:
            pieces.append(_escaped(str(part)))
    return Markup("".join(pieces))


def tag(name: str, /, *children: Any, **attrs: Any) -> Markup:
    """An element. `class_` is `class`, and a `data_x` attribute holds its value as JSON."""
    written = ""
    for key, value in attrs.items():
        if value is not None:
            written += f' {key.rstrip("_").replace("_", "-")}="{_attribute(key, value)}"'
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def separated(parts: Iterable[Any], separator: str) -> Markup:
    return Markup(_escaped(separator).join(join(part) for part in parts if part))


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return html.escape(_NOT_IN_XML.sub("\ufffd", text))


def _attribute(key: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    return _escaped(json.dumps(value) if key.startswith("data_") else str(value))
