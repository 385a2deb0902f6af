import numpy as np
import pytest
import torch

import onnx2trtplug
from tests.support.detection import features
from tests.support.exported import plugin_layers_in_engine, rewrite_function
from tests.support.models import rewritten


def spectrogram(x, window):
    return torch.stft(x, len(window), 5, window=window, return_complex=False)


def test_a_window_that_is_an_input_is_applied_to_frames(tmp_path):
    arrays, others = ([features(batch, length), features(12)] for batch, length in ((2, 40), (3, 57)))
    result = rewrite_function(spectrogram, arrays, tmp_path, others, dynamic={0: {0: "batch", 1: "samples"}})
    assert "STFT" not in result.ops


def test_a_complex_signal_agrees_with_pytorch():
    text = """g (float[2, L, 2] x) => (float[2, ?, 8, 2] y) <int64 step = {3}, int64 length = {8}> {
        y = STFT <onesided = 0> (x, step, , length) }"""
    x = features(2, 30, 2)
    wanted = torch.stft(torch.view_as_complex(torch.tensor(x)), 8, 3, window=torch.ones(8), center=False)
    np.testing.assert_allclose(rewritten(text).run(x)[0], torch.view_as_real(wanted.mT), atol=1e-4)


def round_trip(x):
    window = torch.hann_window(8)
    return torch.istft(torch.stft(x, 8, 2, window=window, return_complex=True), 8, 2, window=window)


@pytest.mark.slow
@pytest.mark.parametrize("axes", [None, {0: {1: "samples"}}])
def test_an_inverse_stft_is_checked_and_becomes_an_engine(tmp_path, axes):
    """Its export has int32 indices, which ONNX Runtime refuses."""
    result = rewrite_function(round_trip, [features(2, 64)], tmp_path, dynamo=True, dynamic=axes)
    assert [each.unchecked for each in result.record.replaced if each.unchecked] == []
    assert plugin_layers_in_engine(tmp_path) > 0
    assert onnx2trtplug.verify(tmp_path / "model.onnx").levels[0].outputs == 1
