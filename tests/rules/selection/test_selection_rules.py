"""What PyTorch exports, through the default rules: the values, the host's waits, and that it becomes an engine."""

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx2trtplug
from onnx2trtplug.graph.data_sizes import count_host_waits
from tests.support.conversions import write_model
from tests.support.models import export, rewritten
from tests.support.selection import crowded_boxes, tied_scores

EXPORTERS = [False, pytest.param(True, marks=pytest.mark.slow)]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def rewrite_function(function, arrays, folder, dynamo):
    result = rewritten(export(Function(function), list(map(torch.tensor, arrays)), folder / "m.onnx", dynamo=dynamo))
    assert [replaced.unchecked for replaced in result.record.replaced if replaced.unchecked] == []
    return result


def copy_elements(x, y):
    x, mask = x.clone(), y > 0
    x[mask] = y[mask]
    return x


def copy_rows(x, y):
    x, mask = x.clone(), y[:, 0] > 0
    x[mask] = y[mask]
    return x


def scale_elements(x, y):
    x = x.clone()
    x[y > 0] *= 2
    return x


@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("function", [copy_elements, copy_rows, scale_elements])
def test_a_masked_assignment_needs_no_wait(tmp_path, function, dynamo):
    x, y = np.random.default_rng(0).normal(size=(2, 12, 4)).astype(np.float32)
    result = rewrite_function(function, [x, y], tmp_path, dynamo)
    assert (count_host_waits(result.model), result.plugin_nodes) == (0, [])
    for other in y, abs(y), -abs(y):
        result.assert_same(x, other)


def detect(boxes, scores):
    scores, labels = scores.max(1)
    passed = scores > 0.6
    boxes, scores, labels = boxes[passed], scores[passed], labels[passed]
    keep = torchvision.ops.nms(boxes, scores, 0.25)[:5]
    return boxes[keep], scores[keep], labels[keep]


def detect_by_class(boxes, scores):
    scores, labels = scores.max(1)
    passed = scores > 0.6
    boxes, scores, labels = boxes[passed], scores[passed], labels[passed]
    keep = torchvision.ops.batched_nms(boxes, scores, labels, 0.25)
    return boxes[keep], scores[keep], labels[keep]


def detect_among_the_best(boxes, scores):
    (passed,) = torch.where(scores[:, 0] > 0.3)
    boxes, scores = boxes[passed], scores[:, 0][passed]
    scores, best = scores.topk(torch.minimum(torch.tensor(20), scores.size(0)))
    keep = torchvision.ops.nms(boxes[best], scores, 0.25)
    return boxes[best][keep], scores[keep]


@pytest.mark.parametrize(
    ("function", "dynamo"),
    [
        (detect, False),
        (detect_by_class, False),
        (detect_among_the_best, False),
        pytest.param(detect, True, marks=pytest.mark.slow),
    ],
)
def test_a_threshold_and_suppression_wait_once(tmp_path, function, dynamo):
    random = np.random.default_rng(0)
    boxes, scores = crowded_boxes(random, 60, side=50), tied_scores(random, 60, 3)
    result = rewrite_function(function, [boxes, scores], tmp_path, dynamo)
    assert (result.record.matches["filtered-nms"], count_host_waits(result.model)) == (1, 1)
    assert len(result.run(boxes, scores)[0]) >= 5
    for factor in 1, 0.7, 0:  # Many boxes pass, then few, then none.
        result.assert_same(boxes, scores * np.float32(factor))


@settings(max_examples=20)
@given(st.sampled_from([None, 0, 1, -1]), st.lists(st.booleans(), max_size=14))
def test_compress_agrees_for_conditions_of_any_length(axis, condition):
    attribute = "" if axis is None else f"<axis = {axis}>"
    text = f"g (float[a, b] x, bool[n] condition) => (y) {{ y = Compress {attribute} (x, condition) }}"
    result = rewritten(text, check=False)
    assert "Compress" not in result.ops
    result.assert_same(np.arange(12, dtype=np.float32).reshape(3, 4), np.array(condition, bool))


SPEECH = """g (float[1, 1, n] x, float[2] settings) => (float[1, 2, ?] y) <int64 zero = {0}, int64 one = {1},
float[2, 1, 1] weights = {1, 2}, int64[2] front = {0, 1}, float[1, 4, 1] gates = {1, 2, 3, 4},
int64[1] direction = {1}, float[3] scales = {1, 1, 2}> {
    speed = Gather(settings, one)
    scaled = Mul(x, speed)
    durations = Abs(scaled)
    total = ReduceSum <keepdims = 0> (durations)
    length = Cast <to = 7> (total)
    frames = Range(zero, length, one)
    times = Cast <to = 1> (frames)
    signal = Unsqueeze(times, front)
    steps = Transpose <perm = [2, 0, 1]> (signal)
    states = LSTM <hidden_size = 1> (steps, gates, gates)
    track = Squeeze(states, direction)
    pitch = Transpose <perm = [1, 2, 0]> (track)
    longer = Resize(pitch, "", scales)
    hidden = Conv(longer, weights)
    sizes = Shape(hidden)
    speaker = ConstantOfShape(sizes)
    y = Add(hidden, speaker)
}"""
SUPPRESSION = """g (float[1, 32, 4] boxes, float[1, 2, 32] scores) => (int64[?, 3] y) <int64[1] limit = {9}> {
    y = NonMaxSuppression(boxes, scores, limit)
}"""
FIRST_DETECTIONS = """g (float[1, 32, 4] boxes, float[1, 32, 2] scores) => (float[1, ?] y) <int64[1] zero = {0},
int64[1] one = {1}> {
    count, corners, confidences, classes = EfficientNMS_TRT <max_output_boxes = 9> (boxes, scores)
    flat = Reshape(count, one)
    end = Cast <to = 7> (flat)
    y = Slice(confidences, zero, end, one)
}"""


@pytest.mark.parametrize(
    "text",
    [
        SPEECH,
        "g (float[16] x) => (int64[1, ?] y) { y = NonZero(x) }",
        "g (float[0, 3] x) => (int64[2, ?] y) { y = NonZero(x) }",
        pytest.param(SUPPRESSION, marks=pytest.mark.slow),
        pytest.param(FIRST_DETECTIONS, marks=pytest.mark.slow),
        pytest.param("g (int64[2, n] x) => (int64[2, ?] y) { y = Unique <axis = 1> (x) }", marks=pytest.mark.slow),
    ],
    ids=["speech", "nonzero", "always empty", "suppression", "count as a size", "unique"],
)
def test_it_becomes_an_engine_that_waits_once(command, tmp_path, text):
    finished = command("convert", write_model(tmp_path / "model.onnx", text))
    assert finished.status == 0, finished.err
    assert "1 in each run" in finished.out + finished.err


def detector(name):
    models = torchvision.models.detection
    sizes = {"min_size": 96, "max_size": 128, "num_classes": 3}
    if name == "RetinaNet":
        extra = torchvision.ops.feature_pyramid_network.LastLevelP6P7(256, 256)
        pyramid = {"returned_layers": [2, 3, 4], "extra_blocks": extra}
    else:
        pyramid, sizes = {}, sizes | {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 4}
    backbone = models.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None, **pyramid)
    return getattr(models, name)(backbone, **sizes).eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dynamic", "waits"),
    [("FasterRCNN", False, 4), ("MaskRCNN", True, 4), ("KeypointRCNN", False, 4), ("RetinaNet", True, 6)],
)
def test_torchvisions_detectors_build_and_agree_with_and_without_detections(tmp_path, name, dynamic, waits):
    torch.manual_seed(0)
    model, picture = detector(name), torch.rand(3, 96, 128)
    blank = torch.tensor(model.transform.image_mean)[:, None, None].expand_as(picture).contiguous()
    head = getattr(model, "roi_heads", model)
    head.score_thresh = 0
    with torch.no_grad():
        head.score_thresh = sum(float(model([image])[0]["scores"][0]) for image in (blank, picture)) / 2
        assert [len(model([image])[0]["scores"]) > 0 for image in (blank, picture)] == [False, True]
    axes = {0: {1: "height", 2: "width"}} if dynamic else None
    path = export(model, ([picture],), tmp_path / "model.onnx", dynamic=axes)
    assert onnx2trtplug.convert(path).engine.host_waits == waits
    for image in blank, picture:
        np.savez(tmp_path / "inputs.npz", x0=image.numpy())
        result = onnx2trtplug.verify(path, inputs=tmp_path / "inputs.npz")
        assert result.first_difference is None
        assert result.levels[0].outputs > 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rule"), [("MaskRCNN", "paste-masks"), ("KeypointRCNN", "find-keypoints")])
def test_the_loops_of_a_batch_of_pictures_are_replaced(tmp_path, name, rule):
    path = export(detector(name), (torch.rand(3, 3, 96, 128),), tmp_path / "model.onnx")
    assert onnx2trtplug.convert(path).rules[rule].matches == 3
