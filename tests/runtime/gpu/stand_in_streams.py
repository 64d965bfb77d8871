"""The stand-in's devices, streams, events and graphs. Work is done at once, unless captured."""

import itertools
import time

import cupy as real

launched = []  # each launch's name, grid and block; ("graph", count) comes before a graph's
orders = []  # (the stream that waits, the stream that it waits for)

_addresses = itertools.count(100)


class Device:
    compute_capability = "90"
    entered = [0]  # noqa: RUF012

    def __init__(self, device=None):
        self.id = self.entered[-1] if device is None else device

    def __enter__(self):
        self.entered.append(self.id)

    def __exit__(self, *error):
        self.entered.pop()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.is_done = False

    def record(self, stream=None):
        assert real.cuda.Event.record
        self.stream, self.time, self.is_done = stream or current(), time.perf_counter(), False

    def synchronize(self):
        assert real.cuda.Event.synchronize
        self.is_done = True


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        assert real.cuda.Graph.launch
        launched.append(("graph", len(self._launches)))
        for launch in self._launches:
            launch()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.captured = next(_addresses), None

    @staticmethod
    def from_external(other):
        stream, (version, address) = Stream(), other.__cuda_stream__()
        assert version == 0 and real.cuda.Stream.from_external
        stream.ptr = address
        return stream

    def __enter__(self):
        _entered.append(self)
        return self.use()

    def __exit__(self, *error):
        """As in CuPy, this goes back to the last `with`, and not to the last `use`."""
        _entered.pop()
        _entered[-1].use()

    def use(self):
        Stream.in_use = self
        return self

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        orders.append((self.ptr, event.stream.ptr))

    def begin_capture(self):
        assert self.ptr, "cannot capture on the default (legacy) stream"
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return Graph(launches)


_entered = [Stream().use()]
_entered[0].ptr = 0


def current():
    return Stream.in_use
