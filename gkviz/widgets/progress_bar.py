"""A progress bar for work that a cell or a command waits for."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gkviz.base.progress import listening

_PATIENCE = 2.0  # seconds before there is a bar


class _CellOutput:
    """A file for tqdm that is one output of the cell. On stderr, a bar would leave a red strip."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self._handle.update({"text/plain": text.strip()}, raw=True)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show a bar if the work inside takes long, and take it away afterwards."""
    start = time.monotonic()
    bars: list[Any] = []
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    is_watched = in_notebook or sys.stderr.isatty()  # a log wants no bar

    def listen(label: str, done: int, total: int) -> None:
        if is_watched and not bars and time.monotonic() - start > _PATIENCE:
            from tqdm import tqdm

            file = _CellOutput() if in_notebook else sys.stderr
            looks = "{desc} {percentage:3.0f}% |{bar:30}|"
            bars.append(tqdm(file=file, leave=False, bar_format=looks))
        for bar in bars:
            bar.desc, bar.total = label, total
            bar.update(done - bar.n)

    try:
        with listening(listen):
            yield
    finally:
        for bar in bars:
            bar.close()
