"""Opening a model file, whatever its format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from gkviz.errors import ModelError
from gkviz.ir.graph import Graph


def load(path: str | os.PathLike[str]) -> Graph:
    """Read an `.onnx` file as a graph whose weights are its parameters."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"gk.load takes a path, not a {type(path).__name__}")
    if Path(path).suffix.lower() != ".onnx":
        raise ModelError(f"cannot tell the format of {path}", "gk.load reads .onnx files.")
    return from_onnx(path)


def from_onnx(model_or_path: Any) -> Graph:
    """Import an ONNX model. The graph returns a tuple, in the file's order of outputs."""
    try:
        from gkviz.frontends.onnx.reader import read
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        raise ModelError("reading ONNX needs the onnx package", "Run: pip install onnx") from None
    from gkviz.frontends.onnx.importer import build_graph

    return build_graph(read(model_or_path))
