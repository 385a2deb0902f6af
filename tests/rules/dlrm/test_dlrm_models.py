"""Whole DLRMs, from their exports to engines and their table files."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import onnx2trtplug
from benchmarks.baselines.dlrm import DLRM, mlperf_plugin, write_frequency_file
from onnx2trtplug import graph
from onnx2trtplug.errors import BackendError
from onnx2trtplug.host import Layer, LoweredRunner, find_creator, gpu_architecture
from onnx2trtplug.lowering import CREATOR, lower_plugin
from onnx2trtplug.lowering.interpreter import Interpreter
from onnx2trtplug.system.paths import RUNTIME_LIBRARY
from tests.support.conversions import environment, write_model
from tests.support.models import export, rewritten, run

PLUGIN = "DLRM_INTERACTIONS_TRT"


class BagDLRM(DLRM):
    """Takes ids [tables, any number] and offsets [tables, batch], as Meta's DLRM does."""

    def __init__(self):
        super().__init__(rows=(20, 21, 22))
        self.tables = nn.ModuleList(nn.EmbeddingBag(count, 16, mode="sum") for count in self.rows)

    def look_up(self, ids, offsets):
        return [table(ids[at], offsets[at]) for at, table in enumerate(self.tables)]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return DLRM(width=32).eval()


@pytest.fixture(scope="module")
def legacy_file(model, tmp_path_factory):
    return export(model, model.sample(4), tmp_path_factory.mktemp("legacy") / "dlrm.onnx", dynamic=True)


@pytest.fixture(scope="module", params=["legacy", "dynamo"])
def either_file(request, model, legacy_file, tmp_path_factory):
    if request.param == "legacy":
        return legacy_file
    path, axes = tmp_path_factory.mktemp("dynamo") / "dlrm.onnx", ({0: "batch"}, ({0: "batch"},))
    return export(model, model.sample(4), path, dynamo=True, dynamic_shapes=axes)


@pytest.fixture
def samples(model, tmp_path):
    np.savez(tmp_path / "samples.npz", **dict(zip(["x0", "x1"], model.sample(64), strict=True)))
    return tmp_path / "samples.npz"


def convert(path, folder, **options):
    options["set"] = {f"dlrm-interaction.{name}": value for name, value in options.get("set", {}).items()}
    report = onnx2trtplug.convert(path, folder / "dlrm.engine", target=86, cache=False, **options)
    assert report.engine.plugin_layers == 1
    return report


def test_an_export_converts_with_no_options(either_file, tmp_path):
    report = convert(either_file, tmp_path)
    assert (report.rules["dlrm-interaction"].matches, report.engine.data_files) == (1, [])
    assert not report.rules["dlrm-interaction"].unchecked


def test_the_node_of_an_export_agrees_with_pytorch(run_plugin, model, either_file):
    (node,) = rewritten(either_file, check=False).plugin_nodes
    given = node.plugin, node.input_specs()
    call = LoweredRunner(lower_plugin(*given, [gpu_architecture()])) if run_plugin.on_gpu else Interpreter(*given)
    for batch in (1, 256, 65536) if run_plugin.on_gpu else (1, 3):
        dense, ids = model.sample(batch)
        with torch.no_grad():
            vector, expected = model.bottom(dense), model.features(dense, ids)
        (actual,) = call(vector.numpy(), ids.numpy(), *(table.value for table in node.inputs[2:]))
        np.testing.assert_allclose(actual, nn.functional.pad(expected, (0, 1)), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("precision", [None, pytest.param("fp16", marks=pytest.mark.slow)])
def test_the_builder_does_not_copy_the_output_to_pad_it(legacy_file, tmp_path, precision):
    def concatenations(**settings):
        """The engine holds the names of TensorRT-RTX's kernels, which are made from those of their operators."""
        convert(legacy_file, tmp_path, backend="tensorrt-rtx", precision=precision, verify=False, set=settings)
        return len(re.findall(rb"__myl_[A-Za-z]*Conc", (tmp_path / "dlrm.engine").read_bytes()))

    assert concatenations() < concatenations(padding=1)


def test_embedding_bags_convert_only_with_the_rules(tmp_path):
    inputs = torch.randn(4, 13), torch.randint(20, (3, 9)), torch.tensor([[0, 2, 2, 5]] * 3)
    axes = {0: {0: "batch"}, 1: {1: "ids"}, 2: {1: "batch"}}
    path = export(BagDLRM(), inputs, tmp_path / "bags.onnx", dynamic=axes)
    assert not convert(path, tmp_path, backend="tensorrt-rtx").rules["dlrm-interaction"].unchecked
    with pytest.raises(BackendError):
        convert(path, tmp_path, backend="tensorrt-rtx", default_rules=False)


@pytest.mark.parametrize(
    ("precision", "table_type", "bytes_each"), [(None, "", 4), ("fp16", "", 2), ("bf16", "int8", 1)]
)
def test_tables_go_to_the_file_in_the_chosen_type(model, legacy_file, tmp_path, precision, table_type, bytes_each):
    convert(legacy_file, tmp_path, precision=precision, set={"table_file": True, "table_type": table_type})
    assert (tmp_path / "dlrm.data").stat().st_size == pytest.approx(sum(model.rows) * 32 * bytes_each, abs=100)


def test_fp16_narrows_the_tables_in_the_engine(legacy_file, tmp_path):
    convert(legacy_file, tmp_path, precision="fp16", save_onnx=tmp_path / "given.onnx")
    given = onnx.load(tmp_path / "given.onnx").graph
    (node,) = (node for node in given.node if node.op_type == CREATOR)
    assert [each.data_type for each in given.initializer if each.name in node.input] == [onnx.TensorProto.FLOAT16] * 26


@pytest.mark.parametrize("settings", [{}, {"padding": 32, "table_type": "int8"}], ids=["plain", "as in MLPerf"])
def test_int8_converts_and_stays_close_to_float(model, legacy_file, samples, tmp_path, settings):
    onnx2trtplug.calibrate(legacy_file, samples, tmp_path / "dlrm.cache")
    options = {"calibration_cache": tmp_path / "dlrm.cache", "precision": "fp16" if settings else None}
    report = convert(legacy_file, tmp_path, set=settings, **options)
    assert len(report.calibration.int8_plugins) == 1 and not report.calibration.missing
    assert not report.calibration.float_layers  # the padded layer has the scale of the tensor that it used to read

    named = {f"dlrm-interaction.{name}": value for name, value in settings.items()}
    onnx2trtplug.rewrite(legacy_file, tmp_path / "int8.onnx", set=named, **options)
    inputs = list(np.load(samples).values())
    (actual,) = run(rewritten(tmp_path / "int8.onnx").model, *inputs)
    expected = model(*map(torch.from_numpy, inputs)).detach().numpy()
    assert np.abs(actual - expected).mean() < 0.15 * expected.std()


def test_a_node_with_mlperfs_fields_converts_as_it_is(tmp_path):
    tables = np.random.default_rng(0).standard_normal((3, 10, 32))
    mlperf_plugin(tmp_path / "tables.bin", tables)
    write_frequency_file(tmp_path / "counts.bin", np.ones((3, 10)))
    text = f"""g (float16[B, 32, 1, 1] dense, int32[B, 3] ids) => (float16[B, 64, 1, 1] y) {{
        y = {PLUGIN}<embeddingSize = 32, embeddingRows = 30, tableOffsets = [0, 10, 20], reducedPrecisionIO = 1,
            embeddingWeightsOnGpuPart = 0.5, interactionsOutputInterleaved = 0, outputPaddingGranularity = 32,
            embeddingWeightsFilepath = "{tmp_path}/tables.bin",
            rowFrequenciesFilepath = "{tmp_path}/counts.bin">(dense, ids)
    }}"""
    report = convert(write_model(tmp_path / "mlperf.onnx", text), tmp_path)
    assert report.adopted == {PLUGIN: 1} and len(report.engine.data_files) == 1


def test_the_table_file_can_move_and_must_be_the_engines_own(legacy_file, tmp_path, monkeypatch):
    for name, table_type in (("own", ""), ("other", "float16")):
        settings = {"table_file": True, "table_type": table_type}
        convert(legacy_file, tmp_path / name, set=settings, save_onnx=tmp_path / f"{name}.onnx")
    (node,) = (node for node in graph.load(tmp_path / "own.onnx").nodes() if node.op == CREATOR)
    moved = (tmp_path / "own").rename(tmp_path / "moved")
    monkeypatch.setenv("ONNX2TRTPLUG_DATA_PATH", str(moved))

    def load():
        Layer(find_creator(RUNTIME_LIBRARY, CREATOR), node.attributes).load()

    load()
    data = moved / "dlrm.data"
    for contents in (data.read_bytes()[:-1], (tmp_path / "other" / "dlrm.data").read_bytes() * 2, None):
        data.unlink()
        if contents:
            data.write_bytes(contents)
        with pytest.raises(BackendError, match=r"dlrm\.data"):
            load()


def test_frequencies_counts_the_rows_that_samples_name(command, model, legacy_file, tmp_path):
    ids = model.sample(500)[1].numpy()
    write_frequency_file(tmp_path / "expected", row_counts(ids, model.rows))
    ids[0] -= model.rows
    np.save("ids.npy", ids)
    finished = command("frequencies", legacy_file, "--data", "ids.npy", "-o", "counts.bin")
    assert finished.status == 0 and "13,000 in 26 tables" in finished.out + finished.err
    assert (tmp_path / "counts.bin").read_bytes() == (tmp_path / "expected").read_bytes()
    convert(legacy_file, tmp_path, set={"gpu_share": 0.1, "frequencies": "counts.bin"})


def row_counts(ids, rows):
    return [np.bincount(column, minlength=count) for column, count in zip(ids.T, rows, strict=True)]


def test_frequencies_refuses_what_it_cannot_count(command, legacy_file, tmp_path):
    np.save("ids.npy", np.full((4, 26), 20))
    for path, message in ((legacy_file, "id 20 for table 0"), (write_model(tmp_path / "other.onnx"), "has 0 DLRM")):
        finished = command("frequencies", path, "--data", "ids.npy", "-o", "counts.bin")
        assert finished.status == 2 and message in " ".join(finished.err.split())
    assert not (tmp_path / "counts.bin").exists()


MEASURE = """
import resource, sys, onnx2trtplug
onnx2trtplug.convert("dlrm.onnx", set=sys.argv[1:])
own = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(1024 * own, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
def test_8_gb_of_tables_convert_in_under_1_5_gb(tmp_path):
    small, rows, random = DLRM(width=128), 620_000, np.random.default_rng(0)
    proto = onnx.load(export(small, small.sample(2), tmp_path / "dlrm.onnx", dynamic=True))
    values = random.standard_normal((rows, 128), np.float32)
    try:
        with (tmp_path / "tables").open("wb") as file:
            for table in (each for each in proto.graph.initializer if each.name.startswith("tables")):
                onnx.external_data_helper.set_external_data(table, "tables", file.tell(), values.nbytes)
                table.ClearField("raw_data")
                table.dims[0] = rows
                values.tofile(file)
        (tmp_path / "dlrm.onnx").write_bytes(proto.SerializeToString())
        write_frequency_file(tmp_path / "counts", random.poisson(0.2, (26, rows)))
        settings = ["dlrm-interaction.gpu_share=0.1", "dlrm-interaction.frequencies=counts"]
        variables = environment(ONNX2TRTPLUG_CACHE=tmp_path / "cache")
        printed = subprocess.check_output([sys.executable, "-c", MEASURE, *settings], cwd=tmp_path, env=variables)
        print("Peak bytes of the converter and of its largest child:", printed.decode())
        assert (tmp_path / "dlrm.data").stat().st_size > 8e9 and (tmp_path / "dlrm.engine").stat().st_size < 1e7
        assert sum(map(int, printed.split())) < 1.5e9
    finally:
        shutil.rmtree(tmp_path)
