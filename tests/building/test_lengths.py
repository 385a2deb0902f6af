"""Integer inputs from which a size follows: which are data on the GPU, and which are shapes on the host."""

import numpy as np
import pytest

import onnx2trtplug
from onnx2trtplug import graph
from onnx2trtplug.building.lengths import taken_as_data
from tests.support.conversions import write_model
from tests.support.models import run

ZEROS = """g (int64[COUNT] ids) => (float[?] y) <int64[1] first = {0}> {
    length = CHOICE
    y = ConstantOfShape(length) }"""


def zeros(count, choice="ReduceMax(ids)"):
    return ZEROS.replace("COUNT", str(count)).replace("CHOICE", choice)


@pytest.mark.parametrize(
    ("count", "choice", "is_data"),
    [
        (8, "ReduceMax(ids)", False),
        (9, "ReduceMax(ids)", True),
        (16, "Gather(ids, first)", False),
        (17, "Gather(ids, first)", True),
    ],
)
def test_a_long_list_is_data_and_so_may_hold_any_value(tmp_path, count, choice, is_data):
    report = onnx2trtplug.convert(write_model(tmp_path / "model.onnx", zeros(count, choice)))
    assert sum(len(profile.dimensions) for profile in report.shapes) == (0 if is_data else count)
    assert not is_data or report.engine.host_waits == 1


def test_a_long_list_stays_a_shape_if_its_values_have_a_range(tmp_path):
    low, high = ([f"ids:{'x'.join([value] * 9)}"] for value in ("0", "40"))
    report = onnx2trtplug.convert(write_model(tmp_path / "model.onnx", zeros(9)), min_shapes=low, max_shapes=high)
    assert {(each.min, each.max) for each in report.shapes[0].dimensions.values()} == {(0, 40)}


def test_the_way_through_the_gpu_changes_no_value_and_goes_if_the_build_fails():
    graph.infer(model := graph.from_text(zeros(3)))
    with pytest.raises(RuntimeError), taken_as_data(model.graph.inputs):
        assert "CumSum" in [node.op for node in model.nodes()]
        assert run(model, [2, 5, 0])[0].shape == (5,)
        raise RuntimeError
    assert [node.op for node in model.nodes()] == ["ReduceMax", "ConstantOfShape"]
    np.testing.assert_array_equal(run(model, [2, 5, 0])[0], np.zeros(5))
