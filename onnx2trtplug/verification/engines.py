"""Builds the engine, and one with no rules, and runs both with Polygraphy's runner."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..building.backends import RTX, local_backend
from ..building.user_plugins import sort_plugins
from ..deployment import load_engine
from ..errors import BackendError, Error, Unsupported
from ..host import gpu_architecture
from ..jobs.job import Job
from ..options import Options

_WARM_UP_RUNS, _TIMED_RUNS = 5, 30


def engine_backend(options: Options) -> str:
    """The backend that can run an engine here. Raises Unsupported if there is none."""
    if gpu_architecture() is None:
        raise Unsupported("this machine has no GPU")
    try:
        return local_backend(options.backend).name
    except BackendError as error:
        raise Unsupported(str(error).partition(". ")[0].removesuffix(".")) from error


def run_engine(
    model: Path, engine: Path, options: Options, feeds: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], float]:
    """The engine's outputs, and the median milliseconds of one inference, copies to and from the GPU included."""
    from polygraphy import config

    backend = engine_backend(options)
    config.USE_TENSORRT_RTX = backend == RTX
    from polygraphy.backend.trt import TrtRunner
    from polygraphy.exception import PolygraphyException

    Job(model, engine, sized_for(options, feeds), build=True).run()
    loaded = load_engine(engine, backend=backend, plugins=sort_plugins(options.plugin)[1])
    wanted = {loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)}
    given = {name: np.require(array, requirements="C") for name, array in feeds.items() if name in wanted}
    try:
        with TrtRunner(loaded) as runner:
            outputs = {name: np.array(array) for name, array in runner.infer(given).items()}
            seconds = []
            for _ in range(_WARM_UP_RUNS + _TIMED_RUNS):
                runner.infer(given)
                seconds.append(runner.last_inference_time())
    except PolygraphyException as error:
        raise BackendError(f"The engine did not run: {error}") from error
    return outputs, statistics.median(seconds[_WARM_UP_RUNS:]) * 1000


def time_without_rules(model: Path, engine: Path, options: Options, feeds: Mapping[str, np.ndarray]) -> float:
    """Raises Unsupported if TensorRT cannot build the model unaided."""
    plain = replace(options, rules=(), rule=(), skip_rule=(), set=(), expect=(), default_rules=False)
    try:
        return run_engine(model, engine, plain, feeds)[1]
    except Error as error:
        raise Unsupported(f"there is no engine without rules to time: {str(error).splitlines()[0]}") from error


def sized_for(options: Options, feeds: Mapping[str, np.ndarray]) -> Options:
    """Unless the options give shapes, the engine is built for those of `feeds`. It is for this GPU, and exact."""
    # A config file's settings for `convert` apply here too, and its files are not this command's to write.
    options = replace(options, target=(), tf32=False, embed_plugins=False, save_onnx=None, timing_cache=None)
    if any((options.shapes, options.min_shapes, options.opt_shapes, options.max_shapes, options.dim, options.profile)):
        return options
    return replace(options, shapes=tuple(f"{n}:{'x'.join(map(str, a.shape))}" for n, a in feeds.items() if a.ndim))
