"""A widget that is freed once the user has dropped it and no page shows it.

ipywidgets holds every widget until it is closed, so each run of a cell would leave behind another
explorer, with its graphs and arrays.
"""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import anywidget
import ipywidgets

_MOST_OFF_SCREEN = 4  # kept all the same, as moving a cell or undoing its deletion shows one again

_displayed: set[Droppable] = set()
_off_screen: deque[Droppable] = deque(maxlen=_MOST_OFF_SCREEN)


class Droppable(anywidget.AnyWidget):
    _own_layout: Any = None  # a widget too, and so held until it is closed

    def __init__(self, **traits: Any) -> None:
        self._on_screen = 0  # how many of its views the front end has drawn and not removed
        super().__init__(**traits)
        self._own_layout = self.layout
        # The two references that ipywidgets holds become weak. A freed widget closes itself.
        proxy = ipywidgets.widgets.widget._instances[self.model_id] = weakref.proxy(self)
        self.comm.on_msg(lambda message: proxy._handle_msg(message))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        _displayed.add(self)  # a front end may draw it only when it is scrolled to
        return super()._repr_mimebundle_(**options)

    def _count_view(self, change: int) -> None:
        """The front end has drawn a view of this widget, or removed one."""
        self._on_screen += change
        if self._on_screen > 0:
            _displayed.add(self)
        elif self in _displayed:
            _displayed.remove(self)
            _off_screen.append(self)

    def close(self) -> None:
        _displayed.discard(self)
        if self._own_layout:
            self._own_layout.close()
        super().close()
