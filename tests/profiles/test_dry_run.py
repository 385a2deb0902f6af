"""A dry run must accept exactly the sizes at which ONNX Runtime can run the model."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx2trtplug import graph
from onnx2trtplug.profiles.dry_run import DryRun
from onnx2trtplug.tensors.sizes import substitute
from tests.support.conversions import model_proto

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, int64 first = {0}, int64 step = {1},
    int64[2] rows_of_3 = {-1, 3}, int64[2] parts = {1, 2}, int64[4] pads = {0, 2, 0, 3}, float half = {0.5},
    float[4] doubled = {1, 1, 2, 2}"""
COUNT = "s = Shape(x) n = Gather(s, first) r = Range(first, n, step)"
MODELS = {
    "broadcast": ("float[a, 2] x, float[b, 1] w", "y = Add(x, w)"),
    "product": ("float[2, a] x, float[b, 3] w", "y = MatMul(x, w)"),
    "gemm": ("float[a, 2] x, float[3, b] w", "y = Gemm<transA = 1, transB = 1>(x, w)"),
    "einsum": ("float[2, a] x, float[b, 3] w", 'y = Einsum<equation = "...i,ij->...j">(x, w)'),
    "concat": ("float[a, 2] x, float[b, 3] w", "y = Concat<axis = -1>(x, w)"),
    "reshape": ("float[a, b] x", "y = Reshape(x, rows_of_3)"),
    "reshape like": ("float[a, 2] x, float[b] w", "s = Shape(w) y = Reshape(x, s)"),
    "expand": ("float[a] x, float[b] w", "s = Shape(w) y = Expand(x, s)"),
    "shorter fill": ("float[a] x, float[b] w", "s = Shape(x) n = Sub(s, three) y = ConstantOfShape(n)"),
    "shorter expand": ("float[a] x, float[b] w", "s = Shape(x) n = Sub(s, three) y = Expand(half, n)"),
    "window": ("float[1, b, a] x, float[1, 2, 3] w", "y = Conv<dilations = [2], pads = [1, 0]>(x, w)"),
    "table": ("float[a] x, float[b, 2] w", f"{COUNT} y = Gather(w, r)"),
    "tuples": ("float[a] x, float[b, 2] w", f"{COUNT} u = Unsqueeze(r, one) y = GatherND(w, u)"),
    "top k": ("float[b, a] x", "y, i = TopK(x, three)"),
    "split": ("float[a, b] x", "y, z = Split(x, parts)"),
    "squeeze": ("float[a, b] x", "y = Squeeze(x, zero)"),
    "reflection": ("float[b, a] x", 'y = Pad<mode = "reflect">(x, pads)'),
    "skip connection": (
        "float[1, 1, a, b] x",
        """p = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 0, 0]>(x)
        u = Resize(p, , doubled) y = Concat<axis = 1>(x, u)""",
    ),
    "sizes as floats": (
        "float[a] x, float[b] w",
        """s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) q = Sqrt(h) c = Ceil(q) n = Cast<to = 7>(c)
        z = ConstantOfShape(n) y = Add(z, w)""",
    ),
    "branch on a size": (
        "float[a] x, float[b] w",
        """s = Shape(x) c = Less(s, three) y = If(c) <then_branch = t () => (float[?] p) { p = Relu(x) },
        else_branch = e () => (float[?] q) { q = Add(x, w) }>""",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_dry_run_agrees_with_a_real_one(name):
    inputs, body = MODELS[name]
    proto = model_proto(f"g ({inputs}) => (float[] y) <{CONSTANTS}> {{ {body} }}")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    dry_run, outcomes = DryRun(model := graph.from_proto(proto)), set()
    for sizes in ({"a": a, "b": b} for a in range(1, 7) for b in range(1, 7)):
        feeds = {t.name: np.ones([substitute(size, sizes) for size in t.shape], np.float32) for t in model.graph.inputs}
        try:
            runs = bool(session.run(None, feeds))
        except Exception:  # ONNX Runtime's errors share no other base class
            runs = False
        assert (dry_run.misfit(sizes) is None) == runs, sizes
        outcomes.add(runs)
    assert outcomes == {True, False}


@settings(max_examples=20)
@given(st.integers(1, 10**9))
def test_the_cost_does_not_depend_on_the_sizes(size):
    dry_run = DryRun(graph.from_text("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"))
    assert dry_run.misfit({"n": size}) is None
    assert dry_run.largest == size * size


def test_sizes_that_depend_on_data_are_not_held_against_a_model():
    text = "g (float[a] x, int64[1, b] w) => (int64[] y) { z = NonZero(x) y = Add(z, w) }"
    assert DryRun(graph.from_text(text)).misfit({"a": 2, "b": 5}) is None
