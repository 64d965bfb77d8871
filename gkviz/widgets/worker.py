"""Doing an explorer's work one job at a time, with progress, and so that it can be stopped.

A click's job runs in a thread, which leaves the kernel free to hear Stop. That thread never speaks
to the front end, since some hosts deliver only what is sent while one of its messages is handled.
It leaves its results with `hand_over`, and the front end keeps asking until they have all come.
"""

from __future__ import annotations

import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gkviz.arrays.backends import current_placement
from gkviz.base.progress import listening
from gkviz.errors import GkvizError
from gkviz.widgets.progress_bar import progress_bar

_PATIENCE = 0.1  # seconds for which one message may keep the kernel from the next

Job = Callable[[], object]


class StoppedError(Exception):
    """The user pressed Stop. It is no GkvizError, so that nothing takes it for a bad graph."""


class Worker:
    def __init__(self, fail: Callable[[str], None]) -> None:
        self._fail = fail
        self._working = threading.RLock()  # held for the length of a job
        self._queueing = threading.Condition()
        self._jobs: deque[Job] = deque()
        self._results: deque[Job] = deque()
        self._thread: threading.Thread | None = None
        self._stopping = False
        self._progress: dict[str, Any] = {}
        self._as_in_the_cell = current_placement()

    def submit(self, job: Job) -> None:
        with self._queueing:
            if job not in self._jobs:
                self._jobs.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, name="gkviz", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        with self._queueing:
            self._jobs.clear()
            self.interrupt()

    def interrupt(self) -> None:
        """End the job under way, and go on with those that wait."""
        with self._queueing:
            self._stopping = self._thread is not None

    def hand_over(self, result: Job) -> None:
        """Have the kernel's thread do what changes a trait or sends a message."""
        if threading.current_thread() is self._thread:
            self._results.append(result)
        else:
            result()

    def collect(self) -> dict[str, Any] | None:
        """Wait a moment, and take what was handed over. Gives the progress of any work left."""
        while True:
            with self._queueing:
                is_idle = self._queueing.wait_for(lambda: self._thread is None, _PATIENCE)
            self._take_results()  # which may submit more
            if not is_idle:
                return self._progress
            if self._thread is None and not self._results:
                return None

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """For work that a cell asks for. It runs there, where interrupting the kernel stops it."""
        if threading.current_thread() is self._thread:
            yield
            return
        with self._working, progress_bar():
            self._take_results()  # or they would overwrite this work's
            yield

    def _take_results(self) -> None:
        while self._results:
            self._results.popleft()()

    def _drain(self) -> None:
        while job := self._next():
            try:
                with self._working, listening(self._listen), self._as_in_the_cell():
                    job()
            except StoppedError:
                self._fail("Stopped.")
            except GkvizError as error:
                self._fail(str(error))
            except Exception as error:  # a thread's traceback would reach no cell
                self._fail("".join(traceback.format_exception_only(error)))

    def _next(self) -> Job | None:
        with self._queueing:
            self._stopping, self._progress = False, {}
            if self._jobs:
                return self._jobs.popleft()
            self._thread = None
            self._queueing.notify_all()
            return None

    def _listen(self, label: str, done: int, total: int) -> None:
        if self._stopping:
            raise StoppedError
        self._progress = {"label": label, "done": done / total}
