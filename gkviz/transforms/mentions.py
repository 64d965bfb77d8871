"""The names that a function's code mentions, and which of them it reads, from its bytecode."""

from __future__ import annotations

import dis
import re
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

# What follows the load of a name that is only counted up or added to. Each instruction is spelt
# `OPNAME:argument;`, and `{0}` is the name.
_CONSTANT = r"LOAD_(CONST|SMALL_INT):[^;]*;"
_PLUS_CONSTANT = _CONSTANT + r"BINARY_OP:\+=?;"
_APPENDS = r"LOAD_(ATTR|METHOD):(append|extend|add);"  # calls.append(x)
_COUNTS_ITEM = f"{_CONSTANT}COPY:2;COPY:2;BINARY_[^;]*;{_PLUS_CONSTANT}SWAP:3;"  # calls["f"] += 1
_COUNTS_VARIABLE = _PLUS_CONSTANT + "STORE_(GLOBAL|DEREF):{0};"  # calls += 1
_COUNTS_ATTRIBUTE = _PLUS_CONSTANT + "SWAP:2;STORE_ATTR:{0};"  # self.calls += 1
_LONGEST_UPDATE = 7
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM")
_VARIABLES = {*dis.hasname, *dis.haslocal, *dis.hasfree}


@dataclass(frozen=True)
class Mentions:
    """With each name, whether it is read. `calls += 1` alone cannot change a function's result."""

    variables: dict[str, bool] = field(default_factory=dict)
    attributes: dict[str, bool] = field(default_factory=dict)
    globals: dict[str, None] = field(default_factory=dict)  # which of the variables are
    imports: dict[str, None] = field(default_factory=dict)


@lru_cache(maxsize=1024)
def mentions_in(code: CodeType) -> Mentions:
    """Those of the functions that it defines are included."""
    found, codes = Mentions(), [code]
    for each in codes:  # it grows
        codes += [inner for inner in each.co_consts if isinstance(inner, CodeType)]
        instructions = [i for i in dis.get_instructions(each) if i.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions, 1):
            _note(found, instruction, instructions[position : position + _LONGEST_UPDATE])
    return found


def _note(found: Mentions, instruction: dis.Instruction, following: list[dis.Instruction]) -> None:
    opname, argument = instruction.opname, instruction.argval
    if opname == "IMPORT_NAME":
        found.imports.update(dict.fromkeys([argument, argument.partition(".")[0]]))
    elif opname == "MATCH_CLASS":  # `case Point(x, y)` reads attributes that it does not name
        found.attributes["__dict__"] = True
    elif instruction.opcode in _VARIABLES:
        names = found.attributes if opname in _ATTRIBUTES else found.variables
        counts = _COUNTS_ATTRIBUTE if opname in _ATTRIBUTES else _COUNTS_VARIABLE
        updates = f"{_APPENDS}|{_COUNTS_ITEM}|{counts.format(argument)}"
        after = "".join(map(_spelt, following))
        is_update = isinstance(argument, str) and re.match(updates, after)
        is_read = ("LOAD" in opname or opname == "IMPORT_FROM") and opname != "LOAD_CLOSURE"
        for name in argument if isinstance(argument, tuple) else [argument]:
            names[name] = names.get(name, False) or (is_read and not is_update)
            if "GLOBAL" in opname or "NAME" in opname:
                found.globals[name] = None


def _spelt(instruction: dis.Instruction) -> str:
    if instruction.opname == "BINARY_OP":
        return f"BINARY_OP:{instruction.argrepr};"
    is_name = instruction.opcode in _VARIABLES
    return f"{instruction.opname}:{instruction.argval if is_name else instruction.arg};"
