"""Seeded random nests of branches and loops, written once for gkviz and for JAX."""

import random

import numpy as np

WIDTH = 3


def arguments(seed, steps=3):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=WIDTH),
        rng.normal(size=(WIDTH, WIDTH)) / 2,
        rng.normal(size=(steps, WIDTH)),
    )


def program(seed, flow, xp):
    """A function of `arguments`. `flow` has cond, while_loop and scan, and `xp` the arithmetic."""

    def nest(x, w, xs):
        def arithmetic(rng, a, b):
            return rng.choice(
                [
                    lambda: xp.tanh(a @ w + b),
                    lambda: xp.sin(a) * b,
                    lambda: a - b.mean(),
                    lambda: xp.where(a > b, a, 0.5 * b),
                    lambda: xp.exp(-a * a) / xp.exp(-b * b + 1).sum() ** 0.5,
                    lambda: a[::-1],
                    lambda: a,
                ]
            )()

        def block(key, seen, depth):
            """Two vectors from those `seen`. A body may be traced twice, so it has its own seed."""
            rng, seen = random.Random(key), list(seen)
            for i in range(rng.randint(1, 2)):
                a, b = rng.choice(seen[-2:]), rng.choice(seen)
                seen.append(arithmetic(rng, a, b))
                if depth and (i == 0 or rng.random() < 0.3):
                    kind = rng.choice([branch, loop, scan])
                    seen += kind(rng, seen[-1], b, list(seen), depth - 1)
            return seen[-1], rng.choice(seen[-3:])

        def branch(rng, a, b, seen, depth):
            first, second = rng.random(), rng.random()
            return flow.cond(
                a[0] > b[1],
                lambda v: block(first, [*seen, v], depth),
                lambda v: block(second, [v, *seen], max(depth - 1, 0)),
                a,
            )

        def loop(rng, a, b, seen, depth):
            key, most = rng.random(), rng.randint(0, 4)

            def body(state):
                u, v = block(key, [*seen, *state["pair"]], depth)
                return {"i": state["i"] + 1, "pair": (u, v)}

            def goes_on(state):
                return (state["i"] < most) & (state["pair"][0].sum() < 1.5)

            return flow.while_loop(goes_on, body, {"i": 0, "pair": (a, b)})["pair"]

        def scan(rng, a, b, seen, depth):
            key, reverse, has_xs = rng.random(), rng.random() < 0.5, rng.random() < 0.7

            def step(carry, row):
                h, total = carry
                u, y = block(key, [*seen, row if has_xs else b, h], depth)
                return (u, total + y[0]), y

            given = (xs * b, None) if has_xs else (None, 2)
            (h, total), ys = flow.scan(step, (a, 0.0), *given, reverse=reverse)
            return h + total / 4, xp.sin(ys).sum(0)

        u, v = block(seed, [x, xs.sum(0)], 1 + seed % 3)
        return (u * xp.cos(v)).sum() + u[0]

    return nest
