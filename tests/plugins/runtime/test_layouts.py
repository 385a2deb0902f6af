"""Channels-last tensors: which nodes get them, how they reach the kernels, and what TensorRT makes of them."""

import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from onnx2trtplug import graph
from onnx2trtplug.errors import BackendError, InputError
from onnx2trtplug.host import Layer, Layout, LoweredRunner, Runner, find_creator, gpu_architecture, lowered_layer
from onnx2trtplug.host import interface as slots
from onnx2trtplug.kernel_checks.stage import check_kernels
from onnx2trtplug.lowering import CREATOR, choose_layouts, lower, lower_plugin
from onnx2trtplug.lowering.plan import fields
from onnx2trtplug.plugin_api.plugin import form_of
from onnx2trtplug.sdk import ChannelsLast, Spec, bfloat16, cdiv, float16, float32
from onnx2trtplug.system.paths import RUNTIME_LIBRARY
from onnx2trtplug.tensors.layouts import HWC, HWC8, LINEAR, from_memory, to_memory
from tests.plugins.runtime.test_in_tensorrt import libraries_of, run
from tests.support.kernels import in_form, input_specs, plugin_class
from tests.support.plugins import BLOCK, AddChannel, add_channel, model_with

BOTH, INPUT, OUTPUT, NEITHER = (
    ChannelsLast(inputs, outputs) for inputs, outputs in [((0,), (0,)), ((0,), ()), ((), (0,)), ((), ())]
)
EVERY_AXIS = {0: {0: "n", 2: "h", 3: "w"}}
PLAN = (Path(__file__).parent / "version4" / "channels.plan").read_bytes()
"""AddChannel on float16 [n, 8, h, w], with both tensors in HWC8."""
BETWEEN = "a = Conv(x, w) b = test.P(a) y = Conv(b, w)"


def maps(*shape, dtype=float16):
    return np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)


def model_of(body, plugin=None, kind="float16", channels=16):
    shape = f"{kind}[n,{channels},6,5]"
    text = f"g ({shape} x, {kind}[{channels},{channels},1,1] w) => ({shape} y) {{ {body} }}"
    return model_with(text, plugin or AddChannel())


def forms_in(model, as_formats=False):
    choose_layouts(model, as_formats)
    return [form_of(node.plugin) for node in model.graph.sorted_nodes() if node.plugin]


def test_memory_order_and_strides_are_those_of_pytorch():
    torch = pytest.importorskip("torch")
    x, spec = maps(2, 3, 4, 5), Spec(float16, (2, 3, 4, 5))
    theirs = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    assert spec.strides == torch.from_numpy(x).stride()
    spec.channels_last = True
    assert spec.strides == theirs.stride()
    assert np.array_equal(to_memory(x).ravel(), theirs.as_strided([x.size], [1]))
    assert np.array_equal(from_memory(to_memory(x)), x)


@pytest.mark.parametrize("form", [BOTH, INPUT, OUTPUT])
def test_a_kernel_gets_each_tensor_in_the_layout_of_the_form(run_plugin, form):
    call = run_plugin.prepare(in_form(AddChannel(), form), maps(2, 3, 4, 5), dynamic=EVERY_AXIS)
    for x in maps(2, 3, 4, 5), maps(1, 3, 7, 2):
        assert np.array_equal(call(x)[0], AddChannel().reference(x))


@pytest.mark.gpu
@pytest.mark.parametrize("form", [BOTH, INPUT, OUTPUT])
@pytest.mark.parametrize("x", [maps(2, 16, 4, 5), maps(2, 3, 4, 5, dtype=float32)], ids=["hwc8", "hwc"])
def test_the_library_runs_kernels_in_tensorrts_formats(form, x):
    lowered = lower_plugin(
        in_form(AddChannel(), form), input_specs([x], EVERY_AXIS), [gpu_architecture()], as_formats=True
    )
    assert np.array_equal(LoweredRunner(lowered)(x)[0], AddChannel().reference(x))


@pytest.mark.gpu
def test_a_version_4_plan_runs():
    x = maps(2, 8, 3, 5)
    assert np.array_equal(Runner(layer_of(PLAN))(x)[0], AddChannel().reference(x))


@pytest.mark.parametrize(
    ("body", "forms"),
    [
        (BETWEEN, [BOTH]),
        ("y = test.P(x)", [NEITHER]),
        ("a = Conv(x, w) b = Relu(a) y = test.P(b)", [INPUT]),
        ("a = test.P(x) b = Add(a, x) y = Conv(b, w)", [OUTPUT]),
        ("a = Conv(x, w) b = test.P(a) c = test.P(b) y = Conv(c, w)", [BOTH, BOTH]),
        ("a = Conv(x, w) b = Softmax(a) y = test.P(b)", [NEITHER]),
        ("a = Conv(w, w) b = test.P(x) y = Conv(x, a)", [NEITHER]),
    ],
)
def test_a_tensor_is_channels_last_only_beside_a_convolution(body, forms):
    assert forms_in(model_of(body)) == forms


def test_a_form_that_only_moves_a_change_of_layout_is_not_taken():
    assert forms_in(model_of("a = Conv(x, w) y = test.P(a)", plugin_class("CustomClipPlugin")())) == [NEITHER]


def test_a_map_stays_channels_last_up_to_a_classifiers_pooling():
    body = "a = Conv(x, w) b = test.P(a) y = GlobalAveragePool(b)"
    assert forms_in(model_of(body, plugin_class("CustomClipPlugin")())) == [BOTH]


@pytest.mark.parametrize(
    ("kind", "channels", "form"),
    [("float16", 16, BOTH), ("float16", 20, NEITHER), ("float", 21, BOTH), ("bfloat16", 16, NEITHER)],
)
def test_tensorrts_formats_are_used_only_where_they_have_no_padding(kind, channels, form):
    assert forms_in(model_of(BETWEEN, kind=kind, channels=channels), as_formats=True) == [form]
    assert forms_in(model_of(BETWEEN, kind=kind, channels=channels)) == [BOTH]


def test_int8_tensors_are_channels_last_only_through_transposes():
    body = """s = Constant<value_float = 0.5>() z = Constant<value = int8 {0}>()
        a = Conv(x, w) q = QuantizeLinear(a, s, z) b = test.P(q) d = DequantizeLinear(b, s, z) y = Conv(d, w)"""
    assert forms_in(model_of(body, kind="float")) == [BOTH]
    assert forms_in(model_of(body, kind="float"), as_formats=True) == [NEITHER]


def test_the_transposes_around_a_layer_match_its_plan():
    model = model_of(BETWEEN)
    choose_layouts(model)
    lower(model, [80])
    _, before, node, after, _ = model.graph.sorted_nodes()
    x = maps(2, 16, 6, 5)
    moved = x.transpose(before.attributes["perm"])
    assert np.array_equal(moved.ravel(), to_memory(x).ravel())
    assert np.array_equal(moved.transpose(after.attributes["perm"]), x)
    shapes = layer_of(node.attributes["plan"].tobytes()).shapes([Layout(float16, moved.shape)])
    assert (shapes.outputs[0].shape, shapes.formats) == (moved.shape, {})


def test_maps_are_transposed_once_and_before_the_host_waits():
    body = "a = Conv(x, w) b = Conv(a, w) n = NonZero(b) c = test.P(a) d = test.P(a) y = Add(c, d)"
    model = model_of(body)
    choose_layouts(model)
    assert lower(model, [80]).host_waits == 1
    made = {node.output.name: node for node in model.nodes()}
    (moved,) = {made[name].inputs[0] for name in "cd"}
    back = made["b"].inputs[0].producer
    assert (moved.producer.inputs[0].name, moved.producer.attributes["perm"]) == ("a", [0, 2, 3, 1])
    assert (back.inputs, back.attributes["perm"]) == ([moved], [0, 3, 1, 2])
    order = model.graph.sorted_nodes()
    assert order.index(moved.producer) < order.index(back) < order.index(made["b"]) < order.index(made["n"])


def layer_of(plan):
    return Layer(find_creator(RUNTIME_LIBRARY, CREATOR), fields(plan))


def test_the_library_offers_the_formats_of_the_plan():
    assert layer_of(PLAN).shapes([Layout(float16, (2, 8, 3, 5))]).formats == {0: HWC8, 1: HWC8}
    lowered = lower_plugin(in_form(AddChannel(), OUTPUT), [Spec(float32, (2, 3, 4, 5))], [80], as_formats=True)
    assert lowered_layer(lowered).shapes([Layout(float32, (2, 3, 4, 5))]).formats == {1: HWC}


@pytest.mark.parametrize(
    ("shape", "code", "is_taken"),
    [((2, 8, 3, 5), HWC8, True), ((2, 8, 3, 5), LINEAR, False), ((2, 8, 1, 1), LINEAR, True), ((2, 8, 1, 1), 1, False)],
)
def test_a_call_in_another_format_fails_unless_the_memory_is_the_same(shape, code, is_taken):
    plugin = layer_of(PLAN).load()
    tensors = slots.array(slots.Tensor, [slots.Tensor(slots.Dims(4, shape), 1, code, 1.0)])
    assert (slots.on_shape_change(plugin.capability(slots.RUNTIME_CAPABILITY), tensors, 1, tensors, 1) == 0) == is_taken


def test_a_format_with_padding_is_refused():
    for dtype, channels in (float16, 20), (bfloat16, 16):
        with pytest.raises(InputError, match="no format without padding"):
            lower_plugin(in_form(AddChannel(), BOTH), [Spec(dtype, (1, channels, 2, 2))], [80], as_formats=True)
    body = PLAN[32:-8] + struct.pack("<q", HWC)
    with pytest.raises(BackendError, match="format does not suit its type"):
        layer_of(PLAN[:24] + struct.pack("<q", zlib.crc32(body)) + body)


class IgnoresTheLayout(AddChannel):
    def launch(self, run, x):
        strides = Spec(x.dtype, x.shape).strides
        run(add_channel, cdiv(x.size, BLOCK), x, run.outputs[0], x.shape, strides, strides)


@pytest.mark.parametrize(("plugin", "is_wrong"), [(AddChannel(), False), (IgnoresTheLayout(), True)])
def test_the_check_of_kernels_runs_the_layout_that_was_chosen(plugin, is_wrong):
    model = model_of(BETWEEN, plugin)
    choose_layouts(model)
    (check,) = check_kernels(model, [{}])
    assert bool(check.failure) == is_wrong
    assert "channels-last" in (check.failure or check.shapes[0])


INSPECT = """
class Logger(trt.ILogger):
    def log(self, severity, message):
        print(message)
logger = Logger()
builder = trt.Builder(logger)
assert builder.get_plugin_registry().load_library(library)
for path in sys.argv[1:]:
    network, config = builder.create_network(0), builder.create_builder_config()
    assert trt.OnnxParser(network, logger).parse_from_file(path), path
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[[n, 16, 6, 5] for n in (1, 4, 9)])
    config.add_optimization_profile(profile)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    assert builder.build_serialized_network(network, config), path
    print("END OF MODEL")
"""


def test_rtx_puts_no_layer_between_a_convolution_and_a_channels_last_plugin(tmp_path):
    (tmp_path / "libtensorrt_rtx.so").symlink_to(libraries_of("tensorrt_rtx") / "libtensorrt_rtx.so.1")
    kinds = {"linear": "float16", "transposed": "float16", "hwc": "float", "hwc8": "float16"}
    for name, kind in kinds.items():
        model = model_of(BETWEEN, plugin_class("CustomClipPlugin")(), kind)
        if name != "linear":
            choose_layouts(model, as_formats="hwc" in name)
        lower(model, [80], as_formats="hwc" in name)
        graph.save(model, tmp_path / name)
    logs = run("tensorrt_rtx", INSPECT, *(tmp_path / name for name in kinds), LD_LIBRARY_PATH=str(tmp_path))
    others = {}
    for name, log in zip(kinds, logs.split("END OF MODEL"), strict=False):
        layers = re.findall(r"LayerType: (\w+)", log)
        first, last = (at for at, layer in enumerate(layers) if layer == "correlation")
        assert "custom_layer" in layers[first:last]
        others[name] = last - first - 2
    assert others["linear"] == 2
    assert others["transposed"] == others["hwc"] == 0
    assert others["hwc8"] > 0  # which is why TensorRT-RTX is given Transpose nodes
