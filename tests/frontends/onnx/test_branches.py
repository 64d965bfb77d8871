"""`If`, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import gkviz as gk
from gkviz.ir.control import MAX_DEPTH, all_nodes
from gkviz.ir.verify import verify
from tests.frontends.onnx.checks import assert_agrees, normal, parse, ways_to_run

YES, NO = np.array(True), np.array(False)


def branch(result, condition, then, otherwise, stored=""):
    """An `If`. Each branch's text defines `<result>_t` or `<result>_f`."""
    return f"""{result} = If({condition}) <
        then_branch = g () => ({result}_t) {stored} {{ {then} }},
        else_branch = g () => ({result}_f) {{ {otherwise} }}>"""


def ops_of(graph):
    return [node.op for node in graph.nodes]


def test_nested_branches_read_outer_values_and_their_weights_are_parameters(tmp_path):
    inner = branch("y_t", "d", "y_t_t = Mul(x, w)", "y_t_f = Sub(h, w)")
    outer = branch("y", "c", inner, "y_f = Mul(h, v)", "<float[2] w = {2, 3}>")
    model = parse(f"""m (float[N, 2] x, bool c, bool[1] d) => (float[N, 2] y)
        <float[2] v = {{5, 7}}> {{ h = Exp(x) {outer} }}""")
    x = normal(3, 2)
    feeds = [(x, c, np.array([d])) for c in (YES, NO) for d in (True, False)]
    graph = assert_agrees(model, feeds, tmp_path)
    assert list(graph.parameters) == ["v", "w"]
    assert graph["y"].shape == ("N", 2)
    _, grads = gk.vjp(graph, wrt=["v", "w"])(*feeds[0], (np.ones_like(x),))
    np.testing.assert_allclose(grads["w"], x.sum(0), rtol=1e-6)
    assert not grads["v"].any()


def test_a_body_inside_an_if_shows_its_names_scopes_and_sources():
    then = '["/net/encoder/Exp"] e = Exp(x) ["/net/head/Neg"] y_t = Neg(e)'
    text = branch("y", "c", then, "y_f = Identity(x)")
    graph = gk.from_onnx(parse(f'm (float[N] x, bool c) => (float[N] y) {{ ["/net/If"] {text} }}'))
    (node,) = graph.nodes
    assert (node.op, node.name, node.scope) == ("cond", "/net/If", ("net",))
    assert [(n.name, n.outputs[0].name, n.scope) for n in node.regions[0].nodes] == [
        ("/net/encoder/Exp", "e", ("encoder",)),
        ("/net/head/Neg", "y_t", ("head",)),
    ]
    assert "Exp node /net/encoder/Exp" in str(node.regions[0].nodes[0].source)


def squeezing(size):
    """What PyTorch exports for `x.squeeze(1)`, with some work after it."""
    text = branch("s", "is_one", "[drop] s_t = Squeeze(x, axis)", "s_f = Identity(x)")
    return parse(f"""m (float[B, {size}] x) => (y) <int64[1] axis = {{1}}> {{
        shape = Shape(x) size = Gather(shape, axis) is_one = Equal(size, axis)
        {text}
        e = Exp(s) n = Neg(e) target = Shape(s) y = Reshape(n, target) }}""")


def test_branches_may_differ_in_rank(tmp_path):
    model = squeezing("T")
    graph = assert_agrees(model, [(normal(2, 1),), (normal(2, 3),)], tmp_path)
    assert graph["s"].shape is None
    for size in (1, 3):
        x = normal(2, size)
        want = -np.exp(x[:, 0] if size == 1 else x)
        for run in ways_to_run(graph.bind(T=size), tmp_path):
            np.testing.assert_allclose(run(x)[0], want, rtol=1e-6, strict=True)
        _, grads = gk.vjp(graph, wrt=["x"])(x, (np.ones_like(want),))
        np.testing.assert_allclose(grads["x"], -np.exp(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize(("size", "shape"), [(1, ("B",)), (3, ("B", 3))])
def test_a_known_condition_gives_the_shape_of_the_branch_taken(tmp_path, size, shape):
    x = normal(2, size)
    graph = verify(gk.from_onnx(squeezing(size)))
    assert ops_of(graph) == ["cond", "exp", "neg"]
    assert graph["y"].shape == shape
    assert ["exp", "neg"] in [ops_of(kernel) for kernel in gk.fuse(graph).kernels]
    want = -np.exp(x[:, 0] if size == 1 else x)
    for run in (*ways_to_run(graph, tmp_path), graph.bind(B=2)):
        np.testing.assert_allclose(run(x)[0], want, rtol=1e-6, strict=True)
    _, grads = gk.fuse(gk.vjp(graph, wrt=["x"]))(x, (np.ones_like(want),))
    np.testing.assert_allclose(grads["x"], -np.exp(x), rtol=1e-6)


@pytest.mark.parametrize("condition", ["known", "c"])
def test_known_values_flow_into_and_out_of_branches(tmp_path, condition):
    otherwise = "t_f = Shape(x)" if condition == "known" else "t_f = Mul(shape, turn)"
    then = "t_t = Gather(shape, order)" if condition == "known" else "t_t = Mul(turn, shape)"
    model = parse(f"""m (float[N, 6] x, bool c) => (y)
        <bool known = {{1}}, int64[2] order = {{1, 0}}, int64[2] turn = {{1, 1}}> {{
        shape = Shape(x) {branch("t", condition, then, otherwise)} y = Reshape(x, t) }}""")
    graph = assert_agrees(model, [(normal(2, 6), YES), (normal(3, 6), NO)], tmp_path)
    assert graph["y"].shape == ((6, "N") if condition == "known" else ("N", 6))
    assert [value.name for value in graph.nodes[0].inputs[1:]] == []  # only x's shape is read


def test_a_size_that_a_branch_defines_leaves_it_as_a_new_one(tmp_path):
    then = "p = NonZero(x) y_t = Transpose(p)"
    count = branch("k", "known", "q = NonZero(x) k_t = Shape(q)", "k_f = Shape(x)")
    model = parse(f"""m (float[N] x) => (y, k) <bool known = {{1}}> {{
        {branch("y", "known", then, "y_f = Shape(x)")} {count} }}""")
    graph = assert_agrees(model, [(np.float32([0, 2, 3]),), (np.float32([0]),)], tmp_path)
    assert graph["y"].shape[1] == 1


MISFITS = {
    "[bad] y_t = Squeeze(e, one)": "axis 1 cannot be dropped: 3 is not 1",
    "[bad] y_t = Reshape(e, one)": "same number of elements",
    "[bad] y_t = DepthToSpace<blocksize = 2>(e)": "do not fit the op",
    "s = Shape(e) t = Slice(s, one, five) [bad] u = Gather(t, one) y_t = Expand(e, u)": "range",
}


@pytest.mark.parametrize(("then", "cause"), MISFITS.items())
def test_only_the_branch_that_runs_can_fail(tmp_path, then, cause):
    text = branch("y", "c", f"e = Exp(x) {then}", "y_f = Neg(x)")
    stored = "<int64[1] one = {1}, int64[1] five = {5}>"
    graph = gk.from_onnx(parse(f"m (float[2, 3] x, bool c) => (y) {stored} {{ {text} }}"))
    assert ops_of(graph.nodes[0].regions[0]) == ["exp", "fail"]
    assert graph["y"].shape == (2, 3)
    assert "<svg" in gk.explore(graph).to_svg()
    x = normal(2, 3)
    for run in ways_to_run(graph, tmp_path):
        np.testing.assert_array_equal(run(x, NO)[0], -x)
        with pytest.raises(gk.GkvizError, match=f"(?s){cause}.*node bad.*true branch of y"):
            run(x, YES)
    assert (gk.vjp(graph, wrt=["x"])(x, NO, (x,))[1]["x"] == -x).all()


def test_a_branch_that_fits_only_some_sizes_fails_at_the_others(tmp_path):
    text = branch("y", "c", "[bad] y_t = Squeeze(x, one)", "y_f = Neg(x)")
    graph = gk.from_onnx(
        parse(f"m (float[2, T] x, bool c) => (y) <int64[1] one = {{1}}> {{ {text} }}")
    )
    assert graph(normal(2, 1), YES)[0].shape == (2,)
    x = normal(2, 3)
    for sized in (graph, graph.bind(T=3)):
        for run in ways_to_run(sized, tmp_path):
            np.testing.assert_array_equal(run(x, NO)[0], -x)
            with pytest.raises(gk.GkvizError, match=r"(?s)cannot be dropped.*Squeeze node bad"):
                run(x, YES)


def test_a_branch_that_fails_beside_one_of_unknown_rank(tmp_path):
    text = branch("y", "c", "[bad] y_t = Squeeze(x, one)", "y_f = Reshape(x, shape)")
    head = "m (float[2, 3] x, bool c, int64[1] shape) => (y) <int64[1] one = {1}>"
    for run in ways_to_run(gk.from_onnx(parse(f"{head} {{ {text} }}")), tmp_path):
        assert run(normal(2, 3), NO, np.array([6]))[0].shape == (6,)
        with pytest.raises(gk.GkvizError, match="Squeeze node bad"):
            run(normal(2, 3), YES, np.array([6]))


def test_a_branch_fails_if_all_that_it_can_take_within_does():
    inner = branch("y_t", "known", "[bad] y_t_t = Squeeze(x, one)", "y_t_f = Identity(x)")
    stored = "<int64[1] one = {1}, bool known = {1}>"
    text = branch("y", "c", inner, "y_f = Neg(x)")
    nested = gk.from_onnx(parse(f"m (float[2, 3] x, bool c) => (y) {stored} {{ {text} }}"))
    alone = gk.from_onnx(parse(f"m (float[2, 3] x, bool c) => (y_t) {stored} {{ {inner} }}"))
    assert nested(normal(2, 3), NO)[0].shape == (2, 3)
    for graph in (nested, alone):
        with pytest.raises(gk.GkvizError, match="Squeeze node bad"):
            graph(normal(2, 3), YES)


@pytest.mark.parametrize("then", ["y_t = my.Magic(x)", "s = SplitToSequence(x) y_t = my.Magic(s)"])
def test_an_opaque_op_stops_only_its_own_branch(tmp_path, then):
    text = branch("y", "c", then, "y_f = Neg(x)")
    graph = gk.from_onnx(parse(f"m (float[N] x, bool c) => (y) {{ {text} }}"))
    for run in ways_to_run(graph, tmp_path):
        assert run(np.float32([1]), NO)[0] == -1
        with pytest.raises(gk.GkvizError, match="my::Magic"):
            run(np.float32([1]), YES)


def test_a_wrong_guess_at_a_dtype_leaves_the_if_opaque():
    text = branch("y", "c", "y_t = my.Magic(x)", "y_f = Shape(x)")
    graph = gk.from_onnx(parse(f"m (float[N] x, bool c) => (int64[1] y) {{ {text} }}"))
    assert (ops_of(graph), graph["y"].dtype) == (["If"], "int64")


def test_a_stored_scale_is_known_inside_a_branch(tmp_path):
    text = branch("y", "c", 'y_t = Resize(x, "", scales)', "y_f = Concat<axis = 1>(x, x)")
    model = parse(f"m (float[1, 3] x, bool c) => (y) <float[2] scales = {{1, 2}}> {{ {text} }}")
    graph = assert_agrees(model, [(normal(1, 3), YES), (normal(1, 3), NO)], tmp_path)
    assert (graph["y"].shape, list(graph.parameters)) == ((1, 6), [])


def test_a_function_with_a_branch_is_called_twice(tmp_path):
    text = branch("y", "c", "y_t = LeakyRelu<alpha: float = @slope>(x)", "y_f = Neg(x)")
    model = parse(
        f"""m (float[N] x, bool c) => (float[N] y) {{
            h = my.F<slope = 0.5>(x, c) y = my.F<slope = 0.25>(h, c) }}
        <domain: "my", opset_import: ["" : 18]> F <slope> (x, c) => (y) {{ {text} }}""",
        18,
    )
    for run in ways_to_run(gk.from_onnx(model), tmp_path):
        assert [run(np.float32([-8]), c)[0] for c in (YES, NO)] == [-1, -8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (branch("y", "x", "y_t = Neg(x)", "y_f = Abs(x)"), "not a bool"),
        (branch("y", "c", "y_t = Neg(z)", "y_f = Abs(x)"), "defines 'z'"),
        (branch("y", "c", "y_t = Shape(x)", "y_f = Abs(x)"), "one branch gives int64"),
        ("z, " + branch("y", "c", "y_t = Neg(x)", "y_f = Abs(x)"), "1 output, not 2"),
        ("y = If(c)", "lacks the attribute then_branch"),
    ],
)
def test_an_if_that_is_malformed_says_why(text, message):
    with pytest.raises(gk.GkvizError, match=f"(?s){message}.*If node"):
        gk.from_onnx(parse(f"m (float[2] x, bool c) => (y) {{ {text} }}"))


def nested_ifs(depth):
    model = parse("m (float[2] x, bool c) => (float[2] y0) { unused = Abs(x) }")
    graph = model.graph
    for level in range(depth):  # in place, as protobuf does not copy a message this deep
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        graph, other = (node.attribute.add(name=f"{n}_branch", type=5).g for n in ("then", "else"))
        other.output.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [2]))
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model


def test_nesting_works_up_to_the_limit_and_is_refused_past_it():
    graph = gk.from_onnx(nested_ifs(MAX_DEPTH))
    assert sum(node.op == "cond" for node in all_nodes(graph)) == MAX_DEPTH
    assert gk.fuse(graph)(np.float32([1, 2]), YES)[0].tolist() == [-1, -2]
    with pytest.raises(gk.GkvizError, match=f"more than {MAX_DEPTH} levels of nesting"):
        gk.from_onnx(nested_ifs(MAX_DEPTH + 1))
