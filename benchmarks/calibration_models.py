"""Pretrained models, and real images and sentences for them. The two sets of samples share no source."""

from __future__ import annotations

import re
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

Samples = dict[str, np.ndarray]

MINILM = "Xenova/all-MiniLM-L6-v2"
_PHOTOGRAPHS = {
    "calibration": "astronaut.png coffee.png brick.png coins.png ihc.png rocket.jpg grass.png retina.jpg",
    "evaluation": "chelsea.png motorcycle_left.png camera.png gravel.png hubble_deep_field.jpg china.jpg flower.jpg",
}


def resnet50(folder: Path) -> Path:
    import torch
    import transformers

    def load() -> Any:
        return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    return _export(folder / "resnet50.onnx", load, {"pixel_values": torch.zeros(2, 3, 224, 224)}, ["batch"])


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def text_model(folder: Path, name: str) -> Path:
    """An encoder such as BERT, or an encoder and decoder such as T5, with its attention spelled out."""
    import torch
    import transformers

    def load() -> Any:
        return transformers.AutoModel.from_pretrained(name, attn_implementation="eager")

    inputs = ["input_ids", "attention_mask", *(["decoder_input_ids"] if "t5" in name else [])]
    examples = {key: torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]) for key in inputs}
    return _export(folder / f"{Path(name).name}.onnx", load, examples, ["batch", "sequence"])


def images(purpose: str, count: int) -> Samples:
    """Random crops of the photographs that come with scikit-image and scikit-learn, normalised as for ImageNet."""
    from PIL import Image

    folders = [files("skimage") / "data", files("sklearn") / "datasets" / "images"]
    paths = [folder / name for name in _PHOTOGRAPHS[purpose].split() for folder in folders if (folder / name).is_file()]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        image = Image.open(str(paths[index % len(paths)])).convert("RGB")
        side = min(image.size) * random.uniform(0.6, 1)
        left, top = (random.uniform(0, size - side) for size in image.size)
        crops.append(np.asarray(image.resize((224, 224), box=(left, top, left + side, top + side))))
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def sentences(purpose: str, count: int, tokenizer: str = MINILM) -> Samples:
    """Padded sentences: of Python's language reference for calibration, and of scikit-learn's notes for evaluation."""
    from pydoc_data.topics import topics

    import transformers

    texts = list(topics.values())
    if purpose == "evaluation":
        notes = sorted(Path(str(files("sklearn") / "datasets" / "descr")).glob("*.rst"))
        texts = [note.read_text(encoding="utf-8") for note in notes]
    found = sorted(
        set(re.findall(r"(?<=\. )[A-Z][a-z]* [A-Za-z0-9,' ()-]{25,200}\.", " ".join(" ".join(texts).split())))
    )
    chosen = [found[index] for index in np.random.default_rng(0).permutation(len(found))[:count]]
    encode = transformers.AutoTokenizer.from_pretrained(tokenizer)
    return {name: np.array(ids, np.int64) for name, ids in encode(chosen, padding=True).items()}


def _export(path: Path, load: Any, examples: dict[str, Any], axes: list[str]) -> Path:
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = load()
            self.model.config.use_cache = False

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(examples, inputs, strict=True)))[0]

    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                FirstOutput().eval(),
                tuple(examples.values()),
                path,
                dynamo=False,
                opset_version=14,
                input_names=list(examples),
                output_names=["output"],
                dynamic_axes={name: dict(enumerate(axes)) for name in examples},
            )
    return path
