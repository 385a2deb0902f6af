"""TF32, the format in which tensor cores multiply float32 values. It keeps 10 bits of the mantissa."""

from onnx2trtplug.sdk import kernel, tl


@kernel
def truncate_to_tf32(values: tl.tensor) -> tl.tensor:
    return (values.to(tl.int32, bitcast=True) & -0x2000).to(tl.float32, bitcast=True)
