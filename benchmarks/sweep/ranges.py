"""The ranges from which each case's arguments are drawn. A pair of numbers is the least and the greatest size."""

from collections.abc import Callable
from typing import Any

import torch

from ..kernels.rows import benchmarks_in, topics
from . import cases
from .drawing import Draw, Range

Arguments = dict[str, Any]
RANGES: dict[str, Range] = {}
CHANNELS, SIDE = (1, 1024), (4, 512)

_MAKERS = {name: each.make for topic in topics() for name, each in benchmarks_in(topic).items()} | vars(cases)


def drawn(*names: str, off: tuple[str, ...] = ()) -> Callable[[Callable[[Draw], Arguments]], None]:
    """Use the decorated function for the cases with these names. Those in `off` belong to rules that are off."""

    def register(draw: Callable[[Draw], Arguments]) -> None:
        RANGES.update({name: Range(draw, _MAKERS[name], name in names) for name in (*names, *off)})

    return register


def _layout(draw: Draw, channels: int, position: int) -> Arguments:
    """Half of the maps whose channels fill TensorRT's vectors are channels-last."""
    fits = channels % 8 == 0 and draw.dtype != torch.bfloat16
    return {"channels_last": (position,)} if draw.choice(True, False) and fits else {}


def _without_bfloat16(draw: Draw) -> torch.dtype:
    """Return the row's type, for a peer that lacks bfloat16."""
    draw.dtype = torch.float16 if draw.dtype == torch.bfloat16 else draw.dtype
    return draw.dtype


@drawn("layer_norm", off=("layer_norm_int8", "add_rms_norm"))
def _rows(draw: Draw) -> Arguments:
    rows, length = draw.shape((8, draw.choice(8192, 8192, 1 << 21)))
    return {"rows": rows, "length": length}


@drawn("add_layer_norm")
def _rows_and_type(draw: Draw) -> Arguments:
    rows, length = draw.shape((8, 32768))
    return {"rows": rows, "length": length, "dtype": draw.dtype}


@drawn("layer_norm_channels_first")
def _channels(draw: Draw) -> Arguments:
    shape = draw.shape((8, 4096), (1, 256), (2, 256))
    return {"shape": shape} | _layout(draw, shape[1], 0)


@drawn("cumulative")
def _cumulative(draw: Draw) -> Arguments:
    shape = draw.shape((2, 1 << 17), (1, draw.choice(1, 4096)), cost=2)
    return {"shape": shape, "operation": draw.choice("product", "log_sum_exp")}


@drawn("linear_attention")
def _linear_attention(draw: Draw) -> Arguments:
    heads, key, value = draw.sizes((2, 64), (16, 256), (16, 256))
    tokens = draw.size(1, draw.choice(1, 1024))
    batch = draw.batch(heads * key * value * max(tokens / 32, 1), most=256)
    return {"batch": batch, "tokens": tokens, "heads": heads, "widths": (key, value)}


@drawn("bitwise")
def _bitwise(draw: Draw) -> Arguments:
    choices = {"operation": ("and", "xor", "left"), "dtype": (torch.int32, torch.int64), "scalar": (False, True)}
    return {"shape": draw.shape((1, 4096), cost=2)} | {name: draw.choice(*each) for name, each in choices.items()}


@drawn("sort")
def _sort(draw: Draw) -> Arguments:
    return {"shape": draw.shape((2, 1 << 22), cost=4), "dtype": draw.dtype}


@drawn("top_k")
def _top_k(draw: Draw) -> Arguments:
    shape = draw.shape((4096, 1 << 21), (1, draw.choice(1, 1, 64)), cost=4)
    return {"shape": shape, "k": draw.size(min(3841, shape[1]), shape[1])}


@drawn("unique")
def _unique(draw: Draw) -> Arguments:
    dtype = draw.choice(torch.int64, torch.int32, torch.float32)
    return {"length": draw.batch(16), "distinct": draw.size(2, 1 << 22), "dtype": dtype}


@drawn("nonzero")
def _nonzero(draw: Draw) -> Arguments:
    shape = draw.shape(*[(1, 2048)] * draw.choice(0, 0, 1, 2, 3), cost=2)
    return {"shape": shape, "density": draw.choice(0.001, 0.02, 0.3, 0.95)}


@drawn("nms")
def _nms(draw: Draw) -> Arguments:
    count = draw.batch(1024, most=30_000)
    return {"count": count, "objects": draw.choice(None, count // 10 + 1, count // 100 + 1)}


@drawn("scatter_add", "scatter_messages", off=("scatter_max",))
def _graph(draw: Draw) -> Arguments:
    edges, width = draw.shape((1, 1024), cost=2)
    return {"edges": edges, "nodes": edges // draw.size(1, 500) + 1, "width": width}


@drawn("scatter_rows")
def _scatter_rows(draw: Draw) -> Arguments:
    updates, width = draw.shape((1, 8192), cost=4)
    return {"updates": updates, "rows": 4 * updates // draw.size(1, 2000) + 1, "width": width}


@drawn("scatter_along")
def _scatter_along(draw: Draw) -> Arguments:
    shape = draw.shape((2, 1 << 18), (1, draw.choice(1, 256)), cost=4)
    return {"shape": shape, "places": 4 * shape[1] // draw.size(1, 2000) + 1}


@drawn("multinomial")
def _multinomial(draw: Draw) -> Arguments:
    rows, length = draw.shape((2, 1 << 18))
    return {"shape": (max(rows, 32), length)}  # the check is statistical


@drawn("real_dft", off=("inverse_real_dft",))
def _real_dft(draw: Draw) -> Arguments:
    draw.dtype = torch.float32
    signals, half = draw.shape((4, 1 << 15), cost=8)
    return {"signals": signals, "length": 2 * half}


@drawn("complex_dft")
def _complex_dft(draw: Draw) -> Arguments:
    draw.dtype = torch.float32
    return {"shape": draw.shape((4, 1 << 14), (1, draw.choice(1, 512)), cost=8)}


@drawn("col2im", "max_pool_windows", off=("unfold",))
def _windows(draw: Draw) -> Arguments:
    size = draw.choice(2, 3, 3, 4, 5, 7)
    stride = draw.choice(1, 2, size)
    shape = draw.shape(CHANNELS, (8, 512), (8, 512), cost=(size / stride) ** 2 + 1, most=256)
    return {"shape": shape, "size": size, "stride": stride}


@drawn("max_unpool")
def _max_unpool(draw: Draw) -> Arguments:
    batch, channels, height, width = draw.shape(CHANNELS, (2, 256), (2, 256), cost=8)
    return {"shape": (batch, channels, 2 * height, 2 * width)}


def _resized(draw: Draw, most_channels: int) -> Arguments:
    channels, side = draw.sizes((1, most_channels), (8, 2048), cost=2048)
    before, after = (
        (each, draw.size(each // 2, 2 * each)) for each in (side, draw.size(max(side // 8, 4), min(4 * side, 1024)))
    )
    batch = draw.batch(channels * (before[0] * before[1] + after[0] * after[1]), most=256)
    return {"shape": (batch, channels, *before), "size": after}


@drawn("antialias")
def _antialias(draw: Draw) -> Arguments:
    return _resized(draw, 32) | {"mode": draw.choice("linear", "cubic")}


def _boxes(draw: Draw, samples: int = 1) -> Arguments:
    stride, size = draw.choice(4, 8, 16, 32), draw.choice(1, 3, 7, 7, 14, 28)
    images, channels = draw.sizes((1, 8), (3, 2048), cost=800 * 1088 / stride**2)
    count = draw.batch(channels * size * size * samples, most=2000)
    sizes = {"images": images, "channels": channels, "stride": stride, "count": count, "size": size}
    return sizes | _layout(draw, channels, int(samples == 1))


@drawn("roi_align")
def _roi_align(draw: Draw) -> Arguments:
    return {"dtype": _without_bfloat16(draw), "ratio": draw.choice(0, 1, 2, 2)} | _boxes(draw)


@drawn("roi_pool")
def _roi_pool(draw: Draw) -> Arguments:
    return {"dtype": _without_bfloat16(draw)} | _boxes(draw)


@drawn("deformable_pool")
def _deformable_pool(draw: Draw) -> Arguments:
    draw.dtype = torch.float16
    return _boxes(draw, samples=8)


@drawn("deform_conv")
def _deform_conv(draw: Draw) -> Arguments:
    _without_bfloat16(draw)
    shape = draw.shape((3, 512), (7, 256), (7, 256), cost=8, most=32)
    return {"shape": shape} | _layout(draw, shape[1], 0)


@drawn("deformable_attention")
def _deformable_attention(draw: Draw) -> Arguments:
    height, width, queries = draw.sizes((8, 128), (8, 128), (50, 10_000))
    levels = tuple((height >> level, width >> level) for level in range(draw.size(1, 4)))
    return {"batch": draw.batch(256 * (height * width + 16 * queries), most=32), "queries": queries, "levels": levels}


@drawn("carafe")
def _carafe(draw: Draw) -> Arguments:
    side, groups = draw.choice(3, 5, 5, 7), draw.choice(1, 1, 2, 4)
    batch, channels, *sizes = draw.shape((4, 256), (7, 200), (7, 200), cost=groups * side**2, most=32)
    shape = (batch, groups * channels, *sizes)
    return {"shape": shape, "side": side, "groups": groups} | _layout(draw, shape[1], 0)


@drawn("dlrm")
def _dlrm(draw: Draw) -> Arguments:
    batch, tables, width = draw.shape((2, 64), (4, 256), cost=0.5, most=65536)
    rows = min(draw.size(100, 1_000_000), draw.most_elements // (tables * width) + 1)
    return {"batch": batch, "tables": tables, "rows": rows, "width": width, "dtype": draw.dtype}


@drawn("embedding_bag")
def _embedding_bag(draw: Draw) -> Arguments:
    batch, members, width = draw.shape((1, 500), (2, 1024))
    return {"batch": batch, "members": members, "width": width, "rows": draw.size(100, draw.most_elements // width)}


@drawn("top_k_average")
def _top_k_average(draw: Draw) -> Arguments:
    shape = draw.shape((1, 32), (4, 256), (20, 2048), cost=4)
    return {"shape": shape, "ks": draw.choice((1, 3, 5), (2, 7), (1, 3, 5, 10, 20))}


@drawn(off=("clip", "clip_int8", "add_scalar", "bit_cast"))
def _elementwise(draw: Draw) -> Arguments:
    return {"shape": draw.shape(CHANNELS, (1, 256), (1, 256))}


@drawn(off=("gelu",))
def _gelu(draw: Draw) -> Arguments:
    rows, length = draw.shape((1, 16384))
    return {"rows": rows, "length": length, "approximate": draw.choice("none", "tanh")}


@drawn(off=("reduce",))
def _reduce(draw: Draw) -> Arguments:
    return {
        "shape": draw.shape((2, draw.choice(64, 1 << 20)), (1, draw.choice(64, 1 << 16))),
        "is_sum": draw.choice(0, 1),
    }


@drawn(off=("gather_elements",))
def _gather_elements(draw: Draw) -> Arguments:
    batch, length, inner = draw.shape((2, 1 << 17), (1, draw.choice(1, 8192)), cost=4)
    picked = draw.size(max(length // 64, 1), 2 * length)
    return {"shape": (batch, length, inner), "picked": (batch, picked, inner), "dim": 1}


@drawn(off=("embedding",))
def _embedding(draw: Draw) -> Arguments:
    ids, width = draw.shape((1, 8192))
    return {"ids": (ids,), "table": (draw.size(10, draw.most_elements // width), width)}


@drawn(off=("resize",))
def _resize(draw: Draw) -> Arguments:
    arguments = _resized(draw, 512)
    return arguments | _layout(draw, arguments["shape"][1], 0)


@drawn(off=("gemm",))
def _gemm(draw: Draw) -> Arguments:
    k, n = draw.sizes((8, 16384), (8, 16384))
    return {"rows": draw.batch(k + n + k * n / 2048), "k": k, "n": n, "dtype": draw.dtype}


@drawn(off=("mesh_grid",))
def _mesh_grid(draw: Draw) -> Arguments:
    return {"lengths": draw.shape(*[(2, 4096)] * draw.choice(1, 2), cost=4)}


@drawn(off=("flatten_concat",))
def _flatten_concat(draw: Draw) -> Arguments:
    classes = draw.size(1, 100)
    return {"batch": draw.batch(8732 * classes), "classes": classes}


@drawn(off=("grid_anchor",))
def _grid_anchor(draw: Draw) -> Arguments:
    height, width, count = draw.shape(SIDE, (1, 15), cost=8, most=1024)
    return {"height": height, "width": width, "count": count}


@drawn(off=("lod_pre_gru",))
def _lod_pre_gru(draw: Draw) -> Arguments:
    draw.dtype = torch.float16
    steps = tuple(draw.size(2, 256) for _ in range(4))
    return {"batch": draw.batch(256 * sum(steps)), "steps": steps}


@drawn(off=("bottom_mlp",))
def _bottom_mlp(draw: Draw) -> Arguments:
    widths = (draw.size(4, 64), *(draw.size(16, 512) for _ in range(draw.size(2, 4))))
    draw.dtype = torch.float16
    return {"batch": draw.batch(sum(widths)), "widths": widths}


@drawn(off=("resnet_br1_br2c", "resnet_br2b_br2c"))
def _resnet(draw: Draw) -> Arguments:
    batch, *size = draw.shape((7, 200), (7, 200), cost=512)
    draw.dtype = torch.float16
    return {"batch": batch, "size": tuple(size)}
