"""The ways that people write DLRM's interaction and its lookups, as both of PyTorch's exporters spell them."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from benchmarks.baselines.dlrm import DLRM, interact
from onnx2trtplug.errors import InputError
from tests.support.models import export, rewritten

PLUGIN = "DLRM_INTERACTIONS_TRT"
ROWS, WIDTH, BATCH, COUNT = (7, 8, 9), 8, 5, 4
LOWER, UPPER = torch.tril_indices(COUNT, COUNT, -1), torch.triu_indices(COUNT, COUNT, 1)
BELOW = torch.ones(COUNT, COUNT).tril(-1).bool()


class Model(nn.Module):
    def __init__(self, interaction=interact, look_up=None, table=nn.Embedding):
        super().__init__()
        self.tables = nn.ModuleList(table(count, WIDTH) for count in ROWS)
        self.interaction, self.look_up = interaction, look_up or columns

    def forward(self, dense, first, second=None, third=None):
        sparse = [each for each in (first, second, third) if each is not None]
        return self.interaction(dense.relu(), self.look_up(self.tables, *sparse))


def columns(tables, ids):
    return [table(ids[:, at]) for at, table in enumerate(tables)]


def ids(*shape):
    return torch.randint(min(ROWS), shape)


def gram(dense, vectors):
    stack = torch.stack([dense, *vectors], 1)
    return stack @ stack.transpose(1, 2)


def picking(pick):
    return lambda dense, vectors: torch.cat([dense, pick(gram(dense, vectors))], 1)


def multiplying(multiply):
    return lambda dense, vectors: torch.cat([dense, multiply([dense, *vectors])[:, LOWER[0], LOWER[1]]], 1)


def torchrec(dense, vectors):
    keyed = torch.cat(vectors, 1).split([WIDTH] * len(vectors), 1)
    sparse = torch.cat(keyed[::-1], 1).reshape(-1, len(vectors), WIDTH)
    stack = torch.cat((dense.unsqueeze(1), sparse), 1)
    return torch.cat((dense, torch.bmm(stack, torch.transpose(stack, 1, 2))[:, UPPER[0], UPPER[1]]), 1)


def by_row(stack):
    return torch.bmm(stack, stack.permute(0, 2, 1))


SPELLINGS = {
    "meta": interact,
    "meta with the diagonal": lambda dense, vectors: interact(dense, vectors, diagonal=True),
    "torchrec": torchrec,
    "indices swapped": picking(lambda products: products[:, LOWER[1], LOWER[0]]),
    "flat index": picking(lambda products: products.flatten(1)[:, UPPER[0] * COUNT + UPPER[1]]),
    "index_select": picking(lambda products: products.view(-1, COUNT**2).index_select(1, LOWER[0] * COUNT + LOWER[1])),
    "gather": picking(lambda z: z.flatten(1).gather(1, (LOWER[0] * COUNT + LOWER[1]).expand(z.shape[0], -1))),
    "mask": picking(lambda products: products[:, BELOW]),
    "masked_select": picking(lambda products: products.masked_select(BELOW).view(products.shape[0], -1)),
    "tril_indices": picking(lambda products: products[:, *torch.tril_indices(COUNT, COUNT, -1)]),
    "mT": multiplying(lambda vectors: (lambda stack: stack @ stack.mT)(torch.stack(vectors, 1))),
    "row slices": picking(lambda products: torch.cat([products[:, row, :row] for row in range(1, COUNT)], 1)),
    "einsum": multiplying(lambda vectors: torch.einsum("bnd,bmd->bnm", *[torch.stack(vectors, 1)] * 2)),
    "stacked first": multiplying(lambda vectors: by_row(torch.stack(vectors).transpose(0, 1))),
    "stacked last": multiplying(lambda vectors: (lambda stack: stack.transpose(1, 2) @ stack)(torch.stack(vectors, 2))),
    "dense last": lambda x, vectors: torch.cat([by_row(torch.stack([*vectors, x], 1))[:, LOWER[0], LOWER[1]], x], 1),
}
LOOK_ALIKES = {
    "shuffled pairs": picking(lambda products: products[:, LOWER[0].flip(0), LOWER[1].flip(0)]),
    "a pair short": picking(lambda products: products[:, LOWER[0, :-1], LOWER[1, :-1]]),
    "samples reversed": picking(lambda products: products.flip(0)[:, LOWER[0], LOWER[1]]),
    "samples scrambled": picking(lambda products: products.permute(1, 2, 0)[LOWER[0], LOWER[1]].reshape(-1, 6)),
    "scaled": picking(lambda products: (products * 0.5)[:, LOWER[0], LOWER[1]]),
    "two stacks": multiplying(lambda vectors: torch.stack(vectors, 1) @ torch.stack(vectors[::-1], 2)),
    "reshaped, not transposed": multiplying(lambda v: (lambda z: z @ z.view(-1, WIDTH, COUNT))(torch.stack(v, 1))),
    "interleaved vectors": multiplying(lambda vectors: by_row(torch.stack(vectors, 2).view(-1, COUNT, WIDTH))),
    "joined across samples": multiplying(lambda vectors: by_row(torch.cat(vectors).view(-1, COUNT, WIDTH))),
    "another dense vector": lambda dense, vectors: torch.cat(
        [dense * 2, gram(dense, vectors)[:, LOWER[0], LOWER[1]]], 1
    ),
}


def bag(mode, **options):
    return lambda rows, width: nn.EmbeddingBag(rows, width, mode=mode, **options)


def with_offsets(tables, ids, offsets, weights=(None,) * 3):
    return [table(ids[at], offsets[at], weights[at]) for at, table in enumerate(tables)]


OFFSETS = torch.tensor([[0, 1, 2, 3, 4], [0, 3, 3, 4, 9], [0, 0, 2, 6, 11]])
ENDED = torch.cat([OFFSETS, torch.full((3, 1), 11)], 1)
SHIFTS = torch.tensor([0, 1, 2])
FIRST, LISTS = [{0: "batch"}], [{1: "ids"}, {1: "batch"}]
# The table, how it is called, the sparse inputs, and their dynamic axes.
LOOKUPS = {
    "int32": (nn.Embedding, columns, [ids(BATCH, 3).int()], FIRST),
    "widened": (nn.Embedding, lambda tables, ids: columns(tables, ids.long()), [ids(BATCH, 3).int()], FIRST),
    "an input each": (
        nn.Embedding,
        lambda tables, *ids: [t(i) for t, i in zip(tables, ids, strict=True)],
        list(ids(3, BATCH)),
        FIRST * 3,
    ),
    "rows of ids": (
        nn.Embedding,
        lambda tables, ids: [t(ids[at]) for at, t in enumerate(tables)],
        [ids(3, BATCH)],
        [{1: "batch"}],
    ),
    "unbind": (
        nn.Embedding,
        lambda tables, ids: [t(i) for t, i in zip(tables, ids.unbind(1), strict=True)],
        [ids(BATCH, 3)],
        FIRST,
    ),
    "slices": (
        nn.Embedding,
        lambda tables, ids: [t(ids[:, at : at + 1]).squeeze(1) for at, t in enumerate(tables)],
        [ids(BATCH, 3)],
        FIRST,
    ),
    "one table": (nn.Embedding, lambda tables, ids: [tables[2](ids + SHIFTS).flatten(1)], [ids(BATCH, 3)], FIRST),
    "summed": (
        nn.Embedding,
        lambda tables, ids: [each.sum(1) for each in columns(tables, ids)],
        [ids(BATCH, 3, 2)],
        FIRST,
    ),
    "bag sum": (bag("sum"), with_offsets, [ids(3, 11), OFFSETS], LISTS),
    "bag mean": (bag("mean"), with_offsets, [ids(3, 11), OFFSETS], LISTS),
    "bag int32": (bag("sum"), with_offsets, [ids(3, 11).int(), OFFSETS.int()], LISTS),
    "bag weights": (bag("sum"), with_offsets, [ids(3, 11), OFFSETS, torch.randn(3, 11)], [*LISTS, {1: "ids"}]),
    "bag last offset": (
        bag("mean", include_last_offset=True),
        with_offsets,
        [ids(3, 11), ENDED],
        [{1: "ids"}, {1: "ends"}],
    ),
    "bag matrix sum": (bag("sum"), columns, [ids(BATCH, 3, 4)], FIRST),
    "bag matrix mean": (bag("mean"), columns, [ids(BATCH, 3, 4)], FIRST),
    "bag of one": (bag("sum"), lambda tables, ids: columns(tables, ids.unsqueeze(2)), [ids(BATCH, 3)], FIRST),
    "bag of any size": (bag("mean"), columns, [ids(BATCH, 3, 4)], [{0: "batch", 2: "members"}]),
}


def exports(names, quick):
    """Every name from both exporters. Static shapes, and all but `quick` from the slower exporter, need --slow."""
    return [
        pytest.param(name, dynamo, dynamic, marks=[pytest.mark.slow] * (not dynamic or (dynamo and name not in quick)))
        for name in names
        for dynamo in (False, True)
        for dynamic in (False, True)
    ]


def convert(model, sparse, folder, axes=None, dtype=torch.float32, parameters=None, batch=BATCH, **options):
    """Export and rewrite `model`, and compare the result with PyTorch."""
    inputs = [torch.randn(batch, WIDTH).to(dtype), *sparse]
    dynamic = axes and dict(enumerate(FIRST + axes))
    path = export(model.to(dtype), inputs, folder / "model.onnx", dynamic=dynamic, **options)
    result = rewritten(path, parameters=parameters)
    (actual,), tolerance = result.run(*inputs), 1e-4 if dtype == torch.float32 else 2e-2
    np.testing.assert_allclose(actual, model(*inputs).detach(), rtol=tolerance, atol=tolerance)
    return result


@pytest.mark.parametrize(("name", "dynamo", "dynamic"), exports(SPELLINGS, quick=["torchrec"]))
def test_a_spelling_becomes_one_node(tmp_path, name, dynamo, dynamic):
    if name in ("mask", "tril_indices", "mT") and not dynamo:
        pytest.skip("the TorchScript exporter makes no valid model of this")
    if name == "masked_select" and dynamo:
        pytest.skip("this exporter has no translation of masked_select")
    result = convert(Model(SPELLINGS[name]), [ids(BATCH, 3)], tmp_path, dynamic and FIRST, dynamo=dynamo)
    assert result.ops == ["Relu", PLUGIN], result.record.declined
    assert result.record.replaced[0].unchecked is None


@pytest.mark.parametrize(("name", "dynamo", "dynamic"), exports(LOOK_ALIKES, quick=[]))
def test_a_look_alike_is_left_alone(tmp_path, name, dynamo, dynamic):
    assert not convert(Model(LOOK_ALIKES[name]), [ids(BATCH, 3)], tmp_path, dynamic and FIRST, dynamo=dynamo).matches


@pytest.mark.parametrize(("name", "dynamo", "dynamic"), exports(LOOKUPS, quick=["bag weights"]))
def test_lookups_are_absorbed(tmp_path, name, dynamo, dynamic):
    if name == "bag int32" and dynamo:
        pytest.skip("this exporter makes an invalid model of int32 offsets")
    table, look_up, sparse, axes = LOOKUPS[name]
    model = Model(interact, look_up, table)
    if name == "one table":
        model.interaction = multiplying(lambda vectors: by_row(torch.cat(vectors, 1).view(-1, COUNT, WIDTH)))
    result = convert(model, sparse, tmp_path, dynamic and axes, dynamo=dynamo)
    if name in ("bag of any size", "bag last offset") and dynamic:  # some shape arithmetic remains
        assert result.matches == 1 and "Loop" not in result.ops
    else:
        assert [op for op in result.ops if op not in ("Add", "Unsqueeze")] == ["Relu", PLUGIN]


@pytest.mark.parametrize(("opset", "dtype"), [(9, torch.float32), (11, torch.float32), (13, torch.float16)])
def test_older_opsets_and_half_precision(tmp_path, opset, dtype):
    table = nn.Embedding if opset == 9 else bag("sum")
    result = convert(Model(table=table), [ids(BATCH, 3, *[2] * (opset > 9))], tmp_path, FIRST, dtype, opset=opset)
    assert result.ops == ["Relu", PLUGIN]


def test_bags_that_the_dynamo_exporter_pools_in_float32(tmp_path):
    result = convert(
        Model(table=bag("mean")), [ids(BATCH, 3, 4)], tmp_path, FIRST, torch.float16, dynamo=True, opset=18
    )
    assert result.ops == ["Relu", PLUGIN]


def test_slices_that_take_everything_are_passed_through(tmp_path):
    result = convert(Model(), [ids(BATCH, 3)], tmp_path, FIRST, dynamo=True, optimize=False)
    assert result.ops == ["Relu", PLUGIN]


def test_what_is_no_plain_lookup_stays_in_the_graph(tmp_path):
    def look_up(tables, ids):
        first, second, third = columns(tables, ids)
        return [first, second.tanh(), third]

    result = convert(Model(look_up=look_up), [ids(BATCH, 3)], tmp_path, FIRST)
    assert sorted(result.ops) == [PLUGIN, "Gather", "Gather", "Relu", "Tanh"]


def test_a_bag_that_takes_the_maximum_is_not_taken_for_a_sum(tmp_path):
    result = convert(Model(table=bag("max")), [ids(BATCH, 3, 4)], tmp_path, FIRST)
    assert (result.matches, result.ops.count("Loop")) == (1, 3)


def test_embeddings_that_others_read_are_not_looked_up_twice(tmp_path):
    model = Model(lambda dense, vectors: torch.cat([interact(dense, vectors).relu(), *vectors], 1))
    (node,) = convert(model, [ids(BATCH, 3)], tmp_path, FIRST).plugin_nodes
    assert [tensor.constant for tensor in node.inputs] == [False] * 4


@pytest.mark.parametrize(("name", "dynamo", "dynamic"), exports([name for name in LOOKUPS if "bag" in name], quick=[]))
def test_a_bag_that_feeds_no_interaction_has_its_own_plugin(tmp_path, name, dynamo, dynamic):
    if name == "bag int32" and dynamo:
        pytest.skip("this exporter makes an invalid model of int32 offsets")
    table, look_up, sparse, axes = LOOKUPS[name]
    model = Model(lambda dense, vectors: torch.cat([dense, *vectors], 1), look_up, table)
    result = convert(model, sparse, tmp_path, dynamic and axes, dynamo=dynamo)
    assert (result.ops.count("EmbeddingBag"), result.ops.count("Loop")) == (3, 0), result.record.declined


@pytest.mark.parametrize("batch", [1, COUNT, 6])
@pytest.mark.parametrize("table", [nn.Embedding, bag("mean")])
def test_a_batch_size_that_equals_another_size(tmp_path, batch, table):
    sparse = ids(batch, 3) if table is nn.Embedding else ids(batch, 3, 1)
    assert convert(Model(table=table), [sparse], tmp_path, batch=batch).ops == ["Relu", PLUGIN]


def test_tables_that_are_also_inputs_are_looked_up(tmp_path):
    result = convert(Model(), [ids(BATCH, 3)], tmp_path, FIRST, keep_initializers_as_inputs=True)
    assert result.ops == ["Relu", PLUGIN]


def test_further_features_are_joined_after_the_plugin(tmp_path):
    model = Model(
        lambda x, vectors: torch.cat([x, gram(x, vectors)[:, LOWER[0], LOWER[1]], torch.zeros(x.shape[0], 2)], 1)
    )
    result = convert(model, [ids(BATCH, 3)], tmp_path, FIRST)
    assert result.matches == 1 and "MatMul" not in result.ops


def test_a_large_static_batch_is_matched(tmp_path):
    model = DLRM(width=128)
    path = export(model, model.sample(8), tmp_path / "model.onnx", dynamic=True)
    proto = onnx.load(path)
    for each in proto.graph.input:
        each.type.tensor_type.shape.dim[0].dim_value = 65536
    onnx.save(proto, path)
    assert rewritten(path).matches == 1


class Layered(Model):
    """Passes the 14 features to `apply`, with the weights and the bias of a layer."""

    def __init__(self, apply, interaction=interact):
        super().__init__(lambda dense, vectors: apply(interaction(dense, vectors), self.layer.weight, self.layer.bias))
        self.layer = nn.Linear(14, 3)


def dense_last(dense, vectors):
    return torch.cat([gram(dense, vectors)[:, LOWER[0], LOWER[1]], dense], 1)


@pytest.mark.parametrize(
    ("apply", "interaction", "padding", "op", "length"),
    [
        (nn.functional.linear, interact, None, "Gemm", 16),
        (nn.functional.linear, interact, 32, "Gemm", 32),
        (nn.functional.linear, interact, 1, "Gemm", 14),
        (nn.functional.linear, dense_last, None, "Gemm", 16),
        (lambda x, w, b: nn.functional.linear(x, w), SPELLINGS["row slices"], None, "MatMul", 16),
        (lambda x, w, b: torch.addmm(b, x, w.T, alpha=0.5, beta=3), interact, None, "Gemm", 16),
    ],
)
def test_padding_reaches_the_next_layers_weights(tmp_path, apply, interaction, padding, op, length):
    parameters = {"dlrm-interaction.padding": str(padding)} if padding else {}
    result = convert(Layered(apply, interaction), [ids(BATCH, 3)], tmp_path, FIRST, parameters=parameters)
    assert result.ops == ["Relu", PLUGIN, op]
    assert result.plugin_nodes[0].output.shape[1] == length


@pytest.mark.parametrize(
    "apply",
    [lambda x, w, b: x @ (w.T * x.sum()), lambda x, w, b: torch.cat([x @ w.T, x], 1), lambda x, w, b: x @ w[0]],
    ids=["computed weights", "another reader", "a vector of weights"],
)
def test_an_output_that_cannot_be_padded_keeps_its_length(tmp_path, apply):
    (node,) = convert(Layered(apply), [ids(BATCH, 3)], tmp_path, FIRST).plugin_nodes
    assert node.output.shape[1] == 14


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("gpu_share", "2", "gpu_share"), ("table_type", "int4", "table_type"), ("gpu_share", "0.5", "frequency file")],
)
def test_a_bad_parameter_is_an_error(tmp_path, name, value, message):
    with pytest.raises(InputError, match=message):
        convert(Model(), [ids(BATCH, 3)], tmp_path, parameters={f"dlrm-interaction.{name}": value})
