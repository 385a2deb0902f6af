"""Field types and shape checks of the plugins that work on images."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from onnx2trtplug.sdk import Dim, Field, is_static

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Pair = Annotated[tuple[Count, Count], BeforeValidator(lambda value: np.broadcast_to(value, 2).tolist())]
"""A height and a width, or one number for both."""


def differ(shape: Sequence[Dim], other: Sequence[Dim]) -> bool:
    """Whether two shapes are known to differ. Exporters often give one dynamic size several names."""
    return any(is_static(left, right) and left != right for left, right in zip(shape, other, strict=True))
