"""What to launch, on which grid and with which arguments. Nothing here touches a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gkviz.runtime.codegen.cuda.stages import Stages


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int]
    block: tuple[int]
    arguments: tuple[Any, ...]


def launches(stages: Stages, arrays: Sequence[Any]) -> list[Launch]:
    """One launch per stage. `arrays` are for the inputs, the outputs and the scratch, in order.

    Every argument is a pointer. Sizes and strides are in the text, so no number can be passed in
    the wrong width, which CuPy would not notice.
    """
    given = dict(zip([*stages.inputs, *stages.outputs, *stages.scratch], arrays, strict=True))
    return [
        Launch(
            (stage.geometry.blocks, stage.geometry.chunks),
            (stage.geometry.threads,),
            tuple(given[buffer] for buffer in stage.arguments),
        )
        for stage in stages.stages
    ]
