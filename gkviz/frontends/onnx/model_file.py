"""An open .onnx file, in which the large weights stay until they are needed."""

from __future__ import annotations

import json
import os
import textwrap
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from gkviz.errors import ModelError
from gkviz.files.formats import AGAIN, check_limit, text_format
from gkviz.files.long_open import open_for_long
from gkviz.frontends.onnx.wire import Span, without_large_weights

_MOST_BYTES = 2**31 - 1  # protobuf's own limit


class ModelFile:
    """It stays open for as long as a graph may need it, so the path may be removed meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stream = open_for_long(path)
        self._lock = threading.Lock()
        self._as_opened = self._version()

    def parse(self) -> tuple[onnx.ModelProto, dict[int, Span]]:
        stripped, spans = without_large_weights(self._stream)
        return onnx.ModelProto.FromString(stripped), spans

    def read(self, span: Span) -> np.ndarray:
        raw = np.empty(span.size, np.uint8)
        try:
            with self._lock:
                self._stream.seek(span.start)
                self._stream.readinto(raw.data)
            if self._version() == self._as_opened:
                return raw
            cause = "has changed since it was opened"
        except OSError as error:
            cause = f"cannot be read ({error.strerror})"
        raise ModelError(f"{self.path}, which holds the weights, {cause}", "Open the model again.")

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class RawData:
    """The elements of one initializer."""

    file: ModelFile
    span: Span


def parse(path: Path) -> tuple[onnx.ModelProto, dict[str, RawData]]:
    """The model, and by name the initializers whose elements it was parsed without."""
    try:
        check_limit(path.stat().st_size, _MOST_BYTES, "bytes outside external data", path)
        if format := text_format(path):
            return _parse_text(path, format), {}
        file = ModelFile(path)
        proto, spans = file.parse()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except ModelError:
        raise
    except Exception as error:  # each of protobuf's implementations has its own types
        if "depth" in str(error).lower():
            problem = f"{path} has more levels of nesting than protobuf's limit"
            raise ModelError(problem, "No real model comes near it.") from None
        problem = f"{path} is truncated or damaged, or is not an ONNX model"
        raise ModelError(problem, AGAIN) from None
    positions = {tensor.name: i for i, tensor in enumerate(proto.graph.initializer)}
    return proto, {name: RawData(file, spans[i]) for name, i in positions.items() if i in spans}


def _parse_text(path: Path, format: str) -> onnx.ModelProto:
    raw = path.read_bytes()
    try:
        text = raw.decode(json.detect_encoding(raw))  # Windows' tools write a BOM, or UTF-16
        with warnings.catch_warnings(action="ignore"):  # that onnxtxt is experimental
            return onnx.load_model_from_string(text, format)
    except Exception as error:  # each format's parser has its own types
        said = error.args[0] if len(error.args) == 1 else error
        said = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        problem = f"{path} is not an ONNX model in the {format} format"
        raise ModelError(f"{problem}: {textwrap.shorten(said, 300)}", AGAIN) from None
