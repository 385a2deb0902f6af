"""When two results of the same computation agree."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .dtypes import bfloat16, float16, is_float

TOLERANCES = {bfloat16: 4e-2, float16: 6e-3}
FULL_PRECISION_TOLERANCE = 3e-5


def tolerance(dtypes: Iterable[np.dtype | None]) -> float:
    """That of the narrowest type in a computation."""
    return max([FULL_PRECISION_TOLERANCE, *(TOLERANCES[dtype] for dtype in dtypes if dtype in TOLERANCES)])


@dataclass(frozen=True)
class Comparison:
    difference: str | None
    """What differs, or None if the results agree."""
    error: float = 0.0
    """The largest error, relative to the element's size plus the tensor's typical size."""
    compared: int = 0


def compare(expected: np.ndarray, actual: np.ndarray, allowed: float, strict: bool = False) -> Comparison:
    """Integers must be equal. Where `expected` is NaN or infinite, any result will do, unless `strict`."""
    if expected.shape != actual.shape:
        return Comparison(f"has the shape {list(actual.shape)}, not {list(expected.shape)}", np.inf)
    if not expected.size:
        return Comparison(None)
    if is_float(expected.dtype):
        with np.errstate(all="ignore"):
            wanted = expected.astype(np.float64)
            finite = np.isfinite(wanted)
            compared = int(finite.sum())
            wanted = np.where(finite, wanted, 0)
            typical = np.sqrt(np.square(wanted).sum() / max(compared, 1))
            smallest = 6e-5 if expected.dtype == float16 else 1e-30
            errors = np.abs(actual.astype(np.float64) - wanted) / (np.abs(wanted) + typical + smallest)
            errors = np.where(finite, np.nan_to_num(errors, nan=np.inf), 0)
            if strict and compared < expected.size:
                same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
                errors, compared = np.where(finite | same, errors, np.inf), expected.size
    else:
        errors, compared, allowed = np.asarray(expected != actual, np.float64), expected.size, 0
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if errors[worst] <= allowed:
        return Comparison(None, float(errors[worst]), compared)
    where = f"at {[int(index) for index in worst]} it is {float(actual[worst]):.6g}, not {float(expected[worst]):.6g}"
    return Comparison(
        f"differs in {int((errors > allowed).sum()):,} of {compared:,} elements: {where}",
        float(errors[worst]),
        compared,
    )
