import numpy as np
import pytest
import torch

from onnx2trtplug import graph
from onnx2trtplug.graph.evaluate import evaluate
from onnx2trtplug.tensors.sizes import Size, substitute, symbols
from tests.support.models import export

N, L = Size.named("N"), Size.named("L")


def inferred(text):
    model = graph.from_text(text)
    graph.infer(model)
    return {tensor.name: tensor for node in model.nodes() for tensor in node.outputs if tensor}


def test_dynamic_sizes_are_followed_through_shape_arithmetic():
    tensors = inferred("""g (float[N, L, 6] x) => (float[] y) <int64[1] zero = {0}, int64[2] rest = {-1, 3}> {
        shape = Shape(x)
        batch = Gather(shape, zero)
        target = Concat <axis = 0> (batch, rest)
        y = Reshape(x, target)
    }""")
    assert tensors["y"].shape == (N, 2 * L, 3)
    assert not tensors["target"].constant


def test_a_static_size_of_a_dynamic_tensor_is_a_constant():
    tensors = inferred("""g (float[N, 16] x) => (float y) <int64 one = {1}> {
        shape = Shape(x)
        width = Gather(shape, one)
        real = Cast <to = 1> (width)
        y = Sqrt(real)
    }""")
    assert tensors["y"].value == 4


def test_a_shape_left_over_from_an_earlier_input_size_is_not_believed():
    tensors = inferred("g (float[N, 4] x) => (float[1, 4] y) <float[1, 4] t> { t = Relu(x) y = Neg(t) }")
    assert tensors["y"].shape == (N, 4)


def test_a_value_that_grows_in_a_loop_has_no_static_size():
    tensors = inferred("""g (float[1, 4] x, int64 count) => (float[] y) {
        y = Loop(count, "", x) <body = b (int64 i, bool go, float[1, 4] state) => (bool on, float[2, 4] longer) {
            on = Identity(go)
            longer = Concat <axis = 0> (state, state)
        }>
    }""")
    assert isinstance(tensors["longer"].shape[0], Size)
    assert tensors["longer"].shape[1] == 4


def test_a_huge_fill_is_not_a_constant():
    tensors = inferred("g () => (float[] y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }")
    assert not tensors["y"].constant


class Shapely(torch.nn.Module):
    def forward(self, x):
        batch, length, width = x.shape
        padded = torch.nn.functional.pad(x, (0, 0, 1, length % 2))
        heads = padded[:, 1:].reshape(batch, -1, 2, width // 2).transpose(1, 2)
        scores = heads @ heads.transpose(-1, -2) + torch.arange(heads.shape[2]).float()
        tail = x[:, -3::2].repeat(1, 2, 1).flatten(1)
        return scores.sum() + tail.sum() + x[:, :1].expand(-1, length, -1) + torch.ones(batch, length // 2, 1).sum()


@pytest.mark.parametrize("opset", [11, 17])
def test_inferred_shapes_and_constants_are_those_that_onnx_runtime_computes(tmp_path, opset):
    path = export(Shapely(), torch.ones(2, 5, 4), tmp_path / "m.onnx", opset=opset, dynamic={0: {0: "N", 1: "L"}})
    model = graph.load(path)
    graph.infer(model)
    tensors = [tensor for node in model.nodes() for tensor in node.outputs]
    for sizes in ({"N": 3, "L": 7}, {"N": 1, "L": 2}):
        feeds = {model.graph.inputs[0]: np.ones((sizes["N"], sizes["L"], 4), np.float32)}
        known = 0
        for tensor, actual in zip(tensors, evaluate(model, model.nodes(), feeds, tensors), strict=True):
            assert (tensor.dtype, len(tensor.shape)) == (actual.dtype, actual.ndim), tensor
            for size, real in zip(tensor.shape, actual.shape, strict=True):
                if symbols(size) and symbols(size) <= sizes.keys():
                    known += 1
                assert not symbols(size) <= sizes.keys() or substitute(size, sizes) == real, tensor
            if tensor.constant:
                np.testing.assert_array_equal(tensor.value, actual)
        assert known > 10


def test_the_frames_of_an_stft_follow_from_a_dynamic_length():
    tensors = inferred(
        "g (float[N, L] x, float[20] window) => (float[] y) <int64 step = {5}> { y = STFT(x, step, window) }"
    )
    assert [substitute(size, {"N": 2, "L": 104}) for size in tensors["y"].shape] == [2, 17, 11, 2]


def test_deeply_nested_loops_are_not_gone_through_again_and_again():
    body = "out25 = Concat <axis = 0> (in25, in25)"
    for depth in range(24, -1, -1):
        inner = f"b (int64 i{depth}, bool c{depth}, float[] in{depth + 1}) => (bool c{depth}, float[] out{depth + 1})"
        body = f'out{depth} = Loop(n, "", x) <body = {inner} {{ {body} }}>'
    assert inferred(f"g (float[1] x, int64 n) => (float[] out0) {{ {body} }}")["out0"].dtype == np.float32


@pytest.mark.parametrize(("batch", "believed"), [("N", False), ("8", False), ("1", True)])
def test_the_declared_sizes_of_a_custom_nodes_output_are_dropped_when_in_doubt(batch, believed):
    model = graph.from_text(
        f"g (float[{batch}, 4] x) => (float[1, 4] y) <float[1, 4] a> {{ a = Relu(x)  y = my.Op(a) }}"
    )
    graph.infer(model)
    shape = model.graph.outputs[0].shape
    assert (len(shape), shape[0] == 1) == (2, believed)


@pytest.mark.parametrize(
    ("call", "last_size"),
    [
        ("Resize(x, , disputed)", None),
        ("Resize(x, , agreed)", 15),
        ("MaxPool <kernel_shape = [3], strides = [4], pads = [1, 1], ceil_mode = 1> (x)", None),
        ("MaxPool <kernel_shape = [3], strides = [2], ceil_mode = 1> (x)", 5),
        ('ConvTranspose <auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]> (x, w)', None),
        ("ConvTranspose <strides = [2], output_padding = [1]> (x, w)", 21),
        ("Range(zero, limit, tenth)", None),
        ("Range(zero, limit, quarter)", 3),
    ],
)
def test_a_size_on_which_runtimes_disagree_is_left_open(call, last_size):
    model = graph.from_text(f"""g (float[1, 1, 10] x) => (float[] y)
    <float[3] disputed = {{1, 1, 0.7}}, float[3] agreed = {{1, 1, 1.5}}, float[1, 1, 2] w = {{1, 2}},
     float zero = {{0}}, float limit = {{0.6}}, float tenth = {{0.1}}, float quarter = {{0.25}}> {{ y = {call} }}""")
    graph.infer(model)
    size = model.graph.outputs[0].shape[-1]
    assert (size if isinstance(size, int) else None) == last_size


@pytest.mark.parametrize("length", ["twice", '""'])
@pytest.mark.parametrize(("inverse", "onesided"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("opset", [17, 20])
def test_the_size_of_a_transform_follows_from_a_computed_length(opset, inverse, onesided, length):
    model = graph.from_text(f"""<ir_version: 9, opset_import: ["": {opset}]>
    g (float[2, L, {1 + inverse}] x) => (float[] y) <int64 one = {{1}}> {{
        sizes = Shape(x)  count = Gather(sizes, one)  twice = Add(count, count)
        y = DFT <inverse = {inverse}, onesided = {onesided}> (x, {length}) }}""")
    graph.infer(model)
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    for size in 6, 7:
        expected = transform(np.ones(size), 2 * size if length == "twice" else None)
        found = [substitute(each, {"L": size}) for each in model.graph.outputs[0].shape]
        assert found == [2, len(expected), 1 + np.iscomplexobj(expected)]


def test_a_transform_of_a_given_length_does_not_keep_the_signals():
    tensors = inferred("""<ir_version: 9, opset_import: ["": 20]>
    g (float[2, L, 1] x, int64 length) => (float[] y) { y = DFT(x, length) }""")
    assert tensors["y"].shape[1] != L


def test_attention_over_a_dynamic_number_of_keys_has_scores_for_them():
    tensors = inferred("""<ir_version: 10, opset_import: ["": 23]>
    g (float[1, 2, 3, 8] q, float[1, 2, K, 8] k) => (float[] y) { y, , , scores = Attention(q, k, k) }""")
    assert tensors["scores"].shape[-1] != 0
