"""Buttons, menus and fields. The front end only reports them; `Workbench` gives them effect."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from gkviz.views.markup import Markup, join, tag
from gkviz.views.text import shorten


def menu(label: str, control: list[str], options: Mapping[Any, str], current: Any) -> Markup:
    """A menu that sets `control`."""
    entries = [
        tag("option", text, value=json.dumps(value), selected="" if value == current else None)
        for value, text in options.items()
    ]
    select = tag("select", entries, data_sets=control, aria_label=" ".join(control))
    return tag("label", label, select, class_="gk-control")


def size_field(name: str, bound: int | None, assumed: Any) -> Markup:
    field = tag(
        "input",
        value="" if bound is None else bound,
        placeholder=assumed,
        inputmode="numeric",
        data_sets=["size", name],
        aria_label=f"size {name}",
    )
    why = f"Type a number to bind {name}, or nothing to leave it symbolic"
    return tag("label", f"{shorten(name, 18)} =", field, class_="gk-control", title=why)


def slider(name: str, control: list[str], number: float, reach: int) -> Markup:
    """A slider from `-reach` to `reach`, with a field for any other number."""
    step = 10.0 ** math.floor(math.log10(reach / 25))
    both = {"value": f"{number:.7g}", "data_sets": control}
    span = {"min": -reach, "max": reach, "step": f"{step:g}"}
    return join(
        tag("span", shorten(name, 10), title=name),
        tag("input", type="range", aria_label=f"slide {name}", **span, **both),
        tag("input", inputmode="decimal", aria_label=f"value of {name}", **both),
    )


def copier(label: str, text: str) -> Markup:
    """A button that puts `text` on the clipboard."""
    return tag("button", label, class_="gk-action", data_copies=text)


def setter(label: str, control: list[str], value: Any) -> Markup:
    return action(label, "set", control, value)


def action(label: str, *request: Any, why: str | None = None) -> Markup:
    """A button for a method of `Workbench`, with its arguments."""
    return tag("button", label, class_="gk-action", data_does=request, title=why)


def opener(label: str, *sheet: Any, is_current: bool = False) -> Markup:
    """A button that lays a sheet over the picture: a kernel's source, or a long list."""
    pressed = "true" if is_current else None
    return tag("button", label, class_="gk-action", data_opens=sheet, aria_pressed=pressed)


def row(*buttons: Any) -> Markup:
    return tag("div", buttons, class_="gk-actions")
