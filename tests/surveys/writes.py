"""Random programs that write through views, each run by NumPy and traced by gkviz.

A program is Python text, so a failure can be pasted into a notebook.
"""

import argparse
import random

import numpy as np

import gkviz as gk

SHAPES = {"a": (4, 6), "b": (2, 3, 4), "c": (6,)}


def arguments(seed, other=0):
    """Its layouts depend on `seed` alone, since NumPy's results depend on them."""
    rng = np.random.default_rng([seed, other])
    a, b, c = (rng.normal(size=shape) for shape in SHAPES.values())
    return np.asfortranarray(a) if seed % 4 == 0 else a, b, c


class Writer:
    """Runs each line as it writes it, and so knows the shapes to draw the next from."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.arrays = dict(zip(SHAPES, arguments(seed), strict=True))
        self.lines = []

    def add(self, line):
        try:
            exec(line, {"np": np}, self.arrays)
        except (ValueError, IndexError, TypeError):
            return
        self.lines.append(line)

    def pick(self):
        name = self.draw.choice([n for n, x in self.arrays.items() if np.ndim(x) and x.size])
        return name, self.arrays[name]

    def basic(self, shape):
        def part(size):
            start, stop = sorted(self.draw.sample(range(size + 1), 2))
            parts = [":", "::2", "::-1", f"{start}:{stop}", str(start), str(start - size), "None"]
            return self.draw.choice(parts)

        return ", ".join(part(size) for size in shape[: self.draw.randint(1, len(shape))])

    def index(self, name, x):
        rows = [self.draw.randrange(-len(x), len(x)) for _ in range(3)]
        columns = [self.draw.randrange(x.shape[-1]) for _ in range(3)]
        advanced = [f"{rows}", f"..., {columns}", f"{rows}, ..., {columns}", f"{name} > 0.25"]
        return self.draw.choice([*advanced, *(self.basic(x.shape) for _ in range(6))])

    def shape(self, size):
        first = self.draw.choice([n for n in range(1, size + 1) if size % n == 0])
        return self.draw.choice([(first, size // first), (size,), (size // first, 1, first)])

    def derive(self):
        (v, x), axis = self.pick(), self.draw.choice([0, -1])
        shape, index = self.shape(x.size), self.basic(x.shape)
        views = f"{v} | {v}[{index}] | {v}[{index}] | {v}.T | {v}.reshape({shape}) | {v}.ravel() | "
        views += f"np.flip({v}, {axis}) | np.moveaxis({v}, 0, -1) | np.asarray({v}) | {v}.squeeze()"
        views += f" | np.array_split({v}, 2, {axis})[0] | np.atleast_2d({v}) | {v}.real"
        copies = f"{v}.copy() | np.array({v}) | {v}.flatten() | {v} * 0.5 | +{v} | {v}[[0, -1]] | "
        copies += f"{v}.astype(float) | np.zeros({shape}) | np.ones_like({v}) | np.tile({v}, 1) | "
        copies += f"np.arange({x.size}.0).reshape({shape}).T | np.sin({v})"
        wide = f"np.broadcast_to({v}, {(2, *x.shape)})"
        copies += f" | np.array({wide}) | {wide} * 2" if x.size < 50 else ""
        return f"v{len(self.lines)} = " + self.draw.choice(f"{views} | {copies}".split(" | "))

    def value(self, like):
        """A number, or a part of some array that broadcasts to `like`."""
        for _ in range(20):
            name, x = self.pick()
            text = self.draw.choice([name, f"{name}[{self.basic(x.shape)}]"])
            try:
                np.broadcast_to(eval(text, {}, self.arrays), np.shape(like))
            except (ValueError, IndexError):
                continue
            return text
        return self.draw.choice(["1.5", f"{name}.mean()"])

    def write(self):
        v, x = self.pick()
        index, sign = self.index(v, x), self.draw.choice(["+=", "-=", "*="])
        try:
            part = self.value(eval("0.0" if ">" in index else f"{v}[{index}]", {}, self.arrays))
        except IndexError:
            return "pass"
        whole, ufunc = self.value(x), self.draw.choice(["add", "subtract", "multiply"])
        return self.draw.choice(
            [
                f"{v}[{index}] = {part}",
                f"{v}[{index}] = np.cos({part})",
                f"{v}[{index}] {sign} {part}",
                f"{v} {sign} {whole}",
                f"np.{ufunc}({whole}, 0.75, out={v})",
                f"np.{ufunc}.at({v}, np.s_[{index}], {part} * 1.0)",
            ]
        )


def program(seed, length=14):
    writer = Writer(seed)
    while len(writer.lines) < length:
        writer.add(writer.derive() if writer.draw.random() < 0.55 else writer.write())
    lines = [*writer.lines, f"return {', '.join(writer.arrays)}"]
    return "\n    ".join(["def f(a, b, c):", *lines])


def check(seed, fused=True):
    """Values on the traced arrays and on others, and the gradient along one direction."""
    text, names = program(seed), {"np": np}
    exec(text, names)
    f, given = names["f"], arguments(seed)
    graph = gk.trace(f, *given)
    for runnable, other in [(graph, 0), (gk.fuse(graph) if fused else graph, 1)]:
        for got, want in zip(
            runnable(*arguments(seed, other)), f(*arguments(seed, other)), strict=True
        ):
            np.testing.assert_allclose(got, want, 1e-9, 1e-9, err_msg=text, strict=True)
    np.testing.assert_equal(given, arguments(seed), err_msg=text)

    def total(step):
        moved = arguments(seed)
        for x, change in zip(moved, arguments(seed, 2), strict=True):
            x += step * change
        return sum(np.sum(y) for y in f(*moved))

    _, gradients = gk.vjp(graph)(*given, tuple(np.ones(y.shape) for y in graph.outputs))
    slope = sum(map(np.vdot, gradients.values(), arguments(seed, 2)))
    np.testing.assert_allclose(slope, (total(1e-7) - total(-1e-7)) / 2e-7, 1e-5, 1e-4, err_msg=text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    failed, refused, count = 0, 0, parser.parse_args().count
    for seed in range(count):
        try:
            check(seed, fused=seed % 5 == 0)
        except Exception as error:
            if isinstance(error, gk.GkvizError) and "depends on its layout" in str(error):
                refused += 1
                continue
            failed += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}\n{program(seed)}\n")
    print(
        f"{count - failed - refused} of {count} programs match NumPy; every fifth was also fused."
    )
    print(f"{refused} were refused, as NumPy's result would depend on a layout that is not known.")
    return failed > 0


if __name__ == "__main__":
    raise SystemExit(main())
