import re
import sys

import numpy as np
import pytest

from onnx2trtplug.plugin_api.plugin import spec_of
from onnx2trtplug.sdk import Launcher, Size, Spec, Unsupported, bfloat16, float16, float32
from onnx2trtplug.tensors.sizes import substitute
from tests.support.kernels import compile_plugin, plugin_class

Gemm = plugin_class("CuBLASGemm")
# Relative to the typical size of a result. Operands rounded to TF32 would give about 1e-3.
TOLERANCE = {float32: 1e-5, float16: 1e-3, bfloat16: 8e-3}


def draw(shape, n, dtype):
    random = np.random.default_rng(0)
    weight = random.standard_normal((shape[-1], n), float32) / max(shape[-1], 1) ** 0.5
    return random.standard_normal(shape, float32).astype(dtype), weight.astype(dtype)


def assert_product(y, x, weight):
    assert y.dtype == x.dtype
    expected = np.matmul(x.astype(np.float64), weight.astype(np.float64))
    np.testing.assert_allclose(y.astype(np.float64), expected, TOLERANCE[x.dtype], TOLERANCE[x.dtype], strict=True)


def check(run, shape, n, dtype, transposed, **options):
    x, weight = draw(shape, n, dtype)
    (y,) = run(Gemm(transposed=transposed), x, weight.T.copy() if transposed else weight, constants=[1], **options)
    assert_product(y, x, weight)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("shape", "n", "dtype", "dynamic"),
    [
        ((3, 50, 72), 136, float16, True),
        ((70, 37), 19, bfloat16, False),
        ((5, 13), 1, float32, True),
        ((2100,), 24, float32, False),
        ((3, 4100), 40, float16, True),
    ],
)
def test_agrees_with_numpy(run_plugin, shape, n, dtype, dynamic, transposed):
    check(run_plugin, shape, n, dtype, transposed, dynamic=dynamic)


@pytest.mark.parametrize(("n", "columns"), [(264, 256), (259, 256), (200, 192), (203, 160), (296, 144)])
def test_persistent_kernel_covers_every_tile(run_plugin, monkeypatch, n, columns):
    module = sys.modules[Gemm.__module__]
    chosen = module.tiles(Launcher([], [90], 227 * 1024), float16, 8192, 4096, 4096)
    assert chosen[0][1].persistent
    # It is meant for sizes that the interpreter would take minutes over.
    monkeypatch.setattr(module, "tiles", lambda run, *_: [(1, chosen[0][1]._replace(columns=columns, stages=2))])
    check(run_plugin, (1100, 72), n, float16, True, dynamic=True, targets=[90])


@pytest.mark.parametrize(("rows", "k", "n"), [(70, 264, 40), (130, 1100, 67), (64, 72, 8), (9, 72, 72)])
def test_small_tiles_on_hopper_overlap_at_the_edges(run_plugin, rows, k, n):
    check(run_plugin, (rows, k), n, float16, True, dynamic=True, targets=[90])


@pytest.mark.parametrize(("rows", "n", "copied"), [(64, 4096, True), (63, 4096, False), (4096, 24, False)])
def test_the_copy_engine_is_used_only_for_tiles_that_lie_inside(rows, n, copied):
    chosen = sys.modules[Gemm.__module__].tiles(Launcher([], [90], 227 * 1024), float16, rows, n, 4096)
    assert [tile.uses_tma for _, tile in chosen] == [copied]


def test_a_tile_of_two_parts_waits_once_for_its_products():
    """At a second wait, ptxas would run the matrix instructions one at a time."""
    x, weight = np.zeros((1300, 768), float16), np.zeros((768, 2304), float16)
    (kernel,) = compile_plugin(Gemm(), x, weight, constants=[1], targets=[90]).kernels
    assert set(re.findall(r"wgmma\.mma_async\S*m64n(\d+)", kernel.ptx)) == {"64", "128"}
    blocks = re.split(r"\n\$\w+:", kernel.ptx)
    assert max(block.count("wgmma.wait_group.sync.aligned 0;") for block in blocks) == 1


@pytest.mark.parametrize(("k", "n"), [(16, 16), (768, 3072), (16384, 64)])
def test_every_dynamic_row_count_has_one_tile(k, n):
    chosen = sys.modules[Gemm.__module__].tiles(Launcher([], [80], 99 * 1024), float16, Size.named("rows"), n, k)
    for rows in {max(2**power + offset, 1) for power in range(20) for offset in (-1, 0, 1)}:
        assert sum(substitute(condition, {"rows": rows}) for condition, _ in chosen) == 1


@pytest.mark.parametrize(("shape", "n"), [((0, 8), 8), ((4, 0), 8), ((4, 8), 0)])
def test_takes_empty_matrices(run_plugin, shape, n):
    check(run_plugin, shape, n, float16, False, dynamic=True)


def test_takes_the_weight_as_a_field(run_plugin):
    x, weight = draw((2, 3, 10), 7, float32)
    plugin = Gemm(weight=weight.ravel(), k=10, n=7)
    assert_product(*run_plugin(plugin, x), x, weight)
    assert_product(*plugin.reference_outputs([x]), x, weight)


@pytest.mark.parametrize("dtype", [float32, float16])
def test_infinity_and_nan_stay_in_their_rows(run_plugin, dtype):
    x, weight = draw((20, 45), 21, dtype)
    x[3, 0], x[7, 44] = np.inf, np.nan
    assert_product(*run_plugin(Gemm(), x, weight, constants=[1]), x, weight)


@pytest.mark.parametrize(
    ("fields", "inputs", "reason"),
    [
        ({}, [(4, 8)], "either an input or a field"),
        ({}, [(4, 8), (9, 3)], "rows of 8"),
        ({}, [(4, 8), (2, 8, 3)], "rank 3"),
        ({}, [(4, Size.named("k")), (8, 3)], "must be static"),
        ({"n": 4}, [(4, 8), (8, 3)], "are not 8 and 3"),
        ({"weight": np.ones(23), "k": 8, "n": 3}, [(4, 8)], "23 values"),
    ],
)
def test_refuses_sizes_that_disagree(fields, inputs, reason):
    with pytest.raises(Unsupported, match=reason):
        Gemm(**fields).outputs(Spec(float32, inputs[0]), *(spec_of(np.ones(shape, float32)) for shape in inputs[1:]))


@pytest.mark.parametrize(("dtype", "target"), [(float16, 86), (float32, 86), (float16, 90)])
def test_large_product_fits_the_shared_memory(dtype, target):
    x, weight = np.zeros((8192, 1024), dtype), np.zeros((1024, 4096), dtype)
    assert compile_plugin(Gemm(), x, weight, constants=[1], targets=[target])


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16])
@pytest.mark.parametrize(
    ("rows", "k", "n", "transposed"),
    [(1, 4096, 1000, True), (4099, 1023, 1501, False), (4100, 776, 2056, True), (600, 768, 768, False)],
)
def test_agrees_at_full_size(run_on_gpu, rows, k, n, transposed, dtype):
    check(run_on_gpu, (rows, k), n, dtype, transposed)


def test_one_engine_serves_every_row_count(run_on_gpu):
    x, weight = draw((9000, 1024), 1024, float16)
    run = run_on_gpu.prepare(Gemm(), x, weight, dynamic=True, constants=[1])
    for rows in (0, 1, 16, 17, 64, 65, 300, 1024, 1025, 2100, 2300, 2500, 3000, 4097, 9000):
        assert_product(*run(x[:rows], weight), x[:rows], weight)


@pytest.mark.slow
def test_output_may_pass_two_billion_elements(run_on_gpu):
    x, weight = draw((2**21 + 5, 16), 1024, float16)
    (y,) = run_on_gpu(Gemm(), x, weight, constants=[1])
    assert_product(y[-300:], x[-300:], weight)
