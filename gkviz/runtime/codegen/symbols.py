"""Which functions a compiled kernel calls outside itself, read from its object file.

The IR does not say. LLVM adds calls of its own, such as `fmodf` for `frem`, or `floorf` on a CPU
with no instruction for it. It writes Mach-O on macOS, and ELF everywhere else, on Windows too.
"""

from __future__ import annotations

from collections.abc import Iterator
from struct import iter_unpack, unpack_from

_ELF_SYMBOL_TABLE = _MACH_O_SYMBOL_TABLE = 2


def external_symbols(image: bytes) -> list[str]:
    """The names that a 64-bit object file uses and does not define, as C spells them."""
    starts = _in_elf(image) if image.startswith(b"\x7fELF") else _in_mach_o(image)
    names = [image[start : image.index(0, start)].decode() for start in starts]
    return [name for name in names if name]


def _in_elf(image: bytes) -> Iterator[int]:
    """Where the name of each undefined symbol starts."""
    order = "<" if image[5] == 1 else ">"
    first, count = unpack_from(f"{order}40xQ12xH", image)
    sections = list(iter_unpack(f"{order}4xI16xQQI20x", image[first : first + 64 * count]))
    for kind, start, size, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            _, names, _, _ = sections[link]
            for name, section in iter_unpack(f"{order}I2xH16x", image[start : start + size]):
                if not section:
                    yield names + name


def _in_mach_o(image: bytes) -> Iterator[int]:
    """The same, past the underscore that Mach-O puts before each name."""
    (commands,), position = unpack_from("<16xI", image), 32
    for _ in range(commands):
        kind, size = unpack_from("<II", image, position)
        if kind == _MACH_O_SYMBOL_TABLE:
            start, count, names = unpack_from("<8xIII", image, position)
            for name, section in iter_unpack("<IxB10x", image[start : start + 16 * count]):
                if not section:
                    yield names + name + 1
        position += size
