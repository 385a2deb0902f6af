import pytest

from benchmarks.engine_sizes import MODELS, build, plan_bytes


@pytest.mark.slow
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_mobilenets_relu6_layers_add_under_two_megabytes(tmp_path, precision):
    """A change of layout beside each layer would add 9 MB, as TensorRT-RTX stores the source of each copy's kernel."""
    model, engine = MODELS["mobilenet_v2"](tmp_path), tmp_path / "model.engine"
    _, bare, _ = build(model, engine, precision=precision, default_rules=False)
    layers, size, _ = build(model, engine, precision=precision, rule=["relu6"])
    assert layers == 35
    assert 0 < plan_bytes(engine) < size - bare < 2e6
