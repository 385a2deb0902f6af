"""Connects the options to the stages that choose types, and makes calibration caches."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

from . import report as reports
from .definitions import load_definitions
from .dtypes import bfloat16, float16
from .errors import CheckError, InputError
from .graph import Model
from .jobs.inputs import Inputs
from .options import Method, Options, flag
from .outputs import Outputs
from .quantization import (
    Binding,
    Cache,
    Calibration,
    bind,
    hoist_quantizers,
    preview,
    quantize,
    read_cache,
    read_renames,
    write_cache,
)
from .rewriting import rewrite_graph
from .rewriting.adoption import custom_operators
from .sdk.rounding import LEVELS

_log = logging.getLogger(__name__)
_NARROW_TYPES = {"fp16": float16, "bf16": bfloat16}
_NEEDS = {
    "calibration_names": "--calibration-cache",
    "min_coverage": "--calibration-cache",
    "keep_fp32": "--precision fp16 or bf16",
    "convert_io": "--precision fp16 or bf16",
    "range_samples": "--precision fp16",
}


def bind_cache(model: Model, options: Options) -> Binding | None:
    """Call this before rewriting, while the model still has every tensor that the cache can name."""
    met = {
        "--calibration-cache": options.calibration_cache is not None,
        "--precision fp16 or bf16": options.precision in _NARROW_TYPES,
        "--precision fp16": options.precision == "fp16",
    }
    for name in options.changed().keys() & _NEEDS.keys():
        if not met[_NEEDS[name]]:
            raise InputError(f"{flag(name)} has no effect without {_NEEDS[name]}. Add that, or drop it.")
    if not 0 <= (options.min_coverage or 0) <= 1:
        raise InputError(f"--min-coverage cannot be {options.min_coverage:g}. Give a share from 0 to 1, such as 0.9.")
    if options.calibration_cache is None:
        return None
    renames = read_renames(options.calibration_names) if options.calibration_names else None
    return bind(read_cache(options.calibration_cache), model, renames)


def apply_precision(model: Model, options: Options, binding: Binding | None, report: reports.Report) -> None:
    if (dtype := _NARROW_TYPES.get(options.precision or "")) is None:
        return
    from .precision import reduce_precision
    from .quantization.samples import Samples

    _log.info("Converting to %s", dtype)
    record = reduce_precision(
        model,
        dtype,
        keep=options.keep_fp32,
        convert_io=options.convert_io,
        ranges={name: scale * LEVELS for name, scale in binding.scales.items()} if binding else None,
        samples=Samples(options.range_samples, model) if options.range_samples else (),
    )
    report.precision = reports.Precision(**asdict(record))
    report.warnings += record.warnings


def apply_cache(model: Model, options: Options, binding: Binding | None, report: reports.Report) -> None:
    hoist_quantizers(model)
    if binding is None:
        return
    _log.info("Applying the scales of %s", binding.cache.path)
    record = quantize(model, binding)
    report.calibration = reports.Calibration(**asdict(record))
    report.warnings += [*record.warnings, *record.shortfalls()]
    if record.coverage < (options.min_coverage or 0):
        raise CheckError(
            f"Only {record.int8_layers} of {record.layers} layers are INT8, and --min-coverage asks for "
            f"{options.min_coverage:g}. {' '.join(record.shortfalls())} `onnx2trtplug scales CACHE --model MODEL` "
            "shows how the cache fits."
        )


def preview_cache(path: Path, options: Options) -> tuple[Binding, Calibration]:
    """How the cache of `options` fits the model at `path`, once the rules have run."""
    definitions = load_definitions(options)
    model = definitions.load_model(path)
    binding = bind_cache(model, options)
    assert binding is not None
    rewrite_graph(model, definitions.rules, definitions.registry, check=False)
    apply_precision(model, options, binding, reports.Report(model=str(path)))
    return binding, preview(model, binding)


def calibrate(
    path: Path, data: Path, output: Path, method: Method, percentile: float, batch_size: int, options: Options
) -> Cache:
    from .quantization.calibrator import HEADERS, find_scales
    from .quantization.samples import Samples

    if method not in HEADERS:
        raise InputError(f"--method cannot be {method!r}. Choose from: {', '.join(HEADERS)}.")
    if not 50 <= percentile <= 100:
        raise InputError(f"--percentile cannot be {percentile:g}. Give a number from 50 to 100, such as 99.999.")
    if batch_size < 1:
        raise InputError(f"--batch-size cannot be {batch_size}. Give a number from 1 up.")
    definitions = load_definitions(options)
    model = definitions.load_model(path)
    # A rule for a custom operator is the only way to run it. Other rules would hide tensors from the cache.
    present = {(node.domain, node.op) for node in model.nodes()}
    rules = [rule for rule in definitions.rules if custom_operators([rule]) & present]
    rewrite_graph(model, rules, definitions.registry, check=False)
    samples = Samples(data, model, batch_size)
    with Outputs([*Inputs(path, options).paths, *model.files, *samples.files]) as outputs:
        staged = outputs.stage(output)
        cache = Cache(output, HEADERS[method], find_scales(model, samples, method, percentile, _log_batches))
        if not cache.scales:
            raise InputError(f"{path} computes no floating-point tensor, so there is nothing to calibrate.")
        write_cache(staged, cache.format, cache.scales)
    return cache


def _log_batches(done: int, total: int) -> None:
    _log.info("Calibrating: %d of %d batches", done, total, extra={"step": (done, total)} if done else None)
