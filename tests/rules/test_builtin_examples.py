import pytest

from onnx2trtplug.authoring.examples import run_examples
from onnx2trtplug.language import read_rules
from onnx2trtplug.sdk.registry import load_plugins

REGISTRY = load_plugins()
RULES = read_rules([], REGISTRY)


@pytest.mark.parametrize("name", RULES)
def test_examples_of_both_kinds_pass(name):
    results = run_examples(RULES[name], REGISTRY)
    assert {result.must_match for result in results} == {True, False}
    assert [f"{result.place}: {result.failure}" for result in results if result.failure] == []
