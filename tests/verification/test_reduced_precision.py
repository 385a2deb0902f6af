import numpy as np
import onnx
import pytest

import onnx2trtplug
from onnx2trtplug.tensors.comparison import compare_end_to_end
from onnx2trtplug.tensors.dtypes import bfloat16, float16
from tests.support.models import ROOT
from tests.support.typed_graphs import proto_of

CASES = ROOT.parent / "shared/cases"


def saved(folder, text, **weights):
    onnx.save(proto_of(text, **weights), folder / "m.onnx")
    return folder / "m.onnx"


def test_an_overflow_on_the_given_inputs_fails_and_names_the_node_until_they_are_given_as_samples(command, tmp_path):
    text = """g (float[N, 8] x) => (float[N, 8] y) {
        a = Relu(x) [grow] b = MatMul(a, big) [shrink] y = MatMul(b, small)
    }"""
    saved(tmp_path, text, big=np.full((8, 8), 16, np.float32), small=np.full((8, 8), 1e-3, np.float32))
    np.savez(tmp_path / "in.npz", x=np.full((2, 8), 1000, np.float32))
    arguments = ["verify", "m.onnx", "--precision", "fp16", "--inputs", "in.npz"]
    finished = command(*arguments)
    assert finished.status == 1
    assert 'arises at MatMul "grow"' in " ".join(finished.err.split())
    assert command(*arguments, "--range-samples", "in.npz").status == 0


def test_lost_digits_are_traced_to_the_node_that_magnifies_them(tmp_path):
    text = "g (float[64, 8] a, float[64, 8] b) => (float[64, 8] y) { [cancel] d = Sub(a, b) y = MatMul(d, w) }"
    model, noise = saved(tmp_path, text, w=(8, 8)), np.random.default_rng(0).standard_normal((2, 64, 8))
    np.savez(tmp_path / "in.npz", a=noise[0] + 100, b=noise[1] + 100)
    assert onnx2trtplug.verify(model, tmp_path / "in.npz", precision="bf16").first_difference.node == 'Sub "cancel"'


def test_an_order_that_rounding_changes_is_no_difference_but_wrong_scores_are(tmp_path):
    text = """g (float[4000, 8] x) => (int64[4000, 8] order, float[4000, 8] best) <int64[1] k = {4000}> {
        [score] scores = MatMul(x, w) best, order = TopK<axis = 0>(scores, k)
    }"""
    model = saved(tmp_path, text, w=(8, 8))
    reference = onnx2trtplug.verify(model, precision="fp16").levels[0]
    assert (reference.outputs, reference.differences) == (2, [])
    assert "close decision" in reference.unchecked[0]
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).standard_normal((4000, 8)) * 1e5)
    assert onnx2trtplug.verify(model, tmp_path / "in.npz", precision="fp16").first_difference.node == 'MatMul "score"'


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = custom.Unknown(x)", "ONNX Runtime cannot run it"),
        ("p = Sigmoid(x) y = Bernoulli(p)", "random"),
        ("zero = Sub(x, x) y = Div(zero, zero)", "NaN throughout"),
    ],
)
def test_verify_fails_when_it_compared_nothing(command, tmp_path, body, reason):
    saved(tmp_path, f"g (float[2, 8] x) => (float[2, 8] y) {{ {body} }}")
    finished = command("verify", "m.onnx")
    assert (finished.status, "all agree" in finished.out) == (1, False)
    assert "Nothing was compared" in finished.err and reason in " ".join(finished.err.split())


@pytest.mark.parametrize(("dtype", "noise"), [(float16, 0.002), (bfloat16, 0.015)], ids=str)
def test_the_comparison_allows_the_tail_of_rounding_noise_and_no_fault(dtype, noise):
    random = np.random.default_rng(0)
    expected = random.standard_normal((256, 384)).astype(np.float32)
    rounded = expected + noise * random.standard_t(5, expected.shape)
    rounded[0, 0] += 40 * noise
    assert compare_end_to_end(expected, rounded, dtype).difference is None
    one_element, one_row, not_finite = rounded.copy(), rounded.copy(), rounded.copy()
    one_element[5, 5] += 4
    one_row[7] += 40 * noise
    not_finite[9, 9] = np.nan
    for wrong in (one_element, one_row, not_finite, rounded * (1 + 10 * noise)):
        assert compare_end_to_end(expected, wrong, dtype).difference


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", ["mask_input", "scaled_rotary", "log_spectrum", "pixels"])
def test_inputs_that_random_ones_do_not_resemble(name, precision):
    if not CASES.exists():
        pytest.skip("the example cases are absent")
    result = onnx2trtplug.verify(CASES / f"{name}.onnx", CASES / f"{name}.npz", precision=precision)
    overflows = (name, precision) == ("pixels", "fp16")
    assert [each.node for each in result.levels[0].differences] == ['the Conv that makes "y"'] * overflows
    assert result.levels[0].outputs == 1


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_stock_sentence_encoder_passes(precision):
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    reference = onnx2trtplug.verify(model, precision=precision).levels[0]
    assert (reference.outputs, reference.differences) == (1, [])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_spectrum_keeps_its_quiet_bins_when_a_rule_has_replaced_the_transform(tmp_path, precision):
    text = """g (float[1, 64, 1] audio) => (float[1, 33] y) <float floor = {1e-6}> {
        windowed = Mul(audio, window)
        s = DFT<axis = 1, onesided = 1>(windowed)
        size = ReduceL2<axes = [-1], keepdims = 0>(s)
        padded = Add(size, floor)
        y = Log(padded)
    }"""
    model = saved(tmp_path, text, window=np.hanning(65)[:64, None].astype(np.float32))
    np.savez(tmp_path / "in.npz", audio=np.sin(np.arange(64) * 0.9).reshape(1, 64, 1))
    reference = onnx2trtplug.verify(model, tmp_path / "in.npz", precision=precision).levels[0]
    assert (reference.replacements, reference.outputs, reference.differences) == (1, 1, [])


def test_a_close_decision_inside_a_replacement_is_no_difference(tmp_path):
    text = """g (float[4000, 8] x) => (float[4000, 8] y) {
        scores = MatMul(x, w)
        best = ArgMax<axis = 1>(scores)
        picked = GatherElements<axis = 1>(x, best)
        y = Add(x, picked)
    }"""
    (tmp_path / "rule.yaml").write_text(
        "rule: r\nmatch: {y: 'GatherElements(x, ArgMax(s, axis=1), axis=1)'}\n"
        "replace: {y: 'GatherElements(x, ArgMin(Neg(s), axis=1), axis=1)'}"
    )
    model = saved(tmp_path, text, w=(8, 8))
    reference = onnx2trtplug.verify(model, precision="bf16", rules=tmp_path / "rule.yaml").levels[0]
    assert (reference.replacements, reference.outputs, reference.differences) == (1, 1, [])
    assert "close decision" in reference.unchecked[0]
