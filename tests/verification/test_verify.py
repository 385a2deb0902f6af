import json

import numpy as np
import onnx
import pytest

import onnx2trtplug
from onnx2trtplug.errors import Unsupported
from onnx2trtplug.options import Options
from onnx2trtplug.verification.engine_feeds import sized_for
from onnx2trtplug.verification.engines import engine_backend
from tests.support.models import ROOT

LAYERNORM = ROOT / "models/layernorm.onnx"
WRONG_TOP = "rule: loose\nmatch:\n  y: Clip(x, 0, _)\nreplace:\n  y: CustomClipPlugin(x, clipMin=0, clipMax=6)"
# The reference is right, and the kernel is not.
BAD_KERNEL = """
import numpy as np
from onnx2trtplug.sdk import Plugin, cdiv, kernel, tl

@kernel
def copy(x, y, count):
    index = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(y + index, tl.load(x + index, index < count), index < count)

class Clip(Plugin):
    name = "CustomClipPlugin"
    clipMin: float
    clipMax: float
    def outputs(self, x): return x
    def launch(self, run, x): run(copy, cdiv(x.size, 64), x, run.outputs[0], x.size)
    def reference(self, x): return np.clip(x, self.clipMin, self.clipMax)
"""


def save(path, body, outputs="float[N, 4] y"):
    text = f"""<ir_version: 8, opset_import: ["": 18, "my": 1]> g (float[N, 4] x) => ({outputs})
    <float zero = {{0}}, float six = {{6}}, float nine = {{9}}, float ten = {{10}}> {{ {body} }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def level(result, name):
    return next(level for level in result.levels if level.name == name)


@pytest.mark.parametrize(("model", "matches"), [("relu6", 2), ("layernorm", 2), ("dlrm", 1)])
def test_the_examples_agree_at_every_level_that_runs(model, matches):
    result = onnx2trtplug.verify(ROOT / f"models/{model}.onnx", rule="relu6")
    assert result.first_difference is None
    assert {(level.replacements, level.outputs) for level in result.levels[:2] if not level.skipped} == {(matches, 1)}


def test_the_output_says_which_levels_ran(command):
    finished = command("verify", LAYERNORM, "--precision", "fp16", "--dim", "batch=1", "--json")
    report = json.loads(finished.out)
    assert (finished.status, report["inputs"]) == (0, {"x": [1, 16, 64]})
    assert [level["name"] for level in report["levels"]] == ["reference", "kernels", "engine"]
    assert 1e-5 < report["levels"][0]["largest_error"] < 0.03
    assert all(level["skipped"] or level["outputs"] for level in report["levels"])


def test_the_first_replacement_that_differs_is_named(command, tmp_path):
    save(tmp_path / "m.onnx", "a = Clip(x, zero, six) m = Mul(a, ten) b = Clip(m, zero, nine) y = Clip(b, zero, ten)")
    (tmp_path / "rule.yaml").write_text(WRONG_TOP)
    finished = command("verify", "m.onnx", "--rules", "rule.yaml", "--no-default-rules")
    assert finished.status == 1
    assert 'The first replacement that differs is loose at the Clip that makes "b"' in finished.err


def test_given_inputs_are_the_ones_compared(tmp_path):
    model = save(tmp_path / "m.onnx", "y = Clip(x, zero, nine)")
    (tmp_path / "rule.yaml").write_text(WRONG_TOP)
    for value, differs in ((5, False), (7, True)):
        np.savez(tmp_path / "in.npz", x=np.full((3, 4), value, np.float32))
        result = onnx2trtplug.verify(model, tmp_path / "in.npz", rules=tmp_path / "rule.yaml")
        assert (result.inputs, bool(result.first_difference)) == ({"x": [3, 4]}, differs)


@pytest.mark.parametrize("first", [1, -1])
def test_a_difference_mentions_nan_that_the_replacement_was_given(tmp_path, first):
    model = save(tmp_path / "m.onnx", "root = Sqrt(x) y = Clip(root, zero, nine)")
    (tmp_path / "rule.yaml").write_text(WRONG_TOP)
    np.savez(tmp_path / "in.npz", x=np.float32([[first, 49, 49, 49]]))
    result = onnx2trtplug.verify(model, tmp_path / "in.npz", rules=tmp_path / "rule.yaml")
    assert ('NaN in the input "root"' in result.first_difference.detail) == (first < 0)


def test_a_model_that_cannot_run_is_still_compared_by_replacement(tmp_path):
    model = save(tmp_path / "m.onnx", "t = Clip(x, zero, six) y = my.Unknown(t)")
    reference = level(onnx2trtplug.verify(model), "reference")
    assert (reference.replacements, reference.outputs) == (1, 0)
    assert reference.unchecked[0].startswith("end to end: the original model")


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ("p = Sigmoid(x) r = Bernoulli(p) y = Add(t, r)", "Bernoulli are random"),
        ("large = Pow(ten, nine) phase = Mul(t, large) y = Sin(phase)", "the original's own result changes"),
    ],
)
def test_an_output_that_chance_or_rounding_decides_is_unchecked(tmp_path, last, reason):
    model = save(tmp_path / "m.onnx", f"s = Mul(x, x) r0 = Sqrt(s) t = Div(s, r0) {last}")
    (tmp_path / "rule.yaml").write_text("rule: r\nmatch: {y: 'Div(s, Sqrt(s))'}\nreplace: {y: Sqrt(s)}")
    reference = level(onnx2trtplug.verify(model, rules=tmp_path / "rule.yaml", dim="N=64"), "reference")
    assert (reference.replacements, reference.differences) == (1, [])
    assert reason in reference.unchecked[-1]


@pytest.mark.parametrize(
    "draw", ["RandomNormalLike<scale = 3.0>(x)", "RandomUniform<shape = [1], low = 2.0, high = 3.0>()"]
)
@pytest.mark.parametrize(("replacement", "differs"), [("Add(x, x)", False), ("Add(x, Neg(x))", True)])
def test_a_model_that_draws_noise_is_compared_end_to_end(tmp_path, draw, replacement, differs):
    model = save(tmp_path / "m.onnx", f"r = {draw} t = Sum(x, x) y = Mul(t, r)")
    (tmp_path / "rule.yaml").write_text(f"rule: r\nmatch: {{y: 'Sum(x, x)'}}\nreplace: {{y: '{replacement}'}}")
    reference = level(onnx2trtplug.verify(model, rules=tmp_path / "rule.yaml"), "reference")
    assert (reference.outputs, reference.unchecked) == (1, [])
    assert ("y" in [each.tensor for each in reference.differences]) == differs


def test_the_engine_to_verify_is_built_for_the_inputs_and_writes_none_of_the_users_files(tmp_path):
    options = Options.of({"save_onnx": tmp_path / "mine.onnx", "timing_cache": tmp_path / "timings"})
    sized = sized_for(options, {"x": np.zeros((3, 16, 64), np.float32)})
    report = onnx2trtplug.convert(LAYERNORM, tmp_path / "engines/model.engine", **vars(sized) | {"target": 86})
    assert report.engine.inputs["x"].shape == [3, 16, 64]
    assert [path.name for path in tmp_path.iterdir()] == ["engines"]


@pytest.mark.parametrize("name", ["interpreter", pytest.param("kernels", marks=pytest.mark.gpu)])
def test_a_kernel_that_disagrees_with_its_reference_is_caught(tmp_path, name):
    (tmp_path / "bad.py").write_text(BAD_KERNEL)
    model = save(tmp_path / "m.onnx", "y = Clip(x, zero, six)")
    result = onnx2trtplug.verify(model, plugin=tmp_path / "bad.py", interpret=name == "interpreter", verify=False)
    assert not level(result, "reference").differences
    assert [difference.rule for difference in level(result, name).differences] == ["relu6", None]


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["relu6", "layernorm", "dlrm"])
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_the_shipped_kernels_agree_end_to_end(model, precision):
    kernels = level(onnx2trtplug.verify(ROOT / f"models/{model}.onnx", precision=precision), "kernels")
    assert (kernels.outputs, kernels.differences, kernels.unchecked) == (1, [], [])


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["relu6", "layernorm", "dlrm"])
def test_the_engine_agrees_and_is_timed_against_one_without_rules(model):
    try:
        engine_backend(Options())
    except Unsupported as error:
        pytest.skip(str(error))
    engine = level(onnx2trtplug.verify(ROOT / f"models/{model}.onnx"), "engine")
    assert (engine.outputs, engine.differences) == (1, [])
    assert min(engine.milliseconds["with rules"], engine.milliseconds["without rules"]) > 0


@pytest.mark.parametrize("tolerance", [-1, float("nan")])
def test_a_tolerance_that_nothing_could_meet_is_refused(tolerance):
    with pytest.raises(onnx2trtplug.InputError, match="--tolerance"):
        onnx2trtplug.verify(LAYERNORM, tolerance=tolerance)


def test_inputs_on_which_the_original_fails_are_refused(tmp_path):
    np.savez(tmp_path / "inputs.npz", dense=np.zeros((2, 13)), ids=np.full((2, 4), 10**6))
    with pytest.raises(onnx2trtplug.InputError, match="The original model fails"):
        onnx2trtplug.verify(ROOT / "models/dlrm.onnx", tmp_path / "inputs.npz")
