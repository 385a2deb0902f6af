"""Compiles the native library for a wheel, or in place for an editable install. `python hatch_build.py` rebuilds it."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
SOURCES = ROOT / "plugins" / "runtime"
LIBRARY = "onnx2trtplug/libonnx2trtplug.so"


def compile_library() -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    # A program that has the old library open must keep seeing it, so the new one is moved into place.
    with tempfile.TemporaryDirectory(prefix=".build", dir=ROOT) as folder:
        built = Path(folder) / Path(LIBRARY).name
        flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-s"]
        linking = ["-Wl,--version-script=exports.map,-z,defs", "-pthread", "-ldl"]
        try:
            subprocess.run([*compiler, *flags, "library.cpp", *linking, "-o", built], cwd=SOURCES, check=True)
        except FileNotFoundError:
            raise SystemExit("Building onnx2trtplug needs a C++17 compiler. Install g++, or set CXX.") from None
        built.replace(ROOT / LIBRARY)


class NativeLibrary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_library()
        # The library uses no Python API, so one wheel serves every Python on the platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["artifacts"].append(f"/{LIBRARY}")


if __name__ == "__main__":
    compile_library()
