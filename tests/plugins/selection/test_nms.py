import numpy as np
import pytest

from onnx2trtplug.errors import BackendError
from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.kernels import compile_plugin, plugin_class
from tests.support.selection import crowded_boxes, run_node, tied_scores

NMS = plugin_class("NonMaxSuppressionPlugin")
ALL = 2**63 - 1
DYNAMIC = {0: {0: "images", 1: "boxes"}, 1: {0: "images", 1: "classes", 2: "boxes"}}


def inputs(images, classes, count, limit=ALL, iou=0.5, score=None, side=100):
    random = np.random.default_rng(count)
    numbers = np.array([limit]), np.array([iou], float32), None if score is None else np.array([score], float32)
    return [crowded_boxes(random, images, count, side=side), tied_scores(random, images, classes, count), *numbers]


def assert_like_onnx(run, arrays, dtype=float32, centred=0, constants=(2, 3, 4), **options):
    plugin, given = NMS(center_point_box=centred), [*(array.astype(dtype) for array in arrays[:2]), *arrays[2:]]
    (expected,) = run_node("NonMaxSuppression", *arrays, center_point_box=centred)
    for (result,) in run(plugin, *given, constants=constants, **options), plugin.reference_outputs(given):
        np.testing.assert_array_equal(result, expected, strict=True)
    return expected


@pytest.mark.parametrize(("dtype", "centred"), [(float32, 0), (float16, 1), (bfloat16, 0)])
def test_order_and_ties_over_images_and_classes(run_plugin, dtype, centred):
    kept = assert_like_onnx(run_plugin, inputs(2, 2, 50, 15, 0.25, 0.25), dtype, centred)
    assert len(kept) > 20


@pytest.mark.parametrize("limit", [ALL, 17])
def test_a_row_that_is_long_enough_to_settle_boxes_in_parallel(run_plugin, sorting, limit):
    assert_like_onnx(run_plugin, inputs(1, 1, 300, limit, 0.25, side=60))


def test_limit_and_thresholds_may_be_computed(run_plugin, either_method):
    assert len(assert_like_onnx(run_plugin, inputs(1, 2, 40, 7, 0, 0.5), constants=())) == 14


def test_a_chain_in_which_each_box_suppresses_the_next(run_plugin, either_method):
    left = np.arange(150, dtype=float32)[None, :, None]
    arrays = [left * [1, 0, 1, 0] + [0, 0, 4, 1], -left.reshape(1, 1, -1), *inputs(1, 1, 1)[2:]]
    arrays[0] = arrays[0].astype(float32)
    assert assert_like_onnx(run_plugin, arrays)[:, 2].tolist() == list(range(0, 150, 2))


@pytest.mark.parametrize(("part", "whole"), [(3, 10), (1, 2), (1, 3), (7, 10)])
def test_an_overlap_next_to_the_threshold_is_rounded_as_a_quotient_is(run_plugin, part, whole):
    widths = np.random.default_rng(0).uniform(1, 99, (16, 1)).astype(float32) * np.float32([whole, part])
    tops = np.arange(32) // 2
    boxes = np.stack([0 * tops, tops, widths.ravel(), tops + 1], -1)[None].astype(float32)
    threshold, counts = np.float32(part / whole), set()
    for iou in threshold, np.nextafter(threshold, np.float32(0)):
        arrays = [boxes, np.ones((1, 1, 32), float32), *inputs(1, 1, 1, iou=iou)[2:]]
        counts.add(len(assert_like_onnx(run_plugin, arrays)))
    assert len(counts) == 2


def test_the_widest_masks_with_only_the_best_candidates(run_plugin):
    boxes, scores, *numbers = inputs(1, 1, 260, iou=0.25, side=60)
    best = np.argsort(-scores[0, 0], stable=True)[:90]
    (expected,) = run_node("NonMaxSuppression", boxes[:, best], scores[..., best], *numbers)
    assert run_plugin(NMS(top_k=90), boxes, scores, *numbers)[0][:, 2].tolist() == best[expected[:, 2]].tolist()


@pytest.mark.parametrize("centred", [0, 1])
def test_inverted_and_empty_boxes(run_plugin, either_method, centred):
    arrays = inputs(1, 1, 140, iou=0.1)
    arrays[0] = np.random.default_rng(0).integers(-6, 7, arrays[0].shape).astype(float32)
    assert_like_onnx(run_plugin, arrays, centred=centred)


def test_a_nan_score_is_never_chosen_and_a_box_that_is_not_finite_overlaps_nothing(run_plugin, either_method):
    boxes = np.array([[[0, 0, 2, 2]] * 3 + [[0, np.nan, 2, 2], [-np.inf, 0, np.inf, 2]]], float32)
    arrays = [boxes, np.array([[[np.nan, -np.inf, -np.inf, 1, 2]]], float32), *inputs(1, 1, 1)[2:]]
    for (result,) in run_plugin(NMS(), *arrays), NMS().reference_outputs(arrays):
        assert result[:, 2].tolist() == [4, 3, 1]


def test_no_boxes_no_images_and_no_passing_score(run_plugin, either_method):
    run = run_plugin.prepare(NMS(), *inputs(1, 1, 9, score=2), dynamic=DYNAMIC, constants=[2])
    assert len(run(*inputs(2, 2, 9, score=0))[0]) > 0
    for shape in (2, 2, 9), (1, 2, 0), (0, 2, 9), (1, 0, 9):
        assert run(*inputs(*shape, score=2))[0].shape == (0, 3)


def test_without_a_limit_nothing_is_kept(run_plugin, either_method):
    assert run_plugin(NMS(), *inputs(1, 1, 9)[:2])[0].shape == (0, 3)


def test_boxes_that_do_not_match_the_scores_fail_the_call(run_plugin):
    run = run_plugin.prepare(NMS(), *inputs(1, 1, 9), dynamic={0: {1: "boxes"}, 1: {2: "scores"}})
    with pytest.raises(BackendError, match="the boxes do not match the scores"):
        run(inputs(1, 1, 8)[0], *inputs(1, 1, 9)[1:])


@pytest.mark.slow
def test_every_round_under_the_interpreter(run_interpreted):
    assert_like_onnx(run_interpreted, inputs(1, 1, 2100, iou=0.25, side=200))


def test_many_boxes(run_on_gpu):
    run = run_on_gpu.prepare(NMS(), *inputs(1, 1, 9, score=0), dynamic=DYNAMIC)
    edges = [(1, 3, count) for count in (1, 33, 256, 257, 1024, 1025)]
    for shape in *edges, (1, 1, 4500), (2, 2, 3000), (1, 1, 30_000), (3, 80, 2000), (2, 80, 200), (300, 300, 2):
        for limit, score in (ALL, -1), (50, 0.5):
            arrays = inputs(*shape, limit, 0.25, score, side=300)
            np.testing.assert_array_equal(run(*arrays)[0], run_node("NonMaxSuppression", *arrays)[0])


def test_it_compiles():
    assert compile_plugin(NMS(), *inputs(1, 1, 200, score=0)).size_tensors == 1


@pytest.mark.slow
def test_it_compiles_for_long_rows(sorting):
    assert len(compile_plugin(NMS(), *inputs(1, 1, 200, score=0)).kernels) == 8
