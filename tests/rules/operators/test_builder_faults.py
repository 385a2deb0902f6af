"""Models whose every operator TensorRT has, but which it refuses as they are."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import onnx2trtplug
from tests.support.conversions import write_model
from tests.support.detection import features
from tests.support.exported import rewrite_function
from tests.support.models import rewritten

LAST_RESORT = "rule: late\nlast_resort: true\nmatch: {y: Relu(x)}"
RECURRENT = """g (float[T, 1, 1] x) => (float[?, ?, ?] y)
<float[1, 3, 1] w = {1, -2, -3}, float[1, 1, 2] k = {1, -2}, int64[1] direction = {1}> {
    states = GRU <hidden_size = 1> (x, w, w)  steps = Squeeze(states, direction)  active = Elu <alpha = 0.5> (steps)
    REST }"""


@pytest.mark.parametrize(
    "rest",
    [
        "later = GRU <hidden_size = 1> (active, w, w)  y = Squeeze(later, direction)",
        "signal = Transpose(active)  filtered = Conv(signal, k)  y = Elu(filtered)",
    ],
)
def test_elu_builds_after_a_recurrent_layer(tmp_path, rest):
    path, feeds = write_model(tmp_path / "model.onnx", RECURRENT.replace("REST", rest)), {"x": features(9, 1, 1)}
    with pytest.raises(onnx2trtplug.BackendError):
        onnx2trtplug.convert(path, skip_rule=["elu-as-selu"])
    assert onnx2trtplug.convert(path, save_onnx=tmp_path / "new.onnx").engine.plugin_layers == 0
    found, wanted = (onnxruntime.InferenceSession(each).run(None, feeds) for each in (tmp_path / "new.onnx", path))
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-6)


ATTENDED = """g (float[SIZES] x) => (float[?, ?, ?] y)
<float[8, 8, 3] k = {KERNEL}, float[8] b = {1, 2, 3, 4, 5, 6, 7, 8}> {
    keys = Transpose <perm = [0, 2, 1]> (x)  scores = MatMul(keys, x)  shares = Softmax(scores)
    mixed = MatMul(x, shares)  REST }""".replace("KERNEL", ", ".join(map(str, features(8 * 8 * 3))))


@pytest.mark.parametrize(
    ("sizes", "rest"),
    [
        ("2, 8, 64", "filtered = Conv <pads = [1, 1]> (mixed, k, b)  y = Tanh(filtered)"),
        ("N, 8, T", "normed = BatchNormalization(mixed, b, b, b, b)  y = Identity(normed)"),
        ("N, 8, T", "pooled = AveragePool <kernel_shape = [3], strides = [2]> (mixed)  y = Identity(pooled)"),
    ],
)
def test_a_signal_becomes_an_image_when_the_builder_fails_on_it(tmp_path, sizes, rest):
    path = write_model(tmp_path / "model.onnx", ATTENDED.replace("SIZES", sizes).replace("REST", rest))
    with pytest.raises(onnx2trtplug.BackendError):
        onnx2trtplug.convert(path, skip_rule=["one-row-images"])
    report = onnx2trtplug.convert(path, save_onnx=tmp_path / "new.onnx")
    assert (report.rules["one-row-images"].checked, report.nodes_after) == (1, report.nodes_before + 2)
    assert "Squeeze" in [node.op_type for node in onnx.load(tmp_path / "new.onnx").graph.node]
    feeds = {"x": features(2, 8, 64)}
    found, wanted = (onnxruntime.InferenceSession(each).run(None, feeds) for each in (tmp_path / "new.onnx", path))
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)


@pytest.mark.parametrize(("named", "matches"), [([], 0), (["one-row-images"], 1)])
def test_a_rule_of_last_resort_leaves_a_model_that_builds_unless_it_is_named(tmp_path, named, matches):
    text = "g (float[1, 1, 9] x) => (float[1, 1, 8] y) <float[1, 1, 2] k = {1, 2}> { y = Conv(x, k) }"
    report = onnx2trtplug.convert(write_model(tmp_path / "model.onnx", text), rule=named)
    assert report.rules["one-row-images"].matches == matches


@pytest.mark.parametrize("rest", ["replace: {y: Relu(x)}", "fallback: true\nreplace: {y: AddScalar(x)}"])
def test_a_rule_of_last_resort_must_be_a_fallback_with_no_plugin(rest):
    with pytest.raises(onnx2trtplug.InputError, match="after the kernels are compiled"):
        rewritten("g (float[1] x) => (float[1] y) { y = Relu(x) }", rules=f"{LAST_RESORT}\n{rest}")


@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        (lambda x: torch.nn.functional.max_pool2d(x, 3, 1, 1), (2, 7, 9)),
        (lambda x: torch.nn.functional.max_pool2d(x, 2, dilation=2), (2, 7, 9)),
        (lambda x: torch.nn.functional.avg_pool1d(x, 3, 2), (2, 9)),
    ],
)
def test_pooling_with_no_batch_axis_gives_what_pytorch_does(tmp_path, pool, shape):
    rewrite_function(pool, [features(*shape)], tmp_path)
    assert onnx2trtplug.convert(tmp_path / "model.onnx").rules["unbatched-pooling"].matches == 1
