import pytest
import torch

import onnx2trtplug
from onnx2trtplug.samples.generated import made_up_inputs
from onnx2trtplug.samples.sizes import Sizes
from tests.support.detection import features
from tests.support.exported import exporters, plugin_layers_in_engine, rewrite_function
from tests.support.indexing import integers
from tests.support.models import rewritten


def two_layers(x, edges):
    index = edges[1].view(-1, 1).expand(-1, x.shape[1])
    hidden = torch.zeros_like(x).scatter_add(0, index, x.index_select(0, edges[0])).relu()
    return hidden.scatter_add(0, index, hidden[edges[0]])


def rewrite_network(folder, dynamo):
    graphs = [[features(nodes, 8), integers((2, edges), 0, nodes)] for nodes, edges in ((10, 30), (7, 12))]
    dynamic = {0: {0: "nodes"}, 1: {1: "edges"}}
    return rewrite_function(two_layers, graphs[0], folder, graphs[1], dynamo=dynamo, opset=18, dynamic=dynamic)


@exporters
def test_a_layer_is_one_plugin_that_reads_the_edges(tmp_path, dynamo):
    result = rewrite_network(tmp_path, dynamo)
    assert [[tensor.spec.rank for tensor in node.inputs] for node in result.plugin_nodes] == [[2, 2, 2, 1]] * 2
    assert [node.inputs[1].shape[1] for node in result.plugin_nodes] == [1, 1]


def test_verify_makes_up_edges_between_all_the_nodes(tmp_path):
    """Edges between two nodes would add one number thousands of times, which every order rounds differently."""
    model = rewrite_network(tmp_path, dynamo=False).original
    edges = made_up_inputs(model, Sizes({"nodes": 50, "edges": 1000}))["x1"]
    assert set(edges.ravel()) == set(range(50))
    assert onnx2trtplug.verify(next(tmp_path.glob("*.onnx"))).first_difference is None


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_graph_network_becomes_an_engine(tmp_path, precision):
    rewrite_network(tmp_path, dynamo=True)
    assert plugin_layers_in_engine(tmp_path, precision=precision) == 2


def test_a_gather_along_another_axis_is_not_absorbed():
    result = rewritten("""g (float[4, 4] x, int64[4] from, int64[4, 4] to) => (float[4, 4] y) {
        messages = Gather <axis = 1> (x, from)
        y = ScatterElements <reduction = "add"> (x, to, messages) }""")
    assert result.ops == ["Gather", "ScatterReduceElements"]
    result.assert_same()


def pool_each_graph(x, graphs):
    count = graphs.max() + 1 if torch.jit.is_tracing() else int(graphs.max()) + 1
    zeros, index = x.new_zeros(count, x.shape[1]), graphs[:, None].expand_as(x)
    # The older exporter's index_put does not accumulate.
    sums = zeros.scatter_add(0, index, x) if torch.jit.is_tracing() else zeros.index_put((graphs,), x, True)
    return sums, zeros.scatter_reduce(0, index, x, "amax")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("dynamo", [False, True])
def test_pooling_over_a_computed_number_of_graphs_becomes_an_engine(tmp_path, dynamo, precision):
    """That number has no upper bound, so the builder fails if a workspace grows with it."""
    arrays, dynamic = [features(12, 256), integers((12,), 0, 3)], {0: {0: "nodes"}, 1: {0: "nodes"}}
    rewrite_function(pool_each_graph, arrays, tmp_path, dynamo=dynamo, opset=18, dynamic=dynamic)
    assert plugin_layers_in_engine(tmp_path, precision=precision) >= 2
