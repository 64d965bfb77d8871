"""The picture that stands in for a widget in a notebook that is reopened without its kernel.

It is an output of its own: in one with the widget, such a notebook would show an error and no
picture. While the widget is alive, the front end hides the pictures that bear its mark.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import IPython.display
import ipywidgets

from gkviz.views.picture.svg import fitting_its_page


def still(svg: str, mark: str, text: str) -> dict[str, str]:
    marked = fitting_its_page(svg).replace("gkviz-still", f"gkviz-still {mark}", 1)
    return {"image/svg+xml": marked, "text/plain": text}


def display_with_stills(widget: Any) -> None:
    """Display an explorer, or a layout that holds some, and then a picture of each."""
    stills = [(explorer, explorer._still()) for explorer in _explorers_in(widget)]
    bundle = widget._repr_mimebundle_()
    data, metadata = bundle if isinstance(bundle, tuple) else (bundle, None)
    IPython.display.display(
        {**(data or {}), "text/plain": repr(widget)}, metadata=metadata, raw=True
    )
    for explorer, picture in stills:
        if handle := IPython.display.display(picture, raw=True, display_id=True):
            explorer._stills.append(handle)


def include_layouts() -> None:
    """Have IPython display the stills of explorers in an `HBox` or the like."""
    if shell := IPython.get_ipython():
        shell.display_formatter.ipython_display_formatter.for_type(ipywidgets.Box, _display_layout)


def _display_layout(box: Any) -> None:
    if hasattr(box, "_ipython_display_"):
        box._ipython_display_()
    elif any(_explorers_in(box)):
        display_with_stills(box)
    else:
        raise NotImplementedError  # IPython then displays it as it would have


def _explorers_in(widget: Any) -> Iterator[Any]:
    if isinstance(widget, ipywidgets.Box):
        for child in widget.children:
            yield from _explorers_in(child)
    elif hasattr(widget, "_still") and widget.comm:
        yield widget
