import numpy as np
import pytest

from onnx2trtplug.sdk import Plugin, Spec, kernel, tl


@kernel
def store(y, NUMBER: tl.constexpr):
    tl.store(y, NUMBER)


class Classify(Plugin):
    name = "Classify"

    def outputs(self, x):
        return Spec(x.dtype, [1])

    def launch(self, run, x):
        run(store, 1, run.outputs[0], 1)
        with run.only_when(x.size > 2):
            run(store, 1, run.outputs[0], 2)
            run(store, 1, run.outputs[0], 3, when=x.size % 2)
        run(store, 1, run.outputs[0], 4, when=x.size < 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_only_when_restricts_the_launches_in_its_block_and_keeps_their_own_conditions(run_plugin, dynamic):
    results = [run_plugin(Classify(), np.zeros(size, np.int32), dynamic=dynamic)[0].item() for size in range(5)]
    assert results == [4, 1, 1, 3, 2]
