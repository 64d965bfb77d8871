"""Running one function on several threads, for work that releases the GIL."""

from __future__ import annotations

import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable
from functools import cache
from numbers import Integral
from typing import Any

from threadpoolctl import ThreadpoolController

from gkviz.errors import GkvizError
from gkviz.runtime.interrupts import Lock, Result, undone

MOST_THREADS = 256
_POLLS = 2000  # about as long as going to sleep and waking up takes


def thread_count(threads: Any) -> int:
    """What a user's `threads=` stands for: by default, the CPUs that the process may use."""
    if threads is None:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return usable or 1
    if not isinstance(threads, Integral) or isinstance(threads, bool) or int(threads) < 1:
        raise GkvizError(f"threads={threads!r} is not a number of threads", "Give an int >= 1.")
    return min(int(threads), MOST_THREADS)


class _Offer:
    """A share of some work, which a helper may take up unless the caller has withdrawn it."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work: Callable[[], object] | None = work
        self.busy = Lock()
        self.error: BaseException | None = None

    def take_up(self) -> None:
        try:
            if work := self.work:
                work()
        except Exception as error:
            self.error = error

    def withdraw(self) -> None:
        self.work = None


class _Helpers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._offers: queue.SimpleQueue[_Offer] = queue.SimpleQueue()
        self._count = 0
        self._hiring = Lock()

    def run(
        self, work: Callable[[], object], threads: int, is_done: Callable[[], bool] | None = None
    ) -> None:
        """Call `work` here and on up to `threads - 1` helpers. Each call takes what is left to do.

        `work` must keep alive all that it writes to: after Ctrl-C a helper may still be in it.
        If `is_done` can tell when all is written, this need not sleep until a helper says so.
        """
        self._hiring.run(self._hire, threads - 1)
        offers = [_Offer(work) for _ in range(threads - 1)]
        for offer in offers:
            self._offers.put(offer)
        work()
        if is_done and any(is_done() for _ in range(_POLLS)):
            for offer in offers:
                offer.withdraw()
            return
        for offer in offers:
            offer.busy.run(offer.withdraw)  # waits for a helper that has begun, not for one asleep
        for offer in offers:
            if offer.error:
                raise offer.error

    def _hire(self, count: int) -> None:
        while self._count < count:
            threading.Thread(target=self._serve, name="gkviz", daemon=True).start()
            self._count += 1

    def _serve(self) -> None:
        while True:
            offer = self._offers.get()
            offer.busy.run(offer.take_up)


helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helpers.forget)  # a child has no threads but its own


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasThreads:
    """BLAS has one setting per process. It is 1 while any plan runs, and the last restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._callers: set[int] = set()  # the threads that are running a plan
        self._before: list[int] | None = None  # what to restore, until that has been done

    @property
    def is_settable(self) -> bool:
        return bool(_blas_libraries())

    def single(self, work: Callable[[], Result]) -> Result:
        """Call `work` with BLAS on one thread."""

        def limited() -> Result:
            self.allow(1)
            return work()

        return undone(limited, lambda: self._lock.run(self._leave))

    def allow(self, threads: int) -> None:
        """Within `single`: for a call that cannot be split, unless another plan is running too."""
        self._lock.run(self._allow, threads)

    def _allow(self, threads: int) -> None:
        if self._before is None:
            self._before = [library.get_num_threads() for library in _blas_libraries()]
        self._callers.add(threading.get_ident())
        self._set(itertools.repeat(threads if len(self._callers) == 1 else 1))

    def _leave(self) -> None:
        self._callers.discard(threading.get_ident())
        if self._before is not None:
            self._set(itertools.repeat(1) if self._callers else self._before)
        if not self._callers:
            self._before = None

    def _set(self, counts: Iterable[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=False):
            library.set_num_threads(count)
            # Newer threadpoolctl would else ignore every other thread from now on.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


blas = _BlasThreads()
