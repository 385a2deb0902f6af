from onnx2trtplug import graph
from onnx2trtplug.samples.sizes import sizes_to_try

UPSAMPLED = """g (float[batch, 1, length] x) => (float[?, ?, ?] y) <float[1, 1, 2] k = {1, 2}> {
    longer = ConvTranspose <strides = [2]> (x, k)
    keys = Transpose <perm = [0, 2, 1]> (longer)
    y = LAST
}"""


def first_choice(last):
    model = graph.from_text(UPSAMPLED.replace("LAST", last))
    graph.infer(model)
    return next(sizes_to_try(model, [{}])).dimensions


def test_a_cheap_model_is_measured_at_its_largest_sizes():
    assert first_choice("Relu(keys)") == {"batch": 32, "length": 512}


def test_a_large_tensor_counts_although_its_size_has_no_formula():
    assert first_choice("MatMul(keys, longer)") == {"batch": 1, "length": 512}
