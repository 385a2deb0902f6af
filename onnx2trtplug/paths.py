"""Where the shipped files and the caches are."""

import os
from pathlib import Path

from .errors import InputError

PACKAGE = Path(__file__).parent
# A wheel holds rules/ and plugins/ inside the package; a checkout holds them beside it.
_DATA = PACKAGE if (PACKAGE / "rules").is_dir() else PACKAGE.parent
BUILTIN_RULES = _DATA / "rules"
BUILTIN_PLUGINS = _DATA / "plugins"
RUNTIME_LIBRARY = PACKAGE / "libonnx2trtplug.so"


def cache_folder() -> Path:
    if chosen := os.environ.get("ONNX2TRTPLUG_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onnx2trtplug"


def plugin_files(path: Path) -> list[Path]:
    """What a value of --plugin stands for: itself, or the Python files of a folder, less the shared `_name.py`."""
    if not path.exists():
        raise InputError(f"The plugin path {path} does not exist. Check the value of --plugin.")
    return sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
