"""A tensor's elements in the details panel: numbers, a heat map centred on zero, statistics."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import numpy as np

from gkviz.debug.profiling.previews import Preview
from gkviz.errors import counted
from gkviz.views.markup import Markup, join, tag

_POSITIVE, _NEGATIVE, _NOT_FINITE = (214, 122, 28), (47, 102, 208), (198, 40, 40)
_STRONGEST = 0.55  # opacity behind a number, which must stay readable


def number_text(number: Any, digits: int = 3) -> str:
    number = number.item() if hasattr(number, "item") else number
    if isinstance(number, float | complex):
        return f"{number:.{digits}g}".replace("nan", "NaN").replace("e-0", "e-").replace("e+0", "e")
    return str(number)


def statistics(preview: Preview) -> str:
    if preview.size <= 1:
        return number_text(preview.corner[0, 0], 6) if preview.size else "no elements"
    figures = {"min": preview.low, "mean": preview.mean, "max": preview.high}
    parts = [f"{name} {number_text(number)}" for name, number in figures.items()]
    if preview.corner.dtype.kind == "c":
        parts[0] = f"magnitudes: {parts[0]}"
    has_finite = preview.nans + preview.infinities < preview.size
    return " · ".join(filter(None, [*parts[: 3 * has_finite], non_finite(preview)]))


def non_finite(preview: Preview) -> str:
    counts = {"NaN": preview.nans, "infinite": preview.infinities}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def value_block(label: Any, preview: Preview, *, with_map: bool = True) -> Markup:
    """`label` is markup. Whatever is shown of a large tensor says which part it is."""
    if preview.size <= 1:
        return tag("div", label, f" = {statistics(preview)}", class_="gk-values")
    rows = [
        tag("tr", (_cell(number, int(shade)) for number, shade in zip(*line, strict=False)))
        for line in zip(preview.corner, preview.patch, strict=False)
    ]
    is_whole = preview.corner.size == preview.size
    return tag(
        "div",
        label,
        not is_whole and _part(preview, preview.corner),
        tag("div", tag("table", rows, class_="gk-grid"), class_="gk-scroll"),
        with_map and preview.patch.size > preview.corner.size and _heat_map(preview),
        tag("p", statistics(preview), class_="gk-quiet"),
        class_="gk-values",
    )


def _part(preview: Preview, part: np.ndarray) -> Markup:
    shown = zip(part.shape[-len(preview.shape) :], preview.shape[-2:], strict=True)
    index = ["0"] * (len(preview.shape) - 2) + [":" if n == of else f":{n}" for n, of in shown]
    return tag(
        "span", f"[{', '.join(index)}] of {counted(preview.size, 'element')}", class_="gk-quiet"
    )


def _colour(shade: int) -> tuple[int, int, int, float]:
    if shade == -128:
        return (*_NOT_FINITE, 1.0)
    return (*(_POSITIVE if shade > 0 else _NEGATIVE), abs(shade) / 127)


def shading(share: float) -> dict[str, str]:
    """The attributes of an SVG cell that holds this share, from -1 to 1, of the largest number."""
    *rgb, strength = _colour(round(127 * share) if np.isfinite(share) else -128)
    return {
        "fill": f"rgb({','.join(map(str, rgb))})",
        "fill_opacity": f"{strength * _STRONGEST:.2f}",
    }


def _cell(number: Any, shade: int) -> Markup:
    *rgb, strength = _colour(shade)
    style = f"background:rgb({' '.join(map(str, rgb))}/{strength * _STRONGEST:.0%})"
    return tag("td", number_text(number), style=style)


def _heat_map(preview: Preview) -> Markup:
    height, width = preview.patch.shape
    source = f"data:image/png;base64,{base64.b64encode(_png(preview.patch)).decode()}"
    size = f"width:{min(10, 240 // width) * width}px;aspect-ratio:{width}/{height}"
    about = "Heat map: orange is positive, blue negative, red not finite"
    image = tag("img", src=source, class_="gk-heat", style=size, alt=about, title=about)
    return join(image, preview.patch.size < preview.size and _part(preview, preview.patch))


def _png(patch: np.ndarray) -> bytes:
    """An image with a palette of 32 colours."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    colours = [_colour(8 * level - 128) for level in range(32)]
    levels = np.where(patch == -128, 0, np.clip(np.rint(patch / 8) + 16, 1, 31)).astype(np.uint8)
    lines = np.pad(levels, ((0, 0), (1, 0)))  # each starts with its filter, 0
    return b"".join(
        [
            b"\x89PNG\r\n\x1a\n",
            chunk(b"IHDR", struct.pack(">IIBBBBB", patch.shape[1], patch.shape[0], 8, 3, 0, 0, 0)),
            chunk(b"PLTE", bytes(int(part) for colour in colours for part in colour[:3])),
            chunk(b"tRNS", bytes(round(255 * colour[3]) for colour in colours)),
            chunk(b"IDAT", zlib.compress(lines.tobytes())),
            chunk(b"IEND", b""),
        ]
    )
