"""The front end's files, joined into the one script and one style sheet that a widget takes."""

from __future__ import annotations

import re
from importlib.resources import files

from gkviz.views.picture.svg import STYLE

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_COMMENT = re.compile(r"^ *(/\*\*.*?\*/|//[^\n]*)\n", re.MULTILINE | re.DOTALL)
_COMMENT_IN_CSS = re.compile(r"/\*.*?\*/\n", re.DOTALL)


def read(name: str) -> str:
    return files("gkviz.widgets").joinpath("static", name).read_text(encoding="utf-8")


def script(entry: str) -> str:
    """A module with those that it imports written in before it. Their names must not clash."""
    modules: dict[str, str] = {}

    def include(name: str) -> None:
        source = read(name)
        for imported in _IMPORT.findall(source):
            include(imported)
        modules.setdefault(name, _COMMENT.sub("", _IMPORT.sub("", source)))

    include(entry)
    return "".join(modules.values())


def style() -> str:
    return _COMMENT_IN_CSS.sub("", STYLE + read("explorer.css") + read("panel.css"))
