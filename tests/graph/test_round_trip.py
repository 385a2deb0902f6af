import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx2trtplug import graph
from onnx2trtplug.errors import InputError

WEIGHTS = np.arange(4096, dtype=np.float32).reshape(64, 64)


def model_with_weights_everywhere():
    """In an initializer, in typed fields, in a Constant node and in a body."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18], producer_name: "test">
    g (float[64, 64] x, bool flag) => (float[64, 64] y) {
        c = Constant <value = float {0}> ()
        s = Sum(x, raw, typed, c)
        y = If(flag) <then_branch = t () => (float[64, 64] a) { a = Add(s, inner) },
                      else_branch = e () => (float[64, 64] b) { b = Neg(s) }>
    }""")
    make = onnx.numpy_helper.from_array
    typed = onnx.helper.make_tensor("typed", onnx.TensorProto.FLOAT, WEIGHTS.shape, (WEIGHTS + 1).ravel().tolist())
    model.graph.initializer.extend([make(WEIGHTS, "raw"), typed])
    model.graph.node[0].attribute[0].t.CopyFrom(make(WEIGHTS + 2))
    model.graph.node[2].attribute[0].g.initializer.append(make(WEIGHTS + 3, "inner"))
    model.metadata_props.add(key="author", value="kept")
    return model


@pytest.mark.parametrize("read_external", [False, True])
@pytest.mark.parametrize("write_external", [False, True])
def test_weights_and_metadata_survive_and_the_output_stands_alone(tmp_path, read_external, write_external):
    import onnxruntime

    (source := tmp_path / "in").mkdir()
    onnx.save(
        model_with_weights_everywhere(), source / "m.onnx", save_as_external_data=read_external, convert_attribute=True
    )
    model = graph.load(source / "m.onnx")
    graph.infer(model)
    graph.save(model, tmp_path / "out.onnx", external=write_external)
    source.rename(tmp_path / "gone")

    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    (y,) = session.run(None, {"x": np.zeros_like(WEIGHTS), "flag": np.array(True)})
    np.testing.assert_array_equal(y, 4 * WEIGHTS + 6)
    assert session.get_modelmeta().custom_metadata_map == {"author": "kept"}


def test_weights_are_not_parsed(tmp_path):
    onnx.save(model_with_weights_everywhere(), tmp_path / "m.onnx")
    model = graph.load(tmp_path / "m.onnx")
    assert model.proto.ByteSize() < 2000
    np.testing.assert_array_equal([t.value for t in model.graph.initializers], [WEIGHTS, WEIGHTS + 1])


@given(st.data())
def test_a_damaged_file_loads_or_is_an_input_error(tmp_path_factory, data):
    original = bytearray(model_with_weights_everywhere().SerializeToString())
    # Nearly all the bytes are weights; the structure is at the two ends.
    position = data.draw(st.integers(0, 120) | st.integers(-200, -1))
    original[position] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(original[: data.draw(st.none() | st.integers(0, len(original)))])
    try:
        model = graph.load(path)
        graph.infer(model)
    except InputError as error:
        assert str(error).endswith(".")
    else:
        assert len(graph.to_proto(model).graph.node) == len(model.graph.nodes)


@pytest.mark.parametrize(
    ("last", "message"), [("Relu", "pass the limit of 5,000,000 nodes"), ("my.F0", "calls itself")]
)
def test_functions_that_would_never_finish_inlining_are_refused(last, message):
    header = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    callees = [*(f"my.F{at}" for at in range(1, 60)), last]
    functions = [f"{header} F{at} (a) => (c) {{ b = {op}(a) c = {op}(b) }}" for at, op in enumerate(callees)]
    with pytest.raises(InputError, match=message):
        graph.from_text("g (float[1] x) => (float[1] y) { y = my.F0(x) } " + " ".join(functions))


@pytest.mark.parametrize(("call", "slope"), [("leaky", 0.5), ("outer", 0.5), ("outer <slope = 0.25>", 0.25)])
def test_inlined_functions_keep_their_default_attributes(call, slope):
    model = graph.from_text(f"""<ir_version: 10, opset_import: ["local": 1]>
    g (float[4] x) => (float[4] y) {{ y = local.{call}(x) }}
    <domain: "local", opset_import: ["local": 1]>
    outer <slope> (x) => (y) {{ y = local.leaky <alpha: float = @slope> (x) }}
    <domain: "local", opset_import: ["": 13]>
    leaky <alpha: float = 0.5> (x) => (y) {{ y = LeakyRelu <alpha: float = @alpha> (x) }}""")
    assert [node.attributes for node in model.nodes()] == [{"alpha": slope}]
    assert model.opset == 13


def test_stale_sizes_are_corrected_so_that_the_file_is_valid():
    model = graph.from_text("g (float[3, 4] x) => (float[1, 4] y) <float[1, 4] a> { a = Relu(x)  y = Neg(a) }")
    graph.infer(model)
    onnx.checker.check_model(graph.to_proto(model), full_check=True)
