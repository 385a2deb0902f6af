"""Models whose every operator TensorRT has, but which it refuses as they are."""

import numpy as np
import onnxruntime
import pytest
import torch

import onnx2trtplug
from tests.support.conversions import write_model
from tests.support.detection import features
from tests.support.exported import rewrite_function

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
        onnx2trtplug.convert(path, skip_rule=["elu-after-loop"])
    assert onnx2trtplug.convert(path, save_onnx=tmp_path / "new.onnx").engine.plugin_layers == 0
    found, wanted = (onnxruntime.InferenceSession(each).run(None, feeds) for each in (tmp_path / "new.onnx", path))
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-6)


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
