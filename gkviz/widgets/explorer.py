"""The explorer widget. Python draws the pictures; the front end shows them and reports clicks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import anywidget
import IPython.display
import traitlets

from gkviz.errors import GkvizError, did_you_mean
from gkviz.ir.records import Node, Value
from gkviz.views.navigator import VIEWS, Navigator, failed_picture
from gkviz.views.picture.svg import figure
from gkviz.views.snapshots import snapshots
from gkviz.views.subject import Subject
from gkviz.widgets import assets
from gkviz.widgets.explore import explore
from gkviz.widgets.page import page


class BadTraitError(GkvizError, traitlets.TraitError):
    """A trait was set to something that it cannot hold."""


class Explorer(anywidget.AnyWidget):
    """Linked views of one graph. Set or observe `view` and `selected`."""

    _esm = assets.script("widget.js")
    _css = assets.style()

    view = traitlets.Unicode("graph").tag(sync=True)
    selected: Any = traitlets.TraitType(()).tag(sync=True)
    _views = traitlets.List(list(VIEWS)).tag(sync=True)
    _picture = traitlets.Dict().tag(sync=True)
    _focus = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: Subject, view: str = "graph") -> None:
        self._subject = subject
        self._navigators: dict[str, Navigator] = {}
        self._stills: list[IPython.display.DisplayHandle] = []
        super().__init__(view=view)
        self._redraw()
        self.observe(self._follow_selection, ["view", "selected"])
        self.on_msg(self._on_message)

    def to_svg(self) -> str:
        """The current view as an SVG figure, with its groups open as they are now."""
        return self._navigator(self.view).to_svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the current view to an `.svg` file, or all views to an offline `.html` page."""
        target = Path(path).expanduser()
        writers = {".svg": self.to_svg, ".html": self._to_html}
        if target.suffix.lower() not in writers:
            raise GkvizError(f"cannot tell what to write to {path}", "End it in .svg or .html.")
        if not target.parent.is_dir():
            raise GkvizError(f"there is no folder {target.parent}", "Make it, or save elsewhere.")
        text = writers[target.suffix.lower()]()
        try:
            target.write_text(text, encoding="utf-8")
        except OSError as error:
            raise GkvizError(f"cannot write {path}: {error.strerror}") from None

    @traitlets.validate("view")
    def _validate_view(self, proposal: Any) -> str:
        if proposal.value not in VIEWS:
            problem = f"there is no view called {proposal.value!r}"
            raise BadTraitError(problem, did_you_mean(proposal.value, VIEWS))
        return proposal.value

    @traitlets.validate("selected")
    def _validate_selected(self, proposal: Any) -> tuple[str, ...]:
        given = proposal.value or ()
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        names = tuple(item.name if isinstance(item, Node | Value) else item for item in items)
        try:
            for name in names:
                self._subject.find(name)
        except GkvizError as error:
            raise BadTraitError(error.problem, error.remedy) from None
        return names

    def _navigator(self, view: str) -> Navigator:
        if view not in self._navigators:
            self._navigators[view] = Navigator(self._subject, view)
        return self._navigators[view]

    def _follow_selection(self, change: Any) -> None:
        self._redraw(reveal=True)

    def _on_message(self, widget: Any, content: dict[str, Any], buffers: Any) -> None:
        if "toggle" in content:
            self._navigator(self.view).toggle(content["toggle"])
            self._redraw()

    def _redraw(self, reveal: bool = False) -> None:
        try:
            navigator = self._navigator(self.view)
            if reveal:
                navigator.reveal(self.selected)
            picture, focus = navigator.picture(navigator.opened), navigator.focus(self.selected)
        except GkvizError as error:
            picture, focus = failed_picture(error), {}
        picture["view"] = self.view
        changed = picture != self._picture
        with self.hold_sync():
            self._picture, self._focus = picture, focus
        for handle in self._stills if changed else ():
            handle.update(self._still(), raw=True)

    def _still_svg(self) -> str:
        try:
            return self.to_svg()
        except GkvizError as error:
            return figure([], str(error).partition("\n")[0])

    def _still(self) -> dict[str, str]:
        return {"image/svg+xml": self._still_svg(), "text/plain": repr(self)}

    def _to_html(self) -> str:
        views = {}
        for name in VIEWS:
            try:
                views[name] = snapshots(self._navigator(name))
            except GkvizError as error:
                views[name] = failed_picture(error)
        data = {"view": self.view, "selected": self.selected, "views": views}
        return page(self._subject.graph.name, data, self._still_svg())

    def _ipython_display_(self) -> None:
        """Two outputs: the widget, and a picture that shows once the widget is gone.

        In one output, a notebook reopened without its kernel would show an error and no picture.
        """
        bundle = self._repr_mimebundle_()
        data, metadata = bundle if isinstance(bundle, tuple) else (bundle, None)
        IPython.display.display(
            {**(data or {}), "text/plain": repr(self)}, metadata=metadata, raw=True
        )
        if handle := IPython.display.display(self._still(), raw=True, display_id=True):
            self._stills.append(handle)

    def __repr__(self) -> str:
        return f"<Explorer of {self._subject.graph.name}: {self.view} view>"


def display(thing: Any) -> None:
    """Show a graph or a plan: as an explorer in a notebook, and as text in a terminal."""
    shell = sys.modules["IPython"].get_ipython()
    if type(shell).__name__ == "TerminalInteractiveShell":
        print(thing)
    else:
        IPython.display.display(explore(thing))
