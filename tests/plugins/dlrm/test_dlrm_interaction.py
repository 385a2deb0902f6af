import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.dlrm import (
    interact,
    interaction_plugin,
    lookups,
    mlperf_plugin,
    write_frequency_file,
)
from onnx2trtplug.errors import BackendError, InputError
from onnx2trtplug.lowering.recording import record
from onnx2trtplug.sdk import Spec, Unsupported, bfloat16, float16, float32, int32, int64
from tests.support.kernels import compile_plugin, input_specs

TOLERANCE = {float32: 3e-6, float16: 1e-3, bfloat16: 8e-3}


def exact(array):
    return torch.from_numpy(array.astype(np.float64))


def assert_close(actual, expected, steps=1):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    bound = steps * TOLERANCE[actual.dtype] * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=bound)


def make(batch, tables, width, dtype=float32, id_type=int64):
    """The dense vector, ids that count from both ends, and tables of 5, 6, 7, ... rows."""
    random = np.random.default_rng([batch, tables, width])
    rows = np.arange(5, 5 + tables)
    dense, *weights = (random.standard_normal((count, width)).astype(dtype) for count in (batch, *rows))
    return dense, random.integers(-rows, rows, (batch, tables)).astype(id_type), *weights


def oracle(dense, ids, *tables, **options):
    return interact(exact(dense), [exact(table[ids[:, at]]) for at, table in enumerate(tables)], **options).numpy()


def check(run, batch, tables, width, dtype, id_type=int64, dynamic=False):
    arrays = make(batch, tables, width, dtype, id_type)
    (y,) = run(interaction_plugin(lookups(tables)), *arrays, dynamic=dynamic, constants=range(2, len(arrays)))
    assert_close(y, oracle(*arrays))


@pytest.mark.parametrize(
    ("tables", "width", "dtype", "id_type", "dynamic"),
    [
        (26, 128, float16, int32, True),
        (1, 1, float32, int64, False),
        (17, 133, bfloat16, int64, True),
        (6, 38, float16, int64, True),
        (82, 24, float32, int32, True),
    ],
)
def test_agrees_with_pytorch(run_plugin, tables, width, dtype, id_type, dynamic):
    check(run_plugin, 3, tables, width, dtype, id_type, dynamic)


@pytest.mark.parametrize(
    ("tables", "width", "dtype"),
    [
        *((26, 128, dtype) for dtype in (float32, float16, bfloat16)),
        *((7, 16, float16), (15, 36, bfloat16), (31, 300, float32), (63, 64, float32), (130, 32, float16)),
        *((2, 4, float32), (44, 37, float16), (33, 100, float32), (100, 48, float16), (127, 18, float32)),
    ],
)
def test_agrees_with_pytorch_at_many_sizes(run_on_gpu, tables, width, dtype):
    check(run_on_gpu, 1001, tables, width, dtype, dynamic=dtype != bfloat16)


@pytest.mark.parametrize(("tables", "width", "dtype"), [(3, 4, float32), (8, 32, float16), (20, 16, float16)])
def test_tiny_samples_of_a_large_batch(run_on_gpu, tables, width, dtype):
    check(run_on_gpu, 40_001, tables, width, dtype, dynamic=True)


@pytest.mark.parametrize("width", [37, 512])
def test_float32_is_as_accurate_as_plain_float32_arithmetic(run_on_gpu, width):
    dense, ids, *tables = make(200, 20, width)
    tables = [table * float32.type(10.0 ** (at - 10)) for at, table in enumerate(tables)]
    (y,) = run_on_gpu(interaction_plugin(lookups(20)), dense, ids, *tables)
    magnitudes = oracle(np.abs(dense), ids, *map(np.abs, tables))
    assert (np.abs(y - oracle(dense, ids, *tables)) / magnitudes).max() < 5e-7


def test_an_empty_batch_gives_an_empty_output(run_plugin):
    arrays = make(0, 3, 8)
    (y,) = run_plugin(interaction_plugin(lookups(3)), *arrays, dynamic=True, constants=[2, 3, 4])
    assert y.shape == (0, 14)


@pytest.mark.parametrize("count", [5, 83, 131])
@pytest.mark.parametrize(("upper", "diagonal"), [(False, True), (True, False), (True, True)])
def test_each_triangle_of_given_vectors(run_plugin, count, upper, diagonal):
    random = np.random.default_rng(0)
    dense, others = random.standard_normal((2, 8), float32), random.standard_normal((2, count - 1, 8), float32)
    sources = [{"input": 1, "count": count - 1}, {"input": 0}]
    plugin = interaction_plugin(sources, upperTriangle=upper, diagonal=diagonal, denseLast=upper and diagonal)
    stack = torch.cat([exact(others), exact(dense)[:, None]], 1)
    i, j = torch.triu_indices(count, count, 1 - diagonal) if upper else torch.tril_indices(count, count, diagonal - 1)
    parts = [exact(dense), (stack @ stack.mT)[:, i, j]]
    expected = torch.cat(parts[::-1] if plugin.denseLast else parts, 1)
    assert_close(run_plugin(plugin, dense, others)[0], expected)
    assert_close(plugin.reference_outputs([dense, others])[0], expected)


def test_ids_out_of_range_give_zero_vectors(run_plugin):
    dense, ids, *tables = make(4, 2, 8)
    ids[:, 1] = [6, -7, 2**40, -(2**63)]
    (y,) = run_plugin(interaction_plugin(lookups(2)), dense, ids, *tables)
    assert_close(y, oracle(dense, ids * [1, 0], tables[0], tables[1] * 0))


def test_ids_that_are_shorter_than_the_batch_fail_the_call(run_plugin):
    dense, ids, *tables = make(40, 2, 8)
    with pytest.raises((BackendError, ValueError), match="one batch size"):
        run_plugin(interaction_plugin(lookups(2)), dense, ids[:2].copy(), *tables, dynamic={0: [0], 1: [0]})


def test_nan_reaches_only_the_products_of_its_vector(run_plugin):
    dense, ids, *tables = make(2, 3, 8)
    tables[1][:, 3] = np.nan
    (y,) = run_plugin(interaction_plugin(lookups(3)), dense, ids, *tables)
    assert_close(np.nan_to_num(y), np.nan_to_num(oracle(dense, ids, *tables)))
    assert np.isnan(y[0, 8:]).tolist() == [False, True, True, False, False, True]


def test_infinity_stays_infinity(run_plugin):
    dense, ids, *tables = make(2, 3, 40)
    tables[1][:, 3] = np.inf
    (y,) = run_plugin(interaction_plugin(lookups(3)), dense, ids, *tables)
    np.testing.assert_allclose(y, oracle(dense, ids, *tables), atol=1e-4)


def test_samples_that_share_a_block_do_not_affect_each_other(run_plugin):
    dense, ids, *tables = make(9, 2, 8)
    dense[4] = np.nan
    (y,) = run_plugin(interaction_plugin(lookups(2)), dense, ids, *tables)
    np.testing.assert_allclose(y, oracle(dense, ids, *tables), atol=1e-5)


@pytest.mark.parametrize(
    ("given", "tables", "members"),
    [(17, 2, 2), (1, 3, 9), (2, 1, 700), (65, 2, 3)],
    ids=["a block with no bag", "long bags", "bags in parts", "too many rows for one warp"],
)
def test_bags_of_any_length_after_given_vectors(run_plugin, given, tables, members):
    random = np.random.default_rng(0)
    dense, _, table = make(2, 1, 40)
    others, ids = random.standard_normal((2, given, 40), float32), random.integers(5, size=(2, tables, members))
    bags = [{"input": 2, "ids": {"input": 3, "axis": 1, "first": at}, "pool": "mean"} for at in range(tables)]
    plugin = interaction_plugin([{"input": 0}, {"input": 1, "count": given}, *bags])
    (y,) = run_plugin(plugin, dense, others, table, ids, dynamic={0: [0], 1: [0], 3: [0]})
    assert_close(y, interact(exact(dense), [*exact(others).unbind(1), *exact(table[ids]).mean(2).unbind(1)]))


@pytest.mark.parametrize("dtype", [float32, float16])
def test_bags_beside_lookups_and_given_vectors(run_plugin, dtype):
    dense, _, table = make(4, 1, 24, dtype)
    random = np.random.default_rng(0)
    ids, fixed = random.integers(5, size=(2, 9)), random.integers(5, size=(4, 6))
    offsets, weights = np.array([[0, 3, 3, 4], [1, 2, 7, 9]]), random.standard_normal(9).astype(dtype)
    ends = np.array([0, 1, 1, 5, 7])

    def row(position, index):
        return {"input": position, "axis": 0, "first": index}

    sources = [
        {"input": 0},
        {"input": 1, "ids": row(2, 0), "pool": "mean", "offsets": row(3, 0)},
        {"input": 1, "ids": row(2, 1), "pool": "sum", "offsets": row(3, 1), "weights": {"input": 4}},
        {"input": 1, "ids": row(2, 1), "pool": "mean", "offsets": {"input": 6}, "last_offset": True},
        {"input": 1, "ids": {"input": 5, "axis": 1, "first": 1, "count": 3}, "pool": "mean"},
        {"input": 1, "ids": {"input": 5, "axis": 1, "first": 4, "count": 2}, "count": 2},
    ]
    arrays, plugin = [dense, table, ids, offsets, weights, fixed, ends], interaction_plugin(sources)
    ids, offsets, fixed, ends, rows = *map(torch.from_numpy, (ids, offsets, fixed, ends)), exact(table)
    vectors = [
        F.embedding_bag(ids[0], rows, offsets[0], mode="mean"),
        F.embedding_bag(ids[1, 1:], rows, offsets[1] - 1, mode="sum", per_sample_weights=exact(weights[1:])),
        F.embedding_bag(ids[1, :7], rows, ends, mode="mean", include_last_offset=True),
        F.embedding_bag(fixed[:, 1:4], rows, mode="mean"),
        *rows[fixed[:, 4:]].unbind(1),
    ]
    dynamic = {0: [0], 2: [1], 3: [1], 4: [0], 5: [0], 6: [0]}
    assert_close(run_plugin(plugin, *arrays, dynamic=dynamic)[0], interact(exact(dense), vectors), steps=2)
    assert_close(plugin.reference_outputs(arrays)[0], interact(exact(dense), vectors))


def test_as_many_ids_as_samples_need_not_be_one_for_each(run_plugin):
    dense, _, table = make(11, 1, 24, float16)
    ids, offsets = np.arange(11) % 5, np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 11])
    bag = {"input": 1, "ids": {"input": 2}, "pool": "mean", "offsets": {"input": 3}}
    (y,) = run_plugin(interaction_plugin([{"input": 0}, bag]), dense, table, ids, offsets)
    means = F.embedding_bag(torch.tensor(ids), exact(table), torch.tensor(offsets), mode="mean")
    assert_close(y, interact(exact(dense), [means]), steps=2)


def test_wild_offsets_are_clamped_as_slice_clamps_them(run_plugin):
    dense, _, table = make(5, 1, 8)
    ids, offsets = np.arange(5), np.array([-3, 2**40, 4, -99, 1])
    bag = {"input": 1, "ids": {"input": 2}, "pool": "sum", "offsets": {"input": 3}}
    (y,) = run_plugin(interaction_plugin([{"input": 0}, bag]), dense, table, ids, offsets)
    sums = np.stack([table[begin:end].sum(0) for begin, end in zip(offsets, [*offsets[1:], 5], strict=True)])
    assert_close(y, interact(exact(dense), [exact(sums)]))


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.data())
def test_any_slice_of_the_ids_is_read_in_order_or_refused(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    first = data.draw(st.integers(0, shape[axis] - 1))
    count = data.draw(st.integers(1, shape[axis] - first))
    ids = np.arange(np.prod(shape)).reshape(shape)
    chosen = ids.take(range(first, first + count), axis).ravel()
    members = data.draw(st.sampled_from([size for size in range(1, len(chosen) + 1) if len(chosen) % size == 0]))
    part = {"input": 2, "axis": axis, "first": first, "count": count}
    plugin = interaction_plugin([{"input": 1, "ids": part, "pool": "sum", "members": members}])
    try:
        (row,) = plugin.stack()[0].rows([None, None, Spec(int64, shape)], 1)
    except Unsupported:
        assert axis and count < shape[axis]
        return
    _, start, stride, step, items = row.ids
    assert [start + sample * stride + item * step for sample in range(row.samples) for item in range(items)] == list(
        chosen
    )


@pytest.mark.parametrize("dtype", [float32, float16])
def test_a_node_with_mlperfs_fields_reads_the_table_file(run_plugin, tmp_path, dtype):
    dense, ids, *tables = make(3, 5, 32, dtype, int32)
    plugin, dequantized = mlperf_plugin(tmp_path / "tables.bin", tables)
    (y,) = run_plugin(plugin, dense[:, :, None, None], ids, dynamic=True)
    assert_close(y, np.pad(oracle(dense, ids, *dequantized), [(0, 0), (0, 17)])[:, :, None, None], steps=2)


@pytest.mark.parametrize("tables", [5, 130])
def test_int8_interleaved_output_is_within_a_step_of_the_formula(run_plugin, tmp_path, tables):
    dense, ids, *weights = make(3, tables, 32, float32, int32)
    dense = np.clip(dense * 40, -127, 127).astype(np.int8)
    fields = {"inputScale": 0.03, "outputScale": 0.07, "interactionsOutputInterleaved": 1, "reducedPrecisionIO": 2}
    plugin, dequantized = mlperf_plugin(tmp_path / "tables.bin", weights, **fields)
    steps = np.clip(np.rint(oracle(dense * 0.03, ids, *dequantized) / 0.07), -127, 127)
    expected = np.zeros((2, -(-steps.shape[1] // 32) * 32, 2, 1))
    for sample, row in enumerate(steps):
        expected[sample // 2, : len(row), sample % 2, 0] = row
    for y in (*run_plugin(plugin, dense, ids, dynamic=True), *plugin.reference_outputs([dense, ids])):
        assert (y.dtype, y.shape, y.min()) == (np.int8, expected.shape, -127)
        assert np.abs(y - expected).max() <= 1 and (y != expected).mean() < 0.02


def test_int8_activations_leave_float_tables_unquantized(run_plugin):
    dense, ids, *tables = make(3, 4, 32, float16)
    dense = np.clip(dense * 40, -127, 127).astype(np.int8)
    (y,) = run_plugin(interaction_plugin(lookups(4), inputScale=0.03, outputScale=0.2), dense, ids, *tables)
    assert np.abs(y - oracle(dense * 0.03, ids, *tables) / 0.2).max() < 0.55


def test_int8_tables_are_rounded_as_mlperf_rounds_them(run_plugin, tmp_path):
    dense, ids, *tables = make(3, 4, 16)
    _, dequantized = mlperf_plugin(tmp_path / "tables.bin", tables)
    (y,) = run_plugin(interaction_plugin(lookups(4), tableType="int8"), dense, ids, *tables, constants=range(2, 6))
    assert_close(y, oracle(dense, ids, *dequantized))


@pytest.mark.parametrize("part", [0, 0.001, 0.4, 0.99])
def test_placement_changes_no_result(run_plugin, tmp_path, part):
    dense, ids, *tables = arrays = make(6, 12, 16, float16)
    random = np.random.default_rng(0)
    write_frequency_file(tmp_path / "counts.bin", [random.integers(3, size=len(table)) for table in tables])
    fields = {"embeddingWeightsOnGpuPart": part, "rowFrequenciesFilepath": str(tmp_path / "counts.bin")}
    (placed,) = run_plugin(interaction_plugin(lookups(12), **fields), *arrays, constants=range(2, 14))
    np.testing.assert_array_equal(placed, run_plugin(interaction_plugin(lookups(12)), *arrays)[0])
    assert_close(placed, oracle(dense, ids, *tables))


def test_the_most_frequent_rows_of_each_table_go_on_the_gpu(tmp_path):
    tables = np.arange(8, dtype=float32).reshape(2, 4, 1)
    write_frequency_file(tmp_path / "counts.bin", [[100, 400, 400, 100], [0, 1, 8, 1]])
    fields = {"embeddingWeightsOnGpuPart": 0.5, "rowFrequenciesFilepath": str(tmp_path / "counts.bin")}
    specs = input_specs([tables[0, :1], np.zeros((1, 2), int32), *tables], constants=[2, 3])
    buffers = record(interaction_plugin(lookups(2), **fields), specs, [80]).run.buffers
    rows = {each.host: np.concatenate(list(each.chunks())).view(float32).tolist() for each in buffers[1:]}
    assert rows == {False: [0, 1, 2, 6], True: [3, 4, 5, 7]}


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "of other tables"])
@pytest.mark.parametrize("name", ["tables.bin", "counts.bin"])
def test_a_damaged_file_is_named(run_interpreted, tmp_path, name, damage):
    dense, ids, *tables = make(2, 3, 8)
    write_frequency_file(tmp_path / "counts.bin", [np.ones(len(table)) for table in tables])
    fields = {"embeddingWeightsOnGpuPart": 0.5, "rowFrequenciesFilepath": str(tmp_path / "counts.bin")}
    plugin, _ = mlperf_plugin(tmp_path / "tables.bin", tables, **fields)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if damage != "missing":
        (tmp_path / name).write_bytes({"empty": b"", "truncated": data[:-1]}.get(damage, b"\x04" + data[1:]))
    with pytest.raises(InputError, match=name):
        run_interpreted(plugin, dense, ids)


@pytest.mark.parametrize(
    ("sources", "reason"),
    [
        ([{"input": 7}], "no input 7"),
        ([{"input": 2, "ids": {"input": 1, "axis": 1, "first": 2}}], "only 2 slices"),
        ([{"input": 2, "ids": {"input": 1}}], "differ in batch size"),
        ([{"input": 2, "ids": {"input": 0}}], "not int32 or int64"),
        ([{"input": 2, "pool": "median"}], "malformed"),
    ],
)
def test_sources_that_do_not_fit_the_inputs_are_refused(sources, reason):
    with pytest.raises(Unsupported, match=reason):
        interaction_plugin(sources).outputs(Spec(float32, (4, 8)), Spec(int64, (4, 2)), Spec(float32, (9, 8)))


@pytest.mark.parametrize(
    ("tables", "dtype", "target"), [(82, float16, 86), (3, bfloat16, 75), (3, float32, 75), (17, float32, 120)]
)
def test_kernels_compile(tables, dtype, target):
    compile_plugin(
        interaction_plugin(lookups(tables)), *make(2, tables, 32, dtype), dynamic={0: [0], 1: [0]}, targets=[target]
    )


def test_table_rows_are_read_sixteen_bytes_at_a_time():
    (compiled,) = compile_plugin(interaction_plugin(lookups(26)), *make(2, 26, 96, float16), targets=[120]).kernels
    assert "ld.global.v4.b32" in compiled.ptx and "ld.global.b16" not in compiled.ptx


@pytest.mark.parametrize(("width", "dtype"), [(16, float32), (37, float16), (36, float16)])
def test_vectors_reach_the_tensor_cores_without_shared_memory(width, dtype):
    (compiled,) = compile_plugin(interaction_plugin(lookups(15)), *make(2, 15, width, dtype), targets=[90]).kernels
    assert "mma.sync" in compiled.ptx
    assert compiled.all_shared_memory < 4 * 120 + 32  # the 120 products, and no more


def test_int8_compiles_for_a_gpu_without_tritons_int8_products():
    dense, *others = make(2, 3, 32)
    plugin = interaction_plugin(lookups(3), tableType="int8", inputScale=0.1, outputScale=0.1)
    assert compile_plugin(plugin, dense.astype(np.int8), *others, constants=[2, 3, 4], targets=[75]).kernels


def test_tables_and_outputs_past_two_billion_elements(run_on_gpu):
    rows, width = 2**21 + 9, 1024
    ends = np.random.default_rng(0).standard_normal((2, 4, width)).astype(float16)
    dense, table, ids = np.zeros((rows, width), float16), np.zeros((rows, width), float16), np.zeros((rows, 1), int32)
    dense[-4:], table[-4:], ids[-4:, 0] = *ends, np.arange(rows - 4, rows)
    (y,) = run_on_gpu(interaction_plugin(lookups(1)), dense, ids, table)
    assert_close(y[-4:], oracle(dense[-4:], ids[-4:], table))
