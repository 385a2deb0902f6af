"""All times here are GPU time, and leave out the host's wait for the size of the result.

`torch.nonzero` and torchvision's `nms` wait for the GPU, so they cannot be captured in a CUDA graph. They are timed as
the sum of their kernels instead, so that neither their launches nor their waits count against them.
"""

import torch
import torchvision

from .. import Between, Case, Data, benchmark, plugin_class
from ..timing import OnDefaultStream


def _check_cut_to_size(outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    """On a GPU the outputs have the sizes of their upper bounds, and the size tensor follows them."""
    if len(outputs) > len(expected):
        assert int(outputs[-1]) in expected[0].shape, f"the size is {int(outputs[-1])}, not that of {expected[0].shape}"
    for output, wanted in zip(outputs, expected, strict=False):
        assert torch.equal(output.reshape(-1)[: wanted.numel()], wanted.reshape(-1)), "an output differs"


@benchmark(
    small={"shape": (5000,), "density": 0.02},
    usual={"shape": (672_000,), "density": 0.02},
    large={"shape": (2**24,), "density": 0.02},
    large_dense={"shape": (2**24,), "density": 0.5},
    awkward={"shape": (Between(3, 9), Between(401, 799), Between(401, 799)), "density": 0.1},
)
def nonzero(data: Data, shape: tuple[int, ...], density: float) -> Case:
    mask = data.uniform(*shape, dtype=torch.float32) < density
    count = int(mask.sum())
    return Case(
        plugin_class("NonZeroPlugin")(),
        [mask],
        OnDefaultStream(torch.nonzero),
        peers={"nonzero_static": lambda x: torch.nonzero_static(x, size=count)},  # It is told the size.
        compile=None,
        bytes=mask.numel() + 8 * count * len(shape),
        reference=lambda x: torch.nonzero(x).T,
        check=_check_cut_to_size,
    )


@benchmark(
    small={"count": 200, "objects": 20},
    usual={"count": 1000, "objects": 100},
    usual_4500={"count": 4500, "objects": 450},
    large={"count": 8400, "objects": 840},
    large_25000={"count": 25_000, "objects": 2500},
    awkward_few={"count": Between(257, 4499), "objects": Between(25, 250)},
    awkward={"count": Between(4501, 7001), "objects": Between(400, 800)},
    awkward_scattered={"count": Between(4501, 7001), "objects": None},
)
def nms(data: Data, count: int, objects: int | None) -> Case:
    """Boxes crowd around `objects`, as a detector's do, or else lie anywhere. About a tenth are kept."""
    side = 40 * objects**0.5 if objects else 3.2 * count**0.5
    shapes = torch.cat([data.uniform(count, 2, dtype=torch.float32, high=side), _sizes(data, count)], 1)
    if objects:
        shapes = shapes[data.integers(count, high=objects)] + data.normal(count, 4, dtype=torch.float32, scale=2)
    boxes = torch.cat([shapes[:, :2], shapes[:, :2] + shapes[:, 2:]], 1)
    scores = torch.randperm(count, device=data.device) / count
    settings = [torch.tensor([value], device=data.device) for value in (count, 0.5)]

    def suppress(boxes, scores, *_):
        return torchvision.ops.nms(boxes[0], scores[0, 0], 0.5)

    return Case(
        plugin_class("NonMaxSuppressionPlugin")(),
        [boxes[None], scores[None, None], *settings],
        OnDefaultStream(suppress),
        constants=[2, 3],
        dynamic={0: {1: "boxes"}, 1: {2: "boxes"}},
        compile=None,
        bytes=20 * count,
        reference=lambda *inputs: torch.nn.functional.pad(suppress(*inputs)[:, None], (2, 0)),
        check=_check_cut_to_size,
    )


def _sizes(data: Data, count: int) -> torch.Tensor:
    return data.uniform(count, 2, dtype=torch.float32, low=30, high=70)
