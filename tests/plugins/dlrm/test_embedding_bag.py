import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import onnx2trtplug
from onnx2trtplug.sdk import bfloat16, float16, float32
from tests.support.kernels import plugin_class
from tests.support.models import export

TOLERANCE = {float32: 1e-5, float16: 2e-3, bfloat16: 2e-2}


@pytest.mark.parametrize(
    ("bags", "members"),
    [(4099, 2), (4099, 6), (9, 3), (9, 11), (4, 130), (4, 5000)],
    ids=["many tiny", "many", "small", "few", "long", "in parts"],
)
@pytest.mark.parametrize(
    ("mode", "form", "width", "dtype"),
    [
        ("sum", "weights", 130, float32),
        ("mean", "offsets", 16, float16),
        ("mean", "last offset", 1, float32),
        ("sum", "offsets", 67, float16),
        ("sum", "matrix", 36, bfloat16),
    ],
)
def test_agrees_with_pytorch(run_plugin, mode, form, width, dtype, bags, members):
    if (bags * members * width > 70_000 or bags * members > 20_000) and not run_plugin.on_gpu:
        pytest.skip("too slow for the interpreter")
    random = np.random.default_rng(0)
    table, ids = random.standard_normal((50, width)).astype(dtype), random.integers(50, size=members * bags)
    offsets = np.array([0, 0, *np.sort(random.integers(len(ids), size=bags - 3)), len(ids)])
    weights = random.standard_normal(len(ids)).astype(dtype) if form == "weights" else None
    arrays = [table, ids.reshape(bags, members), None, None] if form == "matrix" else [table, ids, offsets, weights]
    plugin = plugin_class("EmbeddingBag")(mode=mode, last_offset=form == "last offset")
    given = [
        None if each is None else torch.tensor(each if each.dtype == ids.dtype else each.astype(float))
        for each in arrays
    ]
    options = {"mode": mode, "per_sample_weights": given[3], "include_last_offset": plugin.last_offset}
    expected = F.embedding_bag(given[1], given[0], given[2], **options)
    for (actual,) in (run_plugin(plugin, *arrays, dynamic=True, constants=[0]), plugin.reference_outputs(arrays)):
        bound = TOLERANCE[dtype] * max(members // 500, 1)
        np.testing.assert_allclose(actual.astype(float), expected, rtol=bound, atol=bound)


@pytest.mark.parametrize(("bags", "width"), [(40, 20), (4500, 128), (4500, 37), (900, 300)])
def test_a_few_long_bags_among_short_ones(run_plugin, bags, width):
    if bags > 40 and not run_plugin.on_gpu:
        pytest.skip("too slow for the interpreter")
    random = np.random.default_rng(0)
    sizes = random.integers(3, size=bags)
    sizes[[bags // 2, -1][: 1 + (bags > 40)]] = max(5 * bags, 400)
    table, ids = random.standard_normal((50, width), float32), random.integers(50, size=sizes.sum())
    offsets = np.cumsum(sizes) - sizes
    (y,) = run_plugin(plugin_class("EmbeddingBag")(mode="mean"), table, ids, offsets, constants=[0])
    expected = F.embedding_bag(torch.tensor(ids), torch.tensor(table).double(), torch.tensor(offsets), mode="mean")
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_an_exported_bag_converts(tmp_path):
    inputs, axes = (torch.arange(6), torch.tensor([0, 2])), {0: {0: "ids"}, 1: {0: "batch"}}
    report = onnx2trtplug.convert(export(nn.EmbeddingBag(9, 8), inputs, tmp_path / "bag.onnx", dynamic=axes), target=86)
    assert (report.engine.plugin_layers, report.rules["embedding-bag"].matches) == (1, 1)
    assert not report.rules["embedding-bag"].unchecked
