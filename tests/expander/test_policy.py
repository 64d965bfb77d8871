import numpy as np
import pytest

import gkviz as gk
from gkviz.expander.decision import Rule
from gkviz.expander.tables import COUNTERPARTS, TABLES


def ms(name):
    return gk.op(f"mindspore::{name}")


def decision(fn, *specs, **options):
    """The decision on the one op of `fn`, checked against what became of its node."""
    graph = gk.trace(fn, *(specs or [gk.spec((2, 3))]))
    expanded = gk.expand(graph, gk.Policy(**options))
    (found,) = expanded.decisions
    assert found.expanded == all(node.op != found.node.op for node in expanded.nodes)
    assert found.reason.endswith(".")
    return found


def outcome(*args, **options):
    found = decision(*args, **options)
    return found.expanded, found.rule


def test_the_tables_have_mindspores_rows():
    assert {name: len(rows) for name, rows in TABLES.items()} == {
        "AKG": 57,
        "AKG_V2": 57 + 11,
        "DVM": 40,
    }


def test_every_counterpart_exists():
    derived = {"binary_cross_entropy_with_logits_grad": "binary_cross_entropy_with_logits"}
    for natives in COUNTERPARTS.values():
        assert all(callable(gk.op(derived.get(native, native))) for native in natives)


@pytest.mark.parametrize(
    ("table", "target", "lengths", "default"),
    [
        ("AKG", "cpu", (11, 19), 19),
        ("AKG", "gpu", (28, 42), 42),
        ("AKG", "ascend", (12, 14), 12),
        ("DVM", "ascend", (35, 40), 35),
        ("DVM", "cpu", (0, 0), 0),
    ],
)
def test_lengths_that_mindspore_gives(table, target, lengths, default):
    def length(level):
        return len(gk.Policy(table, target, level, compute_capability=7).ops)

    assert (length(0), length(1), length(None)) == (*lengths, default)


def test_the_gpu_excludes_matrix_products_even_from_the_only_list():
    ops = gk.Policy("AKG", "gpu").ops
    assert len(ops) == 40 and not {"MatMul", "BatchMatMul"} & set(ops)
    only = ["MatMul", "Conv2D", "ReLU"]
    assert gk.Policy("AKG", "gpu", only=only).ops == ["ReLU"]
    assert gk.Policy("AKG", "gpu", only=only, compute_capability=8.0).ops == ["ReLU"]
    assert gk.Policy("AKG", "gpu", only=only, compute_capability=7.5).ops == only
    assert gk.Policy("AKG", "cpu", only=only).ops == only
    square = gk.spec((2, 2))
    assert outcome(ms("MatMul"), square, square, table="AKG", target="gpu")[1] is Rule.GPU_EXCLUSION


def test_akg_v2_adds_rows_and_disables_some_on_the_gpu():
    added = set(gk.Policy("AKG_V2").ops) - set(gk.Policy("AKG").ops)
    assert added == {"IdentityMath", "Slice", "Squeeze"}
    ops = gk.Policy("AKG_V2", "gpu", compute_capability=7).ops
    assert ops.count("BiasAdd") == 2 and len(ops) == 42 + 8 - 4
    assert not {"OnesLike", "ExpandDims", "MatMul", "BatchMatMul"} & set(ops)
    v2 = {"table": "AKG_V2", "target": "gpu"}
    assert outcome(ms("OnesLike"), **v2) == (False, Rule.AKG_V2_DISABLE)
    assert outcome(ms("OnesLike"), **v2, enable=["OnesLike"]) == (True, Rule.ENABLE)
    assert outcome(ms("OnesLike"), table="AKG_V2") == (True, Rule.TABLE)


@pytest.mark.parametrize("fn", [gk.softmax, ms("Softmax")])
@pytest.mark.parametrize("name", ["softmax", "Softmax", "mindspore::Softmax"])
@pytest.mark.parametrize("table", ["gkviz", "AKG"])
def test_only_beats_disable_beats_enable_beats_the_table(fn, name, table):
    names = [name]
    assert outcome(fn, table=table) == (table == "gkviz", Rule.TABLE)
    assert outcome(fn, table=table, enable=names) == (True, Rule.ENABLE)
    assert outcome(fn, table=table, enable=names, disable=names) == (False, Rule.DISABLE)
    assert outcome(fn, table=table, disable=names, only=names) == (True, Rule.ONLY)
    assert outcome(fn, table=table, enable=names, only=["Tile"]) == (False, Rule.ONLY)


def test_ops_follows_the_lists():
    assert gk.Policy("AKG", only=["mean", "Identity"], disable=["mean"]).ops == [
        "ReduceMean",
        "IdentityMath",
    ]
    ops = gk.Policy("AKG", enable=["softmax", "elu", "SiLU"], disable=["gelu", "SiLU"]).ops
    assert set(ops) ^ set(gk.Policy("AKG").ops) == {"Softmax", "elu", "GeLU", "Gelu"}
    assert set(gk.Policy().ops) - set(gk.Policy(disable=["GeLU"]).ops) == {"gelu"}
    assert {"softmax", "mindspore::AddN"} <= set(gk.Policy().ops)
    assert gk.Policy(only="softmax").ops == ["softmax"]


def test_a_row_governs_the_native_op_but_not_another_spelling():
    assert "relu (as ReLU)" in decision(gk.relu, table="AKG").reason
    assert outcome(ms("ReLU"), table="AKG", disable=["Relu"]) == (True, Rule.TABLE)
    assert outcome(ms("Relu"), table="AKG") == (False, Rule.TABLE)
    assert outcome(gk.gelu, table="AKG", disable=["GeLU"]) == (False, Rule.DISABLE)
    opened = gk.expand(gk.trace(ms("GeLU"), gk.spec(3)), gk.Policy("AKG", disable=["Gelu"]))
    assert not any(node.body for node in opened.nodes)


def test_a_users_op_is_not_mistaken_for_a_built_in_one():
    @gk.composite
    def relu(x):
        return x + 1

    assert outcome(relu, table="AKG") == (False, Rule.TABLE)
    assert outcome(relu, table="AKG", enable=["relu"]) == (True, Rule.ENABLE)


def test_the_table_says_what_is_missing():
    assert "gpu, but not for cpu" in decision(gk.softmax, table="AKG").reason
    assert "from level 1, but" in decision(gk.mean, table="AKG", target="gpu", level=0).reason
    assert "no row for elu" in decision(gk.elu, table="AKG").reason


DVM = {"table": "DVM", "target": "ascend"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32", "bool"])
def test_dvm_takes_five_dtypes(dtype):
    assert decision(ms("OnesLike"), gk.spec(3, dtype), **DVM).expanded


@pytest.mark.parametrize("dtype", ["float64", "int64", "int8", "complex64"])
def test_dvm_takes_no_other_dtype(dtype):
    assert outcome(ms("Square"), gk.spec(3, dtype), **DVM) == (False, Rule.DVM_DTYPE)


def test_dvm_adds_at_most_ten():
    assert decision(ms("AddN"), *[gk.spec(3)] * 10, **DVM).expanded
    assert outcome(ms("AddN"), *[gk.spec(3)] * 11, **DVM) == (False, Rule.DVM_INPUTS)
    assert decision(ms("AddN"), *[gk.spec(3)] * 11, table="AKG").expanded


def test_dvm_takes_dynamic_shapes_in_the_default_format_only():
    def rule(batch, data_format):
        x = gk.spec((batch, 3, 3, 3))
        return outcome(lambda x: ms("BiasAddGrad")(x, data_format), x, **DVM, dynamic_shapes=True)

    assert rule("B", "NHWC") == (False, Rule.DVM_FORMAT)
    assert rule("B", "NCHW") == rule(2, "NHWC") == (True, Rule.TABLE)


@pytest.mark.parametrize("size", ["B", None])
@pytest.mark.parametrize(
    ("options", "relu", "gelu"),
    [
        ({}, True, True),
        ({"dynamic_shapes": False}, False, False),
        ({"table": "AKG"}, False, False),
        ({"table": "AKG", "dynamic_shapes": True}, True, False),
        (DVM, False, False),
        ({**DVM, "dynamic_shapes": True}, True, True),
    ],
)
def test_dynamic_shapes(size, options, relu, gelu):
    for fn, expands in [(gk.relu, relu), (ms("ReLU"), relu), (gk.gelu, gelu), (ms("GeLU"), gelu)]:
        rule = Rule.TABLE if expands else Rule.DYNAMIC_SHAPE
        assert outcome(fn, gk.spec((size, 3)), **options) == (expands, rule)


@pytest.mark.parametrize("table", ["gkviz", "AKG", "AKG_V2", "DVM"])
def test_dynamic_rank_is_never_expanded(table):
    options = {"table": table, "only": ["ReLU"], "dynamic_shapes": True}
    assert outcome(ms("ReLU"), gk.spec(None), **options) == (False, Rule.DYNAMIC_RANK)


@pytest.mark.parametrize(
    ("name", "fn", "specs", "expands"),
    [
        ("Tile", lambda x: ms("Tile")(x, (4, 1, 3)), [(2, 1)], True),
        ("Tile", lambda x: ms("Tile")(x, (2, 1)), [(2, 1)], False),
        ("Tile", lambda x: gk.tile(x, (2, 1)), [(2, 1)], False),
        ("MatMul", ms("MatMul"), [(2, 1), (1, 3)], True),
        ("MatMul", lambda a, b: ms("MatMul")(a, b, True), [(1, 2), (1, 3)], True),
        ("MatMul", ms("MatMul"), [(1, 2), (2, 1)], False),
        ("BatchMatMul", ms("BatchMatMul"), [(4, 2, 1), (4, 1, 3)], True),
        ("ArgMaxWithValue", lambda x: ms("ArgMaxWithValue")(x)[1], [(2, 3)], True),
        ("ArgMinWithValue", lambda x: ms("ArgMinWithValue")(x)[0] + 1, [(2, 3)], False),
        ("ArgMaxWithValue", lambda x: ms("ArgMaxWithValue")(x.astype("int8"))[1], [(2,)], False),
        ("AddN", ms("AddN"), [(2,)], False),
        ("OnesLike", ms("OnesLike"), [("B",)], False),
        ("CumSum", lambda x: ms("CumSum")(x, 0), [(2,)], False),
    ],
)
def test_expanders_that_decline(name, fn, specs, expands):
    specs = list(map(gk.spec, specs))
    table = "DVM" if name == "OnesLike" else "AKG"  # only DVM lets its dynamic shape get this far
    options = {"table": table, "target": "ascend", "enable": [name], "dynamic_shapes": True}
    assert outcome(fn, *specs, **options) == (expands, Rule.ENABLE if expands else Rule.DECLINED)
    assert decision(fn, *specs).expanded


def test_a_product_becomes_a_multiplication_on_ascend_only():
    specs = gk.spec((2, 1)), gk.spec((1, 3))
    graph = gk.expand(gk.trace(ms("MatMul"), *specs), gk.Policy("AKG", "ascend", only="MatMul"))
    assert [node.op for node in graph.nodes] == ["mul"]
    options = {"table": "AKG", "target": "gpu", "compute_capability": 7}
    assert outcome(ms("MatMul"), *specs, **options) == (False, Rule.DECLINED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "akg"}, "Did you mean 'AKG'"),
        ({"table": ["AKG"]}, "no table"),
        ({"target": "GPU"}, "Did you mean 'gpu'"),
        ({"level": 9}, "Did you mean 3"),
        ({"level": "1"}, "The levels are 0, 1, 2 and 3"),
        ({"level": True}, "no level"),
        ({"enable": ["sofmax"]}, "Did you mean 'softmax'"),
        ({"disable": ["GELU"]}, "Did you mean 'GeLU'"),
        ({"only": ["mindspore::gelu"]}, "Did you mean 'GeLU'"),
        ({"only": ["Quux"]}, "Did you mean"),
        ({"only": ["exp"]}, "not a composite"),
        ({"only": [gk.gelu]}, "Write 'gelu'"),
        ({"enable": 3}, "takes names"),
        ({"dynamic_shapes": "yes"}, "not a bool"),
        ({"compute_capability": 75}, "7.5"),
    ],
)
def test_bad_policies(options, message):
    with pytest.raises(gk.GkvizError, match=message):
        gk.Policy(**options)


def test_a_policy_is_a_value():
    policy = gk.Policy("AKG", level=np.int64(0), disable=["GeLU"])
    assert {policy} == {gk.Policy("AKG", level=0, disable=("GeLU",))}
    assert repr(gk.Policy("AKG", disable="GeLU")) == "Policy(table='AKG', disable=('GeLU',))"
    assert repr(gk.Policy()) == "Policy()"
    with pytest.raises(AttributeError):
        policy.level = 1
