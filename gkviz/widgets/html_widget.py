"""A widget that hands HTML to the browser as it is, for a host that would rebuild it."""

from __future__ import annotations

import anywidget
import traitlets


class HtmlWidget(anywidget.AnyWidget):
    _esm = 'export default { render: ({ model, el }) => { el.innerHTML = model.get("html"); } };'

    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, html: str) -> None:
        super().__init__(html=html)
