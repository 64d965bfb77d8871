"""Doing an explorer's work one job at a time, with progress, and so that it can be stopped."""

from __future__ import annotations

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gkviz.base.progress import listening
from gkviz.errors import GkvizError
from gkviz.widgets.progress_bar import progress_bar

_REPORT_EVERY = 0.15  # seconds


class StoppedError(Exception):
    """The user pressed Stop. It is no GkvizError, so that nothing takes it for a bad graph."""


class Worker:
    """A click's job runs in a thread, which leaves the kernel free to hear Stop."""

    def __init__(
        self, report: Callable[[dict[str, Any]], None], fail: Callable[[str], None]
    ) -> None:
        self._report, self._fail = report, fail
        self._working = threading.RLock()  # held for the length of a job
        self._queueing = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._reported = 0.0

    def submit(self, job: Callable[[], None]) -> None:
        with self._queueing:
            if job not in self._jobs:
                self._jobs.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, name="gkviz", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        with self._queueing:
            self._jobs.clear()
            self._stopping = self._thread is not None

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """For work that a cell asks for. It runs there, where interrupting the kernel stops it."""
        if threading.current_thread() is self._thread:
            yield
            return
        with self._working, progress_bar():
            yield

    def _drain(self) -> None:
        while job := self._next():
            self._reported = time.monotonic()
            try:
                with self._working, listening(self._listen):
                    job()
            except StoppedError:
                self._fail("Stopped.")
            except GkvizError as error:
                self._fail(str(error))
            except Exception as error:  # a thread's traceback would reach no cell
                self._fail("".join(traceback.format_exception_only(error)))
            self._report({})

    def _next(self) -> Callable[[], None] | None:
        with self._queueing:
            self._stopping = False
            if self._jobs:
                return self._jobs.popleft()
            self._thread = None
            return None

    def _listen(self, label: str, done: int, total: int) -> None:
        if self._stopping:
            raise StoppedError
        if (now := time.monotonic()) - self._reported > _REPORT_EVERY:
            self._reported = now
            self._report({"label": label, "done": done / total})
