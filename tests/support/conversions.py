"""Small files to convert, users' libraries, and the command line as a process."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "onnx2trtplug"]

RELU6 = "g (float[batch, 64] x) => (float[batch, 64] y) <float low = {0}, float high = {6}> { y = Clip(x, low, high) }"
RELU = "g (float[batch, 64] x) => (float[batch, 64] y) { y = Relu(x) }"

_libraries = tempfile.TemporaryDirectory(prefix="libraries")


def model_proto(text, opset=18):
    domains = "".join(f', "{domain}": 1' for domain in ("my", "mmcv") if f" {domain}." in text)
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> {text}')


def write_model(path, text=RELU6, opset=18):
    path.write_bytes(model_proto(text, opset).SerializeToString())
    return path


def listing(folder):
    """Every file below `folder`, hidden ones too, with its contents."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@functools.cache
def library(name="Twice", *macros, version="1", namespace=""):
    """Compile library.cpp. By default it is of the kind that lists its creators."""
    path = Path(tempfile.mkdtemp(dir=_libraries.name), f"lib{name.lower()}.so")
    texts = {"NAME": name, "VERSION": version, "SPACE": namespace}
    flags = [f"-D{macro}" for macro in macros or ["LISTS_CREATORS"]] + [f'-D{k}="{v}"' for k, v in texts.items()]
    source = Path(__file__).with_name("library.cpp")
    include = f"-I{ROOT / 'plugins' / 'runtime'}"
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", include, *flags, source, "-ldl", "-o", path], check=True)
    return path


def environment(**changes):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **{name: str(value) for name, value in changes.items()}}


def run_program(*arguments, cwd, env=None, **options):
    """In a process of its own, which costs a second or two more than `command`."""
    arguments = [*PROGRAM, *map(str, arguments)]
    return subprocess.run(arguments, cwd=cwd, env=environment(**env or {}), capture_output=True, text=True, **options)


def read_json(path):
    return json.loads(Path(path).read_text())
