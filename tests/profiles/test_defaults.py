"""Default ranges: each test also runs the model in ONNX Runtime at the min, opt and max that it gets."""

import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from onnx2trtplug import InputError, convert, graph
from onnx2trtplug.options import Options
from onnx2trtplug.profiles.defaults import add_defaults, dimension_ranges
from onnx2trtplug.profiles.requests import apply_shape_options
from onnx2trtplug.tensors.sizes import substitute
from tests.support.conversions import model_proto, write_model

CASES = Path(__file__).parents[3] / "shared" / "cases"


def decoder(past="past", total="total", rows=4096):
    """Attention over a KV cache, with a mask for all positions and a table of them."""
    return f"""g (float[batch, 1, seq, 2] x, float[batch, "{total}"] mask, float[batch, 1, "{past}", 2] cache,
                  float[{rows}, 2] table) => (float[] y, float[] keys)
        <int64[2] axes = {{1, 2}}, int64[1] rows = {{0}}> {{
        start = Shape<start = 2, end = 3>(cache)  count = Shape<start = 2, end = 3>(x)  end = Add(start, count)
        positions = Slice(table, start, end, rows)  new = Add(x, positions)
        keys = Concat<axis = 2>(cache, new)  turned = Transpose<perm = [0, 1, 3, 2]>(keys)
        scores = MatMul(new, turned)  bias = Unsqueeze(mask, axes)  y = Add(scores, bias) }}"""


def model(inputs, body):
    return f"g ({inputs}) => (float[] y) {{ {body} }}"


def choose(text, **options):
    loaded, warnings = graph.from_text(text), []
    requests = add_defaults(loaded, apply_shape_options(loaded, Options.of(options)), warnings)
    return loaded, dimension_ranges(loaded, requests)[0], warnings


def ranges_that_run(text, **options):
    loaded, ranges, warnings = choose(text, **options)
    assert not warnings
    session = onnxruntime.InferenceSession(model_proto(text).SerializeToString())
    for which in range(3):
        sizes = {name: each[which] for name, each in ranges.items()}
        shapes = {tensor: [substitute(size, sizes) for size in tensor.shape] for tensor in loaded.graph.inputs}
        session.run(None, {tensor.name: np.zeros(shape, tensor.dtype) for tensor, shape in shapes.items()})
    return {name: str(each) for name, each in ranges.items()}


@pytest.mark.parametrize(("past", "total"), [("past", "total"), ("s1", "s2"), ("past_length", "past_length + 1")])
def test_a_kv_cache_starts_empty_and_the_total_length_is_past_plus_new(past, total):
    ranges = ranges_that_run(decoder(past, total), dim="batch=1")
    assert ranges == {"seq": "1:128:512", past: "0:128:512", total: "1:256:1024"}


@pytest.mark.parametrize(
    ("dim", "expected"),
    [
        ("past=0:1000:2000", {"seq": "1:128:512", "total": "1:1128:2512"}),
        ("seq=1:4:8", {"past": "0:128:512", "total": "1:132:520"}),
        ("total=1:256:2048", {"seq": "1:128:512", "past": "0:128:1536"}),
        ("total=1:64:256", {"seq": "1:32:128", "past": "0:32:128"}),
        ("seq=1,total=2:9:100", {"past": "1:8:99"}),
        ("past=0", {"seq": "1:128:512", "total": "1:128:512"}),
    ],
)
def test_the_other_lengths_follow_those_that_are_given(dim, expected):
    assert expected.items() <= ranges_that_run(decoder(), dim=f"batch=1,{dim}").items()


@pytest.mark.parametrize(
    ("dim", "expected"),
    [
        ("batch=1", {"seq": "1:128:224", "past": "0:128:224", "total": "1:256:448"}),
        ("batch=1,seq=1", {"total": "1:128:448", "past": "0:127:447"}),
        ("batch=1,past=0:200:447", {"seq": "1", "past": "0:200:447", "total": "1:201:448"}),
    ],
)
def test_past_and_new_tokens_share_a_table_of_positions(dim, expected):
    assert ranges_that_run(decoder(rows=448), dim=dim) == expected


def test_axes_that_must_be_equal_follow_one_another_whatever_their_names():
    text = model("float[?, ?] x, float[?, ?] mask", "y = Mul(x, mask)")
    expected = {"x[0]": "1:8:32", "x[1]": "3:20:700", "mask[0]": "1:8:32", "mask[1]": "3:20:700"}
    assert ranges_that_run(text, dim="mask[1]=3:20:700") == expected


def test_a_feature_map_follows_its_image():
    body = "p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x) y = Add(p, prior)"
    ranges = ranges_that_run(model("float[1, 1, h, w] x, float[1, 1, rows, columns] prior", body))
    assert ranges == {"h": "64:256:1024", "w": "64:256:1024", "rows": "16:64:256", "columns": "16:64:256"}


def test_a_product_of_unnamed_axes_ties_batch_to_batch_and_length_to_length():
    body = "s = Constant<value_ints = [-1]>() p = Reshape(x, s) q = Reshape(mask, s) y = Mul(p, q)"
    ranges = ranges_that_run(model("float[?, ?] x, float[?, ?] mask", body), dim="x[0]=1:3:5,x[1]=2:20:70")
    assert (ranges["mask[0]"], ranges["mask[1]"]) == ("1:3:5", "2:20:70")


def test_the_mask_of_an_image_gets_the_sizes_of_an_image():
    text = model("float[1, 3, h, w] x, float[1, rows, columns] mask", "m = ReduceMax(mask) y = Mul(x, m)")
    assert set(ranges_that_run(text).values()) == {"64:256:1024"}


def test_a_recurrent_layer_takes_time_first_and_its_state_follows_the_batch():
    inputs = "float[t, n, 1] x, float[1, 2, 1] w, float[1, 2, 2] r, float[1, m, 2] state"
    text = model(inputs, "y = RNN<hidden_size = 2>(x, w, r, , , state)")
    assert ranges_that_run(text) == {"t": "1:128:512", "n": "1:8:32", "m": "1:8:32"}


def test_audio_lasts_seconds():
    body = "k = Constant<value_ints = [1]>() u = Unsqueeze(x, k) y = Conv<strides = [320]>(u, w)"
    assert ranges_that_run(model("float[b, n] x, float[2, 1, 500] w", body)) == {"b": "1:1:8", "n": "500:80000:480000"}


def test_a_signal_that_is_transformed_in_frames_is_audio():
    text = """g (float[b, n] x) => (float[] y) <int64[2, 2, 1] frames = {0, 1, 2, 3}> {
        cut = Gather <axis = -1> (x, frames)  y = DFT <axis = 2> (cut) }"""
    assert ranges_that_run(text) == {"b": "1:1:8", "n": "400:80000:480000"}


def test_a_short_signal_is_not_taken_for_audio():
    text = model("float[b, 1, n] x, float[2, 1, 5] w", "y = Conv<strides = [2]>(x, w)")
    assert ranges_that_run(text) == {"b": "1:8:32", "n": "5:128:512"}


def test_a_length_that_the_model_fixes_is_found_although_1_would_broadcast():
    body = "c = Conv<strides = [2], pads = [1, 1]>(x, w) y = Add(c, positions)"
    text = model("float[1, features, n] x, float[1, 80, 3] w, float[1500] positions", body)
    assert ranges_that_run(text) == {"features": "80", "n": "3000"}


def test_sides_are_multiples_of_the_models_window():
    body = "s = Constant<value_ints = [0, 0, 0, -1, 7]>() y = Reshape(x, s)"
    assert ranges_that_run(model("float[1, 1, h, w] x", body)) == dict.fromkeys("hw", "224:224:1120")


def test_the_batch_shrinks_until_tensorrt_can_hold_every_tensor():
    text = model("float[b, 3, h, w] x, float[256, 3, 1, 1] k", "y = Conv(x, k)")
    assert {name: each.max for name, each in choose(text)[1].items()} == {"b": 4, "h": 1024, "w": 1024}


def test_without_a_usable_default_the_error_has_an_option_to_paste():
    text = model("float[1, 1, h, w] x, float[2560, 2] k", "f = Flatten(x) y = MatMul(f, k)")
    with pytest.raises(InputError, match=r"No default range.*MatMul.*--dim") as caught:
        choose(text)
    ranges_that_run(text, dim=shlex.split(str(caught.value).rpartition("--dim")[2])[0])


def test_the_sides_that_are_offered_for_a_stored_area_fit_every_level():
    body = """f = Flatten(x) a = MatMul(f, k) p = MaxPool<kernel_shape = [16, 16], strides = [16, 16]>(x)
        g = Flatten(p) b = MatMul(g, l) y = Add(a, b)"""
    text = model("float[n, 1, h, w] x, float[20480, 2] k, float[80, 2] l", body)
    with pytest.raises(InputError, match="exported for one size of image") as caught:
        choose(text)
    assert shlex.split(str(caught.value).rpartition("--dim")[2]) == ["n=1:8:32,h=128,w=160"]
    assert ranges_that_run(text, dim="h=128,w=160") == {"n": "1:8:32"}


INDEXED_MASK = """zero = Constant<value_int = 0>() one = Constant<value_int = 1>() last = Constant<value_ints = [-1]>()
    b = Shape<end = 1>(x) s = Shape<start = 1>(x) p = Shape<start = 1>(cache) t = Add(s, p)
    count = Squeeze(b) total = Squeeze(t) rows = Range(zero, count, one) columns = Range(zero, total, one)
    column = Unsqueeze(rows, last) both = Concat<axis = 0>(b, t) i = Expand(column, both) j = Expand(columns, both)
    i1 = Unsqueeze(i, last) j1 = Unsqueeze(j, last) places = Concat<axis = -1>(i1, j1) y = GatherND(mask, places)"""


def test_a_mask_that_is_indexed_by_positions_covers_them_whatever_its_axes_are_called():
    ranges = ranges_that_run(model("float[s0, s1] x, float[s2, s3] mask, float[s0, s4] cache", INDEXED_MASK))
    assert ranges == {"s0": "1:8:32", "s1": "1:128:512", "s2": "1:8:32", "s3": "2:256:1024", "s4": "1:128:512"}


def test_sizes_do_not_grow_until_their_indices_are_too_many_to_check():
    text = model("float[2, n] x, float[2, n] mask, float[2, 4] cache", INDEXED_MASK)
    with pytest.raises(InputError, match="No default range"):
        choose(text)


def test_attention_between_pixels_leaves_a_batch_and_the_length_of_the_prompt():
    body = """s = Constant<value_ints = [0, -1, 1]>() q = Reshape(x, s) k = Transpose<perm = [0, 2, 1]>(q)
        a = MatMul(q, k) v = MatMul(a, q) y = MatMul(v, prompt)"""
    ranges = choose(model("float[b, 1, h, w] x, float[b, 1, tokens] prompt", body))[1]
    assert {name: each.max for name, each in ranges.items()} == {"b": 4, "h": 128, "w": 128, "tokens": 512}


@pytest.mark.parametrize(
    "counted", ["padded = Equal(mask, one) real = Not(padded) m = Cast<to = 7>(real)", "m = Cast<to = 7>(mask)"]
)
def test_positions_that_are_counted_from_a_mask_stay_within_their_table(counted):
    text = f"""g (int64[batch, seq] mask) => (float[] y) <int64 one = {{1}}, float[6] table = {{1, 2, 3, 4, 5, 6}}> {{
        {counted} sums = CumSum(m, one) kept = Mul(sums, m) places = Add(kept, one) y = Gather(table, places) }}"""
    assert ranges_that_run(text) == {"batch": "1:8:32", "seq": "1:4:4"}


@pytest.mark.parametrize("axes", ["b, 3, t, h, w", "b, t, 3, h, w", "b, t, h, w, 3"])
def test_a_video_has_few_frames_of_the_size_of_a_picture(axes):
    ranges = choose(model(f"float[{axes}] x", "y = Relu(x)"))[1]
    assert [str(ranges[name]) for name in "thw"] == ["1:16:64", "64:256:512", "64:256:512"]


def test_a_given_range_that_does_not_fit_is_kept_with_a_warning_that_mends_it():
    _, ranges, (warning,) = choose(decoder(rows=448), dim="batch=1,seq=1:128:512")
    assert str(ranges["seq"]) == "1:128:512"
    assert ranges_that_run(decoder(rows=448), dim=["batch=1", shlex.split(warning.rpartition("--dim")[2])[0]])


def test_tensorrt_builds_a_decoder_with_the_derived_ranges(tmp_path):
    report = convert(write_model(tmp_path / "m.onnx", decoder(rows=448)), dim="batch=1:2:4")
    assert report.warnings == []
    assert report.shapes[0].inputs["cache"] == {"min": [1, 1, 0, 2], "opt": [2, 1, 128, 2], "max": [4, 1, 224, 2]}
    assert [name for name, each in report.shapes[0].dimensions.items() if not each.default] == ["batch"]


@pytest.mark.skipif(not CASES.exists(), reason="needs the sample models")
def test_an_exported_decoder_gets_ranges_for_prefill_and_decoding():
    (ranges,) = dimension_ranges(graph.load(CASES / "kv_cache.onnx"), [{}])
    assert str(ranges["past_sequence_length"]) == "0:128:512"
    assert str(ranges["total_sequence_length"]) == "1:256:1024"


@pytest.mark.parametrize("shape", ["3, a, b", "height, width, 3"])
def test_one_picture_with_no_batch_axis_has_the_sides_of_an_image(shape):
    assert set(ranges_that_run(model(f"float[{shape}] x", "y = Relu(x)")).values()) == {"64:256:1024"}


@pytest.mark.parametrize(("nodes", "edges"), [("s0", "s1"), ("num_nodes", "num_edges")])
def test_a_graph_network_gets_room_for_real_graphs(nodes, edges):
    text = f"""g (float[{nodes}] x, int64[2, {edges}] pairs) => (float[] y) <int64 first = {{0}}> {{
        ends = Gather(pairs, first)  sent = Gather(x, ends)
        y = ScatterElements <reduction = "add"> (x, ends, sent) }}"""
    assert ranges_that_run(text) == {nodes: "1:1024:16384", edges: "1:8192:131072"}


def test_given_boxes_are_many_whatever_their_axis_is_called():
    body = "kept = NonMaxSuppression(boxes, scores)  y = Cast <to = 1> (kept)"
    text = model("float[a, b, 4] boxes, float[a, 1, b] scores", body)
    assert ranges_that_run(text) == {"a": "1:8:32", "b": "1:1024:16384"}
