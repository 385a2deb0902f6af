"""Compares the default engine of real models with the one that TensorRT builds with no rules.

    python -m benchmarks.engine_sizes [NAME]... [--precision fp16] [--rule NAME]... [--folder FOLDER]

It prints a Markdown table of the engines' sizes and of their activation memory, as the builder logs it.
With --rule, it measures what the layers of those rules add to the engine, and how much of that is launch plans.
"""

from __future__ import annotations

import argparse
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import onnx2trtplug

from .calibration_models import minilm, resnet50, text_model

LIMIT = 1.1
_PLAN_HEADER = re.compile(rb"O2TPPLAN.{8}(.{8}).{8}", re.DOTALL)  # the version, the body's length and its checksum
_ACTIVATION_MEMORY = re.compile(r"Total Activation Memory: (\d+)")


def torchvision_model(name: str, folder: Path) -> Path:
    """Export the architecture with random weights, on which neither figure depends."""
    import torch
    import torchvision

    if not (path := folder / f"{name}.onnx").exists():
        model, axes = torchvision.models.get_model(name).eval(), {"x": {0: "batch"}}
        torch.onnx.export(
            model, (torch.zeros(2, 3, 224, 224),), path, dynamo=False, input_names=["x"], dynamic_axes=axes
        )
    return path


MODELS: dict[str, Callable[[Path], Path]] = {
    "resnet50": resnet50,
    **{
        name: partial(torchvision_model, name)
        for name in "mobilenet_v2 mobilenet_v3_large efficientnet_b0 convnext_tiny swin_t vit_b_32".split()
    },
    "all-MiniLM-L6-v2": lambda folder: minilm(),
    "bert-base-uncased": partial(text_model, name="google-bert/bert-base-uncased"),
    "t5-small": partial(text_model, name="google-t5/t5-small"),
}


class _BuilderLog(logging.Handler):
    activation_memory = 0

    def emit(self, record: logging.LogRecord) -> None:
        if found := _ACTIVATION_MEMORY.search(record.getMessage()):
            self.activation_memory = int(found[1])


def build(model: Path, engine: Path, **options: Any) -> tuple[int, int, int]:
    """Return the plugin layers, the bytes of the engine, and the bytes of its activations."""
    logger, log = logging.getLogger("onnx2trtplug"), _BuilderLog()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(log)
    try:
        report = onnx2trtplug.convert(model, engine, cache=False, **options)
    finally:
        logger.removeHandler(log)
    assert report.engine is not None and log.activation_memory, "the builder did not log its activation memory"
    return report.engine.plugin_layers, engine.stat().st_size, log.activation_memory


def plan_bytes(engine: Path) -> int:
    """Return the bytes of all launch plans in the engine. TensorRT-RTX 1.7 stores each layer's plan twice."""
    return sum(len(each[0]) + int.from_bytes(each[1], "little") for each in _PLAN_HEADER.finditer(engine.read_bytes()))


def compare_defaults(models: Iterable[tuple[str, Path]], engine: Path, precision: str | None) -> float:
    """Print a row for each model, and return the largest ratio."""
    print("| Model | Plugin layers | Engine, MB | Ratio | Activations, MB | Ratio |\n| --- |" + " ---: |" * 5)
    worst = 0.0
    for name, model in models:
        layers, *ours = build(model, engine, precision=precision)
        _, *bare = build(model, engine, precision=precision, default_rules=False)
        ratios = [mine / theirs for mine, theirs in zip(ours, bare, strict=True)]
        cells = [f"{size / 1e6:.0f} | {ratio:.2f}" for size, ratio in zip(ours, ratios, strict=True)]
        print(f"| {name} | {layers} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, *ratios)
    return worst


def compare_rules(models: Iterable[tuple[str, Path]], engine: Path, precision: str | None, rules: list[str]) -> None:
    print("| Model | Plugin layers | Engine, MB | Added, MB | Launch plans, MB |\n| --- |" + " ---: |" * 4)
    for name, model in models:
        _, bare, _ = build(model, engine, precision=precision, default_rules=False)
        layers, size, _ = build(model, engine, precision=precision, default_rules=False, rule=rules)
        cells = [f"{count / 1e6:.2f}" for count in (size, size - bare, plan_bytes(engine))]
        print(f"| {name} | {layers} | {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(MODELS)}")
    parser.add_argument("--precision", choices=["fp16", "bf16"])
    parser.add_argument("--rule", action="append", help="measure this rule in place of the default ones")
    parser.add_argument("--folder", type=Path, help="keep the exported models here")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        models = ((name, MODELS[name](options.folder or Path(scratch))) for name in options.names or MODELS)
        engine = Path(scratch, "model.engine")
        if options.rule:
            compare_rules(models, engine, options.precision, options.rule)
            return 0
        return int(compare_defaults(models, engine, options.precision) > LIMIT)


if __name__ == "__main__":
    raise SystemExit(main())
