"""One error lists all that TensorRT refuses, and what it offers as a remedy works."""

import re
import shlex

import pytest

from onnx2trtplug import BackendError, convert
from onnx2trtplug.building import probing
from tests.support.control_flow import SQUEEZE_IF_ONE
from tests.support.conversions import run_program, write_model

SEVERAL = """
g (float[n, 4] x, int64[e, 4] i, float[e, 4] u, uint8[n, 4] a, float[1, 1, n] scores)
=> (float[n, 4] y, uint8[n, 4] c, int64[?, 3] k, int64[2, ?] p, int64[2, ?] q, int64[3, ?] r)
<int64[1] most = {10}, int64[1] first = {0}> {
  [fine] s = ScatterElements(x, i, u)
  [scatter] y = ScatterElements<reduction = "max">(s, i, u)
  [bytes] c = Add(a, a)
  twice = Add(x, x)  boxes = Unsqueeze(twice, first)
  [suppress] k = NonMaxSuppression(boxes, scores, most)
  [where] p = NonZero(x)  q = NonZero(u)  r = NonZero(scores)
}"""
NMS = """
g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[k, 3] y) <int64[1] most = {10}> {
  likely = Sigmoid(scores)  kept = NonMaxSuppression(boxes, likely, most)  y = Add(kept, most)
}"""
REVERSED_ROWS = """
g (float[n, 4] x) => (float[n, 4] y) <int64 zero = {0}, bool yes = {1}> {
  shape = Shape(x)  count = Gather(shape, zero)  none = SequenceEmpty()
  rows = Loop(count, yes, none) <body = f (int64 k, bool going, seq(float[4]) list) => (bool goes, seq(float[4]) more) {
    row = Gather(x, k)  more = SequenceInsert(list, row, zero)  goes = Identity(going) }>
  y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
}"""


def refusal(tmp_path, text, **options):
    with pytest.raises(BackendError) as caught:
        convert(write_model(tmp_path / "m.onnx", text), **options)
    return str(caught.value)


def faults(message):
    return re.findall(r"^  (\S.*)", message, re.MULTILINE)


def test_what_the_parser_and_the_builder_refuse_is_listed_together_and_the_rules_mend_it(tmp_path):
    message = refusal(tmp_path, SEVERAL, default_rules=False)
    assert [line.split(": ")[0] for line in faults(message)] == [
        'ScatterElements "scatter", because of reduction="max"',
        'Add "bytes", because of inputs of type uint8',
        'NonMaxSuppression "suppress"',
        '3 NonZero nodes, such as NonZero "where"',
    ]
    assert message.count("--backend tensorrt ") == 3
    rules = re.findall(r"--rule ([\w-]+)", message)
    # With a fixed size and one target, there are far fewer kernels to compile.
    assert convert(tmp_path / "m.onnx", default_rules=False, rule=rules, dim=["n=64"], target=86).engine


def test_the_builders_refusal_names_the_node_and_not_the_workspace(tmp_path):
    message = refusal(tmp_path, NMS, skip_rule="nms", workspace="1G")
    assert [line.split(": ")[0] for line in faults(message)] == ['the NonMaxSuppression that makes "kept"']
    assert "drop --skip-rule nms" in message
    assert "--workspace" not in message


def test_a_search_that_reaches_its_limit_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "MOST_BUILDS", 0)
    message = refusal(tmp_path, SEVERAL, default_rules=False)
    assert "3 NonZero nodes" in message
    assert message.endswith("there may be more.")


def test_a_node_that_fails_only_in_its_place_is_found_by_cutting_the_model_short(tmp_path):
    text = """g (float[n, 4] x, int64[e, 4] i, float[e, 4] u) => (float[n, 4] y) {
      a = Relu(x)  b = Neg(a)  wide = Cast<to = 11>(b)  updates = Cast<to = 11>(u)
      [scatter] c = ScatterElements<reduction = "max">(wide, i, updates)  d = Cast<to = 1>(c)  y = Abs(d) }"""
    (line,) = faults(refusal(tmp_path, text, default_rules=False))
    assert line.startswith('ScatterElements "scatter"')


@pytest.mark.parametrize(
    ("text", "offered"), [(SQUEEZE_IF_ONE, ["batch=2:8:32", "batch=1"]), (REVERSED_ROWS, ["n=8", "n=1"])]
)
def test_control_flow_that_depends_on_sizes_gets_the_ranges_that_settle_it(tmp_path, text, offered):
    assert list(dict.fromkeys(re.findall(r"--dim (\S+)", refusal(tmp_path, text)))) == offered
    for dim in offered:
        assert convert(tmp_path / "m.onnx", dim=dim).engine


def test_the_offered_command_drafts_a_rule_for_a_custom_operator(tmp_path):
    text = (
        "g (float[2, 4] x) => (float[2, 4] y) <float k = {2}> { r = Relu(x)  m = my.Mystery<a = 1>(r, k)  y = Neg(m) }"
    )
    (command,) = re.findall(r"`onnx2trtplug (rules new .*)`", refusal(tmp_path, text))
    done = run_program(*shlex.split(command), cwd=tmp_path)
    assert "my::Mystery(x" in done.stdout, done.stderr


def test_nodes_that_build_in_their_place_are_not_blamed(tmp_path):
    text = """g (float[n, 4] x, int64[n] ids) => (float[4, n] y, int32[n] z)
    <float scale = {0.1}, int8 zero = {0}, uint8[3] table = {1, 2, 3}> {
      q = QuantizeLinear(x, scale, zero)  t = Transpose(q)  d = DequantizeLinear(t, scale, zero)  y = my.Mystery(d)
      found = Gather(table, ids)  z = Cast<to = 6>(found) }"""
    (line,) = faults(refusal(tmp_path, text, default_rules=False))
    assert line.startswith('the Mystery that makes "y"')


def test_the_workspace_is_blamed_when_the_model_builds_without_a_limit(tmp_path):
    text = """g (float[64, 512, 512] x) => (float[64, 512, 512] y) {
      a = MatMul(x, x)  b = Softmax(a)  c = Transpose<perm = [0, 2, 1]>(b)  d = MatMul(c, a)  y = MatMul(d, b) }"""
    assert "It builds without --workspace" in refusal(tmp_path, text, workspace="1K")


def test_no_ranges_are_offered_for_an_if_that_they_do_not_settle(tmp_path):
    text = """g (float[n, 4] x, bool c) => (float[?, ?] y) {
      [pick] y = If(c) <then_branch = a () => (float[?, ?] out) { out = Concat<axis = 1>(x, x) },
                        else_branch = b () => (float[?, ?, ?] out) { out = Einsum<equation = "ab,ac->abc">(x, x) }> }"""
    message = refusal(tmp_path, text)
    assert faults(message)[0].startswith('If "pick"')
    assert "--dim" not in message


def test_a_file_that_onnx_runtime_laid_out_for_one_cpu_is_told_how_to_be_saved(tmp_path):
    text = """g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {
      blocks = com.microsoft.nchwc.ReorderInput(x)  y = com.microsoft.nchwc.ReorderOutput<channels = 16>(blocks) }"""
    message = refusal(tmp_path, text)
    assert "ORT_ENABLE_EXTENDED" in message
    assert "rules new" not in message
