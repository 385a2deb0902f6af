"""Rules as users write them: the check passes the right ones, stops the wrong ones, and no invalid node is written."""

import onnx
import pytest

from onnx2trtplug.errors import CheckError
from tests.support.models import rewritten
from tests.support.rule_texts import assert_valid, model, rule

SOFTMAX = "e: Exp(x); y: Div(e, ReduceSum(e, axes=axes))"


def same_type(kind, body, constants="", others="", opset=18):
    return model(body, constants, f"{kind} x{others}", f"{kind} y", opset)


def softmax(axis, opset=11):
    return same_type("float[64, 2, 64]", f"e = Exp(x) s = ReduceSum <axes = [{axis}]> (e) y = Div(e, s)", opset=opset)


@pytest.mark.parametrize(
    ("text", "match", "replace"),
    [
        pytest.param(
            softmax(2), SOFTMAX, "y: Softmax(x)", id="the original overflows, in an opset with another default"
        ),
        pytest.param(
            same_type("float[8, 64]", "c = Cos(x) y = Sub(one, c)", "float one = {1}"),
            "y: Sub(1, Cos(x))",
            "s: Sin(Mul(x, 0.5)); y: Mul(Mul(s, s), 2)",
            id="the original cancels",
        ),
        pytest.param(
            model("y = Div(x, c)", "float c = {4}"),
            "y: Div(x, c)",
            "y: Mul(x, Reciprocal(c))",
            id="a node of constants",
        ),
        pytest.param(model("y = Relu(x)"), "y: Relu(x)", 'y: Cast(Relu(x), to="float")', id="ONNX's name for a type"),
        pytest.param(
            model("y = Relu(x)", opset=onnx.defs.onnx_opset_version()), "y: Relu(x)", "y: Max(x, 0)", id="newest opset"
        ),
        pytest.param(
            model("y = Sub(x, x)"), "y: Sub(x, x)", "y: ConstantOfShape(Shape(x), value=0.0)", id="a tensor attribute"
        ),
        *(
            pytest.param(
                model(f"a, b = Split <axis = 1{count}> (x) y = Mul(a, b)", outputs="float[N, 2] y", opset=opset),
                f"a, b: Split(x, axis=1{written}); y: Mul(a, b)",
                f"p, q: Split(x, axis=1{written}); y: Mul(q, p)",
                id=f"an even Split in opset {opset}",
            )
            for opset, count, written in [(13, "", ", num_outputs=2"), (18, ", num_outputs = 2", "")]
        ),
    ],
)
def test_a_right_rule_passes(text, match, replace):
    result = rewritten(text, rules=rule(match, replace))
    assert [replaced.unchecked for replaced in result.record.replaced] == [None]
    assert_valid(result)


@pytest.mark.parametrize(
    ("text", "match", "replace"),
    [
        pytest.param(same_type("int32[N, 8]", "y = Mul(x, x)"), "y: Mul(x, x)", "y: x", id="right for 0 and 1"),
        pytest.param(
            model("y = Min(x, top)", "float top = {255}"), "y: Min(x, top)", "y: x", id="a far bound is dropped"
        ),
        pytest.param(
            same_type("float[32, 40000]", "y = Min(x, top)", "float top = {20}"),
            "y: Min(x, top)",
            "y: x",
            id="a bound is dropped on a large tensor",
        ),
        pytest.param(
            model("y = Where(m, x, fill)", "float fill = {-1e9}", "float[N, 4] x, bool[N, 4] m"),
            "y: Where(m, x, fill)",
            "y: Where(m, Neg(x), fill)",
            id="beside a mask",
        ),
        pytest.param(model("y = Relu(x)"), "y: Relu(x)", "y: Gather(x, [0, 1, 2, 9], axis=1)", id="it cannot run"),
        pytest.param(
            model(
                "a = Mul(x, v) b = Relu(a) c = Mul(b, w) y = Relu(c)",
                "float[4] v = {1, 2, 3, 4}, float[4] w = {-1, -2, -3, -4}",
            ),
            "y: Relu(Mul(x, w))",
            "y: Mul(Relu(x), w)",
            id="right for the first layer's weights",
        ),
    ],
)
def test_a_wrong_rule_is_stopped(text, match, replace):
    where = ["is_constant(w)"] * (", w)" in match)
    with pytest.raises(CheckError, match="the rule r is wrong"):
        rewritten(text, rules=rule(match, replace, where))


@pytest.mark.parametrize(
    ("replace", "reason"),
    [
        ("y: Add(x)", "needs the input `B`"),
        ("y, z: Relu(x)", "cannot have 2 outputs"),
        ("y: Max(x, constant(0.5))", "both float32 and float64"),
        ("y: LeakyRelu(x, alpha=[1, 2])", "`alpha` of LeakyRelu cannot be"),
        ("y: Add(x, [[1], [1, 2]])", "differ in length"),
        ("y: Softmax(x, axis=1)", "before opset 13"),
    ],
)
def test_a_node_that_onnx_would_refuse_or_misread_is_not_written(replace, reason):
    result = rewritten(softmax(1), rules=rule(SOFTMAX, replace))
    assert result.matches == 0
    assert reason in result.record.declined[0].reason


LEVELS = """g (float[K] x, float[H, W] first, float[A, B] second) => (float[A, B] y) {
    start = Size(first)  length = Size(second)  end = Add(start, length)  one = Constant <value_ints = [1]> ()
    starts = Reshape(start, one)  ends = Reshape(end, one)  axes = Constant <value_ints = [0]> ()  sizes = Shape(second)
    part = Slice(x, starts, ends, axes)
    y = Reshape(part, sizes)
}"""
SECOND_LEVEL = """version: 1
rule: second-level
match:
  y: Reshape(Slice(x, starts, ends, axes), sizes)
replace:
  y: Reshape(CHANGE(Slice(x, starts, ends, axes)), sizes)
"""


def test_an_axis_that_is_cut_into_levels_is_tried_at_their_total_length():
    (replaced,) = rewritten(LEVELS, rules=SECOND_LEVEL.replace("CHANGE", "Identity")).record.replaced
    assert not replaced.unchecked
    with pytest.raises(CheckError):
        rewritten(LEVELS, rules=SECOND_LEVEL.replace("CHANGE", "Neg"))
