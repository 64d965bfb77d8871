"""The stand-in's device memory: a pool that hands the same addresses out again, as CuPy's does."""

import ctypes
import weakref
from collections import defaultdict

import cupy as real
import numpy as np

from tests.runtime.gpu.stand_in_streams import Device

GARBAGE = 0xFF  # in fresh memory: NaN, or -1
MARGIN = 64  # bytes around fresh memory, in which a kernel's stray write shows
CAPACITY = 1 << 33  # bytes

alive = weakref.WeakSet()


class Memory:
    """What arrays share. It lasts as long as one of them does."""

    def __init__(self, held, margins=()):
        self.held, self.margins = held, margins
        self.start, self.end = np.lib.array_utils.byte_bounds(held)
        self.device_id = Device.entered[-1]
        alive.add(self)

    def is_intact(self):
        return all((margin == GARBAGE).all() for margin in self.margins)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.owner, self.device_id = ptr, owner, device_id

    def is_intact(self):
        return self.owner.data.mem.is_intact()


class Pointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr, self.device_id = mem, ptr, mem.device_id

    def __add__(self, offset):
        return Pointer(self.mem, self.ptr + offset)


def MemoryPointer(mem, offset):
    return Pointer(mem, mem.ptr + offset)


def memory_at(address):
    """The memory that a bare address points into, which must not have been freed."""
    found = [memory for memory in alive if memory.start <= address < memory.end]
    assert found, "an address in no array"
    return found[0]


def array_at(address, shape, dtype, strides):
    """A NumPy array on memory that is there already."""
    if 0 in shape:
        return np.empty(shape, dtype)
    reaches = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
    before, span = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches))
    first = address - before
    holders = (x for x in alive if x.start <= first <= x.end - span - np.dtype(dtype).itemsize)
    assert any(holders), "an array that reaches outside its memory"
    buffer = (ctypes.c_char * (span + np.dtype(dtype).itemsize)).from_address(first)
    return np.ndarray(shape, dtype, buffer, before, strides)


class Pool:
    _LARGEST_KEPT = 1 << 16

    def __init__(self):
        self._free, self._used = defaultdict(list), 0

    def take(self, size):
        if size > CAPACITY:
            raise real.cuda.memory.OutOfMemoryError(size, self.total_bytes())
        free = self._free[size]
        block = free.pop() if free else np.empty(size + 2 * MARGIN, np.uint8)
        block[...] = GARBAGE
        memory = Memory(block[MARGIN : MARGIN + size], [block[:MARGIN], block[MARGIN + size :]])
        self._used += size
        weakref.finalize(memory, self._give_back, size, block)
        return memory

    def _give_back(self, size, block):
        self._used -= size
        self._free[size] += [block] * (size <= self._LARGEST_KEPT)

    def total_bytes(self):
        return self._used + sum(size * len(blocks) for size, blocks in self._free.items())

    def free_all_blocks(self):
        self._free.clear()


pool = Pool()
