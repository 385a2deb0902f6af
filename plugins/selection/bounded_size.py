"""A size of which TensorRT knows the upper bound."""

import numpy as np

from onnx2trtplug.sdk import Buffer, Field, Launcher, Plugin, Spec, data_dependent, int32, kernel, minimum, require, tl


@kernel
def store_size(size: tl.tensor, length: tl.tensor) -> None:
    tl.store(size, tl.cast(length, tl.int32))


class BoundedSize(Plugin):
    """Gives the length of an axis as a size with an upper bound.

    `y` is int32 [min(length, at_most), 0], so it holds nothing but its shape. The elements of `x` are not read.
    """

    name = "BoundedSizePlugin"

    axis: int = Field(0, description="The axis of `x` whose length is given.")
    at_most: int = Field(2**24, ge=1, lt=2**31, description="The upper bound.")

    def outputs(self, x: Spec) -> Spec:
        require(0 <= self.axis < x.rank, f"x has no axis {self.axis}")
        return Spec(int32, (data_dependent("length", at_most=self.at_most), 0))

    def launch(self, run: Launcher, x: Buffer) -> None:
        run(store_size, 1, run.size_tensor("length"), minimum(x.shape[self.axis], self.at_most), num_warps=1)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.zeros((min(x.shape[self.axis], self.at_most), 0), np.int32)
