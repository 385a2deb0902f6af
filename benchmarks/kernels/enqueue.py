"""The host time of `enqueue` beyond the driver's launches, for the small size of each case. It needs no GPU.

python -m benchmarks.kernels.enqueue [files in cases/]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from onnx2trtplug.lowering import lower_plugin
from onnx2trtplug.tensors.layouts import memory_order

from .calls import specs
from .case import Data
from .rows import benchmarks_in, topics

ROOT = Path(__file__).parents[2]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program, plan = Path(folder, "enqueue"), Path(folder, "plan")
        includes = [f"-I{ROOT / 'plugins/runtime'}", f"-I{ROOT / 'tests/plugins/runtime'}"]
        subprocess.run(
            ["c++", "-std=c++17", "-O2", *includes, Path(__file__).with_suffix(".cpp"), "-o", program], check=True
        )
        print(f"{'Nanoseconds':32} same shapes   new shapes")
        for topic in sys.argv[1:] or topics():
            for name, benchmark in benchmarks_in(topic).items():
                size = next((size for size in benchmark.sizes if size.startswith("small")), None)
                if size:
                    case = benchmark.make(Data("cpu", 0), **benchmark.arguments(size, 0))
                    lowered = lower_plugin(case.plugin, specs(case, dynamic=True), [90])
                    plan.write_bytes(lowered.plan)
                    shapes = {at: case.inputs[at].shape for at in lowered.inputs}
                    shapes |= {at: memory_order(shapes[at]) for at in lowered.transposed.inputs}
                    sizes = [str(n) for shape in shapes.values() for n in (*shape, *[0] * 8)[:8]]
                    same, new = subprocess.check_output([program, plan, *sizes], text=True).split()
                    print(f"{name:32} {same:>11} {new:>12}", flush=True)


if __name__ == "__main__":
    main()
