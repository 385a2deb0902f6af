"""Runs plugins on a GPU through the calls that TensorRT makes at inference, without an engine."""

from .cuda import gpu_architecture

__all__ = ["gpu_architecture"]
