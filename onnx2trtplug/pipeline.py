"""The stages, in order."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from . import graph
from .building.backends import FULL, Backend
from .building.process import TensorRT
from .control_flow import simplify_control_flow
from .definitions import Definitions, load_definitions
from .kernel_checks.stage import check_kernels
from .kernel_checks.verdicts import raise_first_failure
from .options import Options
from .precision.applying import apply_precision, keep_original
from .profiles.requests import Requests, apply_shape_options
from .quantization.applying import apply_cache, bind_cache
from .report import Report
from .rewriting import Rewrite, rewrite_graph
from .rewriting.expectations import record_matches
from .rewriting.finding import Match
from .rewriting.retrying import retry_after_failure, retry_after_precision
from .system.destinations import engine_data_name, weights_name
from .system.outputs import Outputs

if TYPE_CHECKING:
    from .bundling.stage import Bundle
    from .lowering import Lowering

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Observer:
    """Is told what the stages find and do, as they go. A run that fails therefore still has its report."""

    report: Report
    found_inputs: Callable[[str, list[Path]], None]
    """Takes a role and the files of that role that only the stages know of, such as a model's external data."""
    before_each_replacement: Callable[[Match], None]


def convert(
    path: Path, engine: Path, options: Options, tensorrt: TensorRT, outputs: Outputs, observer: Observer
) -> None:
    from .building.stage import Build
    from .definitions.advice import Adviser

    definitions = load_definitions(options, tensorrt)
    model, shapes, rewritten, lowering = _compile(
        path, definitions, tensorrt.backend, engine_data_name(engine), observer
    )

    def save_onnx() -> None:
        if options.save_onnx:
            graph.save(model, outputs.stage(options.save_onnx), weights_name=weights_name(options.save_onnx))

    def last_resort() -> bool:
        added_by_lowering = model.node_count() - (observer.report.nodes_after or 0)
        if has_changed := retry_after_failure(model, definitions.rules, rewritten, options.verify):
            observer.report.nodes_after = model.node_count() - added_by_lowering
            record_matches(observer.report, rewritten, options.expected_matches())
            save_onnx()
        return has_changed

    save_onnx()
    adviser = Adviser(path, definitions, shapes, tensorrt.backend.name)
    build = Build(tensorrt, options, outputs, engine, adviser.advise, last_resort)
    build.run(model, lowering, shapes, definitions.registry, observer.report)


def bundle(path: Path, folder: Bundle, options: Options, targets: Sequence[int], observer: Observer) -> None:
    from .bundling.layout import DATA

    definitions = load_definitions(options, backend=FULL)
    model, shapes, _, lowering = _compile(path, definitions, Backend(FULL, tuple(targets)), DATA, observer)
    folder.write(model, lowering, shapes, definitions.registry, observer.report)


def rewrite(path: Path, output: Path, options: Options, outputs: Outputs, observer: Observer) -> None:
    model, _, _ = _transform(path, options, load_definitions(options), observer)
    graph.save(model, outputs.stage(output), weights_name=weights_name(output))


def _compile(
    path: Path, definitions: Definitions, backend: Backend, data_name: str, observer: Observer
) -> tuple[graph.Model, list[Requests], Rewrite, Lowering]:
    """Run every stage that comes before TensorRT."""
    from .building.misreadings import spell_for_parser
    from .lowering import choose_layouts, lower

    options = definitions.options
    model, shapes, rewritten = _transform(path, options, definitions, observer, needs_ranges=True)
    choose_layouts(model, as_formats=backend.name == FULL)
    observer.report.kernels = check_kernels(model, shapes, backend.targets, enabled=options.verify)
    raise_first_failure(observer.report.kernels)
    lowering = lower(model, backend.targets, _log_compiles, data_name=data_name, as_formats=backend.name == FULL)
    spell_for_parser(model, definitions.registry)
    return model, shapes, rewritten, lowering


def _transform(
    path: Path, options: Options, definitions: Definitions, observer: Observer, *, needs_ranges: bool = False
) -> tuple[graph.Model, list[Requests], Rewrite]:
    """Run every stage that comes before lowering."""
    report = observer.report
    _log.info("Reading %s", path)
    model = definitions.load_unedited(path)
    observer.found_inputs("external_data", model.files)
    if options.edit:
        from .editing.checking import check_edits

        model = definitions.edited(model)
        source = definitions.load_unedited(path)
        report.edits = check_edits(source, model, options, definitions.make_runnable)
    shapes = apply_shape_options(model, options)
    options.check_combinations()
    nodes_before = model.node_count()
    simplifier = simplify_control_flow(model, options, shapes)
    report.control_flow = simplifier.results
    if needs_ranges:
        from .profiles.defaults import add_defaults

        shapes = add_defaults(model, shapes, report.warnings)
        simplifier.narrow(shapes)
    binding = bind_cache(model, options)
    original = keep_original(model, options)

    _log.info("Matching %d rules", len(definitions.rules))
    rewritten = rewrite_graph(
        model, definitions.rules, definitions.registry, options.verify, observer.before_each_replacement, simplifier.run
    )
    rewritten.nodes_before = nodes_before
    observer.found_inputs("parameter", definitions.named_files(model))
    record_matches(report, rewritten, options.expected_matches())

    apply_precision(model, options, binding.ranges() if binding else None, report, shapes, original)
    if retry_after_precision(model, definitions.rules, rewritten, options.verify):
        record_matches(report, rewritten, options.expected_matches())
    apply_cache(model, options, binding, report)
    report.nodes_after = model.node_count()
    return model, shapes, rewritten


def _log_compiles(done: int, total: int) -> None:
    _log.info("Compiling kernels: %d of %d done", done, total, extra={"step": True} if done else None)
