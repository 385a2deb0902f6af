import numpy as np
import pytest
import torch
import torch.nn.functional as F

from onnx2trtplug.sdk import Scales, Spec, Unsupported, bfloat16, float16, float32, int8
from tests.support.kernels import compile_plugin, plugin_class

LayerNorm = plugin_class("LayerNorm")
RMSNorm = plugin_class("RMSNorm")
BATCH = {0: [0], 4: [0]}  # the first axis of x and of the residual is dynamic
TOLERANCE = {float32: 1e-5, float16: 1e-3, bfloat16: 8e-3}


def draw(shape, dtype=float32, axes=(-1,), seed=0):
    """x, scale, shift, bias and residual."""
    random = np.random.default_rng(seed)
    along = [size if axis in np.mod(axes, len(shape)) else 1 for axis, size in enumerate(shape)]
    return [random.standard_normal(each, float32).astype(dtype) for each in (shape, along, along, along, shape)]


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


def expected(plugin, x, scale=None, shift=None, bias=None, residual=None):
    total = sum(wide(term) for term in (x, bias, residual) if term is not None)
    last = tuple(range(-len(plugin.axes), 0))
    moved = total.movedim(plugin.axes, last)
    normalize = F.layer_norm if plugin.name == "LayerNorm" else F.rms_norm
    y = normalize(moved, moved.shape[last[0] :], eps=plugin.epsilon).movedim(last, plugin.axes)
    y = y if scale is None else y * wide(scale)
    y = y if shift is None else y + wide(shift)
    return [y.numpy(), total.numpy()][: 1 + plugin.output_sum]


def assert_agrees(outputs, plugin, *inputs):
    for output, wanted in zip(outputs, expected(plugin, *inputs), strict=True):
        assert (output.dtype, output.shape) == (inputs[0].dtype, inputs[0].shape)
        tolerance = TOLERANCE[output.dtype]
        np.testing.assert_allclose(output.astype(np.float64), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", [LayerNorm, RMSNorm])
@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "dynamic"),
    [
        ((3, 3, 384), (-1,), float16, BATCH),
        ((5, 1023), (1,), bfloat16, False),
        ((70, 3), (-1,), float32, False),
        ((2, 5, 6, 7), (-2, -1), float32, BATCH),
        ((2, 24, 5, 7), (1,), float16, {0: [0, 2], 4: [0, 2]}),
        ((2, 190, 5), (1,), float16, False),
        ((21, 20, 1, 4), (1,), float16, BATCH),
        ((2, 1100, 3), (1,), float32, BATCH),
        ((2, 40001), (-1,), float32, False),
    ],
)
def test_kernel_and_reference_agree_with_pytorch(run_plugin, kind, shape, axes, dtype, dynamic):
    plugin, inputs = kind(axes=axes, output_sum=True), draw(shape, dtype, axes)
    assert_agrees(run_plugin(plugin, *inputs, dynamic=dynamic), plugin, *inputs)
    assert_agrees(plugin.reference_outputs(inputs), plugin, *inputs)


@pytest.mark.parametrize("given", [(), (1,), (2,), (3,), (4,), (1, 2, 4)])
def test_every_input_but_the_first_is_optional(run_plugin, given):
    inputs = [array if index in (0, *given) else None for index, array in enumerate(draw((3, 20)))]
    inputs = inputs[: max((0, *given)) + 1]
    assert_agrees(run_plugin(LayerNorm(epsilon=0.1), *inputs), LayerNorm(epsilon=0.1), *inputs)


def test_one_engine_serves_every_row_length(run_plugin):
    run = run_plugin.prepare(LayerNorm(), draw((2, 5))[0], dynamic={0: [0, 1]})
    for shape in (3, 1), (2, 77), (1, 4096), (1, 30000), (0, 5), (5, 0):
        x = draw(shape)[0]
        assert_agrees(run(x), LayerNorm(), x)


@pytest.mark.parametrize("length", [768, 50000])
def test_a_large_mean_costs_no_accuracy(run_plugin, length):
    x = draw((2, length))[0] + float32.type(1e4)
    (y,) = run_plugin(LayerNorm(), x)
    np.testing.assert_allclose(y, expected(LayerNorm(), x)[0], atol=1e-5 if length == 768 else 1e-3)


def test_float16_squares_do_not_overflow(run_plugin):
    x = draw((2, 300), float16)[0] * float16.type(9000)
    assert_agrees(run_plugin(LayerNorm(), x), LayerNorm(), x)


def test_a_constant_row_gives_zeros_even_with_berts_epsilon(run_plugin):
    x = np.repeat(np.array([[0.0], [0.1], [3.0], [-77.7]], float32), 384, axis=1)
    np.testing.assert_allclose(run_plugin(LayerNorm(epsilon=1e-12), x)[0], 0, atol=1e-5)


def test_nan_stays_in_its_own_row(run_plugin):
    x = draw((3, 10))[0]
    x[1, 4] = np.nan
    assert np.isnan(run_plugin(LayerNorm(), x)[0]).sum(axis=1).tolist() == [0, 10, 0]


@pytest.mark.parametrize(
    ("fields", "shapes", "reason"),
    [
        ({}, [(4, 4), (4, 1)], "scale .* does not lie along"),
        ({}, [(4, 4), (1, 1, 4)], "scale .* does not lie along"),
        ({"axes": [1]}, [(2, 4, 4), None, (4,)], "shift .* does not lie along"),
        ({}, [(2, 3, 4), None, None, None, (1, 3, 4)], "residual .* does not have the shape"),
        ({"axes": [0, 2]}, [(2, 3, 4)], "not adjacent"),
        ({"axes": [2]}, [(2, 3)], "no axes"),
    ],
)
def test_what_the_kernel_cannot_compute_is_refused(fields, shapes, reason):
    with pytest.raises(Unsupported, match=reason):
        LayerNorm(**fields).output_specs([shape and Spec(float32, shape) for shape in shapes])


@pytest.mark.parametrize(("output_sum", "quantized"), [(False, [0, 4]), (True, [])])
@pytest.mark.parametrize("length", [384, 20000])
def test_int8_form_is_within_one_step_of_quantizing_around_it(run_plugin, length, output_sum, quantized):
    plugin, inputs = LayerNorm(output_sum=output_sum), draw((3, length), float16)
    steps = [0.02, None, None, None, 0.03]
    form = plugin.int8(Scales(steps, [0.025, 0.1][: 1 + output_sum], {}), *(Spec(float16, x.shape) for x in inputs))
    assert (form.inputs, form.outputs) == (quantized, [0])
    real = list(inputs)
    for index in form.inputs:
        tensor = torch.from_numpy(inputs[index]).float()
        real[index] = torch.fake_quantize_per_tensor_affine(tensor, steps[index], 0, -128, 127).numpy()
        inputs[index] = np.rint(real[index] / steps[index]).astype(int8)
    wanted = np.clip(np.rint(expected(plugin, *real)[0] / 0.025), -128, 127)
    assert (wanted.min(), wanted.max()) == (-128, 127)
    for y in run_plugin(form.plugin, *inputs)[0], form.plugin.reference_outputs(inputs)[0]:
        assert y.dtype == int8
        assert np.abs(y - wanted).max() <= 1
        assert np.mean(y != wanted) < 0.002


def test_without_a_scale_for_its_output_the_node_stays_in_float():
    assert LayerNorm().int8(Scales([0.1], [None], {}), Spec(float32, (2, 8))) is None


@pytest.mark.parametrize("dtype", [float32, float16], ids=str)
def test_weights_in_fields_apply_over_the_trailing_axes(run_plugin, dtype):
    x, scale, shift, *_ = draw((3, 2, 5, 6), dtype, (2, 3))
    fields = {"normalized_shape": [5, 6], "W": scale.ravel().tolist(), "B": shift.ravel().tolist(), "type_id": 0}
    plugin = plugin_class("LayerNormPluginDynamic")(eps=1e-3, **fields)
    for outputs in run_plugin(plugin, x, dynamic=True), plugin.reference_outputs([x]):
        assert_agrees(outputs, LayerNorm(axes=(2, 3), epsilon=1e-3), x, scale, shift)


@pytest.mark.parametrize("length", [96, 40000])
def test_kernels_compile(length):
    assert compile_plugin(LayerNorm(output_sum=True), *draw((2, length), float16), dynamic=BATCH)


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16], ids=str)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1031, length), (1,)) for length in (1, 7, 64, 96, 768, 1500, 4096, 12288, 20011)]
    + [
        ((3, 64, 56, 57), (1, 2, 3)),
        ((5, 96, 56, 56), (1,)),
        ((1, 192, 28, 28), (1,)),
        ((5, 768, 7, 7), (1,)),
        ((2, 3000, 9, 9), (1,)),
    ],
)
def test_many_sizes(run_on_gpu, shape, axes, dtype):
    plugin, inputs = LayerNorm(axes=axes, output_sum=True), draw(shape, dtype, axes)
    dynamic = BATCH if dtype == float16 else False
    assert_agrees(run_on_gpu(plugin, *inputs, dynamic=dynamic), plugin, *inputs)


@pytest.mark.slow
def test_more_than_two_billion_elements(run_on_gpu):
    rows = draw((7, 1024), float16)[0]
    x = np.tile(rows, (2**21 // 7 + 2, 1))
    (y,) = run_on_gpu(LayerNorm(), x, dynamic=True)
    assert_agrees([y[-7:]], LayerNorm(), rows)
    assert_agrees([y[:7]], LayerNorm(), rows)
