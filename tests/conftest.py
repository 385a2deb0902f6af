import gc
import os
from pathlib import Path

import hypothesis
import pytest

from onnx2trtplug.host import gpu_architecture

pytest_plugins = ["tests.support.commands", "tests.support.kernels"]

# One kernel cache for all tests, workers and runs, apart from the user's own.
os.environ.setdefault("ONNX2TRTPLUG_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "onnx2trtplug"))
# Whole conversions are not kept, so that each test really converts.
os.environ.setdefault("ONNX2TRTPLUG_CACHE_SIZE", "0")

hypothesis.settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes or gigabytes")
    parser.addoption(
        "--from-ptx", action="store_true", help="run the plugins' SM 8.x code on a newer GPU, from its PTX"
    )


def pytest_collection_finish():
    """Spare the garbage collector the objects of PyTorch and the other imports, on which it would spend much time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("gpu") and gpu_architecture() is None:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="runs with --slow"))
