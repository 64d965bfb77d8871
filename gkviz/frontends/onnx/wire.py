"""Finding the large weights in an .onnx file without reading them.

A protobuf message is a run of fields. Each starts with its number and its kind, and one that holds
bytes or a message then gives its length, so it can be stepped over.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

LARGE = 256 << 10  # bytes: less is not worth keeping a file open for
_MOST_FIELDS = 200_000  # the rest of a longer message is left to protobuf, which is far faster

# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_VARINT, _SIZED = 0, 2  # kinds of field
_FIXED_SIZES = {1: 8, 5: 4}  # the other kinds, and their bytes


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class _Field(NamedTuple):
    number: int  # 0 unless it holds bytes or a message
    start: int
    content: Span


def without_large_weights(stream: BinaryIO) -> tuple[bytes, dict[int, Span]]:
    """The model, less the elements of its large initializers, and where in the file those lie.

    An initializer is known by its position. A damaged file gives a `ValueError`.
    """
    spans: dict[int, Span] = {}
    positions = itertools.count()

    def thinned_graph(graph: Span) -> bytes:
        return _sized(_GRAPH, _edited(stream, graph, _INITIALIZER, thinned_tensor))

    def thinned_tensor(tensor: Span) -> bytes:
        position = next(positions)

        def leave_out(elements: Span) -> bytes:
            spans[position] = elements
            return b""

        if tensor.size < LARGE:
            return _sized(_INITIALIZER, _read(stream, tensor))
        return _sized(_INITIALIZER, _edited(stream, tensor, _RAW_DATA, leave_out))

    model = Span(0, stream.seek(0, os.SEEK_END))
    return _edited(stream, model, _GRAPH, thinned_graph), spans


def _edited(stream: BinaryIO, message: Span, number: int, edit: Callable[[Span], bytes]) -> bytes:
    """A message, with what `edit` makes of their contents in place of its fields of one number."""
    parts, done = [], message.start
    for field in itertools.islice(_fields(stream, message), _MOST_FIELDS):
        if field.number == number:
            parts += [_read(stream, Span(done, field.start)), edit(field.content)]
            done = field.content.end
    return b"".join([*parts, _read(stream, Span(done, message.end))])


def _fields(stream: BinaryIO, message: Span) -> Iterator[_Field]:
    start = message.start
    while start < message.end:
        stream.seek(start)
        number, kind = divmod(_read_varint(stream), 8)
        if kind == _SIZED:
            length = _read_varint(stream)
        elif kind == _VARINT:
            _read_varint(stream)
            length = 0
        elif kind in _FIXED_SIZES:
            length = _FIXED_SIZES[kind]
        else:
            raise ValueError(f"the field at byte {start} is of no known kind")
        content = Span(here := stream.tell(), here + length)
        if content.end > message.end or not number:
            raise ValueError(f"the field at byte {start} does not fit its message")
        yield _Field(number if kind == _SIZED else 0, start, content)
        start = content.end


def _read(stream: BinaryIO, span: Span) -> bytes:
    stream.seek(span.start)
    return stream.read(span.size)


def _read_varint(stream: BinaryIO) -> int:
    """Seven bits to a byte, lowest first. The top bit says that more follow."""
    number = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a number has more than 64 bits")


def _varint(number: int) -> bytes:
    septets = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])


def _sized(number: int, content: bytes) -> bytes:
    return _varint(number * 8 + _SIZED) + _varint(len(content)) + content
