"""The explorer as one HTML file that needs no kernel and no network."""

from __future__ import annotations

import base64
import gzip
import json
from typing import Any

from gkviz.views.markup import Markup, tag
from gkviz.widgets import assets

# The browser enforces what the page promises: it may load nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


def page(title: str, data: dict[str, Any], still: str) -> str:
    """`data` is what `page.js` reads. `still` is an SVG for readers that run no scripts."""
    packed = base64.b64encode(gzip.compress(json.dumps(data).encode(), 6, mtime=0)).decode()
    head = tag(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Markup('<link rel="icon" href="data:,">'),
        tag("title", f"{title} · gkviz"),
        tag("style", Markup(assets.style())),
    )
    body = tag(
        "body",
        tag("noscript", Markup(still)),
        tag("div", id="explorer"),
        tag("script", packed, id="data", type="application/octet-stream"),
        tag("script", Markup(assets.script("page.js")), type="module"),
        class_="gkviz-page",
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
