"""Kernels that go out of bounds on purpose, to show that the sweep would notice."""

from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from gkviz.runtime import steps
from gkviz.runtime.codegen.loops import Loop, Reduce, Store
from gkviz.runtime.codegen.schedule import schedule
from tests.runtime.sweep.cases import Case


def statements(body):
    for statement in body:
        yield body, statement
        if isinstance(statement, Loop | Reduce):
            yield from statements(getattr(statement, "loop", statement).body)


class Spoiled(NamedTuple):
    """A case whose kernel reads or writes one kind of buffer an element away from its place."""

    form: str
    buffers: str
    shift: int

    def check(self):
        def spoiled(flow):
            for var in flow.variables() if self.buffers == "inputs" else ():
                if var.op == "load":
                    var.index += self.shift
            program = schedule(flow)
            for body, each in statements(program.body):
                if isinstance(each, Store) and each.buffer in getattr(program, self.buffers):
                    body[body.index(each)] = replace(each, index=each.index + self.shift)
            return program

        with mock.patch.object(steps, "schedule", spoiled):
            dtype = "int32" if self.form == "cast a row" else "float32"
            Case(self.form, dtype, "float32", "contiguous", 17).check()
