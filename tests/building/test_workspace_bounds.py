"""Plugins whose workspace grows with a size for which the builder knows no bound."""

import numpy as np
import pytest
import torch

import onnx2trtplug
from onnx2trtplug import graph
from onnx2trtplug.building.workspace_bounds import bound_refused_workspaces
from onnx2trtplug.errors import Unsupported
from onnx2trtplug.profiles.requests import Range
from tests.support.exported import rewrite_function
from tests.support.models import run


def sorted_counts(ids):
    return ids.new_zeros(ids.max() + 1).scatter_add(0, ids, torch.ones_like(ids)).sort()[0]


def two_sorts(lengths):
    frames = torch.arange(lengths.max()) * lengths[:, None]
    return frames.float().sin().sort(1)[0], torch.arange(lengths.sum()).float().cos().sort()[0]


@pytest.mark.parametrize(
    ("function", "limits"),
    [
        (sorted_counts, ["16,777,216 along axis 0"]),
        pytest.param(two_sorts, ["16,777,216 along axis 0", "1,048,576 along axis 1"], marks=pytest.mark.slow),
    ],
)
def test_a_sort_along_a_computed_axis_builds_and_states_its_limit(tmp_path, function, limits):
    rewrite_function(function, [np.array([3, 0, 3, 5])], tmp_path, dynamic={0: {0: "batch"}})
    warnings = onnx2trtplug.convert(tmp_path / "model.onnx", dim=["batch=1:4:16"], target=86).warnings
    assert len(warnings) == len(limits)
    assert all(any(limit in warning for warning in warnings) for limit in limits)


@pytest.mark.parametrize("opset", [13, 18])
def test_a_bound_changes_no_value_and_cuts_nothing_short(opset):
    model = graph.from_text(f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[N, 1] x, int64[2] sizes) => (float[N, ?] y) {{ wide = Expand(x, sizes)  [layer] y = Neg(wide) }}""")
    graph.infer(model)
    layer = model.graph.outputs[0].producer
    layer.inputs[0].shape = (model.graph.inputs[0].shape[0], layer.inputs[0].shape[1])
    refused = ["layer: Skip format combination, exceeding workspace limit"]
    [(_, warning)] = bound_refused_workspaces(model, [layer], [{"N": Range(1, 2, 2**20)}], refused)
    assert "1,024 along axis 1 of wide" in warning
    x = np.float32([[1], [2]])
    for length in 0, 5, 1024:
        np.testing.assert_array_equal(run(model, x, [1, length])[0], -x.repeat(length, 1), strict=True)
    with pytest.raises(Unsupported, match="Reshape"):
        run(model, x, [1, 1025])
