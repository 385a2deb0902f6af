"""Converts a float32 graph to float16 or bfloat16, but for the parts that need the range or the digits."""

from .stage import Conversion, reduce_precision

__all__ = ["Conversion", "reduce_precision"]
