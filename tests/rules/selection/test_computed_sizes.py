"""Models in which data decides a size, spelled in the ways that TensorRT's builder cannot take as they are."""

import re

import numpy as np
import onnxruntime
import pytest
import torch

import onnx2trtplug
from onnx2trtplug.errors import Unsupported
from onnx2trtplug.graph.data_sizes import count_host_waits
from tests.support.conversions import write_model
from tests.support.detection import features
from tests.support.exported import exporters, rewrite_function
from tests.support.indexing import integers
from tests.support.models import rewritten

slow = pytest.mark.slow


def waits_in_engine(folder):
    return onnx2trtplug.convert(folder / "model.onnx").engine.host_waits


@pytest.mark.parametrize(("axis", "is_dynamic"), [(0, True), (1, True), (1, False), (-1, False)])
def test_repeating_by_durations_is_one_gather(tmp_path, axis, is_dynamic):
    length = 7 if is_dynamic else 5
    arrays = [features(5, 5, 5), integers((5,), 1, 3)]
    others = [
        features(*(length if at == axis % 3 else 5 for at in range(3))),
        np.array([0, 2, 0, 0, 3, 1, 0][-length:]),
    ]
    axes = {0: {axis: "tokens"}, 1: {0: "tokens"}} if is_dynamic else None
    rewrite_function(lambda x, counts: x.repeat_interleave(counts, axis), arrays, tmp_path, dynamic=axes)
    report = onnx2trtplug.rewrite(tmp_path / "model.onnx", tmp_path / "rewritten.onnx")
    assert (report.rules["repeat-interleave"].matches, report.rules["repeat-interleave"].unchecked) == (1, [])
    np.savez(tmp_path / "inputs.npz", x0=others[0], x1=others[1])
    result = onnx2trtplug.verify(tmp_path / "model.onnx", inputs=tmp_path / "inputs.npz")
    assert (result.first_difference, result.levels[0].outputs) == (None, 1)


def repeat_by_durations(x):
    return x.repeat_interleave((x[:, 0].abs() * 2).long(), 0)


def resize_to_a_given_size(x, sides):
    return torch.nn.functional.interpolate(x, list(sides.long()), mode="bilinear")


def crop_to_a_box(x, box):
    box = box.long()
    return x[box[0] : box[1]]


def cut_off_padding(x, mask):
    return x[:, : mask.sum(1).max()]


def mask_by_lengths(x, lengths):
    return x * (torch.arange(lengths.max()) < lengths[:, None])


def choose_the_best(scores):
    passed = scores[scores > 0]
    return passed.softmax(0), passed.argmax()


@pytest.mark.parametrize(
    ("function", "arrays", "waits"),
    [
        pytest.param(repeat_by_durations, [features(12, 3)], 1, marks=slow),
        (resize_to_a_given_size, [features(1, 2, 4, 4), np.float32([6, 9])], 2),
        pytest.param(crop_to_a_box, [features(9, 3), np.float32([2, 7])], 2, marks=slow),
        pytest.param(cut_off_padding, [features(2, 6), integers((2, 6), 0, 2)], 1, marks=slow),
        (mask_by_lengths, [features(2, 6), np.array([6, 4])], 1),
        pytest.param(choose_the_best, [features(16)], 1, marks=slow),
    ],
)
def test_it_becomes_an_engine_whose_waits_are_counted(tmp_path, function, arrays, waits):
    rewrite_function(function, arrays, tmp_path)
    assert waits_in_engine(tmp_path) == waits


def count_ids(ids):
    return ids.new_zeros(ids.max() + 1).scatter_add(0, ids, torch.ones_like(ids))


def repeat_by_counts(x, counts):
    return x.repeat_interleave(counts, 0)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (count_ids, [np.arange(65) // 9]),
        (cut_off_padding, [features(4, 32), np.arange(32) < np.array([[3], [20], [0], [9]])]),
        pytest.param(cut_off_padding, [features(4, 32), integers((4, 32), 0, 2)], marks=slow),
        pytest.param(repeat_by_counts, [features(65, 2), integers((65,), 0, 3)], marks=slow),
    ],
)
def test_a_size_may_follow_from_a_static_input_that_is_too_long_for_a_shape(tmp_path, function, arrays):
    rewrite_function(function, arrays, tmp_path)
    assert waits_in_engine(tmp_path) == 1


def valid_frames(x, lengths):
    return x[:, : lengths.max()][torch.arange(lengths.max()) < lengths[:, None]]


def positive_rows_after_repeating(x, lengths):
    rows = x.repeat(lengths.max(), 1)
    return rows[rows[:, 0] > 0]


def count_frames(x, lengths):
    is_valid = torch.arange(lengths.max()) < lengths[:, None]
    _, inverse, counts = is_valid.long().flatten().unique(return_inverse=True, return_counts=True)
    return x[:, :1] * counts[inverse]


@pytest.mark.parametrize("lengths", [[3, 0, 5], [0, 0, 0]])
@pytest.mark.parametrize("function", [valid_frames, positive_rows_after_repeating, count_frames])
def test_choosing_from_a_tensor_of_computed_size(tmp_path, function, lengths):
    axes, others = {0: {0: "batch"}, 1: {0: "batch"}}, [features(3, 6), np.array(lengths)]
    result = rewrite_function(function, [features(2, 6), np.array([6, 4])], tmp_path, others, dynamic=axes)
    assert "BoundedSizePlugin" in [node.op for node in result.plugin_nodes]
    if any(lengths):
        assert waits_in_engine(tmp_path) == 3


def test_a_tensor_past_its_bound_is_not_cut_short(tmp_path):
    rewrite_function(valid_frames, [features(2, 6), np.array([6, 4])], tmp_path)
    result = rewritten(tmp_path / "model.onnx", parameters={"bounded-size.most_elements": 10})
    assert result.run(features(2, 6), np.array([5, 4]))[0].shape == (9,)
    with pytest.raises(Unsupported, match="Reshape"):
        result.run(features(2, 6), np.array([6, 4]))


def test_lengths_stay_a_shape_if_their_values_have_a_range(tmp_path):
    rewrite_function(mask_by_lengths, [features(1, 6), np.array([6])], tmp_path)
    assert onnx2trtplug.convert(tmp_path / "model.onnx", dim=["x1[0]=6"]).engine.host_waits == 0


@pytest.mark.parametrize("count", ["K", pytest.param("5", marks=slow)])
def test_the_number_of_true_elements_may_have_to_equal_another_size(tmp_path, count):
    text = f"""g (float[16] x, float[{count}] values) => (float[16] y) {{
        positions = NonZero(x)
        found = Transpose(positions)
        y = ScatterND(x, found, values) }}"""
    write_model(tmp_path / "model.onnx", text)
    assert waits_in_engine(tmp_path) == 1


def transform_chosen_rows(x):
    x, mask = x.clone(), x[..., 0] > 0
    x[mask] = x[mask].cumsum(1)
    return x


@slow
def test_assigning_to_chosen_rows_waits_once(tmp_path):
    rewrite_function(transform_chosen_rows, [features(2, 6, 4)], tmp_path, [-abs(features(2, 6, 4))], dynamo=True)
    rewrite_function(transform_chosen_rows, [features(2, 6, 4)], tmp_path, dynamo=True)
    assert waits_in_engine(tmp_path) == 1


def mean_of_each_graph(x, graphs):
    count = graphs.max() + 1 if torch.jit.is_tracing() else int(graphs.max()) + 1
    return x.new_zeros(count).scatter_add(0, graphs, x) / x.new_zeros(count).scatter_add(0, graphs, torch.ones_like(x))


@exporters
def test_zeros_of_a_computed_size_are_checked_as_zeros(tmp_path, dynamo):
    result = rewrite_function(mean_of_each_graph, [features(12), np.arange(12) // 4], tmp_path, dynamo=dynamo, opset=18)
    assert [node.plugin.from_zeros for node in result.plugin_nodes] == [True, True]


EACH_IMAGE = """g (float[batch, 16] x) => (float[?] y) <float zero = {0}, float[0] none = {}> {
    count = Shape <end = 1> (x)
    y = Loop(count, "", none) <body = one (int64 step, bool going, float[?] earlier) => (bool goes_on, float[?] all) {
        row = Gather(x, step)
        mask = Greater(row, zero)
        passed = CHOICE
        all = Concat <axis = 0> (earlier, passed)
        goes_on = Identity(going)
    }>
}"""


@pytest.mark.parametrize("choice", ["Compress(row, mask)", "Where(mask, row, zero)"])
def test_a_loop_whose_sizes_change_is_unrolled_for_a_fixed_batch(tmp_path, choice):
    path = write_model(tmp_path / "model.onnx", EACH_IMAGE.replace("CHOICE", choice))
    report = onnx2trtplug.convert(path, dim=["batch=3"])
    assert report.control_flow["Loop with changing sizes unrolled"].checked == 1
    result = onnx2trtplug.verify(path, dim=["batch=3"])
    assert (result.first_difference, result.levels[0].outputs) == (None, 1)


def test_a_loop_over_a_dynamic_batch_names_the_remedy(command, tmp_path):
    finished = command("convert", write_model(tmp_path / "m.onnx", EACH_IMAGE.replace("CHOICE", "Compress(row, mask)")))
    assert finished.status == 2
    assert "--dim gives the batch one size" in finished.err


IF_ANY = """g (float[N] x) => (float[?] y) <float zero = {0}, int64 none = {0}, float[LENGTH] other = {VALUES}> {
    mask = Greater(x, zero)
    ones = Cast <to = 7> (mask)
    count = ReduceSum <keepdims = 0> (ones)
    found = Greater(count, none)
    y = If(found) <then_branch = some () => (float[?] a) { a = Compress(x, mask) },
                   else_branch = nothing () => (float[?] b) { b = Identity(other) }>
}"""


@pytest.mark.parametrize("values", ["", "7"])
def test_a_test_for_any_true_element_goes_only_if_it_has_no_effect(values):
    result = rewritten(IF_ANY.replace("LENGTH", str(len(values))).replace("VALUES", values))
    assert (("If" in result.ops), count_host_waits(result.model)) == (bool(values), 1)
    for x in [1, -2, 3], [-1, -2]:
        result.assert_same(np.float32(x))


@pytest.mark.parametrize("outputs", ["states, last", '"", last', "states, hidden, last"])
def test_a_recurrent_cell_builds_inside_a_branch(tmp_path, outputs):
    text = f"""g (float[T, 2, 1] x, bool c) => (float[1, 2, 1] y)
    <float[1, 4, 1] w = {{1, 2, 3, 4}}, int64[1] t = {{0}}> {{
        y = If(c) <then_branch = step () => (float[1, 2, 1] last) {{ {outputs} = LSTM <hidden_size = 1> (x, w, w) }},
                   else_branch = skip () => (float[1, 2, 1] most) {{ most = ReduceMax(x, t) }}> }}"""
    path, feeds = write_model(tmp_path / "model.onnx", text), {"x": features(5, 2, 1), "c": np.array(True)}
    assert onnx2trtplug.convert(path, save_onnx=tmp_path / "new.onnx").rules["recurrent-state"].matches == 1
    found, wanted = (onnxruntime.InferenceSession(each).run(None, feeds) for each in (tmp_path / "new.onnx", path))
    np.testing.assert_array_equal(found, wanted)


def test_a_recurrent_layer_with_lengths_builds_in_16_bits(tmp_path):
    text = """g (float[T, B, 1] x, int32[B] lengths) => (float[T, 1, B, 1] y) <float[1, 3, 1] w = {1, 2, 3}> {
        y = GRU <hidden_size = 1> (x, w, w, "", lengths) }"""
    report = onnx2trtplug.convert(write_model(tmp_path / "model.onnx", text), precision="fp16")
    assert list(report.precision.float32) == ["an operator with no float16 form"]


def test_memory_is_not_reserved_for_the_longest_possible_sound(command, tmp_path):
    text = """g (float[N] durations) => (float[?] y) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum <keepdims = 0> (durations)
        length = Cast <to = 7> (total)
        frames = Range(zero, length, one)
        times = Cast <to = 1> (frames)
        phases = CumSum(times, zero)
        y = Sin(phases) }"""
    finished = command("convert", write_model(tmp_path / "model.onnx", text), "--verbose")
    reserved = re.findall(r"Total Activation Memory: (\d+) bytes", finished.out + finished.err)
    assert int(reserved[-1]) < 2**24
