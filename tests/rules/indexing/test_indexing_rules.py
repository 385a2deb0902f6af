"""From what PyTorch's exporters write, and from the code in docs/exporting.md, to engines."""

import re

import numpy as np
import pytest
import torch

import onnx2trtplug
from tests.support.indexing import integers, normal
from tests.support.models import ROOT, export, rewritten

PAGE = {}
exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.DOTALL)), PAGE)

exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["legacy", "dynamo"])
shapes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
NATIVE = ["embedding", "gather-elements", "mesh-grid", "reduce", "top-k-mean"]


class Refused(torch.nn.Module):
    """What TensorRT cannot build."""

    def forward(self, x, boxes):
        scores, order = x[0].sort(descending=True)
        drawn = torch.multinomial(x.softmax(-1), 3, replacement=True), torch.multinomial(x[1].abs(), 2, True)
        return x.argsort(), scores, boxes[order], x.topk(7).values, *drawn


class Native(torch.nn.Module):
    """What TensorRT builds by itself."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(2, 8)

    def forward(self, x, index, down, across):
        top = x.topk(5).values
        means = torch.stack([top[..., :k].mean(-1) for k in (1, 3, 5)], -1).transpose(1, 2).flatten(2)
        grids = torch.meshgrid(down, across, indexing="xy")
        return means, self.table(index), x.gather(2, index), x.sum(-2), x.amax(-2), *grids


class Custom(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.from_numpy(normal((20, 8))), requires_grad=False)

    def forward(self, x, rows, cols, ids, offsets, width):
        streams = [(ids + at) % 20 for at in range(7)], [offsets] * 4, [width, width[1:], width, width[2:]]
        padded = PAGE["lod_pre_gru"](*streams, self.table)
        ordered = PAGE["sort_rows"](x[:, 0, 0, 0], x[:, 1, 1])
        return PAGE["top_k_average"](x, rows, cols, (1, 4)), *ordered, *padded


MODELS = {
    Refused: (
        [np.argsort(normal((2, 4000))).astype(np.float32), normal((4000, 4))],
        {0: {0: "batch", 1: "length"}, 1: {0: "length"}},
    ),
    Native: (
        [normal((2, 3, 4, 9)), integers((2, 3, 2, 9), 0, 2), normal(5), normal(6)],
        {0: {0: "batch"}, 1: {0: "batch"}, 2: {0: "down"}, 3: {0: "across"}},
    ),
    Custom: (
        [normal((3, 2, 4, 9)), *map(np.array, ([4, 0, 2], [9, 5, 2], range(9), [0, 4, 4, 9])), np.zeros(6, np.int32)],
        {0: {0: "batch", 3: "length"}, 1: {0: "batch"}, 2: {0: "batch"}, 3: {0: "tokens"}, 4: {0: "offsets"}},
    ),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The file, its inputs and PyTorch's outputs."""
    done = {}

    def get(kind, dynamo, dynamic):
        if (kind, dynamo, dynamic) not in done:
            model, (arrays, axes) = kind(), MODELS[kind]
            inputs, path = list(map(torch.from_numpy, arrays)), tmp_path_factory.mktemp("export") / "model.onnx"
            export(model, inputs, path, dynamo=dynamo, dynamic=dynamic and axes)
            done[kind, dynamo, dynamic] = path, arrays, [y.detach().numpy() for y in model(*inputs)]
        return done[kind, dynamo, dynamic]

    return get


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)


@exporters
@shapes
def test_long_sorts_and_draws_are_replaced_by_default(exported, dynamo, dynamic):
    path, arrays, expected = exported(Refused, dynamo, dynamic)
    result = rewritten(path)
    assert [result.record.matches[name] for name in ("sort", "multinomial")] == [2, 2]
    assert (result.ops.count("TopK"), {"Softmax", "Log", "GatherND"} & set(result.ops)) == (1, set())
    outputs = result.run(*arrays)
    assert_all_close(outputs[:4], expected[:4])
    assert [(y.dtype, y.shape) for y in outputs[4:]] == [(y.dtype, y.shape) for y in expected[4:]]
    assert (np.take_along_axis(arrays[0], outputs[4], 1) > arrays[0].max(1, keepdims=True) - 15).all()


@exporters
@shapes
def test_what_tensorrt_builds_is_replaced_only_on_request(exported, dynamo, dynamic):
    path, arrays, expected = exported(Native, dynamo, dynamic)
    assert rewritten(path).matches == 0
    result = rewritten(path, on=NATIVE)
    assert [result.record.matches[name] for name in NATIVE] == [1, 1, 1, 2, 1]
    assert_all_close(result.run(*arrays), expected)


@exporters
@shapes
def test_the_code_of_the_export_page_gives_nodes_that_compute_the_same(exported, dynamo, dynamic):
    path, arrays, expected = exported(Custom, dynamo, dynamic)
    result = rewritten(path)
    assert sorted(node.op for node in result.plugin_nodes) == ["LodPreGruPlugin", "SortPlugin", "TopKAveragePlugin"]
    assert_all_close(result.run(*arrays), expected)


@pytest.mark.parametrize(
    ("kind", "dynamo", "rules", "layers"), [(Refused, False, [], 4), (Native, True, NATIVE, 6), (Custom, True, [], 3)]
)
@pytest.mark.parametrize("lengths", [(4000, 4000, 4000), pytest.param((8, 4000, 50_000), marks=pytest.mark.slow)])
def test_engines_are_built(exported, tmp_path, kind, dynamo, rules, layers, lengths):
    """A range of lengths needs every kernel of the sort, which take long to compile."""
    path, _, _ = exported(kind, dynamo, True)
    names = {name for axes in MODELS[kind][1].values() for name in axes.values()}
    ranges = {name: lengths if name == "length" else (2, 4, 64) for name in names}
    report = onnx2trtplug.convert(path, tmp_path / "model.engine", rule=rules, dim=ranges, target=86)
    assert report.engine.plugin_layers == layers


TWO_DRAWS = "g (float[N, 9] x) => (int32[N, 1] y, int32[N, 1] z) { y = Multinomial(x)  z = Multinomial<seed = 1.0>(x) }"


@pytest.mark.parametrize(
    ("parameters", "draws"), [({}, ["fresh", "sequence"]), ({"multinomial.draws": "repeat"}, ["repeat", "repeat"])]
)
def test_a_fixed_sequence_must_be_asked_for(parameters, draws):
    nodes = sorted(rewritten(TWO_DRAWS, parameters=parameters).plugin_nodes, key=lambda node: node.output.name)
    assert [node.plugin.draws for node in nodes] == draws


def test_nodes_with_one_seed_draw_independently():
    first, second = rewritten(TWO_DRAWS, parameters={"multinomial.seed": "1"}).plugin_nodes
    assert first.plugin.seed != second.plugin.seed
