"""Random nests against JAX. Its forward mode is the oracle, as it has no other for a while_loop."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gkviz as gk
from gkviz.ir.verify import verify
from tests import nests
from tests.ops.harness import assert_matches
from tests.saved.checks import reopened

SEEDS = range(int(os.environ.get("GKVIZ_NESTS", "12")))


def traced(seed):
    x, w, _ = nests.arguments(seed)
    return gk.trace(nests.program(seed, gk, np), x, w, gk.spec(("T", nests.WIDTH), "float64"))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients_equal_jaxs(seed, tmp_path):
    theirs = nests.program(seed, jax.lax, jnp)
    oracle = jax.jit(lambda *args: (theirs(*args), *jax.jacfwd(theirs, (0, 1, 2))(*args)))
    graph = verify(traced(seed))
    step = verify(gk.grad(graph))
    plan = gk.fuse(step)
    verify(plan.graph)
    others = reopened(step, tmp_path), gk.grad(reopened(graph, tmp_path).bind(T=3), None, "min_cut")
    for data in range(3):
        args = nests.arguments([seed, data])
        with jax.enable_x64():
            want = [np.asarray(part) for part in oracle(*args)]
        assert_matches(np.asarray(nests.program(seed, gk, np)(*args)), want[0])
        for runnable in (step, plan, *others):
            loss, gradients = runnable(*args)
            assert_matches([loss, *gradients.values()], want)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_second_derivatives_equal_jaxs(seed):
    args, step = nests.arguments(seed), gk.grad(traced(seed))
    direction = nests.arguments(seed + 1)

    def slope(*args):
        return sum((g * d).sum() for g, d in zip(step(*args)[1].values(), direction, strict=True))

    def their_slope(*args):
        return jax.jvp(nests.program(seed, jax.lax, jnp), args, direction)[1]

    with jax.enable_x64():
        want = [np.asarray(g) for g in jax.jit(jax.jacfwd(their_slope, (0, 1, 2)))(*args)]
    curvature = verify(gk.grad(gk.trace(slope, *args)))
    for runnable in (curvature, gk.fuse(curvature)):
        assert_matches(list(runnable(*args)[1].values()), want, 1e-8)
