from pathlib import Path

import pytest

from onnx2trtplug.errors import InputError
from onnx2trtplug.quantization import Cache, bind, quantize, read_renames
from tests.support.typed_graphs import model_of

CHAIN = """g (float[2, 4] "in:0") => (float[2, 4] y) {
    [first] "a:0" = MatMul("in:0", w)
    [second] b = MatMul("a:0", w)
    [third] y = MatMul(b, w)
}"""


def bound(entries, text=CHAIN, renames=None):
    model = model_of(text, w=(4, 4))
    return bind(Cache(Path("test.cache"), "test", dict.fromkeys(entries, 1.0)), model, renames), model


@pytest.mark.parametrize("entry", ["a:0", "a_0", "first_output", "first_output_0", "first_out_0", "a_0_output"])
def test_known_spellings_find_their_tensor(entry):
    assert bound([entry])[0].entries == {"a:0": entry}


def test_an_exact_name_wins_over_a_convention():
    binding, _ = bound(["a_0", "first_output", "a:0"])
    assert binding.entries == {"a:0": "a:0"}
    assert binding.unknown == ["a_0", "first_output"]


def test_an_entry_with_its_own_tensor_is_not_lent_to_another():
    text = 'g (float[4] "a:0") => (float[4] a_0) { a_0 = Relu("a:0") }'
    assert bound(["a_0"], text)[0].entries == {"a_0": "a_0"}


def test_an_ambiguous_name_is_not_guessed_but_can_be_settled():
    text = 'g (float[4] "a:b_0") => (float[4] "a_b:0") { "a_b:0" = Relu("a:b_0") }'
    binding, _ = bound(["a_b_0"], text)
    assert (binding.entries, binding.ambiguous) == ({}, {"a_b_0": ["a:b_0", "a_b:0"]})
    binding, _ = bound(["a_b_0"], text, {"a_b_0": "a_b:0"})
    assert (binding.entries, binding.ambiguous) == ({"a_b:0": "a_b_0"}, {})


def test_two_entries_for_one_tensor_are_both_left_out():
    binding, _ = bound(["first_output", "first_out_0"])
    assert not binding.entries
    assert len(binding.ambiguous) == 2


def test_a_name_that_two_branches_share_is_ambiguous():
    text = """g (bool c, float[4] x) => (float[4] y) {
        y = If(c) <then_branch = a () => (float[4] t) { t = Relu(x) },
                   else_branch = b () => (float[4] t) { t = Neg(x) }>
    }"""
    binding, _ = bound(["t", "x"], text)
    assert (list(binding.entries), list(binding.ambiguous)) == (["x"], ["t"])


@pytest.mark.parametrize(
    ("renames", "message"),
    [({"res2": "b"}, "Did you mean res2a"), ({"res2a": "c"}, "no tensor"), ({"res2a": "y"}, 'has the entry "y"')],
)
def test_a_rename_that_cannot_apply_is_an_error(renames, message):
    with pytest.raises(InputError, match=message):
        bound(["res2a", "y"], renames=renames)


@pytest.mark.parametrize("text", ['{"007": "on", "a:0": "b"}', "\ufeff007: on\r\n\r\na:0: b\r\n"])
def test_renames_stay_text(tmp_path, text):
    (tmp_path / "names").write_bytes(text.encode())
    assert read_renames(tmp_path / "names") == {"007": "on", "a:0": "b"}


@pytest.mark.parametrize("entries", [["conv1", "conv2"], ["in:0", "y", "conv1", "conv2", "conv3"]])
def test_a_cache_of_another_model_is_refused_even_if_the_input_matches(entries):
    with pytest.raises(InputError, match=r'belongs to another model.*"conv1".*"a:0"'):
        quantize(*reversed(bound(entries)))


@pytest.mark.parametrize("entries", [["b"], ["in:0", "a:0", "b", *(f"(Unnamed Layer* {n})" for n in range(20))]])
def test_a_partial_cache_and_one_full_of_internal_names_are_accepted(entries):
    binding, model = bound(entries)
    assert "b" in quantize(model, binding).scales
