import torch

from .. import Between, Case, Data, benchmark, plugin_class

SSD300_SIDES = (38, 19, 10, 5, 3, 1)
SSD300_ANCHORS = (4, 6, 6, 6, 4, 4)


@benchmark(
    small={"batch": 1, "classes": 4},
    usual={"batch": 32, "classes": 21},
    large={"batch": 128, "classes": 80},
    awkward={"batch": Between(33, 63), "classes": Between(41, 91, step=2)},
)
def flatten_concat(data: Data, batch: int, classes: int) -> Case:
    heads = zip(SSD300_SIDES, SSD300_ANCHORS, strict=True)
    return Case(
        plugin_class("FlattenConcatCustom")(),
        [data.normal(batch, anchors * classes, side, side) for side, anchors in heads],
        lambda *inputs: torch.cat([x.reshape(batch, -1, 1, 1) for x in inputs], 1),
        tolerance=0,
    )
