import numpy as np
import pytest

from onnx2trtplug import graph
from tests.support.models import run

CHOSEN = """g (float[T, B, 1] x, bool[N] keep, float[1, M, 2] first) => (float[?, 1, ?, 2] states, float[1, ?, 2] last)
<float[1, GATES, 1] w = {ONES}, float[1, GATES, 2] r = {ONES, ONES}> {
    kept = Compress <axis = AXIS> (x, keep)
    states, last = OP <hidden_size = 2> (kept, w, r, "", "", first)
}"""


def after_choosing(op, axis, keep, first):
    gates = {"GRU": 6, "LSTM": 8}[op]
    text = CHOSEN.replace("OP", op).replace("AXIS", str(axis)).replace("GATES", str(gates))
    model = graph.from_text(text.replace("ONES", ", ".join("1" * gates)))
    graph.infer(model)
    return run(model, np.ones((3, 3, 1), np.float32), np.array(keep, bool), first)


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_with_no_steps_the_last_state_is_the_first(op):
    first = np.float32([[[1, 2], [3, 4], [5, 6]]])
    states, last = after_choosing(op, 0, [0, 0, 0], first)
    assert (states.shape, last.tolist()) == ((0, 1, 3, 2), first.tolist())


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@pytest.mark.parametrize("keep", [[0, 0, 0], [1, 0, 1]])
def test_the_batch_may_be_empty(op, keep):
    states, last = after_choosing(op, 1, keep, np.zeros((1, sum(keep), 2), np.float32))
    assert (states.shape, last.tolist()) == ((3, 1, sum(keep), 2), states[-1].tolist())
    assert states.all()


def test_no_frames_are_normalised_to_no_frames():
    model = graph.from_text("""g (float[2, 1, T] x, bool[T] keep) => (float[2, 1, ?] y) <float[1] one = {1}> {
        kept = Compress <axis = 2> (x, keep)  y = InstanceNormalization(kept, one, one) }""")
    graph.infer(model)
    assert run(model, np.ones((2, 1, 3), np.float32), np.zeros(3, bool))[0].shape == (2, 1, 0)
