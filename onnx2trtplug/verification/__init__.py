"""Compares a model with what conversion makes of it, at every level that this machine can run."""

from .records import Difference, Level, Verification
from .verifying import verify_model

__all__ = ["Difference", "Level", "Verification", "verify_model"]
