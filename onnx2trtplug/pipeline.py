"""The stages, in order."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from . import graph
from .building.process import TensorRT
from .building.shapes import Requests, apply_shape_options
from .calibration import apply_cache, apply_precision, bind_cache
from .definitions import Definitions, load_definitions
from .jobs.matches import record_matches
from .rewriting import rewrite_graph

if TYPE_CHECKING:
    from .jobs.job import Job

_log = logging.getLogger(__name__)


def convert(job: Job, tensorrt: TensorRT) -> None:
    from .building.stage import Build
    from .lowering import lower

    definitions = load_definitions(job.options, tensorrt)
    model, shapes = _transform(job, definitions)
    lowering = lower(model, tensorrt.backend.targets, _log_compiles, data_name=f"{job.output.stem}.data")
    if job.options.save_onnx:
        graph.save(model, job.outputs.stage(job.options.save_onnx))
    build = Build(tensorrt, job.options, job.outputs, job.output, definitions.advise)
    build.run(model, lowering, shapes, definitions.registry, job.report)


def rewrite(job: Job) -> None:
    model, _ = _transform(job, load_definitions(job.options))
    graph.save(model, job.outputs.stage(job.output))


def _transform(job: Job, definitions: Definitions) -> tuple[graph.Model, list[Requests]]:
    """All that comes before lowering."""
    options, report = job.options, job.report
    _log.info("Reading %s", job.model)
    model = definitions.load_model(job.model)
    job.add_inputs("external_data", model.files)
    shapes = apply_shape_options(model, options)
    binding = bind_cache(model, options)

    _log.info("Matching %d rules", len(definitions.rules))
    rewritten = rewrite_graph(
        model, definitions.rules, definitions.registry, options.verify, job.before_each_replacement
    )
    job.add_inputs("parameter", definitions.named_files(model))
    record_matches(report, rewritten, options.expected_matches())

    apply_precision(model, options, binding, report)
    apply_cache(model, options, binding, report)
    report.nodes_after = model.node_count()
    return model, shapes


def _log_compiles(done: int, total: int) -> None:
    _log.info("Compiling kernels: %d of %d done", done, total, extra={"step": True} if done else None)
