"""An If whose branches share the batch and differ in a length, as those of a merged decoder do."""

import numpy as np
import onnxruntime
import pytest

from onnx2trtplug import convert, graph
from onnx2trtplug.building.shared_sizes import hide_shared_sizes
from tests.support.conversions import write_model

MERGED = """g (float[batch, seq, 4] x, float[batch, past, 4] cache, bool[1] cached) => (float[batch, total, 4] y) {
    y = If(cached) <
        then_branch = later () => (float[batch, ?, 4] a) { new = Relu(x) a = Concat<axis = 1>(cache, new) },
        else_branch = first () => (float[batch, ?, 4] b) { b = Relu(x) }>
}"""


def test_a_merged_decoder_builds_with_default_ranges(tmp_path):
    report = convert(write_model(tmp_path / "m.onnx", MERGED))
    assert report.engine.outputs["y"].shape == [-1, -1, 4]


@pytest.mark.parametrize("shape", [(1, 1, 4), (2, 7, 4), (3, 0, 4)])
def test_the_changed_branch_gives_the_same_result(tmp_path, shape):
    model = graph.load(write_model(tmp_path / "m.onnx", MERGED))
    graph.infer(model)
    assert not hide_shared_sizes(model, ["another error"])
    assert hide_shared_sizes(model, ["CHECK(static_cast<size_t>(i) < op->input_size()) failed."])
    graph.save(model, tmp_path / "changed.onnx")
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "changed.onnx")
    (y,) = session.run(None, {"x": x, "cache": x, "cached": np.array([False])})
    np.testing.assert_array_equal(y, np.maximum(x, 0), strict=True)
