import sys

import numpy as np
import pytest

from onnx2trtplug import graph
from onnx2trtplug.graph.evaluate import evaluate


@pytest.mark.parametrize("longest", [1, 2, 3])
def test_a_long_graph_is_cut_anywhere_without_changing_its_result(monkeypatch, longest):
    monkeypatch.setattr(sys.modules[evaluate.__module__], "_LONGEST_RUN", longest)
    model = graph.from_text("""g (float[4] x) => (float[8] y, float[4] negated) <float two = {2}> {
        negated = Neg(x)
        doubled = Mul(x, two)
        pair = SequenceConstruct(negated, doubled)
        joined = ConcatFromSequence <axis = 0> (pair)
        y = Add(joined, two)
    }""")
    graph.infer(model)
    x = np.arange(4, dtype=np.float32)
    y, negated = evaluate(model, model.nodes(), {model.graph.inputs[0]: x}, model.graph.outputs)
    np.testing.assert_array_equal(y, np.concatenate([-x, 2 * x]) + 2)
    np.testing.assert_array_equal(negated, -x)
