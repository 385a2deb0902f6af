from collections import Counter

import pytest

from benchmarks.networks import rows, transformers
from benchmarks.networks.rows import NETWORKS, TINY, Row
from onnx2trtplug import graph
from onnx2trtplug.language import load_rules
from onnx2trtplug.lowering import choose_layouts
from onnx2trtplug.plugin_api.plugin import form_of
from onnx2trtplug.plugin_api.registry import load_plugins
from onnx2trtplug.rewriting import rewrite_graph
from tests.support.models import export


def with_layouts(plugins):
    """Count the plugins by name, by layout, and by the padding of the output, which also spares a copy."""
    return Counter(
        (each.name, *map(tuple, form_of(each)), getattr(each, "outputPaddingGranularity", None)) for each in plugins
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_the_plugins_and_layouts_that_convert_gives_it(tmp_path, name):
    network, registry = Row(name, TINY, seed=0).network("cpu"), load_plugins()
    path = export(network.model, network.inputs, tmp_path / "network.onnx")
    for options, rules in network.replaced.items():
        named = options.split()[1:]
        model = graph.load(path)
        rewrite_graph(model, load_rules([], registry, on=named), registry, check=False)
        choose_layouts(model)
        timed = [operator.plugin for operator in network.operators() if operator.rule in rules]
        assert with_layouts(timed) == with_layouts(node.plugin for node in model.nodes() if node.plugin), options


@pytest.mark.parametrize("name", NETWORKS)
def test_every_form_of_a_network_gives_the_same_result(name):
    assert rows.run(rows.dry_run, Row(name, TINY, seed=0))["failures"] == {}


def test_a_plugin_that_computes_something_else_fails_its_network(monkeypatch):
    wrong = transformers.ProjectAndNormalize.plugin.model_copy(update={"epsilon": 0.1})
    monkeypatch.setattr(transformers.ProjectAndNormalize, "plugin", wrong)
    assert "a form is off by" in rows.run(rows.dry_run, Row("bert", TINY, seed=0))["failures"]["network"]
