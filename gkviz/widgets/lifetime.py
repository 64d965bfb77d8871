"""A widget that is freed once the user has dropped it and no page shows it.

ipywidgets holds every widget until it is closed, so each run of a cell would leave behind another
explorer, with its graphs and arrays.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import anywidget
from ipywidgets.widgets.widget import _instances

_MOST_OFF_SCREEN = 4  # kept all the same, as moving a cell or undoing its deletion shows one again

_displayed: set[Droppable] = set()
_off_screen: deque[Droppable] = deque(maxlen=_MOST_OFF_SCREEN)
_left_behind: list[tuple[Any, Any]] = []  # the comm and the layout of each widget that was freed


def _is_open(comm: Any) -> bool:
    return not getattr(comm, "_closed", False)


class Droppable(anywidget.AnyWidget):
    _own_layout: Any = None  # a widget too, and so held until it is closed
    _was_open: bool

    def __init__(self, **traits: Any) -> None:
        while _left_behind:
            comm, layout = _left_behind.pop()
            _instances.pop(comm.comm_id, None)
            comm.close()
            layout.close()
        # marimo closes the comm of a cell that runs again, and no view can then report its end.
        _displayed.difference_update(
            [w for w in _displayed if w._was_open and not _is_open(w.comm)]
        )
        self._on_screen = 0  # how many of its views the front end has drawn and not removed
        super().__init__(**traits)
        self._own_layout = self.layout
        self._was_open = _is_open(self.comm)  # with no kernel, ipykernel 6.17 never opens it
        # The two references that ipywidgets holds become weak.
        proxy = _instances[self.model_id] = weakref.proxy(self)
        self.comm.on_msg(lambda message: proxy._handle_msg(message))

    def __del__(self) -> None:
        """The collector may run while ipywidgets goes through its table, so no entry goes yet."""
        if self._own_layout and self.comm:
            _instances[self.model_id] = self._own_layout
            self.comm.on_msg(None)
            _left_behind.append((self.comm, self._own_layout))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        _displayed.add(self)  # a front end may draw it only when it is scrolled to
        return super()._repr_mimebundle_(**options)

    def _count_view(self, change: int) -> None:
        """The front end has drawn a view of this widget, or removed one."""
        self._on_screen += change
        if self in _off_screen:
            _off_screen.remove(self)
        if self._on_screen > 0:
            _displayed.add(self)
        else:
            _displayed.discard(self)
            _off_screen.append(self)

    def close(self) -> None:
        _displayed.discard(self)
        if self._own_layout:
            self._own_layout.close()
        super().close()
