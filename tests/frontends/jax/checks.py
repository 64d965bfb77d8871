"""Comparing an imported function with JAX itself."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

import gkviz as gk
from gkviz.ir.verify import verify


@cache
def _quick_options():
    """They make XLA compile three times sooner, if this release of it knows them."""
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=options)(1.0)
    except jax.errors.JaxRuntimeError:
        return None
    return options


def quickly_compiled(function):
    return jax.jit(function, compiler_options=_quick_options())


def every_node(graph):
    for node in graph.nodes:
        yield node
        for inner in node.subgraphs:
            yield from every_node(inner)


def foreign_ops(graph):
    return sorted({node.op for node in every_node(graph) if node.definition.foreign})


def as_numpy(x):
    is_key = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def is_inexact(x):
    return jnp.issubdtype(as_numpy(x).dtype, jnp.inexact)


def assert_close(found, wanted, tolerance=1e-4, name=""):
    found, wanted = jax.tree.leaves(found), list(map(as_numpy, jax.tree.leaves(wanted)))
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if not is_inexact(theirs):
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
            continue
        ours, theirs = ours.astype(complex), theirs.astype(complex)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale / 10, err_msg=name)


def weighted_sum(results):
    """A loss in which each element of each float result has a weight of its own."""
    total = 0.0
    for y in jax.tree.leaves(results):
        if jnp.issubdtype(y.dtype, jnp.inexact):
            weights = jnp.cos(jnp.arange(y.size, dtype=float)).reshape(y.shape)
            total += jnp.sum(jnp.real(y * weights * (1 + 2j if jnp.iscomplexobj(y) else 1)))
    return total


def check(fn, *args, specs=None, foreign=(), fused=False, tolerance=1e-4):
    """The results, and the gradient of a weighted sum of them for each float, against JAX's."""

    def with_loss(*args):
        results = fn(*args)
        return weighted_sum(results), results

    graph = verify(gk.from_jax(with_loss, *(specs or args)))
    assert foreign_ops(graph) == sorted(foreign)
    leaves, nest = jax.tree.flatten(args)
    floats = [i for i, x in enumerate(leaves) if is_inexact(x)]
    positions = graph.name_arguments(nest.unflatten(np.arange(len(leaves))), {})
    names = {int(position): name for name, position in positions.items()}

    @quickly_compiled
    def reference(leaves):
        def loss(varied):
            given = dict(enumerate(leaves)) | dict(zip(floats, varied, strict=True))
            return with_loss(*nest.unflatten(given.values()))

        return jax.grad(loss, has_aux=True)([leaves[i] for i in floats])

    gradients, wanted = reference(leaves)
    is_differentiable = floats and any(map(is_inexact, jax.tree.leaves(wanted)))
    joint = verify(gk.grad(graph, [names[i] for i in floats])) if is_differentiable else None
    assert foreign or joint is None or not foreign_ops(joint)
    for prepared in (lambda graph: graph, gk.fuse)[: 1 + fused]:
        assert_close(prepared(graph)(*args)[1], wanted, tolerance)
        if joint:
            found = prepared(joint)(*args)[1]
            for i, gradient in zip(floats, gradients, strict=True):
                assert_close(found[names[i]], np.conj(gradient), tolerance, names[i])
    return graph
