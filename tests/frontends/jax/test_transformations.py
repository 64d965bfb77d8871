"""Control flow, rules of the user's own, transformations inside the function, and foreign calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import gkviz as gk
from tests.frontends.jax.checks import assert_close, check, every_node, quickly_compiled

RNG = np.random.default_rng(1)
X, W = RNG.normal(size=(2, 3, 3)).astype("float32")
V = X[0]


def ops_of(graph):
    return [node.op for node in every_node(graph)]


def gradient(fn, *args):
    return next(iter(gk.grad(gk.from_jax(fn, *args))(*args)[1].values()))


def test_one_graph_takes_every_branch():
    def choose(i, x):
        y = lax.cond(x.sum() > i, jnp.sin, lambda x: x * W[0], x)
        return lax.switch(i, [jnp.exp, jnp.tanh, lambda y: y * x], y).sum()

    graph, reference = gk.from_jax(choose, np.array(0, "int32"), V), jax.value_and_grad(choose, 1)
    assert [node.op for node in graph.nodes if node.regions] == ["cond", "cond"]
    joint, reference = gk.grad(graph), quickly_compiled(reference)
    for i in np.int32([-9, 0, 1, 2, 9]):
        assert_close(joint(i, V), reference(i, V))


def test_scans_nest_and_run_backward():
    def recur(w, xs):
        def step(state, x):
            h, count = state
            h = lax.fori_loop(0, 2, lambda i, h: jnp.tanh(w @ h + x * i), h)
            return (h, count + 1), h * count

        return lax.scan(step, (jnp.zeros(3), 0), xs, reverse=True)

    assert ops_of(check(recur, W, X, fused=True)).count("scan") == 2


def test_a_while_loop_differentiates_although_jax_can_only_do_so_forward():
    def root(a):
        return lax.while_loop(lambda x: abs(x * x - a) > 1e-5, lambda x: (x + a / x) / 2, a)

    assert "while_loop" in ops_of(gk.from_jax(root, 2.0))
    assert_close(gradient(root, 2.0), jax.jacfwd(root)(2.0))


def test_under_vmap_each_item_has_its_own_number_of_trips():
    def count(n):
        return lax.while_loop(
            lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * 2), (0, jnp.arange(2))
        )

    check(jax.vmap(count), np.int32([3, 0, 5]))


def test_vmap_grad_jvp_and_jit_inside_the_function():
    def loss(w, x):
        return jax.nn.logsumexp(jax.jit(lambda x: jax.nn.gelu(jax.nn.relu(w @ x)))(x))

    def derivatives(w, xs):
        each = jax.vmap(jax.grad(loss), (None, 0))(w, xs)
        return each, jax.hessian(loss, 1)(w, xs[0]), jax.grad(jax.checkpoint(loss))(w, xs[1])

    check(derivatives, W, X)


@jax.custom_vjp
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, limit), lambda limit, g: (None, g.clip(-limit, limit)))


@jax.custom_jvp
def rounded(x):
    return jnp.round(x), jnp.argmax(x)


@rounded.defjvp
def _(primals, tangents):
    return rounded(*primals), (tangents[0] * jnp.cos(*primals), np.zeros((), jax.dtypes.float0))


def with_rules(x):
    return jnp.sum(9 * clip_gradient(0.5, x) ** 2) + jnp.sum(rounded(x)[0] * x)


def test_a_function_keeps_its_own_rule_to_the_second_order():
    graph = check(with_rules, V, fused=True)
    assert {"clip_gradient", "rounded"} <= {node.op for node in graph.nodes}
    joint = gk.grad(gk.from_jax(with_rules, V))
    second = gk.grad(gk.trace(lambda x: joint(x)[1]["x"].sum(), V))(V)[1]["x"]
    assert_close(second, jax.jit(jax.grad(lambda x: jax.grad(with_rules)(x).sum()))(V))


def test_a_rule_for_complex_numbers_is_conjugated():
    @jax.custom_vjp
    def turn(z):
        return z * z

    turn.defvjp(lambda z: (z * z, z), lambda z, g: (g * z * (1 + 3j),))
    check(turn, (V + 1j * W[0]).astype("complex64"))


def test_a_rule_that_closes_over_a_traced_value_is_an_error_and_the_graph_still_runs():
    def scaled(x, scale):
        @jax.custom_vjp
        def inner(x):
            return x * scale

        inner.defvjp(lambda x: (x * scale, None), lambda _, g: (g * scale,))
        return inner(x).sum()

    graph = gk.from_jax(scaled, V, V)
    assert_close(graph(V, V), V @ V)
    with pytest.raises(gk.GkvizError, match=r"(?s)closes over.*return inner\(x\).*as an argument"):
        gk.grad(graph)


def test_a_rule_that_fails_is_an_error():
    wrong = jax.custom_vjp(lambda x: x.sum())
    wrong.defvjp(lambda x: (x.sum(), None), lambda _, g: (g, g))
    with pytest.raises(gk.GkvizError, match="JAX cannot apply its rule"):
        gk.grad(gk.from_jax(wrong, V))


def test_a_checkpoint_saves_less_and_its_policy_saves_more():
    def block(w, x):
        return jnp.sin(jnp.sin(jnp.sin(x @ w) @ w))

    dots = jax.checkpoint_policies.dots_saveable
    saved = []
    for wrapped in (jax.checkpoint(block), jax.checkpoint(block, policy=dots), block):
        joint = gk.grad(gk.from_jax(lambda w, x, f=wrapped: f(w, x).sum(), W, X))
        saved.append(len(joint.saved))
        assert_close(joint(W, X)[1]["w"], jax.grad(lambda w: block(w, X).sum())(W))
    assert saved[0] == 2 < saved[1] < saved[2]


def test_other_primitives_are_foreign_calls_that_differentiate():
    def spectrum(a, x):
        lower = jnp.linalg.cholesky(a @ a.T + jnp.eye(3))
        return jnp.fft.fft(lower @ x + 1j * x), jax.scipy.special.erfinv(jnp.tanh(x))

    check(spectrum, W, V, foreign=["jax::cholesky", "jax::erf_inv", "jax::fft"], fused=True)


def test_a_foreign_call_differentiates_twice():
    def loss(x):
        return jnp.linalg.solve(W + jnp.diag(x), V).sum()

    joint = gk.grad(gk.from_jax(loss, V))
    second = gk.grad(gk.trace(lambda x: joint(x)[1]["x"].sum(), V))(V)[1]["x"]
    assert_close(second, quickly_compiled(jax.hessian(loss))(V).sum(0), 1e-3)


def test_a_foreign_call_with_no_gradient_says_so():
    def outside(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((3,), "float32"), x).sum()

    graph = gk.from_jax(outside, V)
    assert_close(graph(V), np.sin(V).sum())
    with pytest.raises(gk.GkvizError, match="JAX has no gradient"):
        gk.grad(graph)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_random_numbers_are_jaxs_for_any_key(make):
    def drop(x, key):
        key, own = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(own, 0.5, x.shape), x, 0), key

    graph = gk.from_jax(drop, X, make(0))
    found, wanted = graph(X, key=make(7)), (reference := quickly_compiled(drop))(X, make(7))
    assert_close(found, wanted)
    assert_close(graph(X, found[1]), reference(X, wanted[1]))


def test_a_loop_carries_a_key():
    def walk(key, x):
        def step(key, x):
            key, own = jax.random.split(key)
            return key, x * jax.random.uniform(own)

        return lax.scan(step, key, x)

    assert_close(
        gk.from_jax(walk, jax.random.key(0), V)(jax.random.key(1), V), walk(jax.random.key(1), V)
    )


def test_a_saved_graph_keeps_its_rules(tmp_path):
    def loss(params, x):
        h = lax.scan(lambda h, x: (jax.nn.softplus(params["w"] @ h) + abs(x), None), x[0], x)[0]
        return with_rules(jax.nn.softmax(h)[jnp.array([2, 0])])

    params, x = {"w": W}, np.round(X)
    gk.from_jax(loss, params, gk.spec(("T", 3))).save(tmp_path / "loss.gkviz")
    value, grads = gk.grad(gk.load(tmp_path / "loss.gkviz"))(params, x)
    wanted = quickly_compiled(jax.value_and_grad(loss, (0, 1)))(params, x)
    assert_close((value, grads["params.w"], grads["x"]), wanted)
