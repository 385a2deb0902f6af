import json
import struct

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from onnx2trtplug.cli import app
from onnx2trtplug.errors import CheckError, InputError
from tests.support.typed_graphs import proto_of

MODEL = """g (float[N, 4] "in:0") => (float[N, 4] y) { a = MatMul("in:0", w) b = Relu(a) y = MatMul(b, w) }"""
REWRITE = "rewrite model.onnx -o out.onnx --report report.json --calibration-cache model.cache"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto_of(MODEL, w=(4, 4)), "model.onnx")
    return tmp_path


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def write_scales(folder, **scales):
    lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()]
    (folder / "model.cache").write_text("".join(["TRT-8600-EntropyCalibration2\n", *lines]))


def test_calibrate_then_rewrite_gives_an_int8_model(folder):
    np.save("samples.npy", np.random.default_rng(0).standard_normal((20, 4)))
    assert "model.cache" in command("calibrate model.onnx --data samples.npy -o model.cache --method entropy")
    assert (folder / "model.cache").read_text().split()[0].endswith("-EntropyCalibration2")
    assert "2 of 2 layers" in command(f"{REWRITE} --precision fp16 --min-coverage 1")
    onnx.checker.check_model("out.onnx", full_check=True)


def test_scales_prints_strict_json(folder):
    write_scales(folder, a=0.5, b=np.inf, c=np.nan)
    assert json.loads(command("scales model.cache --json"))["scales"] == {"a": 0.5, "b": "inf", "c": "nan"}


def test_scales_shows_the_fate_of_each_entry(folder):
    write_scales(folder, in_0=0.5, a=1, b=0, other=2)
    lines = [line.split(maxsplit=2) for line in command("scales model.cache --model model.onnx").splitlines()[1:5]]
    assert lines == [
        ["0.5", "63.5", "in_0  -> in:0  [applied]"],
        ["1", "127", "a  [not needed]"],
        ["0", "0", "b  [its scale is 0]"],
        ["2", "254", "other  [not in the model]"],
    ]


def test_too_little_coverage_fails_with_a_report_and_a_rename_mends_it(folder):
    write_scales(folder, in_0=0.5, a=1, relu=0.25)
    with pytest.raises(CheckError, match=r'Only 1 of 2 layers.*no scale for "b"'):
        command(f"{REWRITE} --min-coverage 0.9")
    reported = json.loads((folder / "report.json").read_text())["calibration"]
    assert (reported["applied"], reported["missing"], reported["unused"]) == (1, ["b"], ["a", "relu"])
    assert not (folder / "out.onnx").exists()
    (folder / "names.yaml").write_text("relu: b")
    assert "2 of 2 layers" in command(f"{REWRITE} --min-coverage 0.9 --calibration-names names.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (REWRITE, "belongs to another model"),
        ("scales model.cache --model model.onnx", "belongs to another model"),
        (f"{REWRITE} --min-coverage 90", "from 0 to 1"),
        (f"{REWRITE} --convert-io", "no effect without --precision"),
        ("rewrite model.onnx -o out.onnx --min-coverage 1", "no effect without --calibration-cache"),
        ("calibrate model.onnx --data samples.npy -o samples.npy", "would be overwritten"),
        ("calibrate model.onnx --data samples.npy -o out.cache --percentile 0.99", "from 50 to 100"),
        ("calibrate model.onnx --data absent -o out.cache", "do not exist"),
    ],
)
def test_bad_usage_is_refused(folder, line, message):
    write_scales(folder, conv1=0.5)
    np.save("samples.npy", np.ones((2, 4)))
    with pytest.raises(InputError, match=message):
        command(line)
