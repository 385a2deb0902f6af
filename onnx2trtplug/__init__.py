"""Replace ONNX subgraphs with TensorRT plugins."""

from .api import calibrate, convert, rewrite
from .deployment import load_engine
from .errors import BackendError, CheckError, Error, InputError

__version__ = "0.1.0"
__all__ = ["BackendError", "CheckError", "Error", "InputError", "calibrate", "convert", "load_engine", "rewrite"]
