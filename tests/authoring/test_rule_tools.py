import json

import onnx
import pytest
import torch

import onnx2trtplug
from onnx2trtplug import graph
from tests.support.conversions import write_model
from tests.support.models import ROOT, export

RULE = """rule: swish
match:
  gate: Sigmoid(Mul(x, 2))
  y: Mul(x, gate)
where:
  - rank(x) == 2
replace:
  y: Div(x, Add(Exp(Mul(x, -2)), 1))
"""


def swish(factor=2, shape="2, 4"):
    return f"""<ir_version: 8, opset_import: ["": 18]> g (float[{shape}] x) => (float[{shape}] y)
    <float c = {{{factor}}}> {{ [scale] t = Mul(x, c) s = Sigmoid(t) y = Mul(s, x) }}"""


@pytest.fixture
def explain(command, tmp_path):
    def run(text, *options):
        onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
        (tmp_path / "swish.yaml").write_text(RULE)
        finished = command("explain", "m.onnx", "--rules", "swish.yaml", *options)
        assert finished.status == 0
        return " ".join(finished.out.split())

    return run


def test_explain_draws_a_match_before_and_after(explain, tmp_path):
    shown = explain(swish(), "--draw", "--dot", "m.dot")
    assert "swish: 1 match" in shown
    assert "before t = Mul(x, 2) s = Sigmoid(t) y = Mul(s, x) after" in shown
    drawing = (tmp_path / "m.dot").read_text()
    assert drawing.index("before") < drawing.index('"Sigmoid"') < drawing.index("after") < drawing.index('"Exp"')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (swish(factor=3), 'Miss after 3 nodes, at Mul "scale" line swish.yaml:3 why expected 2, found 3'),
        (swish(shape="2, 4, 4"), 'line swish.yaml:6 why `rank(x) == 2` is false, with x = "x" (float32[2, 4, 4])'),
        (swish().replace("Sigmoid", "Tanh"), "line swish.yaml:3 why expected Sigmoid, found the Tanh"),
        (swish().replace("Mul", "Add"), "The search starts at Mul, and the model has no such node."),
    ],
)
def test_explain_gives_the_node_the_line_and_what_differed(explain, text, expected):
    assert expected in explain(text)


def test_explain_shows_each_rule_the_model_as_it_was(tmp_path):
    for name, match in {"a": "Tanh(x)", "b": "Relu(x)", "c": "Relu(x)"}.items():
        text = f"version: 1\nrule: {name}\nmatch:\n  y: {match}\nreplace:\n  y: Max(x, 0)\n"
        (tmp_path / f"{name}.yaml").write_text(text)
    write_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Relu(x) }")
    found = onnx2trtplug.explain(tmp_path / "m.onnx", rules=[tmp_path])
    assert {each.rule: len(each.matches) for each in found} == {"a": 0, "b": 1, "c": 1}


def test_explain_takes_a_rule_that_is_off():
    (found,) = onnx2trtplug.explain(ROOT / "models/layernorm.onnx", rule="gelu")
    assert len(found.matches) == 2


def test_an_unknown_rule_is_bad_usage(command):
    finished = command("explain", ROOT / "models/relu6.onnx", "--rule", "relu-6")
    assert (finished.status, "Did you mean relu6" in finished.err) == (2, True)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        gate = torch.softmax(self.convolution(x).mean(-1, keepdim=True), -1)
        return (torch.nn.functional.leaky_relu(x * gate, 0.3) + 0.25).reshape(x.shape[0], -1)[:, 1:]


@pytest.mark.parametrize(
    ("opset", "dynamo", "dtype"), [(9, False, torch.float32), (17, False, torch.float16), (20, True, torch.float32)]
)
def test_a_drafted_rule_passes_its_examples_and_matches_its_model(command, tmp_path, opset, dynamo, dtype):
    inputs = torch.ones(2, 4, 5, 5, dtype=dtype)
    path = export(Block().to(dtype), inputs, tmp_path / "m.onnx", opset=opset, dynamo=dynamo, dynamic=True)
    last = graph.load(path).graph.outputs[0].name
    assert command("rules", "new", path, "--from", "x0", "--to", last, "--name", "a: b", "-o", "r.yaml").status == 0
    assert command("rules", "test", "r.yaml").out.split() == "a: b 2 of 2 examples pass".split()
    report = onnx2trtplug.rewrite(path, tmp_path / "out.onnx", rules=tmp_path / "r.yaml")
    assert report.rules["a: b"].matches == 1


def test_a_draft_never_overwrites_a_file_and_names_near_tensors(command, tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    start = ("rules", "new", ROOT / "models/relu6.onnx", "--from", "x", "--to")
    assert command(*start, "y", "-o", "mine.yaml").status == 2
    assert (tmp_path / "mine.yaml").read_text() == "mine"
    assert "Did you mean /1/Clip_output_0" in command(*start, "/1/Clip_output").err


@pytest.mark.parametrize(
    ("old", "new", "kind", "expected"),
    [
        ("", "", "no_match", "r.yaml:11: it must not match"),
        ("Mul(x, 2)", "Mul(x, 4)", "match", "r.yaml:11: it must match, but does not: r.yaml:3: at Mul"),
        ("Mul(x, -2)", "Mul(x, -3)", "match", "the rule swish is wrong"),
    ],
)
def test_a_failing_example_is_named(command, tmp_path, old, new, kind, expected):
    (tmp_path / "r.yaml").write_text(f"{RULE.replace(old, new)}examples:\n  {kind}:\n    - {json.dumps(swish())}")
    finished = command("rules", "test", "r.yaml")
    assert (finished.status, expected in finished.out) == (1, True), finished.out


def test_the_list_says_which_rules_are_on_and_why_others_are_not(command):
    rules = {rule["name"]: rule for rule in json.loads(command("rules", "list", "--json", "--rule", "gelu").out)}
    assert [rules[name]["on"] for name in ("relu6", "gelu", "rmsnorm")] == [True, True, False]
    assert rules["rmsnorm"]["off_by_default"] in command("rules", "list").out


def test_the_schema_is_json(command):
    assert json.loads(command("rules", "schema").out)["required"] == ["rule"]


@pytest.mark.parametrize(
    ("attributes", "refusal"),
    [({"mode": 'é "a": #'}, None), ({"a=1) | Relu(x, b": 1}, "cannot spell"), ({"mode": "a\nb"}, "cannot hold")],
)
def test_a_models_words_stay_text_in_a_draft(command, tmp_path, attributes, refusal):
    model = onnx.parser.parse_model('<opset_import: ["": 18]> g (float[4] x) => (float[4] y) { y = my.Op(x) }')
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    onnx.save(model, tmp_path / "m.onnx")
    result = command("rules", "new", "m.onnx", "--from", "x", "--to", "y", "-o", "r.yaml")
    assert refusal in result.err if refusal else command("rules", "test", "r.yaml").status == 0
