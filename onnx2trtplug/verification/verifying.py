"""Runs the original and the converted model on the same inputs: replacement by replacement, then end to end."""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ..control_flow import simplify_control_flow
from ..control_flow.tensor_split import repair_splits
from ..definitions import Definitions, load_definitions
from ..editing.comparing import compare_models
from ..errors import CheckError, InputError, Unsupported
from ..graph import Model, Tensor
from ..graph.evaluate import RunFailed, RunPlugin, run_reference
from ..graph.operators import is_random
from ..host import gpu_architecture
from ..jobs.job import Job
from ..kernel_checks.verdicts import first_failure
from ..options import Options
from ..profiles.requests import apply_shape_options
from ..rewriting import rewrite_graph
from ..rewriting.checking import Trial
from ..rewriting.finding import Match
from ..samples.caches import with_cache_lengths
from ..samples.files import Samples
from ..samples.generated import made_up_inputs
from ..samples.sizes import usual_sizes
from ..tensors.dtypes import is_float
from .draws import fix_draws
from .engines import engine_backend, run_engine, time_without_rules
from .kernels import Kernels, check_unproven_kernels, run_interpreted, stand_in_plugins
from .outputs import Arrays, OutputCheck, run_model
from .records import Difference, Level, Verification

_log = logging.getLogger(__name__)


def verify_model(
    path: Path,
    options: Options,
    inputs: Path | None,
    tolerance: float | None,
    interpret: bool,
    against: Path | None = None,
) -> Verification:
    """`against` is the model that the one at `path` was made from by other means."""
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"--tolerance cannot be {tolerance}. Give a number from 0 up, such as 0.01.")
    with tempfile.TemporaryDirectory() as folder:
        # What is compared is the file that `rewrite` writes, read back.
        written = Path(folder, "converted.onnx")
        quiet = replace(options, verify=False, report=None, summary=None)
        job, fed, stand_ins = Job(path, written, quiet, build=False), set[str](), set[str]()

        def note(match: Match) -> None:
            fed.update(_feed_names(match))
            stand_ins.update(stand_in_plugins(match))

        job.before_each_replacement = note
        report = job.run()
        verifier = _Verifier(path, written, fed, load_definitions(quiet), inputs, tolerance)
        matches = {name: rule.matches for name, rule in report.rules.items()}
        kernels = check_unproven_kernels(path, verifier.converted, verifier.definitions, options.verify, stand_ins)
        if first_failure(kernels):
            return Verification(matches, {}, [], kernels)
        levels = [verifier.source_level(against or path)] if against or options.edit else []
        if levels and levels[0].differences:
            return Verification(matches, {}, levels, kernels)
        levels.append(verifier.level("reference", run_reference))
        if interpret:
            levels.append(verifier.level("interpreter", run_interpreted))
        if (gpu := gpu_architecture()) is None:
            levels.append(Level("kernels", skipped="this machine has no GPU"))
        else:
            levels.append(verifier.level("kernels", Kernels(verifier.definitions.registry, gpu)))
        levels.append(verifier.engine_level(Path(folder)))
    if not any(check.ran_on and not check.unchecked and not check.values_unchecked for check in kernels):
        _require_a_comparison(levels)
    shapes = {name: list(array.shape) for name, array in verifier.feeds.items()}
    return Verification(matches, shapes, levels, kernels)


class _Verifier:
    def __init__(
        self,
        path: Path,
        written: Path,
        fed: set[str],
        definitions: Definitions,
        inputs: Path | None,
        tolerance: float | None,
    ) -> None:
        """`written` is the converted model's file, and `fed` names the tensors that the replacements read."""
        self.path = path
        self.definitions = definitions
        self.original = original = self._adopt(definitions.load_model(path))
        if repaired := repair_splits(original):
            _log.warning("The original has %d invalid exports of tensor_split, read as PyTorch means them.", repaired)
        self.converted = self._adopt(definitions.load_unedited(written))
        self.why_not_engine = _why_random(self.converted)  # an engine draws its own numbers
        fix_draws(original, self.converted)
        self.output_names = [tensor.name for tensor in original.graph.outputs]
        self.tolerance = tolerance
        self.requests = apply_shape_options(original, definitions.options)

        _log.info("Running the original model")
        names = fed.union(self.output_names)
        self.order = {t.name: node.within(original.graph).level for node in original.nodes() for t in node.outputs if t}
        made = [tensor for node in original.graph.nodes for tensor in node.outputs if tensor]
        wanted = list(
            {t.name: t for t in (*original.graph.inputs, *made, *original.graph.outputs) if t.name in names}.values()
        )
        self.expected: dict[str, np.ndarray] = {}
        self.why_not_whole: str | None = None
        self.feeds: Arrays = {}
        for feeds in self._inputs_to_try(inputs):
            try:
                values = run_model(original, wanted, run_reference, feeds)
            except Unsupported as error:
                if inputs is not None and isinstance(error, RunFailed):
                    raise InputError(f"The original model fails on {inputs}. {error}. Correct those inputs.") from error
                if not self.expected:
                    self.feeds, self.why_not_whole = feeds, f"the original model: {error}"
                break
            self.feeds, self.expected = feeds, dict(zip([tensor.name for tensor in wanted], values, strict=True))
            if not any(_is_all_nan(self.expected[name]) for name in self.output_names):
                break
        self.why_not_whole = _why_random(original) or _why_random(self.converted) or self.why_not_whole

    def level(self, name: str, run_plugin: RunPlugin) -> Level:
        _log.info("Comparing at the %s level", name)
        level = Level(name)
        model = self.definitions.load_model(self.path)
        options = self.definitions.options
        simplifier = simplify_control_flow(model, options, apply_shape_options(model, options))
        visit = partial(self._compare_replacement, level, run_plugin)
        rewrite_graph(model, self.definitions.rules, self.definitions.registry, False, visit, simplifier.run)
        level.differences.sort(key=lambda difference: self.order.get(difference.tensor, 0))
        try:
            outputs = self.converted.graph.outputs
            results = [] if self.why_not_whole else run_model(self.converted, outputs, run_plugin, self.feeds)
            self._compare_outputs(level, dict(zip(self.output_names, results, strict=False)), run_plugin)
        except Unsupported as error:
            level.unchecked.append(f"end to end: {error}")
        return level

    def source_level(self, path: Path) -> Level:
        """Compare the model, before any rule has run, with the one that it was edited from."""
        _log.info("Comparing with %s", path)
        definitions = self.definitions
        source = definitions.make_runnable(definitions.load_unedited(path))
        edited = definitions.make_runnable(definitions.load_model(self.path))
        try:
            agreement = compare_models(source, edited, self.feeds, self.tolerance)
        except Unsupported as error:
            raise CheckError(f"The model cannot be compared with {path}: {error}.") from error
        differences = [Difference(name, detail) for name, detail in agreement.differences.items()]
        return Level(
            "source", outputs=agreement.outputs, largest_error=agreement.largest_error, differences=differences
        )

    def engine_level(self, folder: Path) -> Level:
        options, feeds, level = self.definitions.options, self.feeds, Level("engine")
        try:
            engine_backend(options)
            outputs, milliseconds = run_engine(self.path, folder / "rules.engine", options, feeds)
        except Unsupported as error:
            return Level("engine", skipped=str(error))
        level.milliseconds["with rules"] = milliseconds
        self._compare_outputs(level, outputs, None)
        try:
            level.milliseconds["without rules"] = time_without_rules(self.path, folder / "plain.engine", options, feeds)
        except Unsupported as error:
            level.unchecked.append(str(error))
        return level

    def _inputs_to_try(self, file: Path | None) -> Iterator[Arrays]:
        """Yield the user's inputs; or made-up ones, and then positive ones in case the first give only NaN."""
        if file is not None:
            yield {t.name: array for t, array in next(iter(Samples(file, self.original, sys.maxsize))).items()}
            return
        sizes = usual_sizes(self.original, self.requests)
        for positive in (False, True):
            try:
                # The plugins of the converted model know which values their inputs may have.
                yield with_cache_lengths(self.original, made_up_inputs(self.converted, sizes, positive, self.original))
            except Unsupported as error:
                raise InputError(f"Cannot make up inputs: {error}. Declare it in the model.") from error

    def _adopt(self, model: Model) -> Model:
        """Apply no rules, but make the nodes that are named after plugins ready to run."""
        rewrite_graph(model, [], self.definitions.registry, check=False)
        return model

    def _compare_replacement(self, level: Level, run_plugin: RunPlugin, match: Match) -> None:
        """Compare on the values that the match meets in the original model, or on random ones if those are unknown."""
        rule, node = match.variant.rule.name, match.anchor.label
        try:
            trial, feeds = Trial(match, run_plugin), {}
            if all(t.graph.owner is None and t.name in self.expected for t in trial.feeds):
                feeds = {tensor: self.expected[tensor.name] for tensor in trial.feeds}
                results = trial.on(feeds, strict=True)
            else:
                results = trial.on_samples()
        except Unsupported as error:
            level.unchecked.append(f"{rule} at {node}: {error}")
            return
        level.replacements += 1
        for tensor, result in results:
            level.largest_error = max(level.largest_error, result.error)
            if result.difference:
                level.differences.append(Difference(tensor.name, result.difference + _about_nan(feeds), rule, node))

    def _compare_outputs(self, level: Level, outputs: Arrays, run_plugin: RunPlugin | None) -> None:
        if why := self.why_not_whole or (run_plugin is None and self.why_not_engine):
            level.unchecked.append(f"end to end: {why}")
        else:
            self._output_check.add_to(level, outputs, run_plugin)

    @cached_property
    def _output_check(self) -> OutputCheck:
        is_calibrated = self.definitions.options.calibration_cache is not None
        return OutputCheck(self.original, self.converted, self.feeds, self.expected, self.tolerance, is_calibrated)


def _require_a_comparison(levels: list[Level]) -> None:
    if not any(level.replacements or level.outputs for level in levels):
        reasons = dict.fromkeys(reason.removesuffix(".") for level in levels for reason in level.unchecked)
        raise CheckError(
            f"Nothing was compared ({'; '.join(list(reasons)[:3]) or 'the model has no output that is a tensor'}). "
            "If the model needs particular inputs, give them with --inputs; if it has a custom operator, name a "
            "plugin for it with --plugin."
        )


def _why_random(model: Model) -> str | None:
    return next((f"the outputs of {node.op} are random" for node in model.nodes() if is_random(node)), None)


def _is_all_nan(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 0 and bool(np.isnan(value).all())


def _feed_names(match: Match) -> list[str]:
    try:
        return [tensor.name for tensor in Trial(match).feeds]
    except Unsupported:
        return []


def _about_nan(feeds: Mapping[Tensor, np.ndarray]) -> str:
    """Return a remark on the first input that holds NaN, for which ONNX leaves GridSample and others undefined."""
    names = [tensor.name for tensor, values in feeds.items() if is_float(tensor.dtype) and np.isnan(values).any()]
    return f'. The original model already has NaN in the input "{names[0]}" of these nodes' if names else ""
