"""ONNX Runtime cannot run a custom operator, so `verify` compares the kernels that replace it with their reference."""

import onnx
import pytest

from tests.support.kernels import plugin_class

MODEL = """<ir_version: 8, opset_import: ["" : 17, "TRT": 1]>
g (float[1, 8, 4] boxes, float[1, 8, 2] scores) => (int32[1, 1] n, float[1, 5, 4] b, float[1, 5] s, int32[1, 5] c) {
    n, b, s, c = TRT.EfficientNMS_TRT <max_output_boxes = 5, score_threshold = 0.25> (boxes, scores)
}"""


@pytest.fixture(autouse=True)
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "m.onnx")


def test_a_model_that_is_only_a_custom_operator_is_verified_by_its_kernels(command):
    finished = command("verify", "m.onnx")
    assert finished.status == 0
    assert "EfficientNMSPlugin: agrees with its reference" in " ".join(finished.out.split())
    assert "all agree" not in finished.out


def test_it_fails_if_the_kernels_and_the_reference_disagree(command, monkeypatch):
    plugin = plugin_class("EfficientNMSPlugin")
    reference = plugin.reference
    monkeypatch.setattr(plugin, "reference", lambda *given: [output + 1 for output in reference(*given)])
    finished = command("verify", "m.onnx")
    assert (finished.status, "EfficientNMSPlugin: wrong" in finished.out) == (1, True)
