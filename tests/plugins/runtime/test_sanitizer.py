"""Runs the GPU tests again under compute-sanitizer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
FILES = [ROOT / "tests/host/test_host.py", *sorted(ROOT.glob("tests/plugins/*/test_*.py"))]
FOUND_ERRORS = 99

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(shutil.which("compute-sanitizer") is None, reason="needs compute-sanitizer"),
]


def sanitized_python(*arguments):
    # Tests of refusals make driver calls fail on purpose. With no cache, each of PyTorch's tensors has its own bounds.
    sanitizer = ["compute-sanitizer", f"--error-exitcode={FOUND_ERRORS}", "--report-api-errors=no", "--padding=256"]
    # The sanitizer (2025.3) crashes if it follows child processes that start at the same time, as our ptxas calls do.
    sanitizer.append("--target-processes=application-only")
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = [*sanitizer, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT)


@pytest.mark.parametrize("tests", FILES, ids=lambda path: path.stem)
def test_compute_sanitizer_finds_nothing(tests):
    result = sanitized_python("-m", "pytest", "-q", "-m", "gpu and not slow", "-p", "no:cacheprovider", tests)
    if " deselected" in result.stdout and not any(word in result.stdout for word in (" passed", " failed", " error ")):
        pytest.skip("it has no GPU tests")
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
    assert "ERROR SUMMARY: 0 errors" in result.stdout


def test_compute_sanitizer_sees_a_kernel_go_one_element_too_far():
    script = """
import numpy as np
from tests.support.plugins import AddStored, add
from tests.support.kernels import Runner
class Overrun(AddStored):
    def launch(self, run, x):
        run(add, 1, x, x, run.outputs[0], x.size + 1, 1)
Runner(on_gpu=True)(Overrun(), np.ones(5, np.float32))
"""
    result = sanitized_python("-c", script)
    assert result.returncode != 0
    assert "Invalid __global__ read" in result.stdout
