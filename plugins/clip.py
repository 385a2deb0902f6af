"""Clip, which is Relu6 with the bounds 0 and 6."""

import numpy as np

from onnx2trtplug.sdk import FLOATS, Buffer, Launcher, Plugin, Spec, cdiv, kernel, tl


@kernel
def clip(
    x: tl.tensor, y: tl.tensor, count: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index, index < count).to(tl.float32)
    # Comparisons, unlike min and max, let NaN through.
    values = tl.where(values < LOW, LOW, values)
    tl.store(y + index, tl.where(values > HIGH, HIGH, values), index < count)


class Clip(Plugin):
    """Limits every element to a range."""

    name = "CustomClipPlugin"

    clipMin: float = 0.0
    clipMax: float = 6.0

    def outputs(self, x: Spec) -> Spec:
        x.expect("x", FLOATS)
        return x

    def launch(self, run: Launcher, x: Buffer) -> None:
        run(clip, cdiv(x.size, 1024), x, run.outputs[0], x.size, LOW=self.clipMin, HIGH=self.clipMax, BLOCK=1024)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x.astype(np.float32), self.clipMin, self.clipMax)
