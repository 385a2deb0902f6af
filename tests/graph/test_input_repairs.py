import numpy as np
import torch
import torchvision

import onnx2trtplug
from onnx2trtplug import graph
from tests.support.conversions import write_model
from tests.support.detection import features
from tests.support.models import run

ROI_ALIGN = """g (float[1, 2, 9, 9] x, float[12, 4] boxes, int64[12] images) => (float[12, 2, 2, 2] y) {
    y = RoiAlign <output_height = 2, output_width = 2> (x, boxes, images) }"""


def inferred(text):
    model = graph.from_text(text)
    graph.infer(model)
    return model


def test_boxes_that_end_before_they_start_have_no_samples():
    x, boxes = features(1, 2, 9, 9), np.float32([[1, 1, 7, 6], [8, 1, 1, 6], [1, 8, 7, 1]] * 4)
    (y,) = run(inferred(ROI_ALIGN), x, boxes, np.zeros(12, np.int64))
    wanted = torchvision.ops.roi_align(torch.tensor(x), [torch.tensor(boxes[:1])], 2, aligned=True)
    np.testing.assert_allclose(y[:3], np.concatenate([wanted, np.zeros((2, 2, 2, 2))]), atol=1e-5)


def test_verify_compares_outputs_on_generated_boxes(tmp_path):
    level = onnx2trtplug.verify(write_model(tmp_path / "m.onnx", ROI_ALIGN)).levels[0]
    assert (level.outputs, level.unchecked, level.differences) == (1, [], [])


def test_int32_indices_are_read_as_int64():
    model = inferred("g (float[3] x, int32[2, 1] at) => (float[2] y) { y = GatherND(x, at) }")
    assert run(model, np.float32([5, 6, 7]), np.int32([[2], [0]]))[0].tolist() == [7, 5]
