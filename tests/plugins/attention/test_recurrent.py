import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.kernels import compile_plugin, plugin_class
from tests.support.lowered_attention import node_model, normal

Recurrent = plugin_class("RecurrentAttention")


def inputs_for(queries, states, decays, rates, dtype, tokens=3):
    """There are two key heads of 5 elements. Values have 35, so that two programs share a state."""
    random = np.random.default_rng(0)
    q, k, v = (normal(random, 2, tokens, width) / 3 for width in (queries * 5, 10, states * 35))
    decay, rate = (
        random.random((2, tokens, width)) * sign if width else None for width, sign in ((decays, -1), (rates, 1))
    )
    q, k, v, decay, rate = (None if array is None else array.astype(dtype) for array in (q, k, v, decay, rate))
    return [q, k, v, normal(random, 2, states, 5, 35) if decays else None, decay, rate]


@pytest.mark.parametrize(
    ("rule", "queries", "states", "decays", "rates", "dtype", "tokens"),
    [
        ("linear", 2, 2, 0, 0, float32, 3),
        ("gated", 4, 2, 10, 0, float16, 3),
        ("delta", 2, 2, 0, 1, bfloat16, 2),
        ("gated_delta", 2, 4, 4, 4, float32, 3),
        ("gated_delta", 2, 2, 2, 2, float32, 0),
        ("gated_delta", 2, 2, 10, 2, float32, 13),
    ],
)
def test_agrees_with_onnxs_implementation(run_plugin, rule, queries, states, decays, rates, dtype, tokens):
    inputs = inputs_for(queries, states, decays, rates, dtype, tokens)
    settings = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": states * (states > 2), "update_rule": rule}
    model, fed = node_model("LinearAttention", inputs, 3, opset=29, **settings)
    has_history = tokens < 5  # a longer sequence with no history is loaded ahead
    plugin = Recurrent(query_heads=queries, value_heads=states, output_history=has_history)
    expected = ReferenceEvaluator(model).run(None, fed)[: 2 + has_history]
    for results in (run_plugin(plugin, *inputs, dynamic=True), plugin.reference_outputs(inputs)):
        for wanted, actual in zip(expected, results, strict=True):
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(
                actual.astype(float), wanted.astype(float), atol=1e-5 if dtype == float32 else 1e-2
            )


def test_the_kernels_compile():
    inputs, dynamic = inputs_for(4, 2, 10, 2, float16), {at: [0] if at == 3 else [0, 1] for at in range(6)}
    assert len(compile_plugin(Recurrent(query_heads=4, value_heads=2), *inputs, dynamic=dynamic).kernels) == 2
