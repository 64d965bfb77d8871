"""The explorer widget. Python draws the pictures; the front end shows them and reports clicks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import graphviz
import IPython.display
import ipywidgets
import traitlets

from gkviz.errors import GkvizError, did_you_mean
from gkviz.ir.records import Node, Value
from gkviz.views.colour.figures import checked
from gkviz.views.picture.svg import fitting_its_page
from gkviz.views.workbench import Workbench
from gkviz.widgets import assets, export
from gkviz.widgets.lifetime import Droppable
from gkviz.widgets.worker import StoppedError, Worker

_ACTIONS = ("set", "reset", "measure", "check", "show")  # what buttons may ask of the workbench


class BadTraitError(GkvizError, traitlets.TraitError):
    """A trait was set to something that it cannot hold."""


class Explorer(Droppable):
    """Linked views of one graph. Set or observe `view`, `selected` and `color`."""

    _esm = assets.script("widget.js")
    _css = assets.style()

    view: Any = traitlets.TraitType("graph").tag(sync=True)
    selected: Any = traitlets.TraitType(()).tag(sync=True)
    color: Any = traitlets.TraitType(None, allow_none=True)
    _views: Any = traitlets.List().tag(sync=True)  # those with a tab
    _frame = traitlets.Dict().tag(sync=True)
    _panes: Any = traitlets.List().tag(sync=True)
    _focus = traitlets.Dict().tag(sync=True)
    _busy = traitlets.Dict().tag(sync=True)

    def __init__(
        self, bench: Workbench, view: str, selected: Sequence[str] = (), of: Explorer | None = None
    ) -> None:
        """An explorer that is part `of` another shares its workbench, and has no tabs."""
        self._held: Workbench | None = bench
        self._family: list[Explorer] = of._family if of else []
        self._worker: Worker = of._worker if of else _worker_for(self._family)
        self._stills: list[IPython.display.DisplayHandle] = []
        self._was_clicked = False
        self._edition = 0  # counts the changes after which the front end must ask things again
        self._stepped_to: tuple[str, tuple[str, ...]] | None = None  # a view and a selection
        tabs = [] if of else list(bench.views)
        super().__init__(
            view=view, selected=selected, _views=tabs, layout=ipywidgets.Layout(width="100%")
        )
        self.color = bench.subject.colour
        self._family.append(self)
        self.observe(self._recolour, "color")
        self.observe(self._follow, ["view", "selected"])
        self.on_msg(self._on_message)
        self._follow()

    def alone(self, view: str) -> Explorer:
        """A widget of just one view, for ipywidgets layouts. It shares selection and settings."""
        self._require_view(view)
        return Explorer(self._bench, view, self.selected, of=self)

    def to_svg(self) -> str:
        """The current view as an SVG figure, with its groups open as they are now."""
        with self._worker.in_turn():
            return self._export(".svg")

    def to_graphviz(self) -> graphviz.Digraph:
        """The graph that the current view is about, for styling or rendering elsewhere."""
        with self._worker.in_turn():
            return self._bench.navigator(self.view).view.drawn.to_graphviz()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the current view to an `.svg` file, or all views to an offline `.html` page."""
        with self._worker.in_turn():
            export.save(path, self._export)

    def close(self) -> None:
        """Remove the widget, and let go of its graphs, arrays and pictures."""
        if getattr(self, "_held", None) is not None:
            self._held, self._stills = None, []
            self._family[:] = [other for other in self._family if other is not self]
            if not self._family:
                self._worker.stop()
        super().close()
        if self.has_trait("_frame"):
            self._frame, self._panes, self._focus = {}, [], {}

    @property
    def _bench(self) -> Workbench:
        if self._held is None:
            raise GkvizError("this explorer has been closed", "Make another with gk.explore.")
        return self._held

    def _export(self, suffix: str) -> str:
        view, selected = self.view, self.selected
        stepping = self._stepped_to == (view, selected)
        if suffix == ".svg":
            return export.to_svg(self._bench, view, selected if stepping else ())
        return export.to_html(self._bench, self._views or [view], view, selected, stepping)

    @traitlets.validate("view")
    def _validate_view(self, proposal: Any) -> str:
        self._require_view(proposal.value)
        return proposal.value

    def _require_view(self, view: Any) -> None:
        if not isinstance(view, str) or view not in self._bench.views:
            problem = f"there is no view called {view!r}"
            raise BadTraitError(problem, did_you_mean(str(view), self._bench.views))

    @traitlets.validate("selected")
    def _validate_selected(self, proposal: Any) -> tuple[str, ...]:
        given = proposal.value or ()
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        names = tuple(item.name if isinstance(item, Node | Value) else item for item in items)
        try:
            for name in names:
                self._bench.subject.find(name)
        except GkvizError as error:
            raise BadTraitError(error.problem, error.remedy) from None
        return names

    @traitlets.validate("color")
    def _validate_color(self, proposal: Any) -> Any:
        try:
            return checked(self._bench.subject, proposal.value)
        except GkvizError as error:
            raise BadTraitError(error.problem, error.remedy) from None

    def _recolour(self, change: Any) -> None:
        self._carry_out(self._repaint)
        for member in self._family:
            member.color = self.color

    def _repaint(self) -> None:
        self._bench.colour(self.color)
        self._redraw()

    def _follow(self, change: Any = None) -> None:
        self._carry_out(self._reveal)
        for member in self._family:
            member.selected = self.selected

    def _carry_out(self, work: Callable[[], None]) -> None:
        """A cell waits for it, and a click does not."""
        if any(member._was_clicked for member in self._family):
            self._worker.submit(work)
        else:
            with self._worker.in_turn():
                work()

    def _on_message(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        """Traits change here, on the kernel's thread, where the user's observers expect to run."""
        self._was_clicked = True
        try:
            match message:
                case {"view": view}:
                    self.view = view
                case {"select": names}:
                    stepping = message.get("stepping")
                    self._stepped_to = (self.view, tuple(names)) if stepping else None
                    self.selected = names
                case {"do": ["set", ["color"], colour]}:
                    self.color = colour
                case {"views": change}:
                    return self._count_view(change)
                case {"stop": _}:
                    return self._worker.stop()
                case _:
                    self._worker.submit(partial(self._serve, message))
            self._worker.submit(self._acknowledge)
        except GkvizError as error:
            self.send({"notice": str(error)})
        finally:
            self._was_clicked = False

    def _acknowledge(self) -> None:
        self.send({"done": True})

    def _serve(self, message: dict[str, Any]) -> None:
        bench = self._bench
        match message:
            case {"toggle": key}:
                bench.navigator(self.view).toggle(key)
                self._redraw()
            case {"do": [action, *arguments]} if action in _ACTIONS:
                getattr(bench, action)(*arguments)
                # A rule's own check has its verdict on the card that asked for it.
                is_elsewhere = arguments[1:] != [bench.subject.culprit]
                self._after_change(shows_fault=action == "check" and is_elsewhere)
            case {"ask": ["index"], "id": ticket}:
                self.send({"id": ticket, "answer": bench.navigator(self.view).view.index()})
            case {"ask": ["sheet", *which], "id": ticket}:
                self.send({"id": ticket, "answer": bench.navigator(self.view).sheet(which)})
            case {"ask": ["export", suffix], "id": ticket}:
                name = bench.subject.graph.name + suffix
                self.send({"id": ticket, "answer": {"name": name, "text": self._export(suffix)}})
            case _:
                self._reveal()

    def _after_change(self, shows_fault: bool) -> None:
        bench = self._bench
        place = bench.place_of_fault() if shows_fault else None
        names = place[1] if place else tuple(filter(bench.subject.knows, self.selected))
        with self.hold_trait_notifications():
            self.selected = names
            self.view = place[0] if place and self._views else self.view
        for member in self._family:
            member._edition += 1
            member._reveal()

    def _reveal(self) -> None:
        self._redraw(reveal=True)

    def _redraw(self, reveal: bool = False) -> None:
        bench, view, selected = self._bench, self.view, self.selected
        panes, focus = [], {}
        try:
            navigator = bench.navigator(view)
            if reveal:
                navigator.reveal(selected)
            frame, focus = navigator.frame, navigator.focus(selected)
            panes = navigator.picture(navigator.opened)
        except GkvizError as error:
            frame = bench.failure(view, error)
        except StoppedError:
            frame = bench.failure(view, None)
        frame = {**frame, "view": view, "edition": self._edition}
        changed = (frame, panes) != (self._frame, self._panes)
        with self.hold_sync():
            self._frame, self._panes, self._focus = frame, panes, focus
        for handle in self._stills if changed and "error" not in frame else ():
            handle.update(self._still(), raw=True)

    def _still(self) -> dict[str, str]:
        with self._worker.in_turn():
            svg = export.to_svg(self._bench, self.view)
        return {"image/svg+xml": fitting_its_page(svg), "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        """Two outputs: the widget, and a picture that shows once the widget is gone.

        In one output, a notebook reopened without its kernel would show an error and no picture.
        """
        still, bundle = self._still(), self._repr_mimebundle_()
        data, metadata = bundle if isinstance(bundle, tuple) else (bundle, None)
        IPython.display.display(
            {**(data or {}), "text/plain": repr(self)}, metadata=metadata, raw=True
        )
        if handle := IPython.display.display(still, raw=True, display_id=True):
            self._stills.append(handle)

    def __repr__(self) -> str:
        if self._held is None:
            return "<Explorer, closed>"
        subject = self._held.subject
        about = filter(None, [f"{self.view} view", str(subject.program.making or "")])
        return f"<Explorer of {subject.graph.name}: {', '.join(about)}>"


def _worker_for(family: list[Explorer]) -> Worker:
    def report(busy: dict[str, Any]) -> None:
        for member in family:
            member._busy = busy

    def fail(notice: str) -> None:
        for member in family:
            member.send({"notice": notice})

    return Worker(report, fail)
